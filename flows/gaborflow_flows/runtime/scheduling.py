"""Re-training on a schedule, as a Prefect deployment that this process serves.

The deployment has no concurrency limit. That is a lease which Prefect's server forgets when it restarts, and a run
that has lost its lease is ended. The runner takes one run at a time instead.
"""

import asyncio
import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from prefect import flow, get_client
from prefect.runner import Runner
from prefect.runtime import deployment as this_deployment
from prefect.schedules import Cron, Interval
from prefect.settings import get_current_settings
from prefect.states import Cancelled, State
from prefect.types.entrypoint import EntrypointType

from gaborflow_flows import flows
from gaborflow_flows.jobs import TrainJob
from gaborflow_flows.runtime.own_process import log_to_stderr, prepare_process
from gaborflow_flows.runtime.prefect_server import PrefectServer, connected
from gaborflow_flows.runtime.timetable import Timetable
from gaborflow_flows.terminal import warn
from gaborflow_storage.keys import key_of


@flow(name=flows.train.name, flow_run_name=flows.run_name, persist_result=False)
def retrain(job: TrainJob) -> State:
    """Training as a deployment runs it, in a process of its own. It prints its warnings, and how it ended."""
    prepare_process()
    log_to_stderr("gaborflow", logging.WARNING)
    try:
        state = flows.train.fn(job)
    except Exception as error:
        _announce_end("Failed", repr(error))
        raise
    finally:
        _cancel_overdue_runs()
    _announce_end(state.name, state.message)
    return state


@retrain.on_crashed
def _announce_crash(flow: object, flow_run: object, state: State) -> None:
    """The runner calls this for a run that was killed, and so could not say how it ended."""
    _announce_end(state.name, state.message)


def _announce_end(name: str | None, message: str | None) -> None:
    warn(f"{datetime.now():%Y-%m-%d %H:%M:%S} {name}: {message}")


def _cancel_overdue_runs() -> None:
    """Those that the schedule made while this one was going."""
    if not this_deployment.id:
        return
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:  # at worst they run late
        for run in client.get_scheduled_flow_runs_for_deployments([this_deployment.id], datetime.now(UTC)):
            if run.auto_scheduled:
                client.set_flow_run_state(run.id, Cancelled(message="Another run was going when this one came due."))


def serve(job: TrainJob, timetable: Timetable, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. A workspace has one deployment, so a restart takes up the same one."""
    name, settings = f"retrain-{key_of(job.workspace)[:8]}", get_current_settings()
    secret_file = settings.home / "gaborflow" / f"{name}.secret"
    secret = None if settings.api.url else _secret(secret_file)
    zone = timetable.timezone
    schedule = (
        Cron(timetable.cron, timezone=zone)
        if timetable.cron
        else Interval(timedelta(seconds=timetable.seconds), timezone=zone)
    )
    with connected(PrefectServer(secret, port, secret_file.with_suffix(".db"))) as api:
        deployment = retrain.to_deployment(
            name,
            schedule=schedule,
            parameters={"job": job.model_dump(mode="json")},
            entrypoint_type=EntrypointType.MODULE_PATH,
            concurrency_limit=None,
            paused=False,
        )
        runner = Runner(name=name, query_seconds=2, prefetch_seconds=2, limit=1)
        runner.add_deployment(deployment)  # type: ignore[arg-type]
        announce(f"Scheduled {retrain.name}/{name}: {timetable}. Ctrl-C stops it.")
        if secret:
            announce(f"The Prefect UI is at {api.removesuffix('/api')}, and its password is in {secret_file}")
        asyncio.run(runner.start())


def _secret(file: Path) -> str:
    """The server's password, made once and readable by this user alone."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not file.exists() or not file.read_text():
        with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(f"gaborflow:{secrets.token_urlsafe(24)}")
    return file.read_text().strip()
