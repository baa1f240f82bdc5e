"""Resizing and warping grey images, a vector of pixels at a time. The results are Pillow's, to within rounding.

A point is x + iy from the image's corner, so the first pixel's centre is 0.5 + 0.5i.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from gaborflow.numerics.simd import (
    LANES,
    add,
    compiled,
    fabs,
    floor,
    fma,
    inlined,
    lane_numbers,
    load,
    load_some,
    mul,
    pick,
    positive,
    repeat,
    scratch,
    splat,
    store,
    sub,
    transpose,
    zero,
)

MARGIN = LANES + 3  # the columns that a vector of samples and their neighbours can read

LINEAR, CUBIC = 0, 1  # how `warped` interpolates

Taps = tuple[np.ndarray, np.ndarray]
"""For each new pixel along an axis, the first old one that it reads, and the weights from there on."""

Filter = Callable[[np.ndarray], np.ndarray]
"""A pixel's weight, from its distance in the larger of the two images' pixels. It reaches no further than 2."""


def _box(distance: np.ndarray) -> np.ndarray:
    return np.where(distance < 0.5, 1.0, 0.0)


def triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def bicubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel, with a = −1/2."""
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, -0.5 * (distance - 1) * (distance - 2) ** 2
    return np.select([distance < 1, distance < 2], [near, far])


def resized(image: np.ndarray, height: int, width: int, weight: Filter) -> np.ndarray:
    """An (h, w) image as (height, width) float32."""
    image = np.ascontiguousarray(image, np.float32)
    return _filtered(image, _taps(len(image), height, weight), _taps(image.shape[1], width, weight))


def reduced(image: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each whole square of `factor` pixels a side."""
    height, width = (length // factor for length in image.shape)
    return image if factor == 1 else resized(image[: height * factor, : width * factor], height, width, _box)


@lru_cache(maxsize=256)
def _taps(before: int, after: int, weight: Filter) -> Taps:
    centres, stretch = (np.arange(after) + 0.5) * before / after - 0.5, max(before / after, 1)
    near = np.floor(centres).astype(np.int64)[:, None] + np.arange(-int(2 * stretch), int(2 * stretch) + 2)
    weights = weight(np.abs(near - centres[:, None]) / stretch) * ((near >= 0) & (near < before))
    used = np.flatnonzero(weights.any(axis=0))
    weights = weights[:, used[0] : used[-1] + 1] / weights.sum(axis=1, keepdims=True)
    return near[:, used[0]].copy(), weights.astype(np.float32)


@compiled
def _filtered(image: np.ndarray, down: Taps, across: Taps) -> np.ndarray:
    """Only a filter down the columns works on whole vectors, so each band of rows is transposed for the other."""
    width, out = image.shape[1], np.empty((len(down[0]), len(across[0])), np.float32)
    tile, turned, band = scratch(LANES, LANES), scratch(LANES, LANES), scratch(width + LANES, LANES)
    tile[:] = 0  # a short band leaves rows unwritten, and stray bits can be slow to compute with
    for i in range(0, len(out), LANES):
        for j in range(0, width, LANES):
            _filter_tile(image, down, i, j, tile)
            transpose((tile, 0, 0), LANES, (band, j, 0), LANES)
        for j in range(0, out.shape[1], LANES):
            _filter_tile(band[:width], across, j, 0, tile)
            transpose((tile, 0, 0), LANES, (turned, 0, 0), LANES)
            for n in range(min(LANES, len(out) - i)):
                store((out, i + n, j), load((turned, n, 0)), out.shape[1] - j)
    return out


@inlined
def _filter_tile(image: np.ndarray, taps: Taps, top: int, left: int, tile: np.ndarray) -> None:
    """The square of the image, filtered down its columns, that has its corner at (top, left)."""
    firsts, weights = taps
    for i in range(top, min(top + LANES, len(firsts))):
        value = zero()
        for k in range(weights.shape[1]):
            row = min(max(firsts[i] + k, 0), len(image) - 1)
            value = fma(splat((weights, i, k)), load_some((image, row, left), image.shape[1] - left), value)
        store((tile, i - top, 0), value, LANES)


def with_margins(image: np.ndarray) -> np.ndarray:
    """An (h, w) image as float32, with its first and last columns repeated, for `warped` to read."""
    out = np.empty((len(image), image.shape[1] + 2 * MARGIN), np.float32)
    out[:, :MARGIN], out[:, MARGIN:-MARGIN], out[:, -MARGIN:] = image[:, :1], image, image[:, -1:]
    return out


@compiled
def warped(source: np.ndarray, corner: complex, step: complex, height: int, width: int, order: int) -> np.ndarray:
    """Pixel z of the result is the image at corner + step · z, where |step| ≤ 1. Beyond the image, its edge repeats.

    `source` is the image `with_margins`. So short a step keeps a vector of samples within a vector of columns.
    """
    out = np.empty((height, width), np.float32)
    along_x = mul(lane_numbers(), repeat(np.float32(step.real)))
    along_y = mul(lane_numbers(), repeat(np.float32(step.imag)))
    for i in range(height):
        for j in range(0, width, LANES):
            first = corner + step * complex(j + 0.5, i + 0.5) - (0.5 + 0.5j)
            last = first + step * (LANES - 1)
            left, top = math.floor(min(first.real, last.real)), math.floor(min(first.imag, last.imag))
            x = add(along_x, repeat(np.float32(first.real - left)))
            y = add(along_y, repeat(np.float32(first.imag - top)))
            columns = floor(positive(mul(x, repeat(np.float32(1 - 1e-6)))))  # rounding must not leave the vector
            start = min(max(left - 1 + MARGIN, 0), source.shape[1] - MARGIN)
            t = sub(x, columns)
            across = _weight(t, -1, order), _weight(t, 0, order), _weight(t, 1, order), _weight(t, 2, order)
            value = zero()
            for down in range(-order, int(max(first.imag, last.imag) - top) + 2 + order):
                row, line = min(max(top + down, 0), len(source) - 1), zero()
                for k in range(4):
                    line = fma(across[k], pick(load((source, row, start + k)), columns), line)
                value = fma(_weight(y, down, order), line, value)
            store((out, i, j), value, width - j)
    return out


@inlined
def _weight(positions: Any, pixel: int, order: int) -> Any:
    """What a pixel counts for in samples at these positions. Pillow warps by Keys' kernel with a = −1."""
    distance, one = fabs(sub(positions, repeat(np.float32(pixel)))), repeat(np.float32(1))
    near, far = positive(sub(one, distance)), positive(sub(add(one, one), distance))
    if order == LINEAR:
        return near
    # Within one pixel, the outer piece (2 − d)²(1 − d) is too large by (1 − d)²(3 − 2d).
    return sub(mul(mul(far, far), sub(one, distance)), mul(mul(near, near), add(one, add(near, near))))


@compiled
def fill_outside(crop: np.ndarray, corner: complex, step: complex, height: int, width: int, fill: float) -> None:
    """Fill what `warped` took from beyond an image of this size. Those pixels lie at the ends of the crop's rows."""
    for i in range(len(crop)):
        for j, inwards in ((0, 1), (crop.shape[1] - 1, -1)):
            while 0 <= j < crop.shape[1]:
                point = corner + step * complex(j + 0.5, i + 0.5)
                if 0 <= point.real < width and 0 <= point.imag < height:
                    break
                crop[i, j] = fill
                j += inwards
