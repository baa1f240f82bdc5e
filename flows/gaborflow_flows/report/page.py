"""An evaluation as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import jinja2
import numpy as np

import gaborflow
from gaborflow.errors import InputError
from gaborflow.faces.framing import read_frame
from gaborflow.features.kinds import Gabor
from gaborflow.recipe import as_toml
from gaborflow_flows.jobs import EvaluateJob
from gaborflow_flows.operations.comparison import Comparison
from gaborflow_flows.report.drawing import Chart, draw
from gaborflow_flows.report.figures import charts_of
from gaborflow_flows.report.mosaic import mosaic_png
from gaborflow_flows.report.table import Table, notes_on
from gaborflow_storage.sources.entries import Entry, open_entry

MISTAKES = 12
THUMBNAIL = 112


class Mistake(NamedTuple):
    distance: float
    faces: list[tuple[Entry, str]]  # the probe and its match, each with its picture


class Bank(NamedTuple):
    """Pictures of a recipe's kernels, and of what they make of one image."""

    recipe: str
    kernels: str
    path: str
    seen: str
    magnitudes: str


def render(job: EvaluateJob, comparisons: Sequence[Comparison], detector: str | None) -> str:
    scores = [scored.score for comparison in comparisons for scored in comparison.scored]
    environment = jinja2.Environment(autoescape=True)
    environment.filters["svg"] = _svg
    template = environment.from_string((resources.files(__package__) / "report.html.jinja").read_text("utf-8"))
    return template.render(
        job=job,
        table=Table.of(scores),
        notes=notes_on(scores),
        sections=[(each, charts_of(each), _mistakes(each)) for each in comparisons],
        bank=_bank(comparisons[0]),
        detector=detector,
        aligned=comparisons[0].dataset.catalog.aligned,
        recipes={each.variant.name: as_toml(each.variant.recipe) for each in comparisons[0].scored},
        version=gaborflow.__version__,
    )


def _svg(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(draw(chart, 'svg')).decode()}"


def _mosaic(planes: np.ndarray, columns: int = 1, signed: bool = False) -> str:
    return f"data:image/png;base64,{base64.b64encode(mosaic_png(planes, columns, signed)).decode()}"


def _bank(comparison: Comparison) -> Bank | None:
    """Of the best recipe, or else of the first that has one."""
    entry = comparison.dataset.catalog.faces[0].entry
    for scored in (comparison.best, *comparison.scored):
        if isinstance(features := scored.variant.recipe.features, Gabor):
            seen = features.prepare(read_frame(open_entry(entry), features.framing, entry.eyes)[None].copy())[0]
            return Bank(
                recipe=scored.variant.name,
                kernels=_mosaic(features.bank.kernels(65).real, features.orientations, signed=True),
                path=entry.path,
                seen=_mosaic(seen[None]),
                magnitudes=_mosaic(features.bank.magnitudes(seen), features.orientations),
            )
    return None


def _mistakes(comparison: Comparison) -> list[Mistake]:
    """The best recipe's surest wrong answers, each probe once. For pairs, the nearest pairs of different people."""
    people, best = comparison.dataset.named[1], comparison.best
    wrong: list[tuple[float, int, int]] = []
    for split, trial in zip(comparison.splits, best.trials, strict=True):
        if split.same is None:
            probes, matches = trial.probes, trial.match
            missed = (people[probes] != people[matches]) & np.isfinite(trial.genuine)
        else:
            probes, matches = trial.probes.T
            missed = ~split.same
        wrong += zip(trial.distance[missed].tolist(), probes[missed].tolist(), matches[missed].tolist(), strict=True)
    worst: dict[int, tuple[float, int]] = {}
    for distance, probe, match in sorted(wrong):
        worst.setdefault(probe, (distance, match))
    framing = best.variant.recipe.features.framing._replace(height=THUMBNAIL, width=THUMBNAIL)

    def shown(position: int) -> tuple[Entry, str]:
        entry = comparison.dataset.catalog.faces[position].entry
        try:
            return entry, _mosaic(read_frame(open_entry(entry), framing, entry.eyes)[None])
        except InputError:  # it has changed since it was scored
            return entry, ""

    return [
        Mistake(distance, [shown(probe), shown(match)]) for probe, (distance, match) in list(worst.items())[:MISTAKES]
    ]
