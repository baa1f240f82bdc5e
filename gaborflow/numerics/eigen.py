"""The leading eigenvectors of symmetric matrices and operators."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

KRYLOV_ROUNDS = 12
DENSE_LIMIT = 2000  # below this size LAPACK is as quick as the iteration


def leading(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The algebraically largest eigenvalues, descending, and their vectors as columns. It reads the lower triangle.

    These are `eigh`'s own steps, in about half its time: the last is blocked, and turns only the wanted vectors.
    """
    to_tridiagonal, turn_back = scipy.linalg.get_lapack_funcs(("sytrd", "ormqr"), (matrix,))
    work = 64 * (len(matrix) + 65)
    reflectors, diagonal, beside, scales, _ = to_tridiagonal(matrix, lower=True, lwork=work)
    values, vectors = scipy.linalg.eigh_tridiagonal(diagonal, beside, lapack_driver="stevd")
    vectors = np.ascontiguousarray(vectors[:, ::-1][:, :count])
    if len(matrix) > 1:
        vectors[1:] = turn_back("L", "N", reflectors[1:, :-1], scales, vectors[1:], work)[0]
    return values[::-1][:count], vectors


def krylov_width(count: int) -> int:
    """The columns that `leading_of_operator` multiplies in all."""
    return KRYLOV_ROUNDS * max(24, -(-5 * count // 24))


def leading_of_psd(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`leading` for a positive semidefinite matrix, by iteration where that is quicker."""
    if len(matrix) <= max(DENSE_LIMIT, 1.4 * krylov_width(count)):
        return leading(matrix, count)
    return leading_of_operator(lambda block: block @ matrix, len(matrix), count, matrix.dtype)


def leading_of_operator(
    multiply: Callable[[np.ndarray], np.ndarray], size: int, count: int, dtype: np.dtype, rounds: int = KRYLOV_ROUNDS
) -> tuple[np.ndarray, np.ndarray]:
    """Block Lanczos with full reorthogonalisation. `multiply` takes (b, size) and returns block @ A."""
    total = min(krylov_width(count) // KRYLOV_ROUNDS * rounds, size)
    step = -(-total // rounds)
    random = np.random.default_rng(0)
    basis, projected = np.empty((total, size), dtype), np.zeros((total, total), dtype)
    block = multiply(random.standard_normal((step, size), np.float32).astype(dtype))
    for start in range(0, total, step):
        stop = min(start + step, total)
        basis[start:stop] = _orthonormal(block[: stop - start], basis[:start], random)
        block = multiply(basis[start:stop])
        projected[start:stop, :stop] = block @ basis[:stop].T  # the lower triangle is all that is read
        block -= projected[start:stop, :stop] @ basis[:stop]
    values, vectors = leading(projected, count)
    return values, basis.T @ vectors


def _orthonormal(block: np.ndarray, basis: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Orthonormal rows for the part of `block` outside `basis`. Random ones replace any that collapse."""
    while True:
        block = block - (block @ basis.T) @ basis
        values, vectors = np.linalg.eigh(block @ block.T)
        if values[0] > 0.25 and values[-1] < 4:  # well conditioned, so this last pass is exact
            return (vectors / np.sqrt(values)).T @ block
        sound = values > 1e-6 * values[-1]
        block = (vectors / np.sqrt(np.where(sound, values, 1))).T @ block
        block[~sound] = random.standard_normal((np.sum(~sound), block.shape[1])) / np.sqrt(block.shape[1])


def with_fixed_signs(directions: np.ndarray) -> np.ndarray:
    """Turn each column so that its largest entry is positive: a solver's signs are arbitrary."""
    return directions * np.where(directions.max(axis=0) >= -directions.min(axis=0), 1, -1).astype(directions.dtype)
