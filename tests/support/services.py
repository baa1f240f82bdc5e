"""Real servers, on loopback, for the length of a test."""

import os
import random
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent


def program(name):
    """A program's path. Without it the test is skipped, or in CI fails."""
    if not (path := shutil.which(name, path=f"{BIN}{os.pathsep}{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed: see docs/development.md")
    return path


def _own_ports():
    """Shuffled, and none shared with another pytest worker: a port stays free until its server binds it."""
    worker, workers = os.environ.get("PYTEST_XDIST_WORKER", "gw0"), os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)
    ports = range(12_000 + int(worker.removeprefix("gw")), 22_000, int(workers))
    return random.SystemRandom().sample(ports, len(ports))


_UNUSED_PORTS = _own_ports()


def free_port():
    """Free along with the port 10,000 above it, which SeaweedFS takes too. Both are below the ephemeral range."""
    while True:
        port = _UNUSED_PORTS.pop()
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 10_000)),
        ):
            return port


def wait_for(condition, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return value


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def started(*command, log=None, env=None, **options):
    """A process, which is killed afterwards with all its descendants."""
    with open(log or os.devnull, "a") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {}), **options
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            for each in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def gaborflow(*arguments, env=None, **options):
    """The command as a process of its own."""
    command = [BIN / "gaborflow", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=300, **options)


class S3:
    """SeaweedFS, with its S3 gateway as a process of its own so that a test can take it away."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.port, self.filer = folder, stack, free_port(), free_port()
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}"}
        ports = [f"-master.port={free_port()}", f"-volume.port={free_port()}", f"-filer.port={self.filer}"]
        options = [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=100",
        ]
        stack.enter_context(
            started(
                program("weed"), "server", "-filer", f"-dir={folder}", *ports, *options, cwd=folder, log=folder / "log"
            )
        )
        wait_for(lambda: answers(f"http://127.0.0.1:{self.filer}/"))
        self.start_gateway()

    def start_gateway(self):
        options = [f"-filer=127.0.0.1:{self.filer}", "-ip.bind=127.0.0.1", f"-port={self.port}", "-port.iceberg=0"]
        self.gateway = self.stack.enter_context(
            started(program("weed"), "s3", *options, cwd=self.folder, log=self.folder / "log")
        )
        wait_for(lambda: answers(f"{self.env['AWS_ENDPOINT_URL']}/healthz"))


class Dask:
    """A scheduler, to which workers can be added."""

    QUIET = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

    def __init__(self, folder, stack):
        self.folder, self.stack, port = folder, stack, free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = stack.enter_context(
            started(program("dask"), "scheduler", "--port", port, *self.QUIET, cwd=folder, log=folder / "dask.log")
        )

    def add_worker(self, *options, env=None):
        command = (program("dask"), "worker", self.address, "--nthreads", 1, *self.QUIET, *options)
        return self.stack.enter_context(started(*command, cwd=self.folder, log=self.folder / "dask.log", env=env))
