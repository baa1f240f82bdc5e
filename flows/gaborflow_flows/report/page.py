"""An evaluation as one self-contained HTML page."""

from importlib import resources

import jinja2
import numpy as np

import gaborflow
from gaborflow.errors import InputError
from gaborflow.faces.framing import read_frame
from gaborflow.features.kinds import Gabor
from gaborflow_flows.operations.comparison import Comparison, Scored, table_of
from gaborflow_flows.report import figures
from gaborflow_storage.sources.entries import open_entry

MISTAKES = 12
THUMBNAIL = 112


def render(comparison: Comparison) -> str:
    dataset, scored = comparison.dataset, comparison.scored
    best = max(scored, key=lambda each: each.merit)
    with_bank = [each.variant for each in (best, *scored) if isinstance(each.variant.recipe.features, Gabor)]
    charts = figures.sweeps(scored) + ([] if comparison.pairs else [figures.cmc(scored, len(dataset.named[0]))])
    page = {
        "comparison": comparison,
        "table": table_of([each.score for each in scored]),
        "best": best,
        "twins": comparison.probes_sharing(dataset.pictures),
        "charts": [*charts, figures.roc(scored), *([figures.open_set(scored)] if best.open_set else [])],
        "mistakes": _mistakes(comparison, best),
        "version": gaborflow.__version__,
    }
    if not comparison.pairs:
        trial = best.trials[0]
        page["embedding"] = figures.embedding(
            trial.sketch, dataset.named[1][trial.probes[: len(trial.sketch)]], dataset.named[0]
        )
    if with_bank and isinstance(features := with_bank[0].recipe.features, Gabor):
        entry = dataset.catalog.faces[0].entry
        seen = features.prepare(read_frame(open_entry(entry), features.framing, entry.eyes)[None].copy())[0]
        page["bank"] = {
            "recipe": with_bank[0].name,
            "kernels": figures.mosaic(features.bank.kernels(65).real, features.orientations, signed=True),
            "path": entry.path,
            "seen": figures.mosaic(seen[None], 1),
            "magnitudes": figures.mosaic(features.bank.magnitudes(seen), features.orientations),
        }
    template = (resources.files(__package__) / "report.html.jinja").read_text("utf-8")
    return jinja2.Environment(autoescape=True).from_string(template).render(page)


def _mistakes(comparison: Comparison, scored: Scored) -> list[dict[str, object]]:
    """The wrong answers that looked surest, each probe once. For pairs, the nearest pairs of different people."""
    people = comparison.dataset.named[1]
    wrong: list[tuple[float, int, int]] = []
    for split, trial in zip(comparison.splits, scored.trials, strict=True):
        probes, matches = trial.probes.T if comparison.pairs else (trial.probes, trial.match)
        missed = (
            ~split.same if split.same is not None else (people[probes] != people[matches]) & np.isfinite(trial.genuine)
        )
        wrong += zip(trial.distance[missed].tolist(), probes[missed].tolist(), matches[missed].tolist(), strict=True)
    worst: dict[int, tuple[float, int]] = {}
    for distance, probe, match in sorted(wrong):
        worst.setdefault(probe, (distance, match))
    framing = scored.variant.recipe.features.framing._replace(height=THUMBNAIL, width=THUMBNAIL)

    def shown(position: int) -> dict[str, object]:
        entry = comparison.dataset.catalog.faces[position].entry
        try:
            picture = figures.mosaic(read_frame(open_entry(entry), framing, entry.eyes)[None], 1)
        except InputError:  # it has changed since it was scored
            picture = ""
        return {"path": entry.path, "label": entry.label, "picture": picture}

    return [
        {"distance": distance, "faces": [shown(probe), shown(match)]}
        for probe, (distance, match) in list(worst.items())[:MISTAKES]
    ]
