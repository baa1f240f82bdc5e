"""A large set's components, and its faces' summaries, last from run to run."""

import shutil

import numpy as np
import pytest

from gaborflow import Model
from gaborflow.faces.decoding import OpenPicture
from gaborflow.fitting import Fit

from drawn import draw_people
from stored import holding


@pytest.fixture
def large(cli, monkeypatch):
    """Trains as on a large set."""
    monkeypatch.setenv("GABORFLOW_DRIVER_BYTES", "0")
    monkeypatch.setattr("gaborflow_flows.stages.pca.LASTING_FROM", 0)
    return lambda *arguments: cli.train(*arguments, "--set", "features.stride=8", "--set", "pca.components=30")


@pytest.fixture
def faces(tmp_path):
    return draw_people(tmp_path / "faces", range(12))


def pca_note(result):
    return next(stage["note"] for stage in result["stages"] if stage["stage"] == "pca")


def summaries(workspace):
    return sorted(workspace.glob("cache/summaries/*/*"))


def stored_faces(workspace):
    return sum(len(np.load(path)["keys"]) for path in summaries(workspace))


def test_only_new_faces_are_reduced_and_the_gallery_has_each_faces_own_embedding(large, faces):
    large(faces)
    (faces / "p1/1.png").unlink()
    result = large(draw_people(faces, [99], [0, 1]))
    assert "2 faces reduced with an earlier run's components" in pca_note(result)

    model = Model.load(result["model"])
    paths = [model.gallery.images.name(row) for row in range(len(model.gallery))]
    assert sorted(paths) == sorted(map(str, faces.glob("*/*")))
    np.testing.assert_allclose(model.gallery.rows.load(), model.embed(paths).embeddings, atol=1e-4)
    features = model.features_of([model.look(OpenPicture(path))[0] for path in paths])
    np.testing.assert_allclose(model.gallery.images.oddness, model.norms.oddness(features), atol=1e-4)


def test_summaries_give_the_model_that_the_features_would(cli, large, faces, monkeypatch):
    monkeypatch.setattr("gaborflow.evaluation.hold_out.REFIT_LIMIT", 0)  # so that the folds read them too
    with_summaries = Model.load(large(draw_people(faces, range(12, 32)))["model"])
    monkeypatch.setattr("gaborflow_flows.stages.pca.LASTING_FROM", 10**6)
    monkeypatch.setattr(Fit, "views_within", lambda fit, whole, index: fit.views_of(whole.faces.features, index))
    without = Model.load(large(faces, "--workspace", "other")["model"])
    assert with_summaries.threshold == pytest.approx(without.threshold, rel=1e-3)
    np.testing.assert_allclose(with_summaries.gallery.rows.load(), without.gallery.rows.load(), atol=1e-3)


def test_an_unchanged_source_makes_no_new_model(cli, large, faces):
    large(faces)
    large(draw_people(faces, [99], [0, 1]))
    cli("gc")
    assert all(stage["reused"] for stage in large(faces)["stages"] if stage["stage"] != "catalog")


def test_an_image_that_comes_back_is_summarised_again(large, faces, workspace, tmp_path):
    large(faces)
    shutil.move(faces / "p1/1.png", tmp_path)
    shutil.rmtree(workspace / "cache/summaries")
    large(faces)
    assert stored_faces(workspace) == 47
    shutil.move(tmp_path / "1.png", faces / "p1")
    large(faces)
    assert stored_faces(workspace) == 48


def test_components_are_fitted_anew_once_a_tenth_of_the_set_has_changed(cli, large, faces, workspace):
    large(faces)
    assert "earlier" in pca_note(large(draw_people(faces, [20], range(3))))
    assert "earlier" not in pca_note(large(draw_people(faces, [21], range(3))))
    cli("gc", "--keep", "1")
    assert stored_faces(workspace) == len(list(faces.glob("*/*")))


def test_a_damaged_summary_is_computed_again(cli, large, faces, workspace):
    large(faces)
    for command in (lambda: cli.run("check"), lambda: large(faces)):
        sound = (path := summaries(workspace)[0]).read_bytes()
        path.write_bytes(sound[:5000] + bytes([sound[5000] ^ 1]) + sound[5001:])
        command()
        assert not path.exists() or path.read_bytes() == sound
        assert large(faces)["unchanged"]


def test_gc_drops_the_summaries_of_features_that_it_drops(cli, large, faces, workspace):
    large(faces)
    large(draw_people(faces, [99], [0, 1]))
    shutil.rmtree(faces / "p99")
    large(faces)
    cli("gc", "--keep", "1")
    assert stored_faces(workspace) == len(list(faces.glob("*/*")))


@pytest.mark.parametrize("left_the_source", [False, True])
def test_forgetting_someone_takes_them_out_of_the_components(cli, large, faces, workspace, left_the_source):
    gallery = Model.load(large(faces)["model"]).gallery
    their_keys = gallery.images.keys[gallery.people == gallery.labels.index("p3")].astype(str)
    assert set(holding(workspace, *their_keys)) & set(summaries(workspace))
    if left_the_source:
        shutil.rmtree(faces / "p3")
        large(faces)
    cli("forget", "p3", "--yes")
    assert not holding(workspace, *their_keys)

    shutil.rmtree(faces / "p3", ignore_errors=True)
    large(faces, "--workspace", "cold")
    warm, cold = cli.matches(faces), cli.matches(faces, "--workspace", "cold")
    np.testing.assert_allclose(
        [each[1]["distance"] for each in warm], [each[1]["distance"] for each in cold], atol=1e-3
    )


def test_summaries_last_on_s3(large, faces, bucket):
    large(faces, "--workspace", f"{bucket}/workspace")
    assert "2 faces reduced" in pca_note(large(draw_people(faces, [99], [0, 1]), "--workspace", f"{bucket}/workspace"))
