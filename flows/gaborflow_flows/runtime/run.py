"""One run on a workspace: its lock, its cluster, and the record of its stages."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from gaborflow.errors import DamageError, GaborflowError
from gaborflow_flows.jobs import Job
from gaborflow_flows.runtime.cluster import Cluster
from gaborflow_flows.terminal import progress_bar
from gaborflow_storage.workspace.documents import now
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.lock import locked
from gaborflow_storage.workspace.migration import migrate
from gaborflow_storage.workspace.runs import UNFINISHED, LastRun, Started, end_run
from gaborflow_storage.workspace.stores.blocks import keep_in
from gaborflow_storage.workspace.stores.segments import Family, mend

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger("gaborflow")

Runner = Callable[[str, Callable[[], str]], None]
"""Runs a named stage, whose work returns a note for the log: directly, or as a Prefect task."""


def directly(name: str, work: Callable[[], str]) -> None:
    work()


@dataclass
class StageReport:
    stage: str
    note: str = ""
    reused: bool = False
    seconds: float = 0.0


@dataclass
class Run:
    workspace: Workspace
    cluster: Cluster
    confirm_lock: Callable[[], None]
    runner: Runner
    stages: list[StageReport] = field(default_factory=list)
    segments: set[str] = field(default_factory=set)  # the URLs of those that it wrote
    families: set[str] = field(default_factory=set)  # of the features that it reads
    outcome: str = "done"

    def note(self, text: str, reused: bool = False) -> None:
        """Say what the current stage did."""
        self.stages[-1].note, self.stages[-1].reused = text, reused

    def healing(self, body: Callable[[], R]) -> R:
        """Run the stages, and once more if they meet damaged features that can be extracted again."""
        try:
            return body()
        except DamageError as error:
            segments = [each for name in self.families for each in Family.scan(self.workspace.family(name)).segments]
            if all(list(self.cluster.map(mend, segments))):
                raise
            log.warning("%s: extracting it again", error)
        self.stages.clear()
        return body()


def stage(name: str) -> Callable[[Callable[Concatenate[Run, P], R]], Callable[Concatenate[Run, P], R]]:
    """Make a function of a run a stage: timed, shown with a progress bar, and under Prefect a task."""

    def decorate(function: Callable[Concatenate[Run, P], R]) -> Callable[Concatenate[Run, P], R]:
        @wraps(function)
        def staged(run: Run, /, *args: P.args, **kwargs: P.kwargs) -> R:
            report, results = StageReport(name), []
            run.stages.append(report)

            def work() -> str:  # values pass by closure, so that Prefect never walks or stores them
                start = time.perf_counter()
                with progress_bar(name) as run.cluster.progress:
                    results.append(function(run, *args, **kwargs))
                report.seconds = round(time.perf_counter() - start, 3)
                log.info("%s: %s (%.1f s)", name, report.note, report.seconds)
                return report.note

            run.runner(name, work)
            return results[0]

        return staged

    return decorate


@contextmanager
def running(
    job: Job, command: str, runner: Runner = directly, reads: Sequence[str] = (), create: bool = True
) -> Iterator[Run]:
    """Hold the job's workspace and cluster. Workers must be able to see the places in `reads`."""
    workspace = Workspace.open(job.workspace, create)
    scratch = workspace / f"scratch/{uuid.uuid4().hex}"
    with locked(workspace, f"gaborflow {command}") as confirm:
        cluster = Cluster(job.scheduler, job.workers, partial(keep_in, scratch), job.dashboard)
        run = Run(workspace, cluster, confirm, runner)
        if abandoned := Started.read(workspace):  # the lock is ours, so that run is gone
            end_run(workspace, LastRun(abandoned.time, UNFINISHED, failed=True))
        try:
            with _recorded(run) if command == "train" else nullcontext(), run.cluster:
                if command != "check":
                    migrate(workspace)
                if job.scheduler:
                    workspace.files.write(f"{scratch}/token", b"")  # a folder of the same name elsewhere lacks it
                    run.cluster.check_workers([*reads, f"{scratch}/token"])
                yield run
        finally:
            with suppress(OSError, GaborflowError):  # the run's own failure matters more
                workspace.files.remove(scratch)


@contextmanager
def _recorded(run: Run) -> Iterator[None]:
    """Keep how a run ends for `status`, and until then that it started, in case it is killed."""
    try:
        Started.here().save(run.workspace)
        yield
    except BaseException as error:
        end_run(run.workspace, _failure(error))
        raise
    end_run(run.workspace, LastRun(now(), run.outcome, failed=False))


@contextmanager
def recording_failure(location: str) -> Iterator[None]:
    """Let `status` show a failure of what comes before a training run, if there is a workspace to show it in."""
    try:
        yield
    except Exception as error:
        with suppress(OSError, GaborflowError):
            _failure(error).save(Workspace.open(location))
        raise


def _failure(error: BaseException) -> LastRun:
    return LastRun(now(), f"failed: {error}" if isinstance(error, Exception) else "interrupted", failed=True)
