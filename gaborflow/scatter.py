"""Scatter matrices Zᵀ F Z, for rows Z and a sparse F, summed a chunk at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from gaborflow.graphs import membership, offsets_of
from gaborflow.numerics.engine import SERIAL, Block
from gaborflow.rows import Kept, Rows


def scatter(rows: Rows, graph: sparse.csr_array) -> np.ndarray:
    """Zᵀ F Z in float64, for a symmetric (N, N) graph F."""
    total = rows.sum_over(_bilinear, graph.tocsr())
    return (total + total.T) / 2


def patch_scatter(rows: Rows, patches: np.ndarray, mix: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Σ v vᵀ in float64, over the (n, m, d) vectors that `mix` makes of patches' (n, k, d) offsets."""
    return rows.sum_over(partial(_of_patches, mix), patches)


def weighted_scatter(rows: Rows, weights: np.ndarray | None = None) -> np.ndarray:
    """Σ w z zᵀ in float64."""
    return rows.sum_over(_weighted, np.ones(len(rows)) if weights is None else weights)


def class_means(rows: Rows, people: np.ndarray) -> Rows:
    """Each person's mean. There may be nearly as many as there are rows, so they are kept as rows too."""
    averages = (sparse.diags_array(1 / np.bincount(people)) @ membership(people)).tocsr()
    return rows.assembled(rows.across(partial(_keep_mixed, rows.engine.keep), averages))


def within_and_between(rows: Rows, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The within-class and the between-class scatter of centred rows."""
    means = class_means(rows, people)
    return rows.sum_over(partial(_within, means.on(SERIAL)), people), weighted_scatter(means, np.bincount(people))


def _keep_mixed(keep: Callable[[np.ndarray], Block], rows: Rows, _: slice, mixture: sparse.csr_array) -> Kept:
    mixed = _mixed(rows, mixture)
    return keep(mixed), mixed.shape


def _within(means: Rows, rows: Rows, span: slice, people: np.ndarray) -> np.ndarray:
    residuals = means.take(people)
    residuals -= rows.select(span).load()
    return residuals.T @ residuals


def _mixed(rows: Rows, mixture: sparse.csr_array) -> np.ndarray:
    """A @ Z, loading only the rows that A reads."""
    used, columns = np.unique(mixture.indices, return_inverse=True)
    mixture = sparse.csr_array((mixture.data, columns, mixture.indptr), shape=(mixture.shape[0], len(used)))
    total, start = np.zeros((mixture.shape[0], rows.width), rows.dtype), 0
    for chunk in rows.select(used):
        total += mixture[:, start : start + len(chunk)].astype(chunk.dtype) @ chunk
        start += len(chunk)
    return total


def _bilinear(rows: Rows, span: slice, links: sparse.csr_array) -> np.ndarray:
    return rows.select(span).load().T @ _mixed(rows, links)


def _of_patches(mix: Callable[[np.ndarray], np.ndarray], rows: Rows, _: slice, patches: np.ndarray) -> np.ndarray:
    total = np.zeros((rows.width, rows.width), rows.dtype)
    for offsets in offsets_of(rows, patches):
        vectors = mix(offsets).reshape(-1, rows.width)
        total += vectors.T @ vectors
    return total


def _weighted(rows: Rows, span: slice, weights: np.ndarray) -> np.ndarray:
    chunk = rows.select(span).load() * np.sqrt(weights).astype(rows.dtype)[:, None]
    return chunk.T @ chunk
