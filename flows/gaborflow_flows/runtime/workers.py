"""Dask workers: starting local ones, and what any worker runs around a task."""

import ctypes
import logging
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Generic, TypeVar

import gaborflow
from gaborflow.errors import GaborflowError
from gaborflow_flows.runtime.old_python import shield_from_the_collector

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")

_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # the driver stops its workers
_SETTINGS = {  # tasks bound their own memory, and leave nothing that is worth spilling
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill": False,
}

shield_from_the_collector()  # on import, so that it holds from the first thing that a worker or a scheduler is sent


@contextmanager
def local_client(slots: int, threads: bool) -> Iterator["Client"]:
    """A cluster on loopback, of so many threads or processes."""
    import dask.config
    import scipy.linalg  # noqa: F401  (its BLAS must load before the nanny sets this process's environment to one thread)
    from distributed import Client, LocalCluster

    environment = dict(os.environ)
    try:
        with (
            dask.config.set(_SETTINGS),
            LocalCluster(
                n_workers=1 if threads else slots,
                threads_per_worker=slots if threads else 1,
                processes=not threads,
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                preload=[] if threads else [_IGNORE_CTRL_C],
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client
    finally:
        for name in set(os.environ) - set(environment):
            del os.environ[name]
        os.environ.update(environment)


class Opaque(Generic[T]):
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: T) -> None:
        self.value = value


def unwrap(opaque: Opaque[T]) -> T:
    return opaque.value


def call(driver_version: str, function: Callable[[T], R], item: Opaque[T]) -> R:
    if driver_version != gaborflow.__version__:  # a worker that joined after the check
        raise GaborflowError(
            f"a worker on {os.uname().nodename} has gaborflow {gaborflow.__version__}, not {driver_version}"
        )
    _reuse_freed_memory()
    return function(item.value)


@cache
def _reuse_freed_memory() -> None:
    """Dask's nanny has glibc return every large buffer at once, and faulting them back in doubles a batch's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**27)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
