"""Comparing recipes under one protocol or several. Features are extracted once, and splits are tasks."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from gaborflow.faces.detection import Detector
from gaborflow_flows.jobs import EvaluateJob
from gaborflow_flows.operations.comparison import Comparison, Summary
from gaborflow_flows.operations.split_plans import Plan, plan_splits
from gaborflow_flows.report.table import RecipeScore
from gaborflow_flows.runtime.run import Run, Runner, StageReport, directly, running
from gaborflow_flows.stages.catalog import list_background, list_images, recipe_for
from gaborflow_flows.stages.extract import extract
from gaborflow_flows.stages.faces import check_alignment, choose_detector, find_faces
from gaborflow_flows.stages.report import write_outputs
from gaborflow_flows.stages.splits import Extracted, check_splits, compare
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Skipped


@dataclass(frozen=True)
class EvaluateResult:
    """`protocol` and the counts after it are those of the first protocol. `protocols` has them for each."""

    results: list[RecipeScore]  # each recipe under the first protocol, then under the next
    protocols: list[Summary]
    protocol: str
    images: int
    people: int
    splits: int
    probes: int
    twins: int
    strangers: int
    conflicts: list[list[str]]
    skipped: list[Skipped]
    stages: list[StageReport]


def evaluate_recipes(job: EvaluateJob, runner: Runner = directly) -> EvaluateResult:
    with running(job, "evaluate", runner, [source.url for source in job.sources()]) as run:
        return run.healing(lambda: _stages(run, job))


def _stages(run: Run, job: EvaluateJob) -> EvaluateResult:
    """Every protocol is checked before any is scored, so that a wrong one wastes no fits."""
    catalog = list_images(run, job.data)
    plans = {name: plan_splits(run, job.data, catalog, protocol) for name, protocol in job.protocols.items()}
    distinct = {plan.faces_key: plan for plan in plans.values()}
    backgrounds = {key: _background(run, job, plan) for key, plan in distinct.items()}
    everything = [each for key, plan in distinct.items() for each in (plan.listed, *backgrounds[key])]
    detector = choose_detector(run, job.finding, job.data.url, everything)
    by_key = {key: _extracted(run, job, plan, backgrounds[key], detector) for key, plan in distinct.items()}
    extracted = {name: by_key[plan.faces_key] for name, plan in plans.items()}

    splits = {name: plan.splits(extracted[name].dataset.catalog, job.seed or 0) for name, plan in plans.items()}
    for name in plans:
        check_splits(extracted[name], name, splits[name])
    comparisons = [compare(run, extracted[name], name, splits[name]) for name in plans]
    if job.outputs:
        write_outputs(run, job, comparisons, detector.name if detector else None)
    return _result(comparisons, run)


def _background(run: Run, job: EvaluateJob, plan: Plan) -> list[Catalog]:
    return [list_background(run, job.background, plan.listed)] if job.background else []


def _extracted(
    run: Run, job: EvaluateJob, plan: Plan, background: list[Catalog], detector: Detector | None
) -> Extracted:
    """An image that one recipe cannot use is left out for all of them."""
    check_alignment(plan.listed, background, finds=detector is not None)
    catalog, *background = find_faces(run, detector, job.data.url, [plan.listed, *background], plan.pick).catalogs
    catalog.checked(job.data.strict)
    variants = [each._replace(recipe=recipe_for(each.recipe, catalog)) for each in job.variants()]
    kinds = dict.fromkeys(variant.recipe.stored_views for variant in variants)
    datasets = {views: extract(run, catalog, views, "none", job.data.strict) for views in kinds}
    others = {views: extract(run, each, views, "none", job.data.strict) for views in kinds for each in background}
    usable = reduce(np.intersect1d, (dataset.catalog.faces.keys for dataset in datasets.values()))
    return Extracted(variants, {views: dataset.restricted(usable) for views, dataset in datasets.items()}, others)


def _result(comparisons: list[Comparison], run: Run) -> EvaluateResult:
    first = comparisons[0].summary
    conflicts = dict.fromkeys(tuple(group) for each in comparisons for group in each.dataset.conflicts())
    skipped = dict.fromkeys(image for each in comparisons for image in each.dataset.catalog.skipped)
    return EvaluateResult(
        results=[scored.score for each in comparisons for scored in each.scored],
        protocols=[each.summary for each in comparisons],
        protocol=first.protocol,
        images=first.images,
        people=first.people,
        splits=first.splits,
        probes=first.probes,
        twins=first.twins,
        strangers=first.strangers,
        conflicts=[list(group) for group in conflicts],
        skipped=list(skipped),
        stages=run.stages,
    )
