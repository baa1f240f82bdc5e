"""Training: from a source to a promoted model."""

from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from importlib.metadata import version
from typing import Any

from gaborflow.errors import DamageError, GaborflowError, InputError
from gaborflow.labels import number_people
from gaborflow.recipe import Recipe
from gaborflow_flows import fits
from gaborflow_flows.extraction import extract, list_images, publish, sized
from gaborflow_flows.jobs import Stacks, TrainJob
from gaborflow_flows.promotion import promote
from gaborflow_flows.run import Run, Runner, StageReport, directly, running, stage
from gaborflow_flows.terminal import count
from gaborflow_storage.catalog import Catalog
from gaborflow_storage.entries import Skipped
from gaborflow_storage.keys import key_of
from gaborflow_storage.registry import Record, Registry
from gaborflow_storage.roster import Roster
from gaborflow_storage.upkeep import collect


@dataclass(frozen=True)
class TrainResult:
    model: str
    images: int
    people: int
    extracted: int
    reused: int
    skipped: list[Skipped]
    promoted: bool  # the model is now the current one
    unchanged: bool  # and it already was
    reason: str
    labels: str  # the rule
    conflicts: list[list[str]]  # the same pixels under several labels
    calibrated: bool
    stages: list[StageReport]


class Refused(GaborflowError):
    """A candidate was trained but not promoted."""

    def __init__(self, result: TrainResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"not promoted: {self.result.reason}. The current model stays; --force overrides this"


@dataclass(frozen=True)
class Plan:
    """What to fit, and what the model's record will say of it."""

    recipe: Recipe
    name: str
    source: dict[str, Any]
    stacks: Stacks
    strict: bool = False
    force: bool = False


def train(job: TrainJob, runner: Runner = directly) -> TrainResult:
    """Train on a source, and promote the model if it passes. Raises `Refused` if not."""
    recipe = job.load_recipe()
    source = {"url": job.data.url} | job.data.model_dump(include={"label_pattern", "only"})
    plan = Plan(recipe, job.recipe, source, job.stacks, strict=job.data.strict, force=job.force)
    with running(job, "train", runner, [data.url for data in (job.data, job.validation) if data]) as run:

        def stages() -> TrainResult:
            catalog = list_images(run, job.data, "required" if recipe.projection.labelled else "optional")
            held_out = job.validation and job.validation.model_copy(update={"align": catalog.aligned})
            validation = list_images(run, held_out) if held_out else None
            return fit_and_promote(run, catalog, plan, validation)

        try:
            result = run.healing(stages)
        finally:
            if job.tidy:
                with suppress(OSError):  # on a full disk the run's own error is the one to show
                    run.confirm_lock()
                    collect(run.workspace)
        if not result.promoted:
            raise Refused(result)
        run.outcome = "nothing to do" if result.unchanged else "promoted"
        return result


def fit_and_promote(run: Run, catalog: Catalog, plan: Plan, validation: Catalog | None = None) -> TrainResult:
    recipe = sized(plan.recipe, catalog)
    plan, everyone = replace(plan, recipe=recipe), with_enrolled(run, catalog, recipe)
    if validation and validation.aligned < catalog.aligned:
        raise InputError("the training set is aligned by eye centres, and the validation set has none")

    dataset = extract(run, everyone, recipe.features, plan.stacks, plan.strict)
    recipe.projection.check(dataset.people)
    reduced = fits.reduce(run, dataset, recipe)
    projected = fits.project(run, reduced, recipe)
    audited = fits.validate_and_calibrate(run, reduced, projected, recipe)
    candidate = build(run, reduced, projected, audited, plan, len(catalog.faces))
    probes = extract(run, validation, dataset.features, "none") if validation else None
    decision, unchanged = promote(run, candidate, probes, plan.force)

    extracted = dataset.count_among(run.extracted)
    return TrainResult(
        model=run.workspace.model(candidate.name),
        images=len(dataset),
        people=candidate.people,
        extracted=extracted,
        reused=len(dataset) - extracted,
        skipped=dataset.catalog.skipped,
        promoted=decision.promote,
        unchanged=unchanged,
        reason=decision.reason,
        labels=catalog.rule,
        conflicts=dataset.conflicts(),
        calibrated=candidate.calibrated,
        stages=run.stages,
    )


def with_enrolled(run: Run, catalog: Catalog, recipe: Recipe) -> Catalog:
    """Add the enrolled images that the source lacks, and refuse a set that the method is not defined on."""
    if enrolled := Roster.read(run.workspace).faces(catalog.aligned):
        known = {(face.key, face.person) for face in catalog.faces}
        new = [face for face in enrolled if (face.key, face.person) not in known]
        catalog = replace(catalog, faces=catalog.faces + new)
    check_trainable(catalog, recipe)
    return catalog


def check_trainable(catalog: Catalog, recipe: Recipe) -> None:
    labels, people = number_people(catalog.labels)
    if recipe.projection.labelled and len(labels) < 2:
        found = f"found only {labels[0]!r}" if labels else "found nobody"
        raise InputError(f"training needs at least two people, and {found} (labels: {catalog.rule})")
    if len(people) < 1 + recipe.reduces:
        raise InputError(f"training needs at least two images, and found {len(people)}")
    recipe.projection.check(people)


@stage("gallery")
def build(
    run: Run, reduced: fits.Reduced, projected: fits.Projected, audited: fits.Audited, plan: Plan, source_images: int
) -> Record:
    """Write the model's file, unless a sound one with the same key is there."""
    dataset, registry, score = reduced.dataset, Registry.read(run.workspace), audited.audit.score
    record = Record(
        key=(key := key_of(audited.key, plan.recipe.match.model_dump(), plan.recipe.mirror)),
        fit=key,
        recipe=plan.name,
        recipe_key=key_of(plan.recipe.model_dump(), dataset.catalog.aligned),
        source=plan.source,
        source_images=source_images,
        images=len(dataset),
        people=len(dataset.named[0]),
        catalog=publish(run, dataset),
        stacks=plan.stacks,
        cache=[
            dataset.family,
            *filter(None, [dataset.stack_family]),
            reduced.sums_key,
            reduced.key,
            projected.key,
            audited.key,
        ],
        hold_out=list(astuple(score)) if score else None,
        validation=None,
        calibrated=audited.audit.calibration is not None,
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
                )
    provenance = {name: getattr(record, name) for name in ("recipe", "source", "catalog", "hold_out", "versions")}
    run.note(summary)
    return registry.store(fits.assemble(reduced, projected, audited, plan.recipe, provenance), record)
