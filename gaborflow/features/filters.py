"""Normalisation and Gaussian windows, on float32 batches."""

from functools import lru_cache

import numpy as np

from gaborflow.numerics.simd import compiled, mean_of, separable

CEILING = 10  # of an image's values after Tan and Triggs' normalisation


def z_score(planes: np.ndarray) -> np.ndarray:
    """Give each (h, w) plane zero mean and unit variance. A flat one gives zeros."""
    scores = np.array(planes, np.float32, order="C")
    _standardise(scores.reshape(-1, planes.shape[-2] * planes.shape[-1]))
    return scores


@compiled
def _standardise(rows: np.ndarray) -> None:
    squares = np.empty(rows.shape[1], np.float32)
    for row in rows:
        mean = np.float32(mean_of(row))
        for i in range(len(row)):
            row[i] -= mean
            squares[i] = row[i] ** 2
        sd = np.sqrt(mean_of(squares))
        gain = np.float32(1 / sd if sd > 1e-6 * abs(mean) else 0)
        for i in range(len(row)):
            row[i] *= gain


@lru_cache(maxsize=32)
def windows(length: int, centres: tuple[float, ...], sd: float, radius: float) -> np.ndarray:
    """(len(centres), length) Gaussian weights that sum to 1, cut at `radius` and reflected at the border."""
    pad = int(np.ceil(radius))
    offsets = np.arange(-pad, length + pad) - np.array(centres)[:, None]
    weights = np.exp(-(offsets**2) / (2 * sd**2)) * (np.abs(offsets) <= radius)
    folded = weights @ np.eye(length)[np.pad(np.arange(length), pad, mode="symmetric")]
    return (folded / folded.sum(axis=1, keepdims=True)).astype(np.float32)


@lru_cache(maxsize=32)
def blur_weights(height: int, width: int, sd: float) -> tuple[np.ndarray, np.ndarray]:
    """What `separable` multiplies an image by on each side to blur it."""
    rows, columns = (windows(n, tuple(range(n)), sd, round(4 * sd)) for n in (height, width))
    return rows, np.ascontiguousarray(columns.T)


def blur(images: np.ndarray, sd: float) -> np.ndarray:
    """Gaussian blur of (N, h, w) images, reflected at the border."""
    rows, columns = blur_weights(*images.shape[1:], sd)
    return separable(rows, np.ascontiguousarray(images), columns)


def tan_triggs(images: np.ndarray, inner_sd: float, outer_sd: float) -> np.ndarray:
    """Tan and Triggs' (2010) lighting normalisation of (N, h, w) images."""
    x = np.maximum(images, 0) ** np.float32(0.2)
    x -= x.max(axis=(1, 2), keepdims=True)  # so that a flat image gives exact zeros
    x = (blur(x, inner_sd) if inner_sd else x) - blur(x, outer_sd)
    flat = x.reshape(len(x), -1)
    _equalise(flat, np.abs(flat) ** np.float32(0.1))
    return CEILING * np.tanh(x)


@compiled
def _equalise(rows: np.ndarray, roots: np.ndarray) -> None:
    """Divide each row by CEILING and by mean(|x|^0.1)^10 twice over, the second time with |x| cut at CEILING.

    `roots` is |x|^0.1. The first division only scales it, so one power serves for both.
    """
    for n in range(len(rows)):
        row, root = rows[n], roots[n]
        highest = np.float32(CEILING**0.1 * mean_of(root))
        for i in range(len(row)):
            root[i] = min(root[i], highest)
        gain = np.float32(1 / (CEILING * max(mean_of(root) ** 10, 1e-30)))
        for i in range(len(row)):
            row[i] *= gain
