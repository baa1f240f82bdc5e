"""The Prefect flows. Each runs the same body as --no-prefect does, with every stage as a task.

A flow ends in a state whose name says what happened. Callers get its result, or its error raised, as from any flow.
"""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import httpx
from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed, State

from gaborflow.errors import GaborflowError
from gaborflow_flows import training
from gaborflow_flows.jobs import EvaluateJob, ExtractJob, GroupJob, ReviewJob, TrainJob
from gaborflow_flows.operations.comparison import table_of
from gaborflow_flows.operations.evaluate import evaluate_recipes
from gaborflow_flows.operations.extract import extract_only
from gaborflow_flows.operations.group import group_pile
from gaborflow_flows.operations.review import review_set
from gaborflow_flows.promotion.rule import listed
from gaborflow_flows.runtime.prefect_server import connected
from gaborflow_flows.terminal import plain

__all__ = ["connected", "evaluate", "extract", "group", "review", "train"]


class StageTasks:
    """Runs each stage as a task, downstream of the one before. The workspace is the cache, so Prefect's stays off."""

    def __init__(self) -> None:
        self._upstream: list[Any] = []

    def __call__(self, name: str, work: Callable[[], str]) -> None:
        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
        def stage() -> State:
            try:
                return Completed(message=plain(work()))
            except GaborflowError as error:
                return _failed(error)

        state = stage(wait_for=self._upstream, return_state=True)  # type: ignore[call-overload]
        state.result()  # raises the stage's error
        self._upstream = [state]


def run_name() -> str:
    """What the run reads, and with which recipes."""
    context = FlowRunContext.get()
    assert context and context.parameters
    job = context.parameters["job"]
    if isinstance(job, ReviewJob | GroupJob):
        return plain(posixpath.basename(job.data.url))
    recipes = job.recipes if isinstance(job, EvaluateJob) else [job.recipe]
    return plain(f"{posixpath.basename(job.data.url)} with {', '.join(map(posixpath.basename, recipes))}")


@flow(name="gaborflow-train", flow_run_name=run_name, persist_result=False)
def train(job: TrainJob) -> Any:
    """Train on a source and promote the model. The run ends as Promoted, Unchanged, Refused or Failed."""
    try:
        result = training.train(job, StageTasks())
    except training.Refused as refusal:
        _show_training(refusal.result, "Refused")
        return _failed(refusal, "Refused")
    except GaborflowError as error:
        return _failed(error)
    verdict = "Unchanged" if result.unchanged else "Promoted"
    _show_training(result, verdict)
    summary = f"{result.images:,} images of {result.people:,} people, {result.extracted:,} of them new: {result.reason}"
    return Completed(name=verdict, message=plain(summary), data=result)


@flow(name="gaborflow-extract", flow_run_name=run_name, persist_result=False)
def extract(job: ExtractJob) -> Any:
    """Store a source's stacks and features."""
    try:
        return Completed(data=extract_only(job, StageTasks()))
    except GaborflowError as error:
        return _failed(error)


@flow(name="gaborflow-evaluate", flow_run_name=run_name, persist_result=False)
def evaluate(job: EvaluateJob) -> Any:
    """Compare recipes under a protocol. The table becomes an artifact."""
    try:
        result = evaluate_recipes(job, StageTasks())
    except GaborflowError as error:
        return _failed(error)
    titles, rows = table_of(result.results)
    columns = [title.removeprefix(">") for title in titles]
    _leave_table(
        "gaborflow-evaluation", "Protocols: " + ", ".join(each.kind for each in job.protocols.values()), columns, rows
    )
    return Completed(data=result)


@flow(name="gaborflow-review", flow_run_name=run_name, persist_result=False)
def review(job: ReviewJob) -> Any:
    """Find what looks wrong in a labelled set."""
    try:
        return Completed(data=review_set(job, StageTasks()))
    except GaborflowError as error:
        return _failed(error)


@flow(name="gaborflow-group", flow_run_name=run_name, persist_result=False)
def group(job: GroupJob) -> Any:
    """Sort an unlabelled pile by person."""
    try:
        return Completed(data=group_pile(job, StageTasks()))
    except GaborflowError as error:
        return _failed(error)


def _failed(error: GaborflowError, name: str = "Failed") -> State:
    """Raised instead, an error that explains itself would be logged with its traceback, and stored as a pickle."""
    return Failed(name=name, message=plain(error), data=error)


def _show_training(result: training.TrainResult, verdict: str) -> None:
    rows = [("verdict", "", f"{verdict}: {result.reason}")]
    renamed = [f"{old} to {new}" for old, new in result.renamed.items()]
    for change, people in (("added", result.added), ("dropped", result.dropped), ("renamed", renamed)):
        rows.append((change, "", listed(people) or "nobody"))
    rows += [(each.stage, f"{each.seconds:.1f}", each.note) for each in result.stages]
    _leave_table("gaborflow-training", verdict, ("step", "seconds", "result"), rows)


def _leave_table(key: str, description: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = [dict(zip(columns, map(plain, row), strict=True)) for row in rows]
    with suppress(httpx.TransportError):  # the work is done, and a server that is restarting must not fail it
        create_table_artifact(table, key=key, description=description)
