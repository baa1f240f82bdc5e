"""The gallery stage: embed every face, and write the model's file."""

from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from importlib.metadata import version
from typing import Any

from gaborflow.errors import DamageError
from gaborflow.fitting import for_distance
from gaborflow.model import Model
from gaborflow.recipe import Recipe
from gaborflow.search.thresholds import spread
from gaborflow_flows.jobs import Stacks
from gaborflow_flows.promotion.evidence import best_stage
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.calibrate import Calibrated
from gaborflow_flows.stages.extract import publish
from gaborflow_flows.stages.pca import Reduced
from gaborflow_flows.stages.projection import Projected
from gaborflow_flows.terminal import count
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.catalogs import source_faces
from gaborflow_storage.workspace.registry import Record, Registry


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


@stage("gallery")
def build(run: Run, reduced: Reduced, projected: Projected, calibrated: Calibrated, plan: Plan) -> Record:
    """Write the model's file, unless a sound one with the same key is there."""
    dataset, registry, score = reduced.dataset, Registry.read(run.workspace), calibrated.audit.score
    record = Record(
        key=(key := key_of(calibrated.key, plan.recipe.match.model_dump(), plan.recipe.mirror)),
        fit=key,
        recipe=plan.name,
        recipe_key=key_of(plan.recipe.model_dump(), dataset.catalog.aligned),
        source=plan.source,
        source_images=len(source_faces(dataset.catalog)),
        images=len(dataset),
        people=len(dataset.named[0]),
        catalog=publish(run, dataset),
        stacks=plan.stacks,
        request=plan.request,
        cache=[
            dataset.family,
            *filter(None, [dataset.stack_family]),
            reduced.sums_key,
            reduced.key,
            projected.key,
            calibrated.key,
            best_stage(key),
        ],
        hold_out=list(astuple(score)) if score else None,
        validation=None,
        calibrated=calibrated.audit.calibration is not None,
        versions={name: version(name) for name in ("gaborflow", "numpy", "scipy", "numba", "pillow")},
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
    return registry.store(assemble(reduced, projected, calibrated, plan.recipe, provenance), record)


def assemble(
    reduced: Reduced, projected: Projected, calibrated: Calibrated, recipe: Recipe, provenance: dict[str, Any]
) -> Model:
    """The model, with every image's embedding as its gallery."""
    dataset, reduction = reduced.dataset, reduced.reduction
    projection = for_distance(recipe, projected.chain, reduction.rows)
    gallery = reduction.rows.apply(projection) if projection.maps else reduction.rows
    return Model(
        recipe=recipe.model_dump(),
        aligned=dataset.catalog.aligned,
        embedding=(reduction.chain + projection).fused(),
        gallery=gallery,
        labels=dataset.named[0],
        people=dataset.people,
        keys=dataset.keys,
        fitted=len(dataset),
        calibration=calibrated.audit.calibration,
        spread=spread(gallery, dataset.people, recipe.matching.metric),
        provenance=provenance,
        hold_out=calibrated.audit.hold_out,
    )
