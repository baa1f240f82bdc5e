"""The flows on real Prefect servers."""

import json
import re
import signal
from pathlib import Path

import httpx
import psutil
import pytest

from gaborflow_flows.runtime.prefect_server import prefect_server

from drawn import SMALL, draw_people
from services import BIN, alive, gaborflow, started, wait_for


def ask(api, secret, what):
    return httpx.post(f"{api}/{what}/filter", auth=tuple(secret.split(":")), json={}).raise_for_status().json()


def test_the_embedded_server_runs_the_demo_and_leaves_the_output_clean(tmp_path):
    run = gaborflow("demo", "--json", cwd=tmp_path, env={"PREFECT_HOME": str(tmp_path / "home")})
    assert json.loads(run.stdout)["right"] == 40
    assert len(run.stderr.splitlines()) == 8
    with prefect_server(tmp_path / "home", "a:b", database=tmp_path / "home/prefect.db") as address:
        assert [each["state_type"] for each in ask(f"{address}/api", "a:b", "task_runs")] == ["COMPLETED"] * 7


def test_a_configured_server_gets_a_task_for_each_stage_the_table_and_the_failures(faces, tmp_path):
    with prefect_server(tmp_path, "a:b", database=tmp_path / "server.db") as address:
        api = f"{address}/api"
        assert httpx.post(f"{api}/flows/filter").status_code == 401
        options = {"cwd": tmp_path, "env": {"PREFECT_API_URL": api, "PREFECT_API_AUTH_STRING": "a:b"}}
        assert gaborflow("train", faces, *SMALL, **options).returncode == 0
        stages = wait_for(lambda: len(tasks := ask(api, "a:b", "task_runs")) == 7 and tasks)
        assert {each["name"].rpartition("-")[0] for each in stages} == {
            "catalog",
            "extract",
            "pca",
            "projection",
            "calibrate",
            "gallery",
            "promote",
        }
        assert gaborflow("evaluate", faces, "--protocol", "first:2", *SMALL, **options).returncode == 0
        (artifact,) = ask(api, "a:b", "artifacts")
        assert json.loads(artifact["data"])[0]["rank-1 %"] == "100.0"
        failed = gaborflow("extract", faces, "--only", "nothing", **options)
        assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)
        runs = ask(api, "a:b", "flow_runs")
        assert sorted(each["state_type"] for each in runs) == ["COMPLETED", "COMPLETED", "FAILED"]
        assert "dummy-" not in json.dumps([runs, ask(api, "a:b", "logs")])
        assert "PREFECT_API_AUTH_STRING" in gaborflow("train", faces, cwd=tmp_path, env={"PREFECT_API_URL": api}).stderr
    assert "cannot be reached" in gaborflow("train", faces, **options).stderr


@pytest.mark.timeout(400)
def test_a_schedule_picks_up_changes_refuses_bad_ones_and_survives_a_restart(cli, tmp_path):
    faces, log = draw_people(tmp_path / "faces", range(11), range(6)), tmp_path / "log"
    command = (BIN / "gaborflow", "schedule", "faces", "--interval", "6s", "--timezone", "Asia/Tokyo", *SMALL)
    options = {"log": log, "env": {"PREFECT_HOME": str(tmp_path / "home")}}

    def until(outcome, people):
        def reached():
            status = (found := cli.run("status", "--json")).status == 0 and found.json
            return (
                status
                and status["last_run"]
                and outcome in status["last_run"]["outcome"]
                and status["current"]["people"] == people
                and status
            )

        return wait_for(reached, pause=0.3)

    with started(*command, **options) as schedule:
        until("promoted", 11)
        draw_people(tmp_path, [11], range(6)).joinpath("p11").rename(faces / "p11")
        good = until("promoted", 12)["model"]
        assert until("nothing to do", 12)["model"] == good
        moves = {faces / f"p{p}/{n}.png": faces / f"p{(p + n) % 12}/{p}-{n}.png" for p in range(12) for n in (1, 2)}
        for old, new in moves.items():
            old.rename(new)
        assert until("not promoted", 12)["model"] == good
        address, secret = re.search(r"UI is at (\S+), and its password is in (\S+)", log.read_text()).groups()
        assert Path(secret).stat().st_mode & 0o777 == 0o600
        assert "html" in httpx.get(address).text
        wait_for(
            lambda: any(
                "not promoted" in (each["state"]["message"] or "")
                for each in ask(f"{address}/api", Path(secret).read_text(), "flow_runs")
            )
        )
        assert Path(secret).read_text() not in log.read_text()
    for old, new in moves.items():
        new.rename(old)
    with started(*command, **options) as schedule:
        until("nothing to do", 12)
        children = psutil.Process(schedule.pid).children(recursive=True)
        schedule.send_signal(signal.SIGTERM)
        schedule.wait(60)
        wait_for(lambda: not any(map(alive, children)), 30)
