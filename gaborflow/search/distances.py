"""Distances between probes and a gallery, a tile at a time."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from gaborflow.numerics.engine import spans
from gaborflow.numerics.products import times
from gaborflow.numerics.simd import LANES, add, compiled, fabs, load, scratch, splat, store, sub, zero

Metric = Literal["l1", "l2", "cosine"]

TILE_PROBES, TILE_GALLERY = 1024, 2048


def tiles(
    probes: np.ndarray, gallery: Iterable[np.ndarray], metric: Metric
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """(probe span, gallery span, distances) for probes (P, d), or (views, P, d) whose nearest view counts.

    For cosine the probes come at unit length. L2 comes squared. Both are from
    a matrix product, which blurs very small distances: `exact` does not. Each tile is overwritten by the next.
    """
    views = np.require(probes if probes.ndim == 3 else probes[None], np.float32 if metric == "l1" else None, "W")
    lengths = np.einsum("vpd,vpd->vp", views, views)
    memory = np.empty(min(lengths.size, TILE_PROBES) * TILE_GALLERY, views.dtype)
    start = 0
    for chunk in gallery:
        for columns in spans(len(chunk), TILE_GALLERY):
            block = np.asarray(chunk[columns], views.dtype)
            norms = np.vecdot(block, block)
            for rows in spans(views.shape[1], TILE_PROBES // len(views)):
                flat = np.ascontiguousarray(views[:, rows]).reshape(-1, block.shape[1])
                out = memory[: len(flat) * len(block)].reshape(len(flat), len(block))
                if metric == "l1":
                    _manhattan(flat, np.require(block, requirements=["C", "W"]), out)
                else:
                    times(flat, block.T, out)
                    _from_products(out, lengths[:, rows].ravel(), norms, metric == "cosine")
                nearest, *others = out.reshape(len(views), -1, len(block))
                for other in others:
                    np.minimum(nearest, other, out=nearest)
                yield rows, slice(start + columns.start, start + columns.stop), nearest
        start += len(chunk)


def exact(probes: np.ndarray, gallery: np.ndarray, metric: Metric) -> np.ndarray:
    """The distance between vectors on the last axis, by its definition. Probes are as for `tiles`."""
    if metric == "cosine":
        return np.maximum(1 - np.einsum("...d,...d->...", probes, unit(gallery)), 0)
    difference = probes - gallery
    return (
        np.abs(difference).sum(axis=-1)
        if metric == "l1"
        else np.sqrt(np.einsum("...d,...d->...", difference, difference))
    )


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / lengths_of(vectors)


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    """(..., 1), to divide by: that of a zero vector is 1."""
    norms = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return np.where(norms > 0, norms, 1)


@compiled
def _from_products(tile: np.ndarray, lengths: np.ndarray, norms: np.ndarray, cosine: bool) -> None:
    scale, bias = np.full_like(norms, -2), norms
    if cosine:
        scale, bias = (-1 / np.sqrt(norms + 1e-30)).astype(norms.dtype), np.ones_like(norms)
        lengths = np.zeros_like(lengths)
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            tile[i, j] = max(tile[i, j] * scale[j] + bias[j] + lengths[i], 0)


@compiled
def _manhattan(probes: np.ndarray, gallery: np.ndarray, out: np.ndarray) -> None:
    """L1 distances in float32, blocked like a matrix product: two probes against two vectors of gallery."""
    panel = scratch(gallery.shape[1], 2 * LANES)
    panel[:] = 0
    for j in range(0, len(gallery), 2 * LANES):
        for x in range(min(2 * LANES, len(gallery) - j)):
            for k in range(len(panel)):
                panel[k, x] = gallery[j + x, k]
        for i in range(0, len(probes), 2):
            other = min(i + 1, len(probes) - 1)
            l0 = l1 = r0 = r1 = zero()
            for k in range(len(panel)):
                left, right = load((panel, k, 0)), load((panel, k, LANES))
                a0, a1 = splat((probes, i, k)), splat((probes, other, k))
                l0, r0 = add(l0, fabs(sub(a0, left))), add(r0, fabs(sub(a0, right)))
                l1, r1 = add(l1, fabs(sub(a1, left))), add(r1, fabs(sub(a1, right)))
            for row, first, second in ((i, l0, r0), (other, l1, r1)):
                store((out, row, j), first, len(gallery) - j)
                store((out, row, j + LANES), second, len(gallery) - j - LANES)
