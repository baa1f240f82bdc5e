"""Comparing recipes under a protocol. Features are extracted once, and splits are tasks."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.protocols import Protocol, Split, pair_splits
from gaborflow.evaluation.split_scores import Trial, run_split
from gaborflow.features.kinds import Features
from gaborflow.fitting import compacted, renumber
from gaborflow.numerics.engine import spans
from gaborflow.recipe import Recipe
from gaborflow.rows import Rows
from gaborflow_flows.jobs import EvaluateJob, Variant
from gaborflow_flows.operations.comparison import Comparison, RecipeScore, Scored
from gaborflow_flows.runtime.run import Run, Runner, StageReport, directly, running, stage
from gaborflow_flows.stages.catalog import list_images, sized
from gaborflow_flows.stages.extract import extract
from gaborflow_flows.terminal import count
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Skipped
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
    twins: int  # probes whose very pixels are in their gallery
    strangers: int  # probes whose person is not, and who count only as impostors
    conflicts: list[list[str]]
    skipped: list[Skipped]
    stages: list[StageReport]


def evaluate_recipes(job: EvaluateJob, runner: Runner = directly) -> EvaluateResult:
    protocol = Protocol.parse(job.protocol)
    reads = [job.data.url, *[absolute(protocol.path)] * (protocol.kind == "probe")]
    with running(job, "evaluate", runner, reads) as run:

        def stages() -> EvaluateResult:
            catalog, splits = plan_splits(run, job, protocol)
            variants = [each._replace(recipe=sized(each.recipe, catalog)) for each in job.variants()]
            kinds = dict.fromkeys(variant.recipe.features for variant in variants)
            datasets = {features: extract(run, catalog, features, "none", job.data.strict) for features in kinds}
            comparison = compare(run, variants, datasets, catalog, splits, job)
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
            probes = list_images(run, job.data.at(protocol.path).model_copy(update={"align": catalog.aligned}))
            if probes.aligned != catalog.aligned:
                raise InputError(f"{job.data.location} has eye centres and {protocol.path} has none: give --no-align")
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
            pairs = np.array(read_pairs(files_at(url).stat(url), protocol.path, job.data.encoding, paths))
            return catalog, pair_splits(size, pairs[:, :2], pairs[:, 2].astype(bool))
    return catalog, None


@stage("splits")
def compare(
    run: Run,
    variants: list[Variant],
    datasets: dict[Features, Dataset],
    catalog: Catalog,
    splits: list[Split] | None,
    job: EvaluateJob,
) -> Comparison:
    usable = set.intersection(*({face.key for face in dataset.catalog.faces} for dataset in datasets.values()))
    datasets = {features: dataset.restricted(usable) for features, dataset in datasets.items()}
    first = next(iter(datasets.values()))
    if splits is None:
        splits = Protocol.parse(job.protocol).splits(first.named[1], job.seed)
    else:
        kept = np.array([face.key in usable for face in catalog.faces])
        splits = [split.renumbered(np.where(kept, np.cumsum(kept) - 1, -1)) for split in splits]
    for split in splits:
        if len(split.gallery) < 2 or not len(split.probes):
            raise InputError(
                f"a split leaves {len(split.gallery)} images to fit on and {len(split.probes)} probes, too few to score"
            )
        for variant in variants:
            variant.recipe.projection.check(renumber(first.named[1][split.gallery]))
    if len(first.named[0]) < 2:
        raise InputError(
            f"a comparison needs at least two people, and found only {first.named[0][0]!r} (labels: {catalog.rule})"
        )

    trials: dict[Variant, list[Trial]] = {}
    for features, dataset in datasets.items():
        sharing = [variant for variant in variants if variant.recipe.features == features]
        by_split = _trials(run, [variant.recipe for variant in sharing], dataset, splits)
        trials.update(zip(sharing, map(list, zip(*by_split, strict=True)), strict=True))
    run.note(f"{count(len(variants), 'recipe')} on {count(len(splits), 'split')}")
    return Comparison(
        first, splits, [Scored(variant, trials[variant]) for variant in variants], job.protocol, job.data.location
    )


def _trials(run: Run, recipes: list[Recipe], dataset: Dataset, splits: list[Split]) -> list[list[Trial]]:
    """A small set's splits are tasks. A large set's run in turn, each spread over the workers."""
    numbered = list(enumerate(splits))
    if not dataset.small or len(splits) == 1:
        return _run_splits(recipes, dataset.rows, dataset.people, dataset.order, numbered)
    groups = [numbered[span] for span in spans(len(splits), len(splits) // (8 * run.cluster.slots) + 1)]
    task = partial(
        _run_splits,
        recipes,
        compacted(recipes, dataset.rows, len(splits)).kept(run.cluster),
        dataset.people,
        dataset.order,
    )
    return [trials for group in run.cluster.map(task, groups) for trials in group]


def _run_splits(
    recipes: list[Recipe], rows: Rows, people: np.ndarray, order: np.ndarray, splits: list[tuple[int, Split]]
) -> list[list[Trial]]:
    """Splits and trials speak of catalog positions, and the rows are in `order`."""
    row_of, results = np.argsort(order), []
    for number, split in splits:
        trials = run_split(recipes, rows, people, split.renumbered(row_of), sketch=number == 0)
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
