"""Training: from a source to a promoted model."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gaborflow.errors import GaborflowError, InputError
from gaborflow.recipe import Recipe
from gaborflow.training import check_trainable
from gaborflow_flows.jobs import TrainJob
from gaborflow_flows.runtime.run import Run, Runner, StageReport, directly, recording_failure, running
from gaborflow_flows.stages.calibrate import calibrate
from gaborflow_flows.stages.catalog import list_background, list_images, recipe_for
from gaborflow_flows.stages.extract import extract
from gaborflow_flows.stages.faces import check_alignment, choose_detector, find_faces
from gaborflow_flows.stages.gallery import Plan, build
from gaborflow_flows.stages.pca import reduce
from gaborflow_flows.stages.projection import project
from gaborflow_flows.stages.promote import promote
from gaborflow_storage.keys import digest
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Skipped
from gaborflow_storage.sources.face_table import FaceTable
from gaborflow_storage.workspace.catalogs import enrolled_faces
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
    conflicts: list[list[str]]  # the same picture under several labels
    calibrated: bool
    detector: str  # "none" where no faces had to be found
    rank1: float | None  # in percent, of the images that were set aside in turn
    named: float | None  # of those, the percent that got their right name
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
    plan = Plan(recipe, job.recipe, source, job.stacks, job.data.strict, job.force, _request(job), detector=job.finding)
    with running(job, "train", runner, [data.url for data in job.sources()]) as run:

        def stages() -> TrainResult:
            catalog = list_images(run, job.data, "required" if recipe.projection.labelled else "optional")
            background = list_background(run, job.background, catalog) if job.background else None
            validation = list_images(run, job.validation) if job.validation else None
            return fit_and_promote(run, catalog, plan, background, validation)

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
    options = [] if job.data.align else ["--no-align"]
    return " ".join([job.recipe, *content, *job.overrides, *options])


def fit_and_promote(
    run: Run, catalog: Catalog, plan: Plan, background: Catalog | None = None, validation: Catalog | None = None
) -> TrainResult:
    others = [background] if background else []
    detector = choose_detector(run, plan.detector, plan.source["url"], [catalog, *others])
    check_alignment(catalog, [*others, *filter(None, [validation])], finds=detector is not None)
    everyone = with_enrolled(Roster.read(run.workspace), catalog, finds=detector is not None)
    check_people(everyone, plan.recipe)

    found = find_faces(run, detector, plan.source["url"], [everyone, *others])
    recipe = recipe_for(plan.recipe, found.catalogs[0].checked(plan.strict))
    dataset = extract(run, found.catalogs[0], recipe.stored_views, plan.stacks, plan.strict, plan.stored)
    others_features = (
        extract(run, found.catalogs[1], recipe.stored_views, "none", stored=plan.stored) if background else None
    )
    check_people(dataset.catalog, recipe)
    fitting = reduce(run, recipe, dataset, others_features)
    fitting = project(run, fitting)
    fitting, calibrated = calibrate(run, fitting)
    candidate = build(run, found, fitting, calibrated, plan)
    promotion = promote(run, candidate, dataset.catalog, validation, plan)

    tested = calibrated.hold_out
    return TrainResult(
        model=run.workspace.model(candidate.name),
        images=len(dataset),
        people=candidate.people,
        extracted=dataset.extracted,
        reused=len(dataset) - dataset.extracted,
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
        detector=candidate.detector,
        rank1=100 * float(tested.nearest.mean()) if tested else None,
        named=100 * float(tested.named.mean()) if tested else None,
        stages=run.stages,
    )


def with_enrolled(roster: Roster, catalog: Catalog, finds: bool) -> Catalog:
    """Add the enrolled images that the source lacks."""
    if not (enrolled := enrolled_faces(roster, catalog.aligned or finds, finds)):
        return catalog
    copies = catalog.faces.where(catalog.faces.has_key([face.key for face in enrolled]))
    known = {(face.key, face.person) for face in copies}
    lacking = FaceTable.of(face for face in enrolled if (face.key, face.person) not in known)
    return replace(catalog, faces=catalog.faces + lacking)


def check_people(catalog: Catalog, recipe: Recipe) -> None:
    """Refuse a set that the method is not defined on."""
    try:
        check_trainable(recipe, catalog.faces.named[1])
    except InputError as error:
        raise InputError(f"{error} (labels: {catalog.rule})") from None
