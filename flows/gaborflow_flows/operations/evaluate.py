"""Comparing recipes under a protocol. Features are extracted once, and splits are tasks."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.hold_out import set_aside
from gaborflow.evaluation.protocols import Protocol, Split, pair_splits
from gaborflow.evaluation.split_scores import Trial, run_split
from gaborflow.features.views import Views
from gaborflow.fitting import Faces, compacted
from gaborflow.labels import number_people
from gaborflow.numerics.engine import spans
from gaborflow.recipe import Recipe
from gaborflow.training import check_trainable
from gaborflow_flows.jobs import EvaluateJob, Variant
from gaborflow_flows.operations.comparison import Comparison, RecipeScore, Scored
from gaborflow_flows.runtime.run import Run, Runner, StageReport, directly, running, stage
from gaborflow_flows.stages.catalog import list_background, list_images, recipe_for
from gaborflow_flows.stages.extract import extract
from gaborflow_flows.stages.faces import Pick, check_alignment, choose_detector, find_faces
from gaborflow_flows.terminal import count
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Skipped
from gaborflow_storage.sources.label_rules import natural
from gaborflow_storage.sources.lists import read_pairs
from gaborflow_storage.sources.splits import read_splits
from gaborflow_storage.workspace.stores.dataset import Dataset


@dataclass(frozen=True)
class EvaluateResult:
    results: list[RecipeScore]
    protocol: str
    images: int
    people: int
    splits: int
    probes: int  # over all splits
    twins: int  # probes that are copies of an image in their gallery
    strangers: int  # probes whose person is not, and who count only as impostors
    conflicts: list[list[str]]
    skipped: list[Skipped]
    stages: list[StageReport]


def evaluate_recipes(job: EvaluateJob, runner: Runner = directly) -> EvaluateResult:
    protocol = Protocol.parse(job.protocol)
    with running(job, "evaluate", runner, [source.url for source in job.sources()]) as run:

        def stages() -> EvaluateResult:
            listed, splits = plan_splits(run, job, protocol)
            others = [list_background(run, job.background, listed)] if job.background else []
            detector = choose_detector(run, job.finding, job.data.url, [listed, *others])
            check_alignment(listed, others, finds=detector is not None)
            pick: Pick = "prominent" if protocol.kind == "pairs" else "own"  # a pair's labels must not be read
            catalogs = find_faces(run, detector, job.data.url, [listed, *others], pick).catalogs
            catalogs[0].checked(job.data.strict)
            variants = [each._replace(recipe=recipe_for(each.recipe, catalogs[0])) for each in job.variants()]
            datasets = {
                views: [extract(run, catalog, views, "none", job.data.strict) for catalog in catalogs]
                for views in dict.fromkeys(variant.recipe.stored_views for variant in variants)
            }
            comparison = compare(run, variants, datasets, listed, splits, job)
            if job.report or job.scores:
                write_outputs(run, comparison, job)
            return _result(comparison, job, run)

        return run.healing(stages)


def plan_splits(run: Run, job: EvaluateJob, protocol: Protocol) -> tuple[Catalog, list[Split] | None]:
    """The images, and the splits that files dictate. The others wait until it is known which images are usable."""
    catalog = list_images(run, job.data)
    size, url = len(catalog.faces), absolute(protocol.path)
    match protocol.kind:
        case "probe":
            probes = list_images(run, job.data.at(protocol.path).aligned_if(catalog.aligned))
            check_alignment(catalog, [probes], finds=False)
            both = replace(catalog, faces=catalog.faces + probes.faces, skipped=catalog.skipped + probes.skipped)
            return both, [Split(np.arange(size), np.arange(size, len(both.faces)))]
        case "splits":
            if catalog.skipped or catalog.left_out:
                raise InputError(
                    f"split files count images by position, and some of {job.data.location} are unreadable or forgotten"
                )
            return catalog, read_splits(url, size)
        case "pairs":
            paths = [face.entry.path for face in catalog.faces]
            listed = read_pairs(files_at(url).stat(url), protocol.path, job.data.encoding, paths)
            pairs, people = np.array(listed), number_people(catalog.labels)[1]
            return catalog, pair_splits(people, pairs[:, :2], pairs[:, 2].astype(bool), listed.folds or 10)
    return catalog, None


@stage("splits")
def compare(
    run: Run,
    variants: list[Variant],
    datasets: dict[Views, list[Dataset]],
    listed: Catalog,
    splits: list[Split] | None,
    job: EvaluateJob,
) -> Comparison:
    """Each kind of features has the data set's, and then the background's if there is one."""
    usable = set.intersection(*({face.key for face in each[0].catalog.faces} for each in datasets.values()))
    datasets = {views: [own.restricted(usable), *others] for views, (own, *others) in datasets.items()}
    first = next(iter(datasets.values()))[0]
    if splits is None:
        splits = _splits_of(Protocol.parse(job.protocol), first, job.seed)
    else:
        paths = {face.entry.path for face in first.catalog.faces}
        kept = np.array([face.entry.path in paths for face in listed.faces])
        splits = [split.renumbered(np.where(kept, np.cumsum(kept) - 1, -1)) for split in splits]
    if len(first.named[0]) < 2:
        raise InputError(
            f"a comparison needs at least two people, and found only {first.named[0][0]!r} (labels: {listed.rule})"
        )
    for split in splits:
        if len(split.gallery) < 2 or not len(split.probes):
            raise InputError(
                f"a split leaves {len(split.gallery)} images to fit on and {len(split.probes)} probes, too few to score"
            )
        for variant in variants:
            check_trainable(variant.recipe, np.unique(first.named[1][split.gallery], return_inverse=True)[1])

    trials: dict[Variant, list[Trial]] = {}
    for views, (dataset, *others) in datasets.items():
        sharing = [variant for variant in variants if variant.recipe.stored_views == views]
        background = set_aside(others[0].faces)[0] if others else None
        by_split = _trials(run, [variant.recipe for variant in sharing], dataset, background, splits)
        trials.update(zip(sharing, map(list, zip(*by_split, strict=True)), strict=True))
    run.note(f"{count(len(variants), 'recipe')} on {count(len(splits), 'split')}")
    scored = [Scored(variant, trials[variant], splits) for variant in variants]
    return Comparison(first, splits, scored, job.protocol, job.data.location)


def _splits_of(protocol: Protocol, dataset: Dataset, seed: int) -> list[Split]:
    """Only `first` goes by the order of a list's rows."""
    if protocol.kind == "first":
        return protocol.splits(dataset.named[1])
    faces = dataset.catalog.faces
    order = np.array(sorted(range(len(faces)), key=lambda n: natural(faces[n].entry.path)))
    return [split.renumbered(order) for split in protocol.splits(dataset.named[1][order], seed)]


