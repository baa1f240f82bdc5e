"""Training: from a source to a promoted model."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gaborflow.errors import GaborflowError, InputError
from gaborflow.labels import number_people
from gaborflow.recipe import Recipe
from gaborflow_flows.jobs import TrainJob
from gaborflow_flows.runtime.run import Run, Runner, StageReport, directly, recording_failure, running
from gaborflow_flows.stages.calibrate import calibrate
from gaborflow_flows.stages.catalog import list_images, sized
from gaborflow_flows.stages.extract import extract
from gaborflow_flows.stages.gallery import Plan, build
from gaborflow_flows.stages.pca import reduce
from gaborflow_flows.stages.projection import project
from gaborflow_flows.stages.promote import promote
from gaborflow_storage.keys import digest
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Skipped
from gaborflow_storage.workspace.catalogs import enrolled_faces
from gaborflow_storage.workspace.erasure import trim_memo
from gaborflow_storage.workspace.gc import collect
from gaborflow_storage.workspace.people import Roster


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
    added: list[str]  # people, against the model that was current
    dropped: list[str]
    renamed: dict[str, str]  # from the old name to the new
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


def train(job: TrainJob, runner: Runner = directly) -> TrainResult:
    """Train on a source, and promote the model if it passes. Raises `Refused` if not."""
    with recording_failure(job.workspace):
        recipe = job.load_recipe()
    source = {"url": job.data.url} | job.data.model_dump(include={"label_pattern", "only"})
    plan = Plan(recipe, job.recipe, source, job.stacks, job.data.strict, job.force, _request(job))
    with running(job, "train", runner, [data.url for data in (job.data, job.validation) if data]) as run:

        def stages() -> TrainResult:
            catalog = list_images(run, job.data, "required" if recipe.projection.labelled else "optional")
            trim_memo(run.workspace, job.data.url, catalog, run.cluster)
            held_out = job.validation and job.validation.model_copy(update={"align": catalog.aligned})
            validation = list_images(run, held_out) if held_out else None
            if held_out and validation:
                trim_memo(run.workspace, held_out.url, validation, run.cluster)
            return fit_and_promote(run, catalog, plan, validation)

        try:
            result = run.healing(stages)
        finally:
            if job.tidy:
                with suppress(OSError):  # on a full disk the run's own error is the one to show
                    collect(run.workspace, run.confirm_lock)
        if not result.promoted:
            raise Refused(result)
        run.outcome = "nothing to do" if result.unchanged else "promoted"
        return result


def _request(job: TrainJob) -> str:
    """The recipe as the user gave it: its name, a file's content, and the options that change it."""
    content = [digest(Path(job.recipe).read_bytes())] if job.recipe.lower().endswith(".toml") else []
    return " ".join([job.recipe, *content, *job.overrides, *([] if job.data.align else ["--no-align"])])


def fit_and_promote(run: Run, catalog: Catalog, plan: Plan, validation: Catalog | None = None) -> TrainResult:
    recipe = sized(plan.recipe, catalog)
    plan, everyone = replace(plan, recipe=recipe), with_enrolled(run, catalog, recipe)
    if validation and catalog.aligned and not validation.aligned:
        raise InputError("the training set is aligned by eye centres, and the validation set has none")

    dataset = extract(run, everyone, recipe.features, plan.stacks, plan.strict)
    recipe.projection.check(dataset.people)
    reduced = reduce(run, dataset, recipe)
    projected = project(run, reduced, recipe)
    calibrated = calibrate(run, reduced, projected, recipe)
    candidate = build(run, reduced, projected, calibrated, plan)
    promotion = promote(run, candidate, dataset.catalog, validation, plan)

    extracted = dataset.count_among(run.extracted)
    return TrainResult(
        model=run.workspace.model(candidate.name),
        images=len(dataset),
        people=candidate.people,
        extracted=extracted,
        reused=len(dataset) - extracted,
        skipped=dataset.catalog.skipped,
        promoted=promotion.decision.promote,
        unchanged=promotion.unchanged,
        reason=promotion.decision.reason,
        added=promotion.changes.added,
        dropped=promotion.changes.dropped,
        renamed=promotion.changes.renamed,
        labels=catalog.rule,
        conflicts=dataset.conflicts(),
        calibrated=candidate.calibrated,
        stages=run.stages,
    )


def with_enrolled(run: Run, catalog: Catalog, recipe: Recipe) -> Catalog:
    """Add the enrolled images that the source lacks, and refuse a set that the method is not defined on."""
    if enrolled := enrolled_faces(Roster.read(run.workspace), catalog.aligned):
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
