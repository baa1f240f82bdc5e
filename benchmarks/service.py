"""`gaborflow serve` under load, on loopback. The clients share the machine's cores with the server.

GABORFLOW_DLIB_PYTHON names a Python with dlib for the comparison: see docs/service.md.
"""

import http.client
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import count, cycle, islice
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from gaborflow import Model

from measure import QUIET, agree, data, gaborflow

SECONDS = 3  # for each rate
PAIRS = 100  # of a request and a Python call, for the overhead
LONGEST, MOST_REQUESTS = 120, 100_000  # seconds and requests, after which any load stops
ROOT = Path(__file__).parents[1]
TOKEN = secrets.token_urlsafe()
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}


class Probe(NamedTuple):
    person: str
    image: bytes
    body: bytes  # encoded beforehand, so that the clients cost little
    headers: dict[str, str]

    @classmethod
    def of(cls, path: Path) -> "Probe":
        request = httpx.Request("POST", "/identify", files={"image": (path.name, path.read_bytes())})
        headers = AUTHORISED | {"Content-Type": request.headers["Content-Type"]}
        return cls(path.parent.name, path.read_bytes(), request.read(), headers)


class Answer(NamedTuple):
    sent: float
    seconds: float
    failed: bool
    right: bool  # the probe's person is the nearest to one of its faces
    names: set[str]  # of all its matches


