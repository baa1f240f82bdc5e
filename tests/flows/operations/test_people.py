import hashlib
import io
import time

import pytest

from gaborflow import Model
from gaborflow_flows.operations import people
from gaborflow_storage import open_stacks

from drawn import SMALL, draw, draw_people
from stored import contents, holding


def test_an_enrolled_person_survives_training_rollback_and_gc(cli, faces, tmp_path):
    cli.train(faces)
    cli.train(draw_people(faces, [5]))
    before, probe = cli.matches(faces / "p1", "--top", 1), draw(tmp_path / "probe.png", 9, 5)
    assert cli("enroll", "Ada", draw_people(tmp_path / "new", [9], [0, 1]))["people"] == 6
    for file in (tmp_path / "new/p9").iterdir():
        file.unlink()
    assert (cli.nearest(probe), cli.matches(faces / "p1", "--top", 1)) == (["Ada"], before)
    assert cli("rollback")["people"] == 5
    assert cli.nearest(probe) == ["Ada"]
    cli("gc", "--keep", 1)
    assert cli.train(faces, "--recipe", "glsda")["images"] == 22
    assert cli.nearest(probe) == ["Ada"]


def test_one_bad_image_enrols_none(cli, faces, tmp_path):
    model = cli.train(faces)["model"]
    (tmp_path / "bad.png").write_text("no")
    assert "bad.png" in cli.error("enroll", "Ada", draw(tmp_path / "good.png", 9), "bad.png")
    assert (cli("status")["model"], cli("status")["enrolled"]) == (model, [])


def test_strangers_get_no_name_and_the_threshold_tightens_as_people_enrol(cli, tmp_path):
    before = Model.load(cli.train(draw_people(tmp_path / "faces", range(15)))["model"])
    results = cli("identify", draw_people(tmp_path / "probes", range(10, 30), [9]))["results"]
    assert [each["label"] for each in results] == [*(f"p{person}" for person in range(10, 15)), *[None] * 15]
    assert all(len(each["matches"]) == 3 for each in results)
    assert cli("verify", draw(tmp_path / "a.png", 40, 0), draw(tmp_path / "b.png", 40, 1))["same"] is True
    assert cli("verify", "a.png", draw(tmp_path / "c.png", 41))["same"] is False
    after = Model.load(cli("enroll", "many", draw_people(tmp_path / "new", [50], range(30)))["model"])
    assert after.threshold < before.threshold < before.pair_threshold == after.pair_threshold


def test_the_smallest_gallery_keeps_a_threshold_through_forget(cli, tmp_path):
    cli("train", draw_people(tmp_path / "faces", range(1, 4)), "--stacks", "none")
    probes = draw_people(tmp_path / "probes", range(1, 5), [9])
    for gone, expected in (("p3", ["p1", "p2", None, None]), ("p2", ["p1", None, None, None])):
        cli("forget", gone, "--yes")
        assert [each["label"] for each in cli("identify", probes)["results"]] == expected


@pytest.fixture
def ada(cli, faces, tmp_path, monkeypatch):
    """Ada in the source, in an image since deleted, under another recipe, and enrolled. Gives her images' keys."""
    monkeypatch.setattr("gaborflow.numerics.pca.route", lambda *_: "covariance")
    (faces / "p2").rename(faces / "Ada Lovelace")
    files = [*(faces / "Ada Lovelace").iterdir(), draw(tmp_path / "extra.png", 2, 9)]
    keys = [hashlib.sha256(file.read_bytes()).hexdigest()[:32] for file in files]
    cli.train(faces, "--recipe", "glsda")
    files[0].unlink()
    cli.train(faces, "--set", "features.stride=8")
    cli("enroll", "Ada Lovelace", files[-1])
    return keys


def test_forgetting_erases_a_person_from_the_workspace_and_spares_the_source(cli, faces, workspace, ada):
    source = contents(faces)
    assert cli("forget", "Ada Lovelace", "--yes")["erased"] == {"label": "Ada Lovelace", "images": 5, "models": 2}
    stored = contents(workspace)
    assert [path.name for path, data in stored.items() if b"Lovelace" in data] == ["roster.json"]
    assert not [path for path, data in stored.items() if any(key.encode() in data or key in path.name for key in ada)]
    assert contents(faces) == source
    assert cli("check")["ok"]
    assert len(open_stacks(workspace).load()) == 12
    again = cli.train(faces, "--set", "features.stride=8")
    assert (again["unchanged"], again["people"], again["extracted"]) == (True, 3, 0)
    assert "forgotten" in cli.error("enroll", "Ada Lovelace", faces / "p1")
    cli("forget", "Ada Lovelace", "--undo")
    assert cli.train(faces)["people"] == 4


