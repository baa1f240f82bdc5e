"""Principal components of rows that need not fit in memory.

One solver works on whichever operator is cheapest for the shape: the Gram matrix, the covariance, or the
chunks themselves.
"""

from functools import partial
from typing import Literal

import numpy as np

from gaborflow.errors import InputError
from gaborflow.maps import Basis, MirroredBasis
from gaborflow.numerics.eigen import krylov_width, leading_of_operator, leading_of_psd, with_fixed_signs
from gaborflow.numerics.mirror import Subspace, subspaces
from gaborflow.numerics.moments import Moments, moments_of
from gaborflow.rows import Rows

GRAM_ROWS = 8192  # the most rows whose Gram matrix is formed
GRAM_BYTES = 3 * 2**28
REREAD_BYTES = 2**31  # more than this is too much to read once for each round of the iteration
CHUNK_ROUNDS = 10  # fewer than on a matrix in memory, since each is a pass over the data
COVARIANCE_WIDTH = 13_000  # 676 MB of float32 in each worker

Route = Literal["gram", "covariance", "chunks"]
Spectrum = tuple[np.ndarray, np.ndarray, np.ndarray]  # a mean, then the scatter's eigenvalues and vectors


def route(count: int, width: int, components: int, halves: int = 1) -> Route:
    """The cheapest way to PCA for this shape, among those that keep memory bounded."""
    size, width, components = 4 * count * width, width // halves, -(-components // halves)
    if count <= min(width, GRAM_ROWS) and size <= GRAM_BYTES:
        return "gram"
    cheaper = width < 4.5 * krylov_width(components)  # N·D² in all, against 4·N·D for each column
    if width <= COVARIANCE_WIDTH and (cheaper or size > REREAD_BYTES):
        return "covariance"
    return "chunks"


def fit_pca(rows: Rows, components: int, mirror: np.ndarray | None = None) -> Basis | MirroredBasis:
    """At most `components` principal components: those with no variance are left out.

    With the features' `mirror` permutation the set includes every row's mirror image, and half of the
    components are even and half odd.
    """
    parts = subspaces(mirror)
    shares = [(components + len(parts) - 1 - i) // len(parts) for i in range(len(parts))]
    match route(len(rows), rows.width, components, len(parts)):
        case "gram":
            matrix = rows.load()
            spectra = [_by_gram(part(matrix), part.sign > 0, share) for part, share in zip(parts, shares, strict=True)]
        case "covariance":
            sums = moments_of(rows, parts)
            spectra = [
                _by_covariance(each, part.sign > 0, share)
                for each, part, share in zip(sums, parts, shares, strict=True)
            ]
        case "chunks":
            spectra = [_by_chunks(rows, part, share) for part, share in zip(parts, shares, strict=True)]
    return _basis(spectra, len(rows), mirror)


def _basis(spectra: list[Spectrum], count: int, mirror: np.ndarray | None) -> Basis | MirroredBasis:
    mean, top = spectra[0][0], max(values.max() for _, values, _ in spectra)
    eps = np.finfo(mean.dtype).eps
    noise = 10 * eps * max(top, eps * count * float(mean @ mean))
    if top <= noise:
        raise InputError(f"PCA needs at least two different samples, and found {count} sample(s) with no variance")
    variances = [values[values > noise] / max(count - 1, 1) for _, values, _ in spectra]
    matrices = [
        with_fixed_signs(vectors[:, : len(kept)]) for (_, _, vectors), kept in zip(spectra, variances, strict=True)
    ]
    if mirror is None:
        return Basis(mean, matrices[0], variances[0])
    order = np.argsort(-np.concatenate(variances), kind="stable")
    signs = np.where(order < len(variances[0]), 1, -1).astype(mean.dtype)
    return MirroredBasis(mirror, mean, matrices[0], matrices[1], signs, np.concatenate(variances)[order])


def _by_gram(matrix: np.ndarray, centre: bool, count: int) -> Spectrum:
    mean = matrix.mean(axis=0, dtype=np.float64).astype(matrix.dtype) * centre
    centred = matrix - mean
    values, vectors = leading_of_psd(centred @ centred.T, min(count, max(len(matrix) - centre, 1)))
    return mean, values, centred.T @ (vectors / np.sqrt(np.where(values > 0, values, 1)))


def _by_covariance(moments: Moments, centre: bool, count: int) -> Spectrum:
    mean, scatter = moments.finish(centre)
    return mean, *leading_of_psd(scatter, count)


def _by_chunks(rows: Rows, part: Subspace, count: int) -> Spectrum:
    mean = part(rows.mean()[None])[0].astype(rows.dtype) * (part.sign > 0)

    def multiply(block: np.ndarray) -> np.ndarray:
        task = partial(_scatter_times, part, mean, block)
        return sum(rows.engine.map(task, rows.shares()), np.zeros_like(block))

    return mean, *leading_of_operator(multiply, len(mean), count, mean.dtype, CHUNK_ROUNDS)


def _scatter_times(part: Subspace, mean: np.ndarray, block: np.ndarray, share: Rows) -> np.ndarray:
    """block @ XᵀX for the centred rows X, with the centring applied to the thin factors."""
    out, offset, weight = np.zeros_like(block), block @ mean, np.zeros(len(block), block.dtype)
    for chunk in map(part, share):
        scores = chunk @ block.T - offset
        out += scores.T @ chunk
        weight += scores.sum(axis=0)
    return out - np.outer(weight, mean)
