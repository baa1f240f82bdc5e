"""The product of a few rows and a large matrix, which is most of the arithmetic for one probe."""

import numpy as np

FEW_ROWS = 4


def times(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """rows @ matrix. For more than one row BLAS first copies the matrix, which costs as much as five rows do."""
    if rows.size <= FEW_ROWS * len(matrix):
        return np.vecmat(rows, matrix, out=out)
    return np.matmul(rows, matrix, out=out)