def test_forget_asks_first(cli, workspace, ada, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("\ny\n"))
    assert "5 images, and 2 older models" in cli.run("forget", "Ada Lovelace").err
    assert cli("status")["forgotten"] == []
    assert "did you mean 'Ada Lovelace'" in cli.error("forget", "Ada Lovelaec")
    assert cli("forget", "Ada Lovelace")["forgotten"]


@pytest.mark.parametrize("finish", [["forget", "Ada Lovelace", "--yes"], ["train", "faces", *SMALL]])
def test_a_failed_refit_erases_nothing_but_the_person_is_already_dropped(
    cli, faces, workspace, ada, monkeypatch, finish
):
    def fail(*_):
        raise OSError("the disk is gone")

    with monkeypatch.context() as patch:
        patch.setattr(people, "fit_and_promote", fail)
        cli.error("forget", "Ada Lovelace", "--yes", status=1)
    assert "Ada Lovelace" not in cli.nearest(faces)
    assert len(list(workspace.glob("models/*"))) == 2
    cli("rollback")
    assert "Ada Lovelace" not in cli.nearest(faces)
    assert "not yet erased" in cli.run("check").out
    cli(*finish)
    assert len(list(workspace.glob("models/*"))) == 1
    assert cli("check")["ok"]


def test_an_aligned_model_needs_its_probes_eyes(cli, faces, tmp_path):
    rows = [f"{file},{file.parent.name},22,25,42,25" for file in sorted(faces.glob("*/*"))]
    (tmp_path / "eyes.csv").write_text("\n".join(["path,label,left_x,left_y,right_x,right_y", *rows]))
    cli.train("eyes.csv")
    probe = faces / "p3/1.png"
    for command in (["identify", probe], ["enroll", "x", probe], ["verify", probe, probe]):
        assert "eye centres" in cli.error(*command)
    assert cli("identify", probe, "--eyes", "22,25,42,25")["results"][0]["matches"][0] == {
        "label": "p3",
        "distance": pytest.approx(0, abs=1e-4),
        "image": str(probe),
    }
    cli("enroll", "Ada", new := draw(tmp_path / "new.png", 9), "--eyes", "22,25,42,25")
    assert cli.train("eyes.csv", "--no-align")["people"] == 5
    assert cli.nearest(new) == ["Ada"]
    (tmp_path / "eyes.csv").write_text((tmp_path / "eyes.csv").read_text() + f"\n{probe},p3,22,25,99,25")
    assert "eyes.csv line 18: the eyes at 22,25,99,25 are outside" in cli.error("train", "eyes.csv")


def digests(files):
    return [hashlib.sha256(file.read_bytes()).hexdigest()[:32] for file in files]


def test_nothing_is_left_of_a_person_whom_no_record_traces_nor_after_the_next_run(cli, faces, workspace):
    cli.train(faces)
    keys = digests(sorted((faces / "p3").iterdir()))
    (faces / "p3").rename(faces / "Ada Lovelace ")
    cli.train(faces)
    assert "as 'Ada Lovelace ': forget that name" in cli.error("forget", "p3", "--yes")
    (faces / "Ada Lovelace /1.png").unlink()
    cli.train(faces)
    cli("gc", "--keep", 1)
    (workspace / f"people/roster.json.{32 * '0'}.partial").parent.mkdir()
    (workspace / f"people/roster.json.{32 * '0'}.partial").write_text(keys[0])
    cli("forget", "Ada Lovelace", "--yes")
    assert not holding(workspace, *keys)
    time.sleep(2.1)  # a younger file is never trusted to the memo
    assert cli.train(faces)["people"] == 3
    assert not holding(workspace, *keys)
    assert [path.name for path in holding(workspace, "Lovelace")] == ["roster.json"]
    assert holding(workspace / "cache/memos", *digests([faces / "p1/1.png"]))


def test_a_forget_that_cannot_write_the_model_gives_nobody_the_name(cli, faces, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    cli.train(faces)
    monkeypatch.setattr(Model, "save", full)
    assert "No space" in cli.error("forget", "p2", "--yes", status=1)
    assert "p2" not in cli.nearest(faces / "p2")
    assert "run forget again" in cli.error("status", status=1)
