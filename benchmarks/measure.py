"""Timing, memory and reporting, shared by the benchmarks."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

QUIET = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int  # of the process and all its children, with shared pages counted once
    output: str

    @property
    def result(self) -> dict[str, Any]:
        return json.loads(self.output)

    @property
    def stages(self) -> str:
        return ", ".join(f"{stage['stage']} {stage['seconds']:.1f}" for stage in self.result["stages"])


def setting(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"Set {name}: see docs/development.md")


def data(path: str) -> Path:
    return Path(setting("GABORFLOW_TEST_DATA")) / path


def process(*command: object, memory: bool = False, environment: dict[str, str] | None = None) -> Finished:
    """Run a whole process. Sampling its memory costs a little time, so that is on request."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=os.environ | QUIET | (environment or {})
        )
        while memory and child.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(child.pid)
                peak = max(peak, sum(each.memory_full_info().pss for each in (root, *root.children(recursive=True))))
            time.sleep(0.25)
        failed, seconds = child.wait(), time.perf_counter() - start
        output.seek(0), errors.seek(0)
        if failed:
            raise RuntimeError(f"{command} failed: {errors.read()[-2000:]}")
        return Finished(seconds, peak, output.read())


def gaborflow(*arguments: object, **options: Any) -> Finished:
    return process(Path(sys.executable).with_name("gaborflow"), *arguments, **options)


def race(contestants: dict[str, Callable[[], Any]], rounds: int = 3) -> tuple[dict[str, float], dict[str, Any]]:
    """Run the contestants in turn, round after round. Gives each one's best seconds, and its answer."""
    seconds, answers = dict.fromkeys(contestants, float("inf")), {}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            start = time.perf_counter()
            answers[name] = contestant()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, answers


def report(what: str, seconds: dict[str, float], per: int = 1, note: str = "") -> None:
    """The first contestant is gaborflow. Each peer's ratio is its time over gaborflow's."""
    (_, ours), *peers = seconds.items()

    def shown(value: float) -> str:
        return f"{1000 * value / per:.3g} ms" if value / per < 0.5 else f"{value / per:.3g} s"

    ratios = "; ".join(f"{name} {shown(value)} ({value / ours:.1f}×)" for name, value in peers)
    print(" | ".join(filter(None, (what, shown(ours), ratios, note))), flush=True)


def agree(condition: bool, what: str) -> None:
    if not condition:
        sys.exit(f"The answers disagree: {what}")


def hardware() -> str:
    import numpy
    from threadpoolctl import threadpool_info

    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    blas = next(
        f"{each['internal_api']} {each.get('architecture', '')}"
        for each in threadpool_info()
        if each["user_api"] == "blas" and not any(other in each["filepath"] for other in ("opencv", "faiss"))
    )
    memory = psutil.virtual_memory().total / 2**30
    machine = f"{(names or [platform.machine()])[0]}, {os.cpu_count()} cores, {memory:.0f} GiB"
    return f"{machine}; Python {platform.python_version()}, NumPy {numpy.__version__}, {blas}"
