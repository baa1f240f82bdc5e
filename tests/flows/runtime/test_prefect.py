"""The flows on real Prefect servers."""

import json
import re
import runpy
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psutil
import pytest
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, PREFECT_CLOUD_API_URL, temporary_settings

from gaborflow import GaborflowError
from gaborflow_flows import flows
from gaborflow_flows.jobs import EvaluateJob, TrainJob
from gaborflow_flows.runtime.prefect_server import PrefectServer
from gaborflow_flows.training import Refused
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.lock import locked

from drawn import SMALL, draw_people
from services import BIN, alive, free_port, gaborflow, started, wait_for


def ask(api, secret, what, **filters):
    return httpx.post(f"{api}/{what}/filter", auth=tuple(secret.split(":")), json=filters).raise_for_status().json()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Prefect's home after a demo on an embedded server, and the demo's output. Tests reuse its migrated database."""
    folder = tmp_path_factory.mktemp("prefect")
    return folder, gaborflow("demo", "--json", cwd=folder, env={"PREFECT_HOME": str(folder)})


@pytest.fixture(scope="module")
def api(home):
    with PrefectServer("a:b", database=home[0] / "prefect.db") as server:
        yield server.wait()


@pytest.fixture
def configured(api):
    with temporary_settings({PREFECT_API_URL: api, PREFECT_API_AUTH_STRING: "a:b"}), flows.connected():
        yield


def of_run(api, run, what):
    return ask(api, "a:b", what, flow_runs={"id": {"any_": [str(run)]}})


def test_the_embedded_server_records_the_demo_as_a_chain_of_stages_and_leaves_the_output_clean(home, api):
    demo = json.loads(home[1].stdout)
    stages = [each["stage"] for each in demo["train"]["stages"]]
    assert demo["right"] == 40
    assert len(home[1].stderr.splitlines()) == 1 + len(stages)
    (run,) = ask(api, "a:b", "flow_runs", flow_runs={"name": {"any_": ["synthetic-faces with default"]}})
    tasks = sorted(of_run(api, run["id"], "task_runs"), key=lambda task: task["start_time"])
    assert [(task["name"], task["state_type"]) for task in tasks] == [(stage, "COMPLETED") for stage in stages]
    upstream = [[each["id"] for each in task["task_inputs"].get("wait_for", [])] for task in tasks]
    assert upstream == [[], *([task["id"]] for task in tasks[:-1])]


@pytest.fixture
def alerts(configured):
    """The messages that the automation of deploy/alert.py sends."""
    texts = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        runpy.run_path(Path(__file__).parents[3] / "deploy/alert.py")["alert"](f"http://127.0.0.1:{server.server_port}")
        yield texts
        server.shutdown()


def test_a_training_runs_state_table_and_alert_say_what_happened(api, alerts, faces, workspace):
    def train():
        state = flows.train(job, return_state=True)
        (table,) = of_run(api, state.state_details.flow_run_id, "artifacts")
        return state, {row["step"]: row["result"] for row in json.loads(table["data"])}

    job = TrainJob(data=str(faces), workspace=str(workspace), overrides=SMALL[1::2])
    state, table = train()
    assert (state.name, state.is_completed()) == ("Promoted", True)
    assert table["verdict"] == f"Promoted: {state.result().reason}"
    assert all(table[each.stage] == each.note for each in state.result().stages)
    assert train()[0].name == "Unchanged"
    assert flows.train(job).unchanged
    draw_people(faces, [5]).joinpath("p4").rename(faces / "Ada")
    _, table = train()
    assert [table[change] for change in ("added", "dropped", "renamed")] == ["p5", "nobody", "p4 to Ada"]

    for image in faces.glob("p[1235]/[234].png"):
        image.unlink()
    state, table = train()
    assert (state.name, state.is_failed()) == ("Refused", True)
    assert table["verdict"].startswith("Refused: ")
    assert wait_for(lambda: alerts, 60) == [f"Training on faces with default ended as Refused: {state.message}"]
    with pytest.raises(Refused):
        flows.train(job)


def test_a_configured_server_gets_the_comparison_and_the_failures(api, configured, cli, faces, tmp_path):
    flows.evaluate(EvaluateJob(data=str(faces), protocol="first:2", overrides=SMALL[1::2]))
    (artifact,) = ask(api, "a:b", "artifacts", artifacts={"key": {"any_": ["gaborflow-evaluation"]}})
    assert json.loads(artifact["data"])[0]["rank-1 %"] == "100.0"

    settings = {"PREFECT_API_URL": api, "PREFECT_API_AUTH_STRING": "a:b"}
    failed = gaborflow("extract", faces, "--only", "nothing", "--recipe", "pixels", env=settings)
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)
    (run,) = ask(api, "a:b", "flow_runs", flow_runs={"name": {"any_": ["faces with pixels"]}})
    assert (run["state_name"], f"error: {run['state']['message']}\n") == ("Failed", failed.stderr)
    recorded = json.dumps([ask(api, "a:b", "flow_runs"), ask(api, "a:b", "logs")])
    assert "dummy-" not in recorded
    assert "Traceback" not in recorded


def test_a_server_that_refuses_or_is_away_gets_the_right_advice(api):
    def advice(settings):
        with temporary_settings(settings), pytest.raises(GaborflowError) as refused, flows.connected():
            pass
        return str(refused.value)

    assert httpx.post(f"{api}/flows/filter").status_code == 401
    assert "set PREFECT_API_AUTH_STRING" in advice({PREFECT_API_URL: api})
    assert "set PREFECT_API_KEY" in advice({PREFECT_API_URL: api, PREFECT_CLOUD_API_URL: api})
    assert "cannot be reached" in advice({PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"})


@pytest.mark.timeout(400)
def test_a_schedule_picks_up_changes_refuses_bad_ones_and_survives_restarts(cli, tmp_path, workspace, stack):
    faces, log = draw_people(tmp_path / "faces", range(12), range(6)), tmp_path / "log"
    command = (BIN / "gaborflow", "schedule", "faces", "--interval", "2s", "--timezone", "Asia/Tokyo", *SMALL)
    settings, expected = {"PREFECT_HOME": str(tmp_path / "home")}, []

    def endings():
        return re.findall(r"^\S+ \S+ (Promoted|Unchanged|Refused|Failed): (.*)", log.read_text(), re.MULTILINE)

    def next_run_ends(name):
        """Gives its message. A run takes seconds to start, in which the test can change the source."""
        expected.append(name)
        wait_for(lambda: len(endings()) >= len(expected))
        assert [name for name, _ in endings()] == expected
        return endings()[-1][1]

    with started(*command, log=log, env=settings):
        next_run_ends("Promoted")
        draw_people(faces, [11], [6])
        assert next_run_ends("Promoted").startswith("73 images of 12 people, 1 of them new")
        good = cli("status")["model"]
        moves = {faces / f"p{p}/{n}.png": faces / f"p{(p + n) % 12}/{p}-{n}.png" for p in range(12) for n in (1, 2)}
        for old, new in moves.items():
            old.rename(new)
        next_run_ends("Refused")
        faces.rename("away")
        assert "does not exist" in next_run_ends("Failed")
        assert len(log.read_text().splitlines()) == 2 + len(expected)

        address, secret_file = re.search(r"UI is at (\S+), and its password is in (\S+)", log.read_text()).groups()
        secret, database = Path(secret_file).read_text(), Path(secret_file).with_suffix(".db")
        assert Path(secret_file).stat().st_mode & 0o777 == 0o600
        assert secret not in log.read_text()
        assert "html" in httpx.get(address).text
        states = {run["state_name"] for run in ask(f"{address}/api", secret, "flow_runs")}
        assert {"Promoted", "Refused", "Cancelled"} <= states
        (deployment,) = ask(f"{address}/api", secret, "deployments")
        limit = {"concurrency_limit": 1}  # as gaborflow 0.1 made it
        httpx.patch(f"{address}/api/deployments/{deployment['id']}", auth=tuple(secret.split(":")), json=limit)
    Path("away").rename(faces)
    for old, new in moves.items():
        new.rename(old)

    server = stack.enter_context(PrefectServer(secret, port := free_port(), database))
    settings |= {"PREFECT_API_URL": (api := server.wait()), "PREFECT_API_AUTH_STRING": secret}
    with locked(Workspace(str(workspace)), "a test"):  # it holds the run while the server restarts
        schedule = stack.enter_context(started(*command, log=log, env=settings))
        wait_for(lambda: "held by a test" in log.read_text())
        (run,) = ask(api, secret, "flow_runs", flow_runs={"state": {"type": {"any_": ["RUNNING"]}}})
        assert run["deployment_id"] == deployment["id"]
        assert run["state"]["state_details"]["deployment_concurrency_lease_id"] is None  # a restart would lose it
        server.stop()
    stack.enter_context(PrefectServer(secret, port, database)).wait()
    next_run_ends("Unchanged")
    wait_for(
        lambda: ask(api, secret, "flow_runs", flow_runs={"id": {"any_": [run["id"]]}})[0]["state_name"] == "Unchanged"
    )
    assert cli("status")["model"] == good
    children = psutil.Process(schedule.pid).children(recursive=True)
    schedule.send_signal(signal.SIGTERM)
    schedule.wait(60)
    wait_for(lambda: not any(map(alive, children)), 30)
