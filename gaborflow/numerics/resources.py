"""The cores and memory that this process has, and keeping BLAS off the cores while each has a task of its own."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from threadpoolctl import ThreadpoolController


def cores() -> int:
    """The cores that this process may use, within its container's or service's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux grants this process."""
    return _least_limit(_quota_of, root)


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """The bytes of this machine's memory, or of its container's or job's share."""
    return int(min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), _least_limit(_memory_of, root)))


def _least_limit(limit_of: Callable[[Path], float], root: Path) -> float:
    """Among this process's control groups and those above them."""
    membership = root / "proc/self/cgroup"
    limits = [math.inf]
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            with suppress(OSError, ValueError):  # it has no limit
                limits.append(limit_of(root / "sys/fs/cgroup" / controllers / each))
    return min(limit for limit in limits if limit > 0)


def _memory_of(group: Path) -> float:
    version_2 = group / "memory.max"
    return int((version_2 if version_2.exists() else group / "memory.limit_in_bytes").read_text())


def _quota_of(group: Path) -> float:
    if (group / "cpu.max").exists():  # version 2 of control groups
        quota, period = (group / "cpu.max").read_text().split()
    else:
        quota, period = (group / "cpu.cfs_quota_us").read_text(), (group / "cpu.cfs_period_us").read_text()
    return int(quota) / int(period)


class _BlasLimit:
    """BLAS has one setting for the whole process, so overlapping callers share a limit, and the last one lifts it."""

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._callers = 0
        self._limited: set[ThreadpoolController] = set()
        self._limits = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        libraries = _blas_libraries("scipy.linalg" in sys.modules)
        with self._turn:
            if libraries not in self._limited:
                self._limits.enter_context(libraries.limit(limits=1))
                self._limited.add(libraries)
            self._callers += 1
        try:
            yield
        finally:
            with self._turn:
                self._callers -= 1
                if not self._callers:
                    self._limits.close()
                    self._limited.clear()


one_blas_thread = _BlasLimit()


@cache
def _blas_libraries(with_scipy: bool) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is done again only when SciPy's has joined NumPy's."""
    return ThreadpoolController().select(user_api="blas")
