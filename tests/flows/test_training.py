import errno
import os
import shutil
import time

import numpy as np
import pytest

from gaborflow import Model
from gaborflow.recipe import shipped
from gaborflow_storage.files import Files

from drawn import SMALL, draw, draw_people, encoded, face


def ran(result):
    return {stage["stage"] for stage in result["stages"] if not stage["reused"]} - {"catalog", "promote"}


def rank1_of_new_shots(file, people):
    probes = [(person, shot) for person in people for shot in range(5, 13)]
    found = Model.load(file).identify([face(*probe) for probe in probes])
    right = [each.matches[0].label == f"p{person}" for each, (person, _) in zip(found, probes, strict=True)]
    return sum(right) / len(right)


@pytest.mark.parametrize("recipe", shipped())
def test_every_recipe_trains_saves_loads_and_identifies(cli, tmp_path, recipe):
    result = cli(
        "train", draw_people(tmp_path / "faces", range(1, 6), range(5)), "--recipe", recipe, "--stacks", "none"
    )
    assert (result["images"], result["people"], result["promoted"]) == (25, 5, True)
    assert rank1_of_new_shots(result["model"], range(1, 6)) >= 0.7  # chance is 0.2


@pytest.mark.parametrize("distance", ["l1", "l2", "cosine", "mahalanobis-cosine"])
def test_any_features_combine_with_any_distance(cli, faces, distance):
    cli.train(faces, "--set", "projection.method=lsda", "--set", f"match.distance={distance}")
    assert cli.nearest(draw_people(faces.parent / "probes", shots=[9])) == ["p1", "p2", "p3", "p4"]


@pytest.mark.parametrize("recipe", ["gabor-nnda", "fisherfaces", "glltsa"])
def test_any_features_can_be_registered(cli, faces, recipe):
    result = cli.train(faces, "--recipe", recipe, "--set", "registration=true")
    assert rank1_of_new_shots(result["model"], range(1, 5)) >= 0.7


def test_a_second_run_does_nothing_and_one_more_image_extracts_one(cli, faces):
    first, second = cli.train(faces), cli.train(faces)
    assert (first["extracted"], second["extracted"], second["reused"], ran(second)) == (16, 0, 16, set())
    assert (second["model"], second["unchanged"]) == (first["model"], True)
    draw(faces / "p1/new.png", 1, 9)
    third = cli.train(faces)
    assert (third["extracted"], third["reused"]) == (1, 16)


@pytest.mark.parametrize(
    ("setting", "stages"),
    [
        ("match.false_accept=0.1", {"calibrate", "gallery"}),
        ("match.distance=l1", {"calibrate", "gallery"}),
        ("projection.alpha=2", {"projection", "calibrate", "gallery"}),
        ("pca.components=9", {"pca", "projection", "calibrate", "gallery"}),
        ("registration=true", {"pca", "projection", "calibrate", "gallery"}),
        ("features.stride=4", {"extract", "pca", "projection", "calibrate", "gallery"}),
    ],
)
def test_a_setting_reruns_exactly_the_stages_that_depend_on_it(cli, faces, workspace, setting, stages):
    cli.train(faces, "--recipe", "gabor-nnda")
    assert ran(cli.train(faces, "--recipe", "gabor-nnda", "--set", setting)) == stages
    assert len(list(workspace.glob("cache/stacks/*/*.zarr"))) == 1


def test_neither_stacks_nor_history_change_a_model(cli, faces, tmp_path):
    (faces / "p4").rename(tmp_path / "later")
    cli.train(faces, "--recipe", "gabor-nnda", "--stacks", "float16")
    (tmp_path / "later").rename(faces / "p4")
    cli.train(faces, "--recipe", "gabor-nnda")
    cli.train(faces, "--recipe", "gabor-nnda", "--stacks", "none", "--workspace", "cold")
    assert cli.matches(faces) == cli.matches(faces, "--workspace", "cold")


