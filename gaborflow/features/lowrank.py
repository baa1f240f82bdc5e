"""One scale of the Gabor bank in its low-rank form.

A kernel is a separable Gaussian times a plane wave. With the wave moved onto the image, each axis is left
with one real Gaussian Toeplitz matrix, whose rank is far below its size. Up to a unit phase,

    response = U_y · (A_y · image · A_xᵀ) · U_xᵀ

where the synthesis U is real, and the complex analysis A has the wave and the border rule folded in.
A long axis is cut into tiles, each factored over the pixels that its Gaussians reach, so the cost of a
pixel does not grow with the image.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gaborflow.numerics.simd import LANES, scratch

TOLERANCE = 1e-6  # singular values below this share of the largest are dropped
REACH = 5.5  # standard deviations, beyond which a Gaussian is below float32's resolution
WHOLE, LONGEST_TILE = 256, 512  # the longest axis that is always factored whole, and the longest tile of any other


class Axis(NamedTuple):
    """One axis of one scale, as float32 matrices with a leading tile dimension."""

    source: np.ndarray  # (tiles,) the first pixel that a tile reads
    window: int  # and how many
    target: np.ndarray  # (tiles + 1,) the outputs that it writes
    analysis: np.ndarray  # (tiles, waves, rank, 2, window), real and imaginary
    synthesis: np.ndarray  # (tiles, outputs, rank)
    phase: np.ndarray  # (tiles, waves, 2, outputs), cosine and sine of the wave


def factor(length: int, sd: float, waves: np.ndarray, reflect: bool, wanted: np.ndarray) -> Axis:
    """Factor convolution with exp(−d²/2sd² + iwd)/sd along one axis, for the `wanted` output positions."""
    reach = int(np.ceil(REACH * sd))
    choices = range(32, LONGEST_TILE + 1, 32) if length > WHOLE else [length]
    tile = min((min(choice, length) for choice in choices), key=partial(_operations, length, sd, reach))
    window = min(length, tile + 2 * reach)
    starts = np.arange(0, length, tile)
    source, target = np.clip(starts - reach, 0, length - window), np.searchsorted(wanted, [*starts, length])
    mirrored = np.pad(np.arange(length), reach, mode="symmetric")

    def decompose(start: int) -> tuple[np.ndarray, ...]:
        outputs = np.arange(start, min(start + tile, length))
        inputs = np.arange(start - reach, outputs[-1] + reach + 1)
        inputs = inputs if reflect else inputs[(inputs >= 0) & (inputs < length)]
        gaussian = np.exp(-(((outputs[:, None] - inputs) / sd) ** 2) / 2) / sd
        return inputs, *np.linalg.svd(gaussian, full_matrices=False)

    parts = [decompose(start) for start in starts.tolist()]
    rank = max(int((s > TOLERANCE * s[0]).sum()) for _, _, s, _ in parts)
    most = int(np.diff(target).max())
    analysis = np.zeros((len(starts), len(waves), rank, 2, window), np.float32)
    synthesis = np.zeros((len(starts), most, rank), np.float32)
    phase = np.zeros((len(starts), len(waves), 2, most), np.float32)
    for t, (inputs, u, s, vt) in enumerate(parts):
        outputs, kept = wanted[target[t] : target[t + 1]], min(rank, len(s))
        border = np.eye(window)[mirrored[inputs + reach] - source[t]]
        analysis[t, :, :kept] = (vt[:kept, None] * _wave(-waves, inputs - (length - 1) / 2)[:, None]) @ border
        synthesis[t, : len(outputs), :kept] = (u * s)[outputs - starts[t], :kept]
        phase[t, :, :, : len(outputs)] = _wave(-waves, outputs - (length - 1) / 2)
    return Axis(source, window, target, analysis, synthesis, phase)


def _operations(length: int, sd: float, reach: int, tile: int) -> float:
    """About how many a square image costs in such tiles.

    A short tile has a low rank, but reads `reach` pixels beyond each end. So narrow Gaussians suit short tiles.
    """
    tiles, window = math.ceil(length / tile), min(length, tile + 2 * reach)
    rank = min(tile, 1.63 * tile / sd + 6)  # as the SVD finds it at TOLERANCE
    terms = window / 2 if tiles == 1 else window  # see `down`
    return 20 * tiles**2 * rank * window * (terms + 2 * rank) + 32 * rank * length * (tiles * rank + length)


def _wave(frequencies: np.ndarray, positions: np.ndarray) -> np.ndarray:
    angle = np.outer(frequencies, positions)
    return np.stack([np.cos(angle), np.sin(angle)], axis=1)


def down(axis: Axis) -> Axis:
    """Lay an axis out as the left-hand operand: the analysis becomes (tiles, waves, 2, rank, terms).

    On an axis of one tile, each row of the analysis is even or odd about the middle: the real parts
    alternately, and the imaginary parts oppositely. Then the two groups are the even and the odd rows, cut to
    half their length, to multiply the sums and the differences of mirrored image rows. Otherwise they are
    the real and the imaginary parts.
    """
    parts, half = axis.analysis.swapaxes(2, 3), (axis.window + 1) // 2
    grouped = parts.copy()
    grouped[..., 1::2, :] = parts[:, :, ::-1, 1::2]
    if np.abs(grouped[..., ::-1] * np.array([1, -1])[:, None, None] - grouped).max() > 1e-7:
        return axis._replace(analysis=np.ascontiguousarray(parts))
    grouped[..., axis.window // 2 : half] /= 2  # a middle row is its own mirror image
    return axis._replace(analysis=np.ascontiguousarray(grouped[..., :half]))


def across(axis: Axis) -> Axis:
    """Lay an axis out as the right-hand operand: transposed, and padded to whole vectors.

    The analysis becomes (tiles, waves, window, columns), a vector of real parts and then one of imaginary
    parts in turn. The synthesis becomes (tiles, rank, outputs).
    """
    tiles, waves, _, _, window = axis.analysis.shape
    analysis = _padded(axis.analysis.transpose(0, 1, 4, 3, 2)).reshape(tiles, waves, window, 2, -1, LANES)
    return axis._replace(
        analysis=_padded(analysis.swapaxes(3, 4).reshape(tiles, waves, window, -1)),
        synthesis=_padded(axis.synthesis.swapaxes(1, 2), 2 * LANES),
        phase=_padded(axis.phase, 2 * LANES),
    )


def _padded(array: np.ndarray, multiple: int = LANES) -> np.ndarray:
    width = array.shape[-1]
    out = scratch.py_func(array.size // width, width + -width % multiple)
    out[:, :width], out[:, width:] = array.reshape(-1, width), 0
    return out.reshape(*array.shape[:-1], -1)
