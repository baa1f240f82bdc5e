"""Normalisation and Gaussian windows, on float32 batches."""

from functools import lru_cache

import numpy as np

from gaborflow.numerics.simd import separable


def z_score(planes: np.ndarray) -> np.ndarray:
    """Give each (h, w) plane zero mean and unit variance. A flat one gives zeros."""
    flat = planes.reshape(-1, planes.shape[-2] * planes.shape[-1])
    mean = flat.sum(axis=1, keepdims=True) / flat.shape[1]
    centred = flat - mean
    sd = np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / flat.shape[1])
    centred *= 1 / np.where(sd > 1e-6 * np.abs(mean), sd, np.inf)
    return centred.reshape(planes.shape)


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
    return separable(rows, images, columns)


def tan_triggs(images: np.ndarray, inner_sd: float, outer_sd: float) -> np.ndarray:
    """Tan and Triggs' (2010) lighting normalisation of (N, h, w) images."""
    x = np.maximum(images, 0) ** np.float32(0.2)
    x -= x.max(axis=(1, 2), keepdims=True)  # so that a flat image gives exact zeros
    x = (blur(x, inner_sd) if inner_sd else x) - blur(x, outer_sd)
    for ceiling in (np.inf, 10):
        level = (np.minimum(np.abs(x), ceiling) ** np.float32(0.1)).mean(axis=(1, 2), keepdims=True) ** 10
        x /= np.maximum(level, 1e-30)
    return 10 * np.tanh(x / 10)
