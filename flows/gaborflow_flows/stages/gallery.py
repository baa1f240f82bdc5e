"""The gallery stage: embed every face, and write the model's file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from gaborflow.errors import DamageError
from gaborflow.evaluation.hold_out import Calibrated
from gaborflow.recipe import Recipe
from gaborflow.training import assemble
from gaborflow_flows.promotion.evidence import best_stage
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.extract import publish
from gaborflow_flows.stages.faces import Found
from gaborflow_flows.stages.pca import Fitting
from gaborflow_flows.terminal import count
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.catalogs import save_catalog, source_faces
from gaborflow_storage.workspace.layout import Stacks
from gaborflow_storage.workspace.registry import Record, Registry

# What makes a recipe the same one for the gate and for rollbacks. It is fixed, so that an upgrade cannot change it.
_MAIN_SETTINGS: dict[str, Any] = dict.fromkeys(("mirror", "registration", "features", "pca", "projection"), True) | {
    "match": {"distance", "false_accept"}
}


@dataclass(frozen=True)
class Plan:
    """What to fit, and what the model's record will say of it."""

    recipe: Recipe
    name: str
    source: dict[str, Any]
    stacks: Stacks
    strict: bool = False
    force: bool = False
    request: str = ""  # the recipe as it was asked for
    refit: bool = False  # of the current model without a forgotten person, which nothing may refuse
    detector: str = "auto"
    stored: Sequence[str] = ()  # for a refit, the model's cache: its source may be gone


@stage("gallery")
def build(run: Run, found: Found, fitting: Fitting, calibrated: Calibrated, plan: Plan) -> Record:
    """Write the model's file, unless a sound one with the same key is there."""
    dataset, recipe, registry = fitting.dataset, fitting.fit.recipe, Registry.read(run.workspace)
    tested, finder = calibrated.hold_out, found.finder
    key = key_of(fitting.stages[-1], dataset.names_key, finder and finder.arrays)
    families = [dataset.family, *filter(None, [dataset.stack_family])]
    if fitting.background:
        families.append(fitting.background.family)
    record = Record(
        key=key,
        fit=key,
        recipe=plan.name,
        recipe_key=key_of(recipe.model_dump(include=_MAIN_SETTINGS), dataset.catalog.aligned),
        source=plan.source,
        source_images=len(source_faces(dataset.catalog)),
        images=len(dataset),
        people=len(dataset.named[0]),
        catalog=publish(run, dataset),
        stacks=plan.stacks,
        request=plan.request,
        cache=[*found.stages, *families, *fitting.stages, best_stage(key)],
        hold_out=[int(tested.nearest.sum()), len(tested.keys)] if tested else None,
        validation=None,
        calibrated=recipe.match.false_accept < 1,
        versions={name: version(name) for name in ("gaborflow", "numpy", "scipy", "numba", "pillow")},
        detector=finder.detector.name if finder else "none",
        background=save_catalog(run.workspace, fitting.background.catalog) if fitting.background else "",
    )
    summary = f"{count(record.images, 'image')} of {count(record.people, 'person', 'people')}"
    for old in reversed(registry.records):
        with suppress(DamageError):
            if old.key == record.key and registry.load(old):
                run.note(summary, reused=True)
                return replace(
                    record,
                    name=old.name,
                    created=old.created,
                    status=old.status,
                    note=old.note,
                    validation=old.validation,
                    named=old.named,
                    most_images=old.most_images,
                )
    provenance = {name: getattr(record, name) for name in ("recipe", "source", "catalog", "hold_out", "versions")}
    run.note(summary)
    return registry.store(assemble(fitting.fit, calibrated, dataset.catalog.aligned, finder, provenance), record)
