"""What commit e84dfb4 stored still opens, and what its manual showed still runs. See record.py for the workspaces."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gaborflow import Model
from gaborflow.methods import METHODS

from drawn import draw_people, face
from stored import contents

HERE = Path(__file__).parent
SETTINGS = [
    "features.size=32",
    "features.stride=8",
    "features.scales=3",
    "features.orientations=4",
    "pca.components=16",
]
OPTIONS = ["--stacks=none", *(f"--set={setting}" for setting in SETTINGS)]
RECIPES = {"linear": "default", "nonlinear": "gabor-isomap"}


@pytest.fixture(params=RECIPES)
def kind(request, workspace):
    shutil.unpack_archive(HERE / f"{request.param}.zip", workspace)
    return request.param


def test_a_workspace_gives_the_recorded_answers_and_reading_it_writes_nothing(cli, workspace, tmp_path, kind):
    recorded, stored = json.loads((HERE / f"{kind}.json").read_text()), contents(workspace)
    found = cli("identify", draw_people(tmp_path / "probes", range(1, 17), [7]))
    assert found["threshold"] == pytest.approx(recorded["identify"]["threshold"], rel=1e-4)
    for result, expected in zip(found["results"], recorded["identify"]["results"], strict=True):
        assert result["label"] == expected["label"]
        assert [(match["label"], match["distance"]) for match in result["matches"]] == [
            (match["label"], pytest.approx(match["distance"], rel=1e-2)) for match in expected["matches"]
        ]
    verdict = cli("verify", "probes/p1/8.png", "probes/p2/8.png")
    assert {key: verdict[key] for key in recorded["verify"]} == pytest.approx(recorded["verify"], rel=1e-2)

    status = cli("status")
    assert (status["enrolled"], status["forgotten"], status["last_run"]["failed"]) == (["p13", "p14"], ["p12"], False)
    assert Model.load(status["model"]).identify(face(14, 1))[0].label == "p14"
    assert [each["status"] for each in cli("models")["models"]].count("rolled back") == 1
    assert contents(workspace) == stored


def test_a_workspace_trains_on_and_its_rollback_still_holds(cli, workspace, tmp_path, kind):
    assert cli("check")["ok"]
    cli("gc", "--keep", 1)
    assert json.loads((workspace / "gaborflow-workspace.json").read_text()) == {"format": 2}
    shutil.unpack_archive(HERE / "faces.zip", tmp_path / "faces")
    train = ("train", tmp_path / "faces", "--recipe", RECIPES[kind])
    assert "rolled back" in cli.error(*train, *OPTIONS, status=1)
    shutil.rmtree(tmp_path / "faces/p15")
    draw_people(tmp_path / "faces", [16], range(3))
    assert set(Model.load(cli(*train, *OPTIONS)["model"]).labels) == {f"p{n}" for n in (*range(1, 12), 13, 14, 16)}
    assert cli("check")["ok"]


def test_a_workspace_that_has_moved_forgets_one_person_and_keeps_the_enrolled(cli, kind):
    labels = Model.load(cli("forget", "p3", "--yes")["model"]).labels
    assert set(labels) == {f"p{n}" for n in (1, 2, *range(4, 12), 13, 14)}
    assert cli("status")["current"]["images"] == 10 * 3 + 2 * 2


def test_the_python_examples_run(tmp_path):
    script = (HERE / "examples.txt").read_text()
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("synthetic-01 ")


def test_the_example_of_a_new_method_trains(cli, faces, monkeypatch):
    exec((HERE / "new-method.txt").read_text(), defined := {"__name__": "example"})
    monkeypatch.setitem(METHODS, "smooth", defined["Smooth"])
    assert cli.train(faces, "--set", "projection.method=smooth")["promoted"]
