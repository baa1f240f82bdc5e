"""Feature kinds and methods that a recipe names as module:Class."""

import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gaborflow
from gaborflow import GaborflowError, InputError, Model, load_recipe
from gaborflow.features import outside
from gaborflow.recipe import as_toml
from gaborflow_storage import open_model

import extensions
from drawn import SMALL, draw, face
from services import Dask

ALONE = ["mirror=false", "registration=false", "views=[]"]
TINTS = [(1, 0.6, 0.6), (0.6, 1, 0.6), (0.6, 0.6, 1), (1, 1, 0.6)]


def tinted(person, shot):
    """Everyone has the same shapes, so only colour tells them apart."""
    return (face(1, shot)[..., None] * TINTS[person]).astype(np.uint8)


@pytest.fixture
def restart(monkeypatch):
    """What makes this process forget that it has imported `mine`, or was allowed to."""

    def forget():
        monkeypatch.setattr(outside, "_allowed", set())
        monkeypatch.delenv(outside.ALLOW, raising=False)
        sys.modules.pop("mine", None)

    yield forget
    sys.modules.pop("mine", None)


@pytest.fixture
def mine(tmp_path, monkeypatch, restart):
    """A module that only this process can import."""
    (folder := tmp_path / "code").mkdir()
    monkeypatch.syspath_prepend(folder)
    restart()
    return Path(shutil.copy(extensions.__file__, folder / "mine.py"))


def test_a_colour_view_tells_apart_people_whom_the_gabor_features_cannot():
    people = [person for person in range(4) for _ in range(4)]
    images, probes = [tinted(person, n) for n, person in enumerate(people)], [tinted(n % 4, 50 + n) for n in range(12)]
    right = []
    for added in ([], ["outside.kind=extensions:Colours"]):
        model = gaborflow.fit(images, people, load_recipe("default", ["features.size=32", *added]))
        right.append(sum(each.matches[0].label == str(n % 4) for n, each in enumerate(model.identify(probes))))
    assert right[0] < 9
    assert right[1] == 12


def test_the_outside_score_is_added_by_its_weight_and_leaves_the_gabor_fit_alone():
    images, people = [face(n // 3, n % 3) for n in range(12)], np.arange(12) // 3

    def cosines(*settings):
        model = gaborflow.fit(images, people, load_recipe("default", ["features.size=32", *settings]))
        rows = model.embed([face(person, 9) for person in range(6)]).embeddings
        return rows @ rows.T

    gabor = cosines()
    one, three = (cosines("outside.kind=extensions:Thumbnail", f"match.outside={weight}") for weight in (1, 3))
    np.testing.assert_allclose(2 * one - gabor, (4 * three - gabor) / 3, atol=1e-4)  # both are the view's own cosine
    assert np.abs(one - gabor).max() > 0.05


@pytest.mark.parametrize("people", [1, 2, 10])
@pytest.mark.parametrize("settings", [["features.kind={}", *ALONE], ["outside.kind={}", "features.size=32"]])
def test_a_vector_serves_alone_or_beside_gabor_features_and_is_saved(people, settings, tmp_path):
    recipe = load_recipe("default", [each.format("extensions:Thumbnail") for each in settings])
    images = [face(person, shot) for person in range(people) for shot in range(5)]
    gaborflow.fit(images, np.arange(5 * people) // 5, recipe).save(tmp_path / "model")
    answers = Model.load(tmp_path / "model").identify([face(person, 9) for person in [*range(people), 99]])
    assert [each.matches[0].label for each in answers[:-1]] == [str(person) for person in range(people)]
    assert answers[-1].label is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["outside.kind=absent:Net"], "cannot import absent:Net .*PYTHONPATH"),
        (["outside.kind=extensions:Net"], "cannot import extensions:Net"),
        (["outside.kind=extensions:ClassMeans"], "not a subclass of gaborflow.features.kinds.Features"),
        (["outside.kind=extensions:TooShort"], r"shape \(2, 577\), and gave \(2, 576\)"),
        (["outside.kind=extensions:NotANumber"], "NaN"),
        (["outside.kind=extensions:Colours", "outside.weihgts=a"], "did you mean 'weights'"),
        (["outside.kind=extensions:Colours", "match.distance=l2"], "match.distance=cosine"),
        (["outside.kind=extensions:Colours", "outside.weights=absent"], "trial input .FileNotFoundError"),
        (["match.outside=2"], "no effect without an outside view"),
        (["features.kind=extensions:Colours"], "no grid: set mirror=false"),
        (["projection.method=extensions:Closure"], "fits a function, which a model file cannot hold"),
    ],
)
def test_a_class_that_cannot_serve_is_refused_as_the_recipe_is_read(settings, message):
    with pytest.raises(InputError, match=message):
        load_recipe("default", settings)


def test_a_recipe_with_outside_classes_is_printed_and_pickled_whole(tmp_path):
    recipe = load_recipe("default", ["outside.kind=extensions:Colours", "projection.method=extensions:ClassMeans"])
    (file := tmp_path / "mine.toml").write_text(as_toml(recipe))
    assert load_recipe(str(file)) == recipe == pickle.loads(pickle.dumps(recipe))
    assert recipe.projection.labelled


