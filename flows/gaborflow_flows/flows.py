"""The Prefect flows. Each runs the same body as --no-prefect does, with every stage as a task."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from prefect import flow, get_client, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

from gaborflow.errors import GaborflowError
from gaborflow_flows import training
from gaborflow_flows.jobs import EvaluateJob, ExtractJob, TrainJob
from gaborflow_flows.operations.comparison import COLUMNS
from gaborflow_flows.operations.evaluate import EvaluateResult, evaluate_recipes
from gaborflow_flows.operations.extract import ExtractResult, extract_only
from gaborflow_flows.runtime.prefect_server import prefect_server


def as_task(name: str, work: Callable[[], str]) -> None:
    """The workspace is the cache, so Prefect's own stays off."""

    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def stage() -> None:
        get_run_logger().info("%s", work())

    stage()


@flow(name="gaborflow-train", persist_result=False)
def train(job: TrainJob) -> training.TrainResult:
    """Train on a source and promote the model. A refused candidate fails the run."""
    return training.train(job, as_task)


@flow(name="gaborflow-extract", persist_result=False)
def extract(job: ExtractJob) -> ExtractResult:
    """Store a source's stacks and features."""
    return extract_only(job, as_task)


@flow(name="gaborflow-evaluate", persist_result=False)
def evaluate(job: EvaluateJob) -> EvaluateResult:
    """Compare recipes under a protocol. The table becomes an artifact."""
    result = evaluate_recipes(job, as_task)
    rows = [
        dict(zip((column.removeprefix(">") for column in COLUMNS), score.cells(), strict=True))
        for score in result.results
    ]
    create_table_artifact(rows, key="gaborflow-evaluation", description=f"Protocol {job.protocol.partition(':')[0]}")
    return result


@contextmanager
def connected(secret: str | None = None, port: int = 0, database: Path | None = None) -> Iterator[str]:
    """Use the configured Prefect server, or else start one for the length of the block. Gives its API's URL."""
    settings = get_current_settings()
    if url := settings.api.url:
        try:
            with get_client(sync_client=True) as client:
                client.hello().raise_for_status()
        except httpx.HTTPError as error:
            refused = isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403)
            cause = (
                "refuses this client: set PREFECT_API_AUTH_STRING"
                if refused
                else "cannot be reached: start it, or unset that"
            )
            raise GaborflowError(f"the Prefect server at PREFECT_API_URL {cause}") from None
        yield url
        return
    secret = secret or f"gaborflow:{secrets.token_urlsafe(24)}"
    with (
        prefect_server(settings.home, secret, port, database) as address,
        temporary_settings({PREFECT_API_URL: f"{address}/api", PREFECT_API_AUTH_STRING: secret}),
    ):
        try:
            yield f"{address}/api"
        finally:  # what is still queued must arrive before the server stops
            APILogWorker.drain_all()
            EventsWorker.drain_all()
