"""Photographs through the commands."""

import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image

import gaborflow
from gaborflow.synthetic import synthetic_photograph

from drawn import encoded


def copied(paths, folder):
    for path in paths:
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.parent.name)
    return folder


def side_by_side(*paths):
    return Image.fromarray(np.hstack([Image.open(path) for path in paths]))


@pytest.fixture
def people(data):
    return [sorted(folder.iterdir()) for folder in sorted((data / "photos/known").iterdir())]


def test_thirty_people_are_named_from_five_photographs_each_and_strangers_are_not(cli, data, people, tmp_path):
    result = cli(
        "train",
        copied([path for theirs in people[:30] for path in theirs[:5]], tmp_path / "photos"),
        "--stacks",
        "none",
    )
    assert (result["detector"], result["people"]) == ("cascade", 30)
    model = gaborflow.Model.load(result["model"])
    known, strangers = (
        [path for theirs in people[:30] for path in theirs[5:]],
        sorted(data.glob("photos/strangers/*/*")),
    )
    right = {each.picture for each in model.identify(known) if each.label == known[each.picture].parent.name}
    assert len(right) >= 0.55 * len(known)
    assert len({each.picture for each in model.identify(strangers) if each.label}) <= 0.03 * len(strangers)

    crops = [data / "lfw" / path.parent.name / path.name for path in known[::3]]
    nearest = [
        each.matches and each.matches[0].label == crops[each.picture].parent.name for each in model.identify(crops)
    ]
    assert sum(map(bool, nearest)) >= 0.7 * len(crops)


def test_a_workspace_of_photographs_lives_its_whole_life(cli, people, data, tmp_path, workspace):
    photos, names = (
        copied([path for theirs in people[:4] for path in theirs[:4]], tmp_path / "photos"),
        [each[0].parent.name for each in people],
    )
    side_by_side(people[10][0], people[0][5]).save(shared := photos / names[0] / "with-someone.jpg")
    (photos / names[1] / "wall.png").write_bytes(encoded(np.tile(np.arange(250, dtype=np.uint8), (250, 1))))
    assert "cascade" in cli("inspect", photos, "--sheet", "sheet.png")["faces"]
    first = cli("train", photos)
    assert first["skipped"] == [{"path": str(photos / names[1] / "wall.png"), "reason": "no face was found"}]
    assert all(stage["reused"] for stage in cli("train", photos)["stages"][1:])

    left, right = sorted(cli("identify", shared, "--annotate", "drawn")["results"], key=lambda each: each["box"])
    assert (left["label"], left["reason"], right["label"]) == (None, "a stranger", names[0])
    assert right["matches"][0]["image"] == str(shared)
    assert right["box"] == pytest.approx([325, 75, 100, 100], abs=18)
    assert Image.open("drawn/with-someone.jpg").size == (500, 250)
    (none,) = cli("identify", photos / names[1] / "wall.png")["results"]
    assert (none["label"], none["box"], none["reason"]) == (None, None, "no face was found")
    assert "no face was found in the second" in cli("verify", shared, photos / names[1] / "wall.png")["reason"]

    assert "shows 2 faces" in cli.error("enroll", "guest", shared)
    cli("enroll", "guest", *people[11][:3])
    assert cli.nearest(people[11][6])[0] == "guest"

    keys = [hashlib.sha256(file.read_bytes()).hexdigest()[:32].encode() for file in (photos / names[2]).iterdir()]
    template = gaborflow.Model.load(cli("status")["model"]).finder.template
    shutil.rmtree(photos)
    after = gaborflow.Model.load(cli("forget", names[2], "--yes")["model"])
    assert set(after.labels) == {names[0], names[1], names[3], "guest"}
    assert not np.array_equal(after.finder.template, template)
    assert not [
        file for file in workspace.rglob("*") if file.is_file() and any(key in file.read_bytes() for key in keys)
    ]
    assert cli("check")["ok"]


def test_a_photograph_given_to_a_model_of_crops_is_explained(cli, data, people, tmp_path):
    cli("train", data / "orl", "--only", "^s[1-5]/", "--stacks", "none")
    reasons = [each["reason"] for each in cli("identify", people[0][0].parent)["results"]]
    assert all("This model takes crops" in reason for reason in reasons)


def test_a_workspace_keeps_its_choice_and_crops_load_no_detector(cli, faces, tmp_path, monkeypatch):
    for person in range(1, 4):
        (folder := tmp_path / f"drawings/p{person}").mkdir(parents=True)
        for shot in range(3):
            (folder / f"{shot}.png").write_bytes(encoded(synthetic_photograph([person], shot)))
    monkeypatch.setattr("gaborflow.faces.cascade.Cascade.looks", None)
    assert cli.train(faces)["detector"] == "none"
    cli.train("drawings", "--detector", "none")
    assert cli.train("drawings")["unchanged"]
    assert "no detector 'hog'" in cli.error("train", faces, "--detector", "hog")


def test_a_background_is_never_named_and_is_not_read_again(cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr("gaborflow.fitting.LARGE_BACKGROUND", 100)
    gallery, others = (
        copied(data.glob("orl/s[12]/[1-5].pgm"), tmp_path / "two"),
        copied(data.glob("orl/s[1-4]?/*"), tmp_path / "others"),
    )
    assert cli.train(gallery, "--background", others)["people"] == 2
    assert {each["label"] for each in cli("identify", others / "s15")["results"]} == {None}
    assert [each["label"] for each in cli("identify", data / "orl/s1/8.pgm", data / "orl/s2/8.pgm")["results"]] == [
        "s1",
        "s2",
    ]
    again = cli.train(copied([data / "orl/s3/1.pgm"], gallery), "--background", others)
    assert [each["stage"] for each in again["stages"] if not each["reused"]][-5:] == [
        "extract",
        "projection",
        "calibrate",
        "gallery",
        "promote",
    ]
    cli("gc", "--keep", 1)
    assert gaborflow.Model.load(cli("forget", "s3", "--yes")["model"]).gallery.cohort.people.min() < 0
    assert cli("check")["ok"]
