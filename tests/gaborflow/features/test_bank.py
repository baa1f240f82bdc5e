import json
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaborflow import GaborBank, GaborflowError, InputError
from gaborflow.features import bank, lowrank
from gaborflow.numerics.simd import LANES, product

from definitions import gabor_magnitudes, peak_error
from drawn import face


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(32, 32), (112, 92), (128, 128), (129, 200), (270, 390), (300, 17), (19, 23)])
@pytest.mark.parametrize("options", [{}, {"sigma": np.pi, "boundary": "reflect"}])
def test_magnitudes_match_the_definition(shape, options):
    image = noise(*shape)
    assert peak_error(GaborBank(**options).magnitudes(image), gabor_magnitudes(image, **options)) < 1e-5


@pytest.mark.parametrize(
    "options", [{}, {"boundary": "reflect"}, {"sigma": np.pi, "boundary": "reflect"}, {"sigma": 2.0}]
)
@pytest.mark.parametrize("image", [face(1), 200 + face(2) / 16], ids=["as drawn", "bright and faint"])
def test_grey_values_need_no_normalising(image, options):
    image = image.astype(np.float32)
    assert peak_error(GaborBank(**options).magnitudes(image), gabor_magnitudes(image, **options)) < 1e-5


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(8, 140), st.integers(8, 140)),
    scales=st.integers(1, 3),
    orientations=st.integers(1, 9),
    sigma=st.floats(1, 8),
    k_max=st.floats(0.7, 3),
    spacing=st.floats(1, 2),
    boundary=st.sampled_from(["zero", "reflect"]),
)
def test_any_bank_matches_the_definition(shape, **options):
    image = noise(*shape)
    assert peak_error(GaborBank(**options).magnitudes(image), gabor_magnitudes(image, **options)) < 1e-5


def test_jets_match_an_outside_implementation(data):
    golden = np.load(data.parent / "golden/jets.npz")
    y, x = golden["positions"].astype(int).T
    jets = GaborBank().magnitudes(golden["image"][None])[0][:, y, x].T
    np.testing.assert_allclose(jets / np.linalg.norm(jets, axis=1, keepdims=True), golden["jets"], atol=1e-5)


@pytest.mark.parametrize("grid", [((0, 8), (0,)), ((0,), (-1, 2))])
def test_a_grid_outside_the_image_is_refused(grid):
    with pytest.raises(InputError, match="outside"):
        GaborBank().magnitudes(noise(8, 8), grid=grid)


def test_a_grid_gives_the_very_same_values():
    images, grid = noise(2, 300, 70), ((0, 3, 4, 299), (1, 2, 68))
    whole = GaborBank(sigma=3).magnitudes(images)
    np.testing.assert_array_equal(GaborBank(sigma=3).magnitudes(images, grid=grid), whole[:, :, grid[0]][..., grid[1]])


@pytest.mark.parametrize(
    "form",
    [
        np.float64,
        np.int16,
        np.asfortranarray,
        lambda x: x.repeat(2, axis=2)[..., ::2],
        lambda x: np.broadcast_to(x, x.shape),
    ],
)
def test_the_form_of_an_array_does_not_matter(form):
    images = np.stack([face(1), face(2)])
    given = form(images)
    found = GaborBank().magnitudes(given)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, [GaborBank().magnitudes(image) for image in images])
    np.testing.assert_array_equal(given, [face(1), face(2)])


def test_kernels_are_the_response_to_an_impulse():
    impulse = np.pad([[1.0]], 16)
    assert peak_error(np.abs(GaborBank(sigma=2).kernels(33)), gabor_magnitudes(impulse, sigma=2)) < 1e-9


@pytest.mark.parametrize(
    "images", [np.zeros(5), np.zeros((2, 0, 3)), np.full((4, 4), np.nan), np.zeros((4, 4), complex)]
)
def test_unusable_images_are_refused(images):
    with pytest.raises(InputError):
        GaborBank().magnitudes(images)


PRODUCT = numba.njit(product.py_func)  # which Python can call


@given(m=st.integers(1, 40), k=st.integers(1, 40), n=st.integers(1, 70))
def test_the_product_writes_its_output_and_nothing_beyond(m, k, n):
    a, b, memory = noise(m, k), noise(k, n), np.full(m * n + 64, 7, np.float32)
    PRODUCT(a, b, memory[: m * n].reshape(m, n))
    np.testing.assert_allclose(memory, np.r_[(a @ b).ravel(), [7] * 64], atol=1e-4)


ON_A_PROCESSOR = """
import json, sys, llvmlite.binding
features = llvmlite.binding.get_host_cpu_features()
features.update(avx=True, avx512f=sys.argv[1] == "wide")
llvmlite.binding.get_host_cpu_features = lambda: features
import gaborflow, gaborflow.numerics.simd, numpy
magnitudes = gaborflow.GaborBank(sigma=3).magnitudes(numpy.eye(40))
print(json.dumps([gaborflow.numerics.simd.LANES, magnitudes.tolist()]))
"""


def test_code_compiled_on_one_processor_gives_equal_magnitudes_on_another(tmp_path):
    shared = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        json.loads(subprocess.check_output([sys.executable, "-c", ON_A_PROCESSOR, vectors], env=shared))
        for vectors in ("wide", "narrow")
    )
    assert len(list(tmp_path.rglob("responses.*.nbc"))) == 1  # so the second loaded what the first compiled
    assert first == second
    lanes, magnitudes = second
    assert lanes == 4
    assert peak_error(np.array(magnitudes), gabor_magnitudes(np.eye(40), sigma=3)) < 1e-5


def test_unlike_processors_share_no_cache_file_and_none_needs_a_cache(tmp_path):
    def compile_with(**settings):
        script = "from gaborflow.numerics.simd import scratch; assert scratch(2, 3).shape == (2, 3)"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | settings
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        return len(list(tmp_path.rglob("*.nbi")))

    assert compile_with(NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator") == 0  # as if nowhere were writable
    assert compile_with() == 1
    assert compile_with(NUMBA_CPU_NAME="generic") == 2


def test_a_kernel_that_meets_factors_of_another_vector_width_gives_no_magnitudes(monkeypatch):
    monkeypatch.setattr(lowrank, "LANES", LANES // 2)
    monkeypatch.setattr(lowrank, "_padded", lambda array, multiple=0, pad=lowrank._padded: pad(array, 2 * LANES))
    monkeypatch.setattr(bank, "_scales", bank._scales.__wrapped__)
    bank._check_kernel.cache_clear()
    with pytest.raises(GaborflowError, match="kernel gives wrong answers"):
        GaborBank().magnitudes(noise(8, 8))