def test_a_file_replaced_with_the_same_size_and_mtime_is_extracted_again(cli, faces):
    file = draw(faces / "p1/swapped.bmp", 1, 8, "BMP")
    time.sleep(2.1)  # a younger file is never trusted to the memo
    cli.train(faces)
    assert cli.train(faces)["stages"][0]["reused"]
    before = file.stat()
    os.utime(draw(file, 1, 9, "BMP"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert cli.train(faces)["extracted"] == 1


def test_renaming_extracts_nothing_and_deleting_drops_the_image(cli, faces):
    cli.train(faces)
    (faces / "p1").rename(faces / "Zed")
    renamed = cli.train(faces)
    assert (renamed["extracted"], ran(renamed)) == (0, {"calibrate", "gallery"})
    assert set(cli.nearest(faces / "Zed")) == {"Zed"}
    shutil.rmtree(faces / "p2")
    assert Model.load(cli.train(faces)["model"]).labels == ("Zed", "p3", "p4")


def test_twins_are_extracted_once_and_conflicts_are_reported(cli, faces):
    shutil.copy(faces / "p1/1.png", faces / "p1/copy.png")
    draw(faces / "p2/twin.bmp", 3, 0, "BMP")
    result = cli.train(faces)
    assert (result["images"], result["extracted"]) == (18, 17)
    assert result["conflicts"] == [[str(faces / "p2/twin.bmp"), str(faces / "p3/1.png")]]


@pytest.mark.parametrize(
    ("people", "shots", "recipe", "cause"),
    [
        ([], [], "default", "no images"),
        ([1], [0, 1, 2], "fisherfaces", "two people"),
        ([1, 2, 3], [0], "gabor-nnda", "two images"),
    ],
)
def test_too_little_data_is_named_before_any_extraction(cli, tmp_path, workspace, people, shots, recipe, cause):
    (tmp_path / "faces").mkdir()
    assert cause in cli.error("train", draw_people(tmp_path / "faces", people, shots), "--recipe", recipe)
    assert not (workspace / "cache/features").exists()


@pytest.mark.parametrize("many", [0, 120])
def test_the_default_works_with_one_image_for_most_people(cli, tmp_path, many):
    cli.train(draw_people(draw_people(tmp_path / "faces", range(1, 9), [0]), [1], range(many)))
    assert cli.nearest(draw_people(tmp_path / "probes", range(1, 9), [200])) == [f"p{person}" for person in range(1, 9)]


def test_unsupervised_recipes_need_no_labels_or_only_one_person(cli, tmp_path):
    for n in range(8):
        draw(tmp_path / f"loose/{n}.png", n)
    assert cli.train("loose", "--recipe", "glltsa")["images"] == 8
    assert cli.nearest("loose/3.png") == ["loose/3.png"]
    assert cli.train(draw_people(tmp_path / "one", [1]), "--recipe", "eigenfaces")["people"] == 1


def test_mixed_sizes_are_resized(cli, faces):
    from PIL import Image

    for name, size in (("tall", (60, 200)), ("wide", (300, 50)), ("large", (3000, 4000))):
        (faces / f"p1/{name}.jpg").write_bytes(encoded(Image.fromarray(face(1, 9)).resize(size), "JPEG"))
    for recipe in ("default", "pixels"):
        assert cli("train", faces, "--recipe", recipe)["images"] == 19


def test_a_method_that_cannot_scale_refuses_before_any_work(cli, faces, workspace, monkeypatch):
    monkeypatch.setattr("gaborflow.methods.manifold.Manifold.limit", 10)
    assert "at most 10 images" in cli.error("train", faces, "--recipe", "gabor-isomap")
    assert "from 1 to 3" in cli.error("train", faces, "--recipe", "fisherfaces", "--set", "projection.components=4")
    assert not (workspace / "cache/features").exists()


def test_a_run_that_will_not_fit_says_so_first(cli, faces, monkeypatch):
    monkeypatch.setattr(Files, "free_bytes", lambda *_: 10**7)
    message = cli.error("train", faces, "--recipe", "gabor-nnda")
    assert "42.9 MB" in message  # 16 images, each with 40 × 128² magnitudes and 1.5 × 10,240 more floats
    assert "--stacks none" in message
    assert cli("train", faces, "--recipe", "gabor-nnda", "--stacks", "none")["promoted"]


@pytest.mark.parametrize("writes", range(0, 14, 2))
def test_a_full_disk_harms_nothing(cli, faces, monkeypatch, writes):
    cli.train(faces)
    before, left, creating = cli.matches(faces), iter(range(writes)), Files.creating

    def until_full(self, url, durable=True):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return creating(self, url, durable)

    draw_people(faces, [5])
    with monkeypatch.context() as patch:
        patch.setattr(Files, "creating", until_full)
        if (outcome := cli.run("train", faces, *SMALL)).status:
            assert (outcome.status, outcome.err.splitlines()[-1]) == (1, "error: [Errno 28] No space left on device")
            assert cli.matches(faces, "--only", "^p[1-4]") == before
    cli.train(faces)
    cli.train(faces, "--workspace", "clean")
    assert cli.matches(faces) == cli.matches(faces, "--workspace", "clean")


def distances(matches):
    return [[match["distance"] for match in each] for each in matches]


@pytest.mark.parametrize(
    "recipe", ["default", "gabor-nnda", "glsda", "glltsa", "gabor-lpp", "gabor-npp", "fisherfaces", "pixels"]
)
def test_out_of_core_on_dask_gives_the_in_memory_answers(cli, tmp_path, monkeypatch, recipe):
    faces, probes = (
        draw_people(tmp_path / "faces", range(12), range(6)),
        draw_people(tmp_path / "probes", range(12), [9]),
    )
    options = (faces, "--recipe", recipe, "--set", "pca.components=40")
    cli.train(*options)
    monkeypatch.setenv("GABORFLOW_DRIVER_BYTES", "0")
    for name, value in (
        ("numerics.pca.GRAM_ROWS", 0),
        ("rows.CHUNK_ROWS", 25),
        ("evaluation.hold_out.REFIT_LIMIT", 30),
    ):
        monkeypatch.setattr(f"gaborflow.{name}", value)
    assert cli.train(*options, "--workspace", "large")["calibrated"]
    assert cli.nearest(probes, "--workspace", "large") == cli.nearest(probes)
    np.testing.assert_allclose(
        distances(cli.matches(probes, "--workspace", "large")), distances(cli.matches(probes)), rtol=5e-3
    )
