"""The fitted map of the kernel methods."""

from dataclasses import dataclass

import numpy as np

from gaborflow.numerics.engine import spans


@dataclass(frozen=True)
class Kernel:
    """gaussian(rows, landmarks) @ matrix − offset."""

    landmarks: np.ndarray  # (m, d) training rows
    width: np.ndarray  # () t in exp(−distance² / t)
    matrix: np.ndarray  # (m, k)
    offset: np.ndarray  # (k,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        width = float(self.width)
        mapped = [gaussian(rows[span], self.landmarks, width) @ self.matrix for span in spans(len(rows), 4096)]
        return np.concatenate(mapped) - self.offset


def gaussian(rows: np.ndarray, landmarks: np.ndarray, width: float) -> np.ndarray:
    """(n, m): exp(−distance² / width) between each row and each landmark."""
    squared = np.square(rows).sum(axis=1)[:, None] + np.square(landmarks).sum(axis=1) - 2 * (rows @ landmarks.T)
    return np.exp(np.maximum(squared, 0) / -width)
