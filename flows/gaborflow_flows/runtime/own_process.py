"""Settings for a whole process. They are for gaborflow's commands and Dask's workers, never for a caller's program."""

import ast
import ctypes
import gc
import logging
import platform
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

from gaborflow_flows.terminal import plain

R = TypeVar("R")

_turn = threading.RLock()


@cache
def prepare_process() -> None:
    _shield_old_python()
    _reuse_freed_memory()


def log_to_stderr(name: str, level: int) -> None:
    handler, log = logging.StreamHandler(), logging.getLogger(name)
    handler.setFormatter(_PlainFormatter())
    log.handlers = [handler]
    log.setLevel(level)
    log.propagate = False


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(record.getMessage())


def _shield_old_python() -> None:
    """Before 3.11.9, Python cannot survive a garbage collection inside two calls that a run makes all the time.

    Dask's profiler deadlocks as it takes a sample (gh-106883), and NumPy fails to parse an array's header (gh-106905).
    """
    if sys.version_info < (3, 11, 9):
        sys._current_frames, ast.parse = partial(_shielded, sys._current_frames), partial(_shielded, ast.parse)


def _shielded(function: Callable[..., R], /, *args: object, **kwargs: object) -> R:
    with _turn:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return function(*args, **kwargs)
        finally:
            if collecting:
                gc.enable()


def _reuse_freed_memory() -> None:
    """Dask's nanny has glibc return every large buffer at once, and faulting them back in doubles a batch's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**27)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