def test_a_model_imports_nothing_until_it_is_allowed(cli, faces, workspace, mine, restart, monkeypatch, tmp_path):
    settings, probe = ("--set", "outside.kind=mine:Thumbnail"), draw(tmp_path / "probe.png", 2, 9)
    cli.train(faces, *settings)
    draw(faces / "p1/new.png", 1, 7)
    file = cli.train(faces, *settings, "--force")["model"]

    restart()
    for command in (["identify", probe], ["enroll", "p2", probe], ["forget", "p1", "--yes"]):
        assert "GABORFLOW_ALLOW=mine:Thumbnail" in cli.error(*command, status=1)
    for load in (lambda: Model.load(file), lambda: open_model(workspace), lambda: open_model(file, allow="mine:Other")):
        with pytest.raises(GaborflowError, match="allow='mine:Thumbnail'"):
            load()
    assert cli("check")["ok"]
    assert cli("rollback")["people"] == 4
    assert "mine" not in sys.modules

    assert open_model(workspace, allow="mine:Thumbnail").identify(probe)[0].matches[0].label == "p2"
    restart()
    monkeypatch.setenv("GABORFLOW_ALLOW", "other:Net,mine:Thumbnail")
    cli("forget", "p1", "--yes")
    assert cli.nearest(probe) == ["p2"]


def test_changed_code_or_weights_never_meet_old_features(cli, faces, mine, restart, tmp_path):
    (weights := tmp_path / "weights").write_text("1")
    settings = ("--set", "outside.kind=mine:Colours", "--set", f"outside.weights={weights}")
    assert [cli.train(faces, *settings)["extracted"] for _ in range(2)] == [16, 0]

    weights.write_text("2")
    assert "gives other values than it was trained with" in cli.error("identify", faces, status=1)
    assert cli.train(faces, *settings)["extracted"] == 16

    restart()
    mine.write_text(mine.read_text() + "\nEDITED = True\n")
    assert open_model(allow="mine:Colours").labels  # it answers as before, so the model still serves
    assert cli.train(faces, *settings)["extracted"] == 16


def test_a_model_of_an_outside_method_needs_no_import(cli, faces, mine, restart, tmp_path):
    cli.train(faces, "--set", "projection.method=mine:ClassMeans")
    restart()
    assert cli.nearest(draw(tmp_path / "probe.png", 3, 9)) == ["p3"]
    assert "GABORFLOW_ALLOW=mine:ClassMeans" in cli.error("forget", "p1", "--yes", status=1)
    assert "mine" not in sys.modules


def test_workers_import_the_classes_or_say_that_they_cannot(cli, mine, tmp_path, stack, monkeypatch):
    for n in range(16):
        (folder := tmp_path / f"tinted/p{n % 4}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(tinted(n % 4, n)).save(folder / f"{n}.png")
    (shared := tmp_path / "shared").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(shared), prepend=":")
    dask = Dask(tmp_path, stack)
    dask.add_worker("--no-nanny")
    settings = ("--set", "outside.kind=mine:Colours", "--set", "projection.method=mine:ClassMeans", *SMALL)
    train = ("train", "tinted", *settings, "--scheduler", dask.address)

    assert re.search("the worker on .*: cannot import mine:Colours", cli.error(*train, status=1))
    shutil.copy(mine, shared)
    assert cli(*train)["promoted"]
    assert cli.nearest("tinted/p2", "--scheduler", dask.address) == ["p2"] * 4

    del sys.modules["mine"]
    mine.write_text(mine.read_text() + "\nEDITED = True\n")
    assert "has another version of mine:Colours" in cli.error(*train, status=1)


def test_the_manuals_method_is_evaluated_beside_an_outside_view(cli, faces, mine):
    manual = (Path(__file__).parents[3] / "docs/extending.md").read_text()
    mine.write_text(re.findall(r"^```python\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)[1])
    settings = ("--set", "projection.method=mine:ClassMeans", "--set", "outside.kind=extensions:Thumbnail", *SMALL)
    results = cli("evaluate", faces, *settings, "--protocol", "first:3", "--sweep", "match.outside=1,3")["results"]
    assert [each["rank1"] for each in results] == [100, 100]


def test_a_large_set_is_fitted_beside_an_outside_view_as_a_small_one_is(cli, faces, monkeypatch):
    settings = ("--set", "outside.kind=extensions:Thumbnail")
    cli.train(faces, *settings)
    monkeypatch.setenv("GABORFLOW_DRIVER_BYTES", "0")
    cli.train(faces, *settings, "--workspace", "streamed")
    probe = draw(faces.parent / "probe.png", 2, 9)
    held, streamed = (cli.matches(probe, *where)[0] for where in ((), ("--workspace", "streamed")))
    assert [each["distance"] for each in streamed] == pytest.approx([each["distance"] for each in held], abs=1e-3)
