"""Resizing and warping, against Pillow and SciPy."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from gaborflow.faces.resampling import (
    CUBIC,
    LINEAR,
    bicubic,
    fill_outside,
    reduced,
    resized,
    triangle,
    warped,
    with_margins,
)

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
corners = st.builds(complex, st.floats(-90, 90), st.floats(-90, 90))
steps = st.builds(lambda length, angle: length * np.exp(1j * angle), st.floats(0.05, 1), st.floats(-4, 4))


def noise(size):
    return np.random.default_rng(0).uniform(0, 255, size).astype(np.float32)


def points(corner, step, size):
    y, x = np.indices(size) + 0.5
    return corner + step * (x + 1j * y)


@pytest.mark.parametrize(
    ("weight", "theirs"), [(triangle, Image.Resampling.BILINEAR), (bicubic, Image.Resampling.BICUBIC)]
)
@given(before=sizes, after=sizes)
def test_a_resized_image_is_pillows(weight, theirs, before, after):
    expected = Image.fromarray(noise(before)).resize(after[::-1], theirs)
    np.testing.assert_allclose(resized(noise(before), *after, weight), expected, atol=1e-3)


@given(sizes, st.integers(1, 5))
def test_reducing_gives_the_mean_of_each_whole_square(size, factor):
    image = noise((factor * size[0] + factor - 1, factor * size[1]))
    expected = image[: factor * size[0]].reshape(size[0], factor, size[1], factor).mean(axis=(1, 3))
    np.testing.assert_allclose(reduced(image, factor), expected, atol=1e-3)


@given(sizes, sizes, corners, steps)
def test_a_linear_warp_is_scipys_with_the_edge_repeated(before, after, corner, step):
    at = points(corner, step, after) - (0.5 + 0.5j)
    expected = ndimage.map_coordinates(noise(before), [at.imag, at.real], order=1, mode="nearest")
    np.testing.assert_allclose(warped(with_margins(noise(before)), corner, step, *after, LINEAR), expected, atol=2e-3)


@given(sizes, sizes, corners, steps)
def test_a_cubic_warp_with_its_outside_filled_is_pillows(before, after, corner, step):
    matrix = (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag)
    image = Image.fromarray(noise(before))
    expected = image.transform(after[::-1], Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=7)
    found = warped(with_margins(noise(before)), corner, step, *after, CUBIC)
    fill_outside(found, corner, step, *before, 7.0)
    at = points(corner, step, after)
    to_border = np.abs([at.real, at.imag, at.real - before[1], at.imag - before[0]]).min(axis=0)
    clear = to_border > 1e-9  # on the border itself, rounding decides
    np.testing.assert_allclose(found[clear], np.asarray(expected)[clear], atol=3e-3)


def test_listing_pictures_with_their_eyes_does_not_load_the_compiler():
    script = "import sys, gaborflow.faces.framing; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
