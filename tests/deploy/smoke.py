"""One pass through every library, which .ci/run makes with the oldest releases that pyproject.toml allows."""

import json

import httpx
import numpy as np

from gaborflow import NNDA
from gaborflow_storage import open_stacks

from drawn import SMALL
from services import BIN, answers, free_port, gaborflow, started, wait_for


def test_training_from_s3_through_prefect_and_dask_gives_a_model_that_answers(cli, s3, bucket, faces):
    s3.put(str(faces), f"{bucket}/faces", recursive=True)
    workspace = ("--workspace", f"{bucket}/workspace")
    run = gaborflow("train", f"{bucket}/faces", "--workers", 1, "--json", *workspace, *SMALL)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["extracted"] == 16
    assert set(cli.nearest(f"{bucket}/faces/p2", *workspace)) == {"p2"}
    assert np.isfinite(open_stacks(workspace[1]).values).all()


def test_the_service_answers(cli, faces, tmp_path):
    cli.train(faces)
    url = f"http://127.0.0.1:{(port := free_port())}"
    with (
        started(BIN / "gaborflow", "serve", "--port", port, log=tmp_path / "log", env={"GABORFLOW_TOKEN": "dummy"}),
        httpx.Client(base_url=url, headers={"Authorization": "Bearer dummy"}, timeout=60) as client,
    ):
        wait_for(lambda: answers(f"{url}/health"))
        answer = client.post("/identify", files={"image": (faces / "p2/1.png").read_bytes()})
        assert answer.json()["results"][0]["label"] == "p2"
        assert "gaborflow_model 1.0" in client.get("/metrics").text


def test_a_comparison_is_drawn(cli, faces, tmp_path):
    found = cli("evaluate", faces, "--protocol", "first:2", "--report", "report.html", *SMALL)
    assert found["results"][0]["rank1"] == 100
    assert "Cumulative match" in (tmp_path / "report.html").read_text()


def test_a_timetable_is_read_and_an_estimator_fits():
    from gaborflow_flows.runtime.timetable import Timetable

    assert "03:00" in str(Timetable.parse("0 3 * * *", None, None))
    points = np.random.default_rng(0).normal(size=(40, 6))
    assert NNDA(n_components=2).fit_transform(points, np.arange(40) % 4).shape == (40, 2)
