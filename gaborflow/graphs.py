"""Sparse matrices over the samples, built from each sample's patch: itself and then its neighbours."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gaborflow.errors import InputError
from gaborflow.maps import reconstruction_weights
from gaborflow.numerics.engine import spans
from gaborflow.rows import CHUNK_BYTES, Rows
from gaborflow.search.neighbours import Among, neighbours


def patches_of(rows: Rows, k: int, among: Among = Among.OTHERS, people: np.ndarray | None = None) -> np.ndarray:
    """(N, 1 + k) row numbers, with k cut to N − 1. A neighbour that does not exist is −1."""
    return np.column_stack([np.arange(len(rows)), neighbours(rows, k, among, people).index])


def joined(rows: Rows, patches: np.ndarray) -> np.ndarray:
    """Add a patch across the narrowest gap out of each connected component, until one is left."""
    while True:
        count, component = connected_components(adjacency(patches, len(rows)), directed=False)
        if count == 1:
            return patches
        outside = neighbours(rows, 1, Among.OTHER_PEOPLE, component)
        order = np.lexsort((outside.distance[:, 0], component))
        shores = order[np.searchsorted(component[order], np.arange(count))]
        patches = np.vstack([patches, np.column_stack([patches[shores, :-1], outside.index[shores]])])


def over_patches(rows: Rows, patches: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """function of the (n, k, d) offsets from each patch's sample to its neighbours, for all the patches."""
    return np.concatenate(list(rows.across(partial(_on_offsets, function), patches)))


def _on_offsets(function: Callable[[np.ndarray], np.ndarray], rows: Rows, _: slice, patches: np.ndarray) -> np.ndarray:
    return np.concatenate([function(offsets) for offsets in offsets_of(rows, patches)])


def offsets_of(rows: Rows, patches: np.ndarray) -> Iterator[np.ndarray]:
    """The (n, k, d) offsets from each patch's sample to its neighbours, for as many patches at a time as fit."""
    for span in spans(len(patches), CHUNK_BYTES // (4 * rows.width * patches.shape[1])):
        points = rows.take(patches[span])
        yield points[:, 1:] - points[:, :1]


def squared_lengths(offsets: np.ndarray) -> np.ndarray:
    return np.einsum("nkd,nkd->nk", offsets, offsets).astype(np.float64)


def adjacency(patches: np.ndarray, size: int, weights: np.ndarray | None = None) -> sparse.csr_array:
    """The symmetrised graph from each patch's sample to its neighbours, binary or with (n, k) weights."""
    sources, targets = np.repeat(patches[:, 0], patches.shape[1] - 1), patches[:, 1:].ravel()
    values = np.ones(len(targets)) if weights is None else weights.ravel()
    edges = np.flatnonzero(targets >= 0)
    edges = edges[np.unique(sources[edges] * size + targets[edges], return_index=True)[1]]
    graph = sparse.csr_array((values[edges], (sources[edges], targets[edges])), shape=(size, size))
    return graph.maximum(graph.T)


def affinity(rows: Rows, patches: np.ndarray, heat: bool) -> tuple[sparse.csr_array, float]:
    """The neighbour graph, weighted exp(−distance² / t), and t: the mean squared edge, or inf if binary."""
    if not heat:
        return adjacency(patches, len(rows)), np.inf
    squared = over_patches(rows, patches, squared_lengths)
    width = float(squared.mean()) or 1.0
    return adjacency(patches, len(rows), np.exp(-np.minimum(squared / width, 30))), width


def degrees(graph: sparse.sparray) -> sparse.csr_array:
    return sparse.diags_array(graph.sum(axis=1), format="csr")


def membership(people: np.ndarray) -> sparse.csr_array:
    """(C, N), 1 where a sample is a person's."""
    return sparse.csr_array((np.ones(len(people)), (people, np.arange(len(people)))))


def residuals(rows: Rows, patches: np.ndarray, regularisation: float) -> sparse.csr_array:
    """I − W, with W the weights that best rebuild each sample from its neighbours."""
    weights = over_patches(rows, patches, partial(reconstruction_weights, regularisation=regularisation))
    return stacked(np.column_stack([np.ones(len(patches)), -weights])[:, None], patches, len(rows))


def stacked(forms: np.ndarray, patches: np.ndarray, size: int) -> sparse.csr_array:
    """A sparse (n · m, N) matrix from the m linear forms, (n, m, 1 + k), that each patch puts on its members."""
    columns = np.broadcast_to(patches[:, None], forms.shape).ravel()
    starts = np.arange(0, forms.size + 1, patches.shape[1])
    return sparse.csr_array((forms.ravel(), columns, starts), shape=(len(starts) - 1, size))


def local_coordinates(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each centred patch's k left singular vectors, (n, 1 + k, k), and squared singular values, descending."""
    k = offsets.shape[1]
    centred = np.linalg.svd(np.ones((1, k + 1)))[2][1:].T  # an orthonormal basis of the vectors that sum to 0
    gram = centred[1:].T @ (offsets @ offsets.swapaxes(1, 2)) @ centred[1:]
    values, vectors = np.linalg.eigh(gram)
    return centred @ vectors[..., ::-1], np.maximum(values[:, ::-1], 0)


def tangent_alignment(rows: Rows, patches: np.ndarray, tangents: int) -> sparse.csr_array:
    """LTSA's alignment matrix: the sum over the patches of I − 11ᵀ/(k + 1) − VVᵀ."""
    normals = stacked(over_patches(rows, patches, partial(normal_forms, tangents=tangents)), patches, len(rows))
    return (normals.T @ normals).tocsr()


def normal_forms(offsets: np.ndarray, tangents: int) -> np.ndarray:
    """(n, k − tangents, 1 + k) orthonormal forms on each patch, which vanish on what is affine in its tangent space."""
    if (samples := offsets.shape[1] + 1) < tangents + 2:
        raise InputError(f"{tangents} tangent dimensions need at least {tangents + 2} samples, not {samples}")
    return local_coordinates(offsets)[0][..., tangents:].swapaxes(1, 2)
