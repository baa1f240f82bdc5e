import dask.array
import numpy as np
import pytest
import xarray
from PIL import Image
from scipy.stats import zscore

from gaborflow import GaborBank, InputError
from gaborflow.errors import DamageError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.synthetic import synthetic_face
from gaborflow_storage import open_features, open_model, open_stacks

from definitions import gabor_magnitudes, peak_error
from drawn import encoded


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-3)])
def test_plain_xarray_opens_the_true_magnitudes(cli, tmp_path, dtype, tolerance):
    images = [synthetic_face(person, 0, 128) for person in range(10)]
    for n, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{n}.png")
    (tmp_path / "4-cut.png").write_bytes(encoded(images[0])[:900])
    (store,) = cli("extract", tmp_path, "--recipe", "gabor-nnda", "--stacks", dtype)["stacks"]
    magnitude = xarray.open_zarr(store)["magnitude"]
    assert (magnitude.dims, magnitude.shape, magnitude.dtype) == (
        ("sample", "kernel", "y", "x"),
        (10, 40, 128, 128),
        dtype,
    )
    assert (magnitude.scale[17], magnitude.orientation[17]) == (2, 1)
    for n in (0, 9):
        assert peak_error(magnitude[n].values, gabor_magnitudes(zscore(images[n].astype(float), axis=None))) < tolerance


def test_open_stacks_shows_the_last_runs_images(cli, faces, workspace):
    cli.train(faces)
    before = open_stacks(workspace).load()
    (faces / "p1/2.png").unlink()
    (faces / "p2").rename(faces / "a")
    cli.train(faces)
    after = open_stacks(workspace)
    assert after.label.values.tolist() == ["a"] * 4 + ["p1"] * 3 + ["p3"] * 4 + ["p4"] * 4
    assert after.path[4] == str(faces / "p1/1.png")
    np.testing.assert_array_equal(after, before[[4, 5, 6, 7, 0, 2, 3, *range(8, 16)]])
    np.testing.assert_array_equal(after.where(after.scale == 1, drop=True)[-1, 0, 3], before[-1, 8, 3])


def test_a_lost_chunk_is_an_error_and_not_a_fill_value(cli, faces, workspace):
    cli.train(faces)
    next(workspace.glob("cache/stacks/*/*.zarr/magnitude/c/0/0/0/0")).unlink()
    with pytest.raises(DamageError):
        open_stacks(workspace).load()


def test_without_stacks_the_option_is_named(cli, faces, workspace):
    assert cli("extract", faces, "--stacks", "none")["stacks"] == []
    with pytest.raises(InputError, match="--stacks"):
        open_stacks(workspace)


def test_a_workspaces_path_may_hold_two_colons(cli, faces, monkeypatch):
    monkeypatch.setenv("GABORFLOW_WORKSPACE", "a::b")
    cli.train(faces)
    cli("forget", "p1", "--yes")
    assert cli("check")["ok"]
    assert open_stacks("a::b").values.shape == (12, 40, 32, 32)


def test_features_open_lazily_and_are_those_that_the_model_computes(cli, faces, workspace):
    cli.train(faces, "--stacks", "none")
    features, model = open_features(workspace), open_model(workspace)
    assert (features.dims, type(features.data)) == (("sample", "feature"), dask.array.Array)
    chosen = features[features.label == "p3"]
    seen = [model.look(OpenPicture(path))[0] for path in chosen.path.values]
    assert len(seen) == 4
    np.testing.assert_allclose(chosen, model.features_of(seen), atol=1e-6)


def test_the_bank_leaves_a_chunked_array_lazy_and_keeps_its_coordinates():
    images, read = np.random.default_rng(0).random((5, 20, 24)), []
    chunked = dask.array.from_array(images, chunks=(2, 7, 24))
    watched = chunked.map_blocks(lambda block: read.append(1) or block, meta=np.empty((0, 0, 0)))
    coordinates = {"time": np.arange(5), "who": ("time", list("abcde")), "row": np.arange(20) / 2}
    given = xarray.DataArray(watched, coordinates, ("time", "row", "column"))
    stacks = GaborBank().magnitudes(given)
    assert not read
    assert (stacks.dims, stacks.chunks[0]) == (("time", "kernel", "row", "column"), (2, 2, 1))
    assert all(stacks[name].equals(given[name]) for name in coordinates)
    assert (stacks.scale[17], stacks.orientation[17]) == (2, 1)
    np.testing.assert_array_equal(stacks, GaborBank().magnitudes(images))
    np.testing.assert_array_equal(GaborBank().magnitudes(chunked[3]).compute(), stacks[3])
