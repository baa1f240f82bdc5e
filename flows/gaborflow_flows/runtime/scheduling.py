"""Re-training on a schedule, as a Prefect deployment that this process serves."""

import asyncio
import os
import secrets
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron, Interval
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from gaborflow_flows import flows
from gaborflow_flows.jobs import TrainJob
from gaborflow_flows.runtime.timetable import Timetable
from gaborflow_storage.keys import key_of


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
    with flows.connected(secret, port, secret_file.with_suffix(".db")) as api:
        deployment = flows.train.to_deployment(
            name,
            schedule=schedule,
            parameters={"job": job.model_dump(mode="json")},
            entrypoint_type=EntrypointType.MODULE_PATH,
            concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            paused=False,
        )
        runner = Runner(name=name, query_seconds=2, prefetch_seconds=2)
        identifier = runner.add_deployment(deployment)  # type: ignore[arg-type]
        _free_slot(identifier)  # type: ignore[arg-type]
        announce(f"Scheduled {flows.train.name}/{name}: {timetable}. Ctrl-C stops it.")
        if secret:
            announce(f"The Prefect UI is at {api.removesuffix('/api')}, and its password is in {secret_file}")
        asyncio.run(runner.start())


def _free_slot(deployment: UUID) -> None:
    """A killed run holds its slot for minutes. If it is in fact alive, the workspace's lock still keeps runs apart."""
    with get_client(sync_client=True) as client:
        client.update_global_concurrency_limit(f"deployment:{deployment}", GlobalConcurrencyLimitUpdate(active_slots=0))


def _secret(file: Path) -> str:
    """The server's password, made once and readable by this user alone."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not file.exists() or not file.read_text():
        with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(f"gaborflow:{secrets.token_urlsafe(24)}")
    return file.read_text().strip()
