"""One scale of the Gabor bank by direct convolution, along the rows and then down the columns.

A narrow Gaussian's matrix has nearly full rank, so `lowrank` saves nothing on it, but it has a short band.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gaborflow.numerics.simd import LANES, add, block, compiled, fma, inlined, load, mul, scratch, sqrt, store, sub

WIDEST = 3  # the sd, in pixels, up to which this is the faster way
REACH = 5  # standard deviations, beyond which a Gaussian has less than a millionth of its weight


class Taps(NamedTuple):
    """The weights for each wave: first the DC term's, and then those of orientations 0 … count // 2."""

    columns: np.ndarray  # the pixel at each place of a row with its margins, or −1 for a zero
    across: np.ndarray  # (2 · waves, taps) real and imaginary
    bands: np.ndarray  # (pairs, 2) the first row that a pair of output rows reads, and how many
    down: np.ndarray  # (waves, pairs, 4, taps) real and imaginary for each of the two, with the border folded in


def taps_of(size: tuple[int, int], sd: float, k: float, angles: np.ndarray, dc: float, reflect: bool) -> Taps:
    """For the wavelets of frequency k at these angles, on images of this (height, width)."""
    (height, width), reach = size, math.ceil(REACH * sd)
    offsets, angles = np.arange(reach, -reach - 1, -1), angles[: len(angles) // 2 + 1]

    def weights(frequencies: np.ndarray) -> np.ndarray:
        waves = np.exp(1j * np.outer([0, *frequencies], offsets) - (offsets / sd) ** 2 / 2) / sd
        return np.stack([waves.real, waves.imag], axis=1)

    def with_margins(length: int) -> np.ndarray:
        pixels = np.arange(length)
        return np.pad(pixels, reach, "symmetric") if reflect else np.pad(pixels, reach, constant_values=-1)

    across, along, rows = weights(k * np.cos(angles)), weights(k * np.sin(angles)), with_margins(height)
    across[0] *= dc
    firsts = np.maximum(np.arange(0, height, 2) - reach, 0)
    counts = np.minimum(np.arange(0, height, 2) + reach + 2, height) - firsts
    down = np.zeros((len(along), len(firsts), 2, 2, counts.max()))
    for y in range(height):
        read = rows[y : y + len(offsets), None]
        down[:, y // 2, y % 2] = along @ (read == firsts[y // 2] + np.arange(counts.max()))
    return Taps(
        with_margins(width),
        across.reshape(-1, len(offsets)).astype(np.float32),
        np.column_stack([firsts, counts]),
        down.reshape(len(along), len(firsts), 4, -1).astype(np.float32),
    )


@compiled
def convolve(images: np.ndarray, taps: Taps, first: int, count: int, out: np.ndarray) -> None:
    """Write one scale's `count` orientations into out[:, first:], for float32 images (N, h, w)."""
    _, height, width = images.shape
    waves, padded = len(taps.down), scratch(height, len(taps.columns) + 2 * LANES)
    halves = scratch(2 * (waves + 1) * height, 2 * LANES).reshape(2, waves + 1, height, 2 * LANES)
    shifted = as_strided(padded, (height, taps.across.shape[1], width), (padded.strides[0], 4, 4))
    blur = scratch(height + 1, LANES)
    padded[:] = 0
    for n in range(len(images)):
        for x, column in enumerate(taps.columns):
            for y in range(height if column >= 0 else 0):
                padded[y, x] = images[n, y, column]
        for left in range(0, width, 2 * LANES):
            _along_rows(taps.across, shifted, left, halves)
            for side in range(2 if left + LANES < width else 1):
                _blur_down(taps, halves[side, 0], blur)
                for mu in range(waves - 1):
                    opposite = first + count - mu if 0 < 2 * mu < count else -1
                    place = (first + mu, opposite, left + side * LANES)
                    _moduli_down(taps.down[mu + 1], taps.bands, halves[side, mu + 1], blur, out[n], place)


@inlined
def _along_rows(across: np.ndarray, shifted: np.ndarray, left: int, halves: np.ndarray) -> None:
    """Filter two vectors of every row. Each goes into its own half, with the real parts and then the imaginary."""
    for y in range(len(shifted)):
        for i in range(0, len(across), 4):
            for n, (first, second) in enumerate(block(across, i, shifted[y], left)):
                store((halves, 0, (i + n) // 2, y, n % 2 * LANES), first, LANES)
                store((halves, 1, (i + n) // 2, y, n % 2 * LANES), second, LANES)


@inlined
def _blur_down(taps: Taps, half: np.ndarray, blur: np.ndarray) -> None:
    for pair in range(len(taps.bands)):
        top, rows = taps.bands[pair, 0], taps.bands[pair, 1]
        products = block(taps.down[0, pair, :, :rows], 0, half[top:], 0)
        store((blur, 2 * pair, 0), products[0][0], LANES)
        store((blur, 2 * pair + 1, 0), products[2][0], LANES)


@inlined
def _moduli_down(
    down: np.ndarray, bands: np.ndarray, half: np.ndarray, blur: np.ndarray, out: np.ndarray, place: tuple
) -> None:
    """Finish one wave for a vector of columns. The same products give the wave with kx reversed, if it is another."""
    (kernel, opposite, left), (_, height, width) = place, out.shape
    for pair in range(len(bands)):
        products = block(down[pair, :, : bands[pair, 1]], 0, half[bands[pair, 0] :], 0)
        for n in (0, 1):
            (rr, ri), (ir, ii), y = products[2 * n], products[2 * n + 1], 2 * pair + n
            if y < height:
                rr = sub(rr, load((blur, y, 0)))
                re, im = sub(rr, ii), add(ir, ri)
                store((out, kernel, y, left), sqrt(fma(re, re, mul(im, im))), width - left)
                if opposite >= 0:
                    re, im = add(rr, ii), sub(ir, ri)
                    store((out, opposite, y, left), sqrt(fma(re, re, mul(im, im))), width - left)