class Server(NamedTuple):
    port: int
    process: psutil.Process

    def connection(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def change(self, path: str, **request: object) -> None:
        url = f"http://127.0.0.1:{self.port}{path}"
        httpx.post(url, headers=AUTHORISED, timeout=LONGEST, trust_env=False, **request).raise_for_status()


def rates(scratch: Path) -> None:
    """Requests a second for ORL's crops and LFW's photographs, the server's overhead, and dlib in the same server."""
    for kind, source in ("crops", "orl"), ("photographs", "photos/known"):
        probes, workspace = _split(data(source), scratch / kind), scratch / f"{kind}-workspace"
        model = Model.load(_train(scratch / kind, workspace))
        name = f"{kind}, {model.finder.detector.name}" if model.finder else kind
        with _gaborflow_server(workspace, scratch) as server:
            _print_overhead(name, server, model, probes)
            ours = {clients: _rate(name, server, probes, clients) for clients in (1, 32)}
    if not (python := os.environ.get("GABORFLOW_DLIB_PYTHON")):
        print("GABORFLOW_DLIB_PYTHON is not set, so dlib is left out")
        return
    for upsampling, smallest in (1, 40), (0, 80):
        command = (python, ROOT / "benchmarks/dlib_service.py", scratch / "photographs", upsampling)
        with _server(command, scratch) as server:
            for clients, rate in ours.items():
                theirs = _rate(f"dlib, faces from {smallest} pixels", server, probes, clients)
                print(f"  gaborflow is {rate / theirs:.1f}× as fast", flush=True)


def changes(scratch: Path) -> None:
    """32 clients ask about ORL's crops during three promotions, a rollback, ten enrolments and a forget."""
    source, workspace, gone = scratch / "faces", scratch / "workspace", "s1"
    probes, memory = _split(data("orl"), source), {}
    newcomers = [shutil.move(source / f"s{number}", scratch) for number in (38, 39, 40)]
    _train(source, workspace)

    def note_memory(moment: str) -> None:
        time.sleep(1)
        memory[moment] = server.process.memory_info().rss

    with _gaborflow_server(workspace, scratch) as server, _load(server, probes, 32) as answers:
        note_memory("at first")
        for number, newcomer in enumerate(newcomers, 1):
            shutil.move(newcomer, source)
            _train(source, workspace)
            note_memory(f"promotion {number}")
        gaborflow("rollback", "--workspace", workspace)
        note_memory("the rollback")
        for number, person in enumerate(sorted(data("umist").iterdir())[:10], 1):
            image = {"image": min(person.iterdir()).read_bytes()}
            server.change("/enroll", data={"label": f"guest {number}", "force": True}, files=image)
            if number % 5 == 0:
                note_memory(f"enrolment {number}")
        server.change("/forget", data={"label": gone})
        forgotten = time.monotonic()
        time.sleep(SECONDS)
        note_memory("the forget")

    later = [answer for answer in answers if answer.sent > forgotten]
    named_before = sum(gone in answer.names for answer in answers if answer.sent <= forgotten)
    named_later = sum(gone in answer.names for answer in later)
    print(f"{_summary(answers)}; {sum(answer.failed for answer in answers)} failed")
    print(f"the forgotten name is in {named_before:,} answers before, and in {named_later} of {len(later):,} after")
    print("resident MB: " + ", ".join(f"{moment} {size / 1e6:.0f}" for moment, size in memory.items()), flush=True)
    agree(not any(answer.failed for answer in answers), "a request failed")
    agree(named_before > 0 and len(later) >= len(probes), "the load did not span the forget")
    agree(not named_later, "a forgotten name was given")


def _split(source: Path, gallery: Path) -> list[Probe]:
    """Copy five images of each person to the gallery. Two others of each are the probes."""
    probes = []
    for person in sorted(path for path in source.iterdir() if path.is_dir()):
        images = sorted(person.iterdir())
        (gallery / person.name).mkdir(parents=True)
        for image in images[:5]:
            shutil.copy(image, gallery / person.name)
        probes += map(Probe.of, images[5:7])
    return probes[::2] + probes[1::2]


def _train(source: Path, workspace: Path) -> str:
    options = ("--workspace", workspace, "--stacks", "none", "--force", "--no-prefect", "--json")
    return gaborflow("train", source, *options).result["model"]


def _gaborflow_server(workspace: Path, scratch: Path) -> AbstractContextManager[Server]:
    return _server((sys.executable, "-m", "gaborflow_flows", "serve", "--workspace", workspace, "--port", 0), scratch)


@contextmanager
def _server(command: tuple[object, ...], scratch: Path) -> Iterator[Server]:
    packages = os.pathsep.join(str(ROOT / folder) for folder in (".", "storage", "flows"))
    environment = os.environ | QUIET | {"GABORFLOW_TOKEN": TOKEN, "PYTHONPATH": packages}
    with open(log := scratch / "server.log", "w") as output:
        process = subprocess.Popen(list(map(str, command)), stderr=output, env=environment)
    try:
        deadline = time.monotonic() + LONGEST
        while not (said := re.search(r"127\.0\.0\.1:(\d+)/.*Answering", log.read_text(), re.DOTALL)):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The server did not start: {log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield Server(int(said[1]), psutil.Process(process.pid))
    finally:
        process.kill()
        process.wait()


def _ask(connection: http.client.HTTPConnection, probe: Probe) -> Answer:
    sent = time.monotonic()
    try:
        connection.request("POST", "/identify", probe.body, probe.headers)
        response = connection.getresponse()
        results = json.loads(response.read())["results"]  # which a refusal lacks
    except (OSError, http.client.HTTPException, ValueError, KeyError):
        connection.close()
        return Answer(sent, time.monotonic() - sent, failed=True, right=False, names=set())
    seconds, matches = time.monotonic() - sent, [[match["label"] for match in each["matches"]] for each in results]
    return Answer(sent, seconds, False, any(each[:1] == [probe.person] for each in matches), set().union(*matches))


@contextmanager
def _load(server: Server, probes: list[Probe], clients: int) -> Iterator[list[Answer]]:
    """While the block lasts, each client sends a request as soon as its last one is answered."""
    answers, numbers, stop, deadline = [], count(), threading.Event(), time.monotonic() + LONGEST

    def client() -> None:
        with server.connection() as connection:
            while not stop.is_set() and time.monotonic() < deadline and (number := next(numbers)) < MOST_REQUESTS:
                answers.append(_ask(connection, probes[number % len(probes)]))

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            yield answers
        finally:
            stop.set()
    for each in running:
        each.result()


def _rate(name: str, server: Server, probes: list[Probe], clients: int) -> float:
    with _load(server, probes, clients) as answers:
        time.sleep(SECONDS)
    agree(not any(answer.failed for answer in answers), "a request failed")
    right = np.mean([answer.right for answer in answers])
    print(f"{name}, {clients} at a time | {_summary(answers)} | nearest to the right person {right:.0%}", flush=True)
    return _per_second(answers)


def _per_second(answers: list[Answer]) -> float:
    return len(answers) / (max(each.sent + each.seconds for each in answers) - min(each.sent for each in answers))


def _summary(answers: list[Answer]) -> str:
    median, slow = 1000 * np.percentile([answer.seconds for answer in answers], [50, 99])
    return (
        f"{len(answers):,} requests, {_per_second(answers):.1f} a second; "
        f"median {median:.1f} ms, 99th percentile {slow:.1f} ms"
    )


def _print_overhead(name: str, server: Server, model: Model, probes: list[Probe]) -> None:
    """Each picture goes to the server and to `Model.identify` in turn. The client's own time counts as overhead."""
    calls, requests = [], []
    with server.connection() as connection:
        for probe in islice(cycle(probes), PAIRS):
            answer, start = _ask(connection, probe), time.monotonic()
            found = model.identify(probe.image, top=3)
            calls.append(time.monotonic() - start)
            requests.append(answer.seconds)
            agree(answer.names == {match.label for each in found for match in each.matches}, "the server and Python")
    call, added = 1000 * np.median(calls), 1000 * np.median(np.subtract(requests, calls))
    print(f"{name} | the Python call takes {call:.1f} ms, and the server adds {added:.1f} ms (medians)", flush=True)
