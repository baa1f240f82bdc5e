import json
import os
import signal
import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from drawn import SMALL, draw_people
from services import S3

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

_HOME = tempfile.TemporaryDirectory(prefix="gaborflow-prefect-")
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "GABORFLOW_WORKSPACE"))]:
    del os.environ[_name]
os.environ |= {
    "PREFECT_HOME": _HOME.name,
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy-access-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "OPENBLAS_THREAD_TIMEOUT": "16",
}

# A shell's background job ignores Ctrl-C, and so would every process that a test starts and then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failed test shows how the logs of its processes end."""
    report = yield
    if report.failed and (folder := getattr(item, "funcargs", {}).get("tmp_path")):
        report.sections += [(log.name, log.read_text(errors="replace")[-3000:]) for log in folder.glob("*log")]
    return report


@pytest.fixture(scope="session")
def data():
    """The folder of real face data. Outside results lie in `golden` beside it."""
    if "GABORFLOW_TEST_DATA" not in os.environ:
        pytest.skip("GABORFLOW_TEST_DATA is not set: see docs/development.md")
    return Path(os.environ["GABORFLOW_TEST_DATA"]).resolve()


@pytest.fixture
def faces(tmp_path):
    """Four synthetic people with four images each."""
    return draw_people(tmp_path / "faces")


@pytest.fixture
def workspace(tmp_path):
    """Where `cli` keeps its default workspace."""
    return tmp_path / "gaborflow-workspace"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with ExitStack() as stack:
        yield S3(tmp_path_factory.mktemp("s3"), stack)


@pytest.fixture
def s3(s3_server, monkeypatch):
    import s3fs

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.env["AWS_ENDPOINT_URL"])
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Cli:
    """The command line, in this process and without Prefect."""

    def __init__(self, capsys, monkeypatch):
        self.capsys, self.monkeypatch = capsys, monkeypatch

    def run(self, *arguments):
        from gaborflow_flows.cli import main

        self.monkeypatch.setattr(
            sys,
            "argv",
            ["gaborflow", *map(str, arguments), *["--no-prefect"] * (arguments[0] not in ("recipes", "schedule"))],
        )
        self.capsys.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as ended:
            main()
        signal.signal(signal.SIGTERM, handler)
        return Outcome(ended.value.code, *self.capsys.readouterr())

    def __call__(self, *arguments):
        """The JSON of a command that must succeed."""
        outcome = self.run(*arguments, "--json")
        assert outcome.status == 0, outcome.err
        return outcome.json

    def error(self, *arguments, status=2):
        """The one-line message of a command that must fail."""
        outcome = self.run(*arguments)
        assert outcome.status == status, outcome
        line = outcome.err.splitlines()[-1].rpartition("[y/N] ")[2]
        assert line.startswith("error: "), outcome.err
        return line

    def train(self, *arguments):
        return self("train", *arguments, *SMALL)

    def nearest(self, *arguments):
        """The nearest person to each probe, whatever the threshold."""
        return [result["matches"][0]["label"] for result in self("identify", *arguments)["results"]]

    def matches(self, *arguments):
        """Each probe's nearest people and their distances, wherever the gallery's images came from."""
        return [
            [{"label": match["label"], "distance": match["distance"]} for match in result["matches"]]
            for result in self("identify", *arguments)["results"]
        ]


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys, monkeypatch)
