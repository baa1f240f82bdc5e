"""What a Dask worker runs around a task.

Functions and items travel already pickled. Dask then does not search them for tasks, and its scheduler does not
import what they need.
"""

import pickle
import platform
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import gaborflow
from gaborflow.errors import GaborflowError
from gaborflow_flows.runtime.own_process import prepare_process


class Driver(NamedTuple):
    """The process that sent a task."""

    version: str
    process: str


THIS_PROCESS = Driver(gaborflow.__version__, uuid.uuid4().hex)


def join(driver: Driver) -> None:
    """Get a worker or a scheduler ready, unless it is only a thread of the program that called gaborflow."""
    if driver.version != gaborflow.__version__:  # it joined after the check
        raise GaborflowError(f"Dask on {platform.node()} has gaborflow {gaborflow.__version__}, not {driver.version}")
    if driver != THIS_PROCESS:
        prepare_process()


def load(driver: Driver, function: bytes) -> Callable[[Any], Any]:
    join(driver)
    return pickle.loads(function)


def call(driver: Driver, function: Callable[[Any], Any] | bytes, item: bytes) -> Any:
    join(driver)
    if isinstance(function, bytes):
        function = _unpickled(function)
    return function(pickle.loads(item))


@lru_cache(maxsize=1)
def _unpickled(function: bytes) -> Callable[[Any], Any]:
    """Once for a stage's tasks, so that they share what it computes on first use."""
    return pickle.loads(function)