def _trials(
    run: Run, recipes: list[Recipe], dataset: Dataset, background: Faces | None, splits: list[Split]
) -> list[list[Trial]]:
    """A small set's splits are tasks. A large set's run in turn, each spread over the workers."""
    numbered, faces = list(enumerate(splits)), dataset.faces
    if not dataset.small or len(splits) == 1 or background:
        return _run_splits(recipes, faces, background, dataset.order, numbered)
    groups = [numbered[span] for span in spans(len(splits), len(splits) // (8 * run.cluster.slots) + 1)]
    faces = replace(faces, features=compacted(recipes, faces.features, len(splits)).kept(run.cluster))
    task = partial(_run_splits, recipes, faces, None, dataset.order)
    return [trials for group in run.cluster.map(task, groups) for trials in group]


def _run_splits(
    recipes: list[Recipe], faces: Faces, background: Faces | None, order: np.ndarray, splits: list[tuple[int, Split]]
) -> list[list[Trial]]:
    """Splits and trials speak of catalog positions, and the faces are in `order`."""
    row_of, results = np.argsort(order), []
    for number, split in splits:
        trials = run_split(recipes, faces, split.renumbered(row_of), background, sketch=number == 0)
        results.append([trial._replace(probes=order[trial.probes], match=order[trial.match]) for trial in trials])
    return results


@stage("report")
def write_outputs(run: Run, comparison: Comparison, job: EvaluateJob) -> None:
    if job.scores:
        files_at(url := absolute(job.scores)).write(url, comparison.as_csv().encode("utf-8", "backslashreplace"))
    if job.report:
        from gaborflow_flows.report.page import render

        files_at(url := absolute(job.report)).write(url, render(comparison).encode("utf-8", "backslashreplace"))
    run.note(", ".join(filter(None, (job.report, job.scores))))


def _result(comparison: Comparison, job: EvaluateJob, run: Run) -> EvaluateResult:
    dataset, splits = comparison.dataset, comparison.splits
    return EvaluateResult(
        results=[scored.score for scored in comparison.scored],
        protocol=job.protocol,
        images=len(dataset),
        people=len(dataset.named[0]),
        splits=len(splits),
        probes=sum(len(split.probes) for split in splits),
        twins=comparison.probes_sharing(dataset.pictures),
        strangers=0
        if comparison.pairs
        else sum(len(split.probes) for split in splits) - comparison.probes_sharing(dataset.named[1]),
        conflicts=dataset.conflicts(),
        skipped=dataset.catalog.skipped,
        stages=run.stages,
    )
