import json
import os
import pty
import select
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from drawn import SMALL, draw, encoded
from services import BIN, gaborflow


def test_the_demo_says_that_its_faces_are_synthetic_and_what_to_run_next(cli, tmp_path):
    out = cli.run("demo").out
    assert "synthetic pictures of those people: 40 of 40" in out
    assert "gaborflow train path/to/faces" in out
    assert not list(tmp_path.iterdir())


def test_the_demo_never_replaces_a_real_model(cli, faces, workspace):
    cli.train(faces)
    assert "a model of your own" in cli.error("demo", "--workspace", workspace)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["status"], ["identify", "faces"], ["verify", "faces/p1/1.png", "faces/p1/2.png"]]
)
def test_the_quick_commands_load_nothing_heavy(cli, faces, arguments):
    cli.train(faces)
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gaborflow_flows", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"prefect", "dask", "distributed", "sklearn", "zarr", "xarray"}


def test_no_prefect_does_not_import_it(faces, tmp_path):
    run = gaborflow("train", faces, "--no-prefect", "--json", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert json.loads(run.stdout)["promoted"]
    assert " zarr\n" in run.stderr
    assert " prefect\n" not in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere"], "nowhere does not exist"),
        (["train", "faces", "--recipe", "gabor-nda"], "did you mean 'gabor-nnda'"),
        (["train", "faces", "--recipe", "gone.toml"], "cannot read the recipe gone.toml"),
        (["train", "faces", "--encoding", "klingon"], "no encoding"),
        (["train", "faces", "--workspace", "faces/p1/1.png"], "not a folder"),
        (["evaluate", "faces", "--protocol", "first"], "write first:5"),
        (["evaluate", "faces", "--protocol", "first:4"], "no probes"),
        (["evaluate", "faces", "--sweep", "pca.components"], "KEY=A,B,C"),
        (["train", "faces", "--workspace", "memory://here"], "POSIX file system or on S3"),
        (["evaluate", "faces", "--report", "r.pdf"], "--report writes a .html file"),
        (["evaluate", "faces", "--scores", "s.xlsx"], "--scores writes a .csv file"),
        (["evaluate", "faces", "--set", "mirror=true", "--sweep", "mirror=true,false"], "mirror is swept"),
        (["inspect", "faces", "--sheet", "s.pdf"], "--sheet writes a .png file"),
        (["inspect", "faces", "--label-column", "name"], "--label-column has no effect"),
        (["inspect", "faces", "--only", "nobody"], "matches no path"),
        (["train", "faces", "--shape", "4x4"], "--shape has no effect"),
        (["train", "faces", "--encoding", "cp1252"], "--encoding has no effect"),
        (["recipes", "--set", "mirror=false"], "--set needs the name"),
        (["identify", "faces"], "no workspace"),
        (["identify", "faces", "--model", "gone"], "no model file"),
        (["schedule", "faces"], "--cron"),
        (["schedule", "faces", "--cron", "61 * * * *"], "not a cron expression"),
        (["schedule", "faces", "--interval", "1h", "--timezone", "Europe/Istambul"], "did you mean 'Europe/Istanbul'"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, faces, arguments, message):
    assert message in cli.error(*arguments)


def test_a_model_file_needs_no_workspace_and_a_blank_probe_is_no_match(cli, faces, tmp_path):
    model = cli.train(faces, "--workspace", "elsewhere")["model"]
    (tmp_path / "flat.png").write_bytes(encoded(np.zeros((9, 9), np.uint8)))
    assert "flat.png: a blank image" in cli.error("identify", "flat.png", "--model", model)
    found = cli("identify", "flat.png", "faces/p2/1.png", "--model", model, "--top", 9)
    assert [(each["path"], each["label"], len(each["matches"])) for each in found["results"]] == [
        ("faces/p2/1.png", "p2", 4)
    ]
    assert [each["path"] for each in found["skipped"]] == ["flat.png"]


def test_control_characters_and_undecodable_names_are_spelt_out(cli, faces):
    (faces / "p1").rename(faces / "\x1b[2Jx")
    (faces / "p2").rename(faces / os.fsdecode(b"Jos\xe9"))
    cli.train(faces)
    out = cli.run("identify", faces).out
    assert "\x1b" not in out
    assert ": \\x1b[2Jx " in out
    assert ": Jos\\udce9 " in out


def test_a_terminal_shows_progress(faces, tmp_path):
    ours, theirs = pty.openpty()
    command = [BIN / "gaborflow", "train", faces, "--no-prefect"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=theirs,
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"},
    ) as child:
        shown = b""
        while b"promote" not in shown:
            assert select.select([ours], [], [], 60)[0]
            shown += os.read(ours, 4096)
        assert b"Current model" in child.stdout.read()
    assert "━" in shown.decode(errors="ignore")


def test_inspect_describes_a_set_and_writes_no_workspace(cli, faces, workspace):
    draw(faces / "p2/twin.bmp", 1, 0, "BMP")
    (faces / "p3/empty.jpg").touch()
    found = cli("inspect", "faces", "--sheet", "sheet.png")
    assert found["images_per_person"] == {"p1": 4, "p2": 5, "p3": 4, "p4": 4}
    assert found["conflicts"] == found["duplicates"] == [["faces/p1/1.png", "faces/p2/twin.bmp"]]
    assert (found["sizes"], found["skipped"]) == (
        {"64x64": 17},
        [{"path": "faces/p3/empty.jpg", "reason": "an empty file"}],
    )
    assert Image.open("sheet.png").size == (6 * 66, 3 * 66)
    assert not workspace.exists()
    cli("train", "faces")
    stored = sum(path.stat().st_size for path in workspace.rglob("*") if path.is_file())
    assert found["disk_bytes"]["float32"] == pytest.approx(stored, rel=0.3)


def test_a_list_with_two_possible_labels_stops_training_until_one_is_chosen(cli, faces, tmp_path):
    rows = [f"{path},{path.parent.name},room{path.parent.name > 'p2'}" for path in sorted(faces.glob("*/*"))]
    (tmp_path / "list.csv").write_text("\n".join(["file,student_id,class", *rows]))
    for command in ("inspect", "train"):
        assert "column student_id gives 4 people (p1: 4, " in cli.error(command, "list.csv")
    assert "--label-pattern has no effect" in cli.error("train", "list.csv", "--label-pattern", "p.")
    for command in ("inspect", "train"):
        out = cli.run(command, "list.csv", "--label-column", "student_id", *SMALL).out
        for part in ("4 people (p1: 4, p2: 4, ", "column student_id", "not used: class", "taken as a crop"):
            assert part in out
    assert cli.nearest("list.csv")[::4] == ["p1", "p2", "p3", "p4"]  # probes need no labels
