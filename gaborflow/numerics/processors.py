"""How many cores this process has, and keeping BLAS off them while each has a task of its own."""

import math
import os
import sys
import threading
from collections.abc import Iterator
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
    """The cores' worth of time that Linux grants: the least quota of this process's control groups and above."""
    membership = root / "proc/self/cgroup"
    quotas = [math.inf]
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            with suppress(OSError, ValueError):  # it has no quota
                quotas.append(_quota_of(root / "sys/fs/cgroup" / controllers / each))
    return min(quota for quota in quotas if quota > 0)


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
