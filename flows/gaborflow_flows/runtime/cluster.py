"""The engine of a run: Dask tasks on a given scheduler or a local cluster, or plain threads for little work."""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import version
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

import gaborflow
from gaborflow.errors import GaborflowError, InputError
from gaborflow.numerics.engine import Block, Engine, Threads
from gaborflow.numerics.resources import cores, memory_limit
from gaborflow_flows.runtime.local_cluster import local_client
from gaborflow_flows.runtime.workers import THIS_PROCESS, call, join, load
from gaborflow_storage.files import files_at

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger("gaborflow")

SMALL_FUNCTION = 2**16  # bytes, pickled
THREADS_UP_TO = 4096  # images; beyond that, processes repay their start-up
PATIENCE = 1800  # seconds without a worker before a run gives up, unless GABORFLOW_PATIENCE says otherwise

_dask_settings = threading.Lock()  # they belong to the whole process, so runs take turns to change and restore them


class Cluster(Engine):
    """Starts or connects on first use, so that a run with little to compute never loads Dask.

    A local cluster serves Dask's dashboard on the loopback port `dashboard`, if one is given.
    """

    def __init__(
        self,
        scheduler: str | None,
        workers: int | None,
        keep: Callable[[np.ndarray], Block] | None = None,
        dashboard: int | None = None,
    ) -> None:
        self.scheduler, self.workers, self.dashboard = scheduler, workers, dashboard
        self.uses_dask = bool(scheduler or workers or dashboard is not None)
        self.progress: Callable[[int, int], None] = lambda done, total: None
        self._patience = _patience()
        self._stack = ExitStack()
        if keep:
            self.keep = keep

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def slots(self) -> int:  # type: ignore[override]
        if not self.scheduler:
            return self.workers or cores()
        with self._connection() as client:
            return max(1, sum(client.nthreads().values()))

    @property
    def memory(self) -> int:
        """The bytes that one task can count on."""
        if not self.scheduler:
            return memory_limit() // self.slots
        with self._connection() as client:
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [each["memory_limit"] // each["nthreads"] for each in workers if each["memory_limit"]]
        return min(limits, default=super().memory)

    def expect(self, images: int) -> None:
        self.uses_dask |= images > THREADS_UP_TO

    def check_workers(self, urls: Sequence[str]) -> None:
        """Name the scheduler's workers that run another gaborflow, or cannot see one of these places."""
        if not self.scheduler:
            return
        if faults := {
            worker: f"has gaborflow {found}" if isinstance(found, str) else "lacks gaborflow"
            for worker, found in self._ask_workers(version, "gaborflow").items()
            if found != gaborflow.__version__
        }:
            raise GaborflowError(f"this is gaborflow {gaborflow.__version__}, but {_named(faults)}")
        unseen = self._ask_workers(_unseen, list(urls))
        if faults := {worker: f"cannot see {places}" for worker, places in unseen.items() if places}:
            raise InputError(f"{_named(faults)}: workers need the data and the workspace on a shared disk or on S3")

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if len(items) < 2 and not self.scheduler:
            yield from map(function, items)
            return
        results = self._on_dask(function, items) if self.uses_dask else Threads(self.slots).map(function, items)
        self.progress(0, len(items))
        for done, result in enumerate(results, 1):
            self.progress(done, len(items))
            yield result

    @cached_property
    def client(self) -> "Client":
        if not self.scheduler:
            return self._stack.enter_context(local_client(self.slots, self.dashboard))
        from distributed import Client

        try:
            client = self._stack.enter_context(Client(self.scheduler, set_as_default=False))
        except (OSError, ValueError) as error:
            raise GaborflowError(f"cannot reach the Dask scheduler at {self.scheduler}: {error}") from None
        with self._reporting_loss(client):
            try:
                client.run_on_scheduler(join, THIS_PROCESS)
            except ImportError:
                raise GaborflowError(f"the Dask scheduler at {self.scheduler} lacks this gaborflow") from None
            self._await_workers(client, self.workers or 1)
        return client

    @contextmanager
    def _connection(self) -> Iterator["Client"]:
        with self._reporting_loss(self.client):
            yield self.client

    @contextmanager
    def _reporting_loss(self, client: "Client") -> Iterator[None]:
        from distributed.comm import CommClosedError

        try:
            yield
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            place = f"at {self.scheduler}" if self.scheduler else "on this machine"
            raise GaborflowError(f"lost the Dask scheduler {place}: run again, and finished work is reused") from None

    def _await_workers(self, client: "Client", wanted: int) -> None:
        if len(client.nthreads()) >= wanted:
            return
        log.warning("Waiting for %d Dask worker(s) to join %s", wanted, self.scheduler)
        since = time.monotonic()
        backlog: list[Future] = []
        while (joined := len(client.nthreads())) < wanted:
            self._check_patience(since, f"only {joined} of {wanted} workers" if joined else "no worker")
            # An adaptive cluster grows only while tasks wait, by a worker for every five seconds of them.
            backlog = [future for future in backlog if not future.done()]
            backlog += client.map(time.sleep, [0.5] * (10 * wanted - len(backlog)), pure=False)
            time.sleep(0.2)
        client.cancel(backlog)

    def _check_patience(self, since: float, shortage: str) -> None:
        if time.monotonic() - since > self._patience:
            raise GaborflowError(
                f"the cluster has had {shortage} for {self._patience:,} seconds: GABORFLOW_PATIENCE sets a longer wait"
            )

    def _ask_workers(self, function: Callable[[T], R], argument: T) -> dict[str, R | Exception]:
        """Each worker's answer or error, less those that left as they were asked."""
        with self._connection() as client:
            answers = client.run(function, argument, on_error="return")
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}

    def _on_dask(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        with self._connection() as client:
            from distributed import KilledWorker

            shared = self._shared(function)
            running: deque[Future] = deque()
            done = alone_until = 0
            window, sized = 0, -math.inf
            while done < len(items):
                if time.monotonic() - sized > 1:  # results cannot pile up beyond it, and it grows with the cluster
                    window, sized = max(32, 4 * self.slots), time.monotonic()
                if len(running) <= window // 2:  # the scheduler takes many tasks for little more than it takes one
                    upcoming = items[done + len(running) : done + (1 if done < alone_until else window)]
                    running += self._submit(call, list(map(_pickled, upcoming)), shared)
                try:
                    result = self._wait(running.popleft())
                except KilledWorker as error:
                    if done < alone_until:
                        deaths = f"killed {error.allowed_failures + 1} workers in turn"
                        raise GaborflowError(f"{items[done]!s:.300} {deaths}: are they short of memory?") from None
                    # Dask blames every task that a dead worker held, so try the suspects one at a time.
                    alone_until = done + len(running) + 1
                    client.cancel(list(running))
                    running.clear()
                    continue
                yield result
                done += 1

    def _shared(self, function: Callable[[T], R]) -> "bytes | Future":
        """A small function goes with each task, since Dask crowds tasks onto the worker that holds their input."""
        if len(pickled := _pickled(function)) <= SMALL_FUNCTION:
            return pickled
        # A task, not scattered data: the scheduler can make it again if the workers that hold it die.
        return self._submit(load, [pickled])[0]

    def _submit(self, task: Callable[..., Any], pickled: list[bytes], *inputs: object) -> "list[Future]":
        """task(this process, *inputs, each) for each of the pickled values."""
        import dask.config

        if not pickled:
            return []
        repeated = [[argument] * len(pickled) for argument in (THIS_PROCESS, *inputs)]
        with _dask_settings, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
            return self.client.map(task, *repeated, pickled, pure=False)

    def _wait(self, future: "Future") -> Any:
        last_worker = time.monotonic()
        while True:
            try:
                return future.result(timeout=10)
            except TimeoutError:
                if future.status == "error":
                    raise
            if self.client.nthreads():
                last_worker = time.monotonic()
            self._check_patience(last_worker, "no worker")


def _patience() -> int:
    text = os.environ.get("GABORFLOW_PATIENCE") or "0"
    if not text.isdecimal():
        raise InputError(f"GABORFLOW_PATIENCE must be a whole number of seconds, not {text!r}")
    return int(text) or PATIENCE


def _pickled(value: object) -> bytes:
    import cloudpickle

    return cloudpickle.dumps(value)


def _unseen(urls: list[str]) -> str:
    return ", ".join(url for url in urls if not files_at(url).exists(url))


def _named(faults: dict[str, str]) -> str:
    return "; ".join(f"worker {worker} {fault}" for worker, fault in islice(faults.items(), 20))
