"""The engine that runs chunks as Dask tasks, on a given scheduler or on a local cluster of its own."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property
from importlib.metadata import version
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

import gaborflow
from gaborflow.errors import GaborflowError, InputError
from gaborflow.numerics.engine import Block, Engine
from gaborflow.numerics.processors import cores, one_blas_thread
from gaborflow_flows.runtime.workers import Opaque, call, local_client, unwrap
from gaborflow_storage.files import files_at

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger("gaborflow")

THREADS_UP_TO = 4096  # images; beyond that, processes repay their start-up
PATIENCE = 1800  # seconds without a worker before a run gives up


class Cluster(Engine):
    """Starts or connects on first use, so that a run with nothing to compute never loads Dask."""

    def __init__(
        self, scheduler: str | None, workers: int | None, keep: Callable[[np.ndarray], Block] | None = None
    ) -> None:
        self.scheduler, self.workers, self.images = scheduler, workers, 0
        self.progress: Callable[[int, int], None] = lambda done, total: None
        self._stack = ExitStack()
        if keep:
            self.keep = keep

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def slots(self) -> int:  # type: ignore[override]
        return max(1, sum(self.client.nthreads().values())) if self.scheduler else self.workers or cores()

    @property
    def memory(self) -> int:
        """The bytes that one task can count on."""
        if self.scheduler:
            workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
            return min(
                (each["memory_limit"] // each["nthreads"] for each in workers if each["memory_limit"]), default=2**32
            )
        from distributed.system import MEMORY_LIMIT

        return MEMORY_LIMIT // self.slots

    @cached_property
    def _threads(self) -> bool:
        return not (self.scheduler or self.workers) and self.images <= THREADS_UP_TO

    @cached_property
    def client(self) -> "Client":
        import dask.config

        self._stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}))
        if self.scheduler:
            return self._connect(self.scheduler)
        return self._stack.enter_context(local_client(self.slots, self._threads))

    def _connect(self, address: str) -> "Client":
        from distributed import Client

        try:
            client = self._stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise GaborflowError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        if len(client.nthreads()) < (self.workers or 1):
            log.warning("Waiting for %d Dask worker(s) to join %s", self.workers or 1, address)
            client.wait_for_workers(self.workers or 1, PATIENCE)
        return client

    def check_workers(self, urls: Sequence[str]) -> None:
        """Name the scheduler's workers that run another gaborflow, or cannot see one of these places."""
        if not self.scheduler:
            return
        found = self.client.run(version, "gaborflow", on_error="return")
        faults = {
            w: f"has gaborflow {v}" if isinstance(v, str) else "lacks gaborflow"
            for w, v in found.items()
            if v != gaborflow.__version__
        }
        if faults:
            raise GaborflowError(f"this is gaborflow {gaborflow.__version__}, but {_named(faults)}")
        seen = self.client.run(_unseen, list(urls), on_error="return")
        if faults := {worker: f"cannot see {fault}" for worker, fault in seen.items() if fault}:
            raise InputError(f"{_named(faults)}: workers need the data and the workspace on a shared disk or on S3")

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if len(items) < 2 and not self.scheduler:
            yield from map(function, items)
            return
        from distributed import KilledWorker

        # A task, not scattered data: the scheduler can make it again if the workers that hold it die.
        shared = self.client.submit(unwrap, Opaque(function), pure=False)
        running: deque[Future] = deque()
        window, alone_until = max(32, 4 * self.slots), 0  # a window, so that results cannot pile up

        def result(number: int) -> R:
            for item in items[number + len(running) : number + (1 if number < alone_until else window)]:
                running.append(self.client.submit(call, gaborflow.__version__, shared, Opaque(item), pure=False))
            return self._wait(running.popleft())

        with one_blas_thread() if self._threads else nullcontext():
            number = 0
            while number < len(items):
                self.progress(number, len(items))
                try:
                    value = result(number)
                except KilledWorker as error:
                    if number < alone_until:
                        deaths = f"killed {error.allowed_failures + 1} workers in turn"
                        raise GaborflowError(f"{items[number]!s:.300} {deaths}: are they short of memory?") from None
                    # Dask blames every task that a dead worker held, so try the suspects one at a time.
                    alone_until = number + len(running) + 1
                    self.client.cancel(list(running))
                    running.clear()
                    continue
                yield value
                number += 1

    def _wait(self, future: "Future") -> Any:
        last_worker = time.monotonic()
        while time.monotonic() - last_worker < PATIENCE:
            try:
                return future.result(timeout=10)
            except TimeoutError:
                if future.status == "error":
                    raise
                last_worker = time.monotonic() if self.client.nthreads() else last_worker
        raise GaborflowError(f"the cluster has had no worker for {PATIENCE // 60} minutes")


def _unseen(urls: list[str]) -> str:
    return ", ".join(url for url in urls if not files_at(url).exists(url))


def _named(faults: dict[str, str]) -> str:
    return "; ".join(f"worker {worker} {fault}" for worker, fault in islice(faults.items(), 20))
