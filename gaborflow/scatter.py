"""Scatter matrices Zᵀ F Z, for rows Z and a sparse F, summed a chunk at a time."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gaborflow.graphs import membership
from gaborflow.numerics.engine import SERIAL, Block
from gaborflow.rows import Kept, Rows


def scatter(rows: Rows, graph: sparse.csr_array) -> np.ndarray:
    """Zᵀ F Z in float64, for a symmetric (N, N) graph F."""
    total = rows.sum_over(_bilinear, len(rows), graph.tocsr())
    return (total + total.T) / 2


def gram(rows: Rows, mixture: sparse.csr_array) -> np.ndarray:
    """(A Z)ᵀ (A Z) in float64, for a sparse A with N columns."""
    return rows.sum_over(_square, mixture.shape[0], mixture.tocsr())


def weighted_scatter(rows: Rows, weights: np.ndarray | None = None) -> np.ndarray:
    """Σ w z zᵀ in float64."""
    return rows.sum_over(_weighted, len(rows), None if weights is None else np.sqrt(weights))


def class_means(rows: Rows, people: np.ndarray) -> Rows:
    """Each person's mean. There may be nearly as many as there are rows, so they are kept as rows too."""
    averages = (sparse.diags_array(1 / np.bincount(people)) @ membership(people)).tocsr()
    return rows.assembled(rows.across(_keep_mixed, averages.shape[0], averages, rows.engine.keep))


def within_and_between(rows: Rows, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The within-class and the between-class scatter of centred rows."""
    means = class_means(rows, people)
    return rows.sum_over(_within, len(rows), means.on(SERIAL), people), weighted_scatter(means, np.bincount(people))


def _keep_mixed(rows: Rows, span: slice, mixture: sparse.csr_array, keep: Callable[[np.ndarray], Block]) -> Kept:
    mixed = _mixed(rows, mixture[span])
    return keep(mixed), mixed.shape


def _within(rows: Rows, span: slice, means: Rows, people: np.ndarray) -> np.ndarray:
    residuals = means.take(people[span])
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


def _bilinear(rows: Rows, span: slice, graph: sparse.csr_array) -> np.ndarray:
    return rows.select(span).load().T @ _mixed(rows, graph[span])


def _square(rows: Rows, span: slice, mixture: sparse.csr_array) -> np.ndarray:
    mixed = _mixed(rows, mixture[span])
    return mixed.T @ mixed


def _weighted(rows: Rows, span: slice, roots: np.ndarray | None) -> np.ndarray:
    chunk = rows.select(span).load()
    chunk = chunk if roots is None else chunk * roots[span, None].astype(chunk.dtype)
    return chunk.T @ chunk
