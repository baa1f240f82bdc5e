"""Training on mirror images without making them.

Mirroring permutes the features. A set that holds every image and its mirror has no covariance between the
even and the odd part of that permutation, so its PCA is two half-sized PCAs of the originals alone, and
mirroring a reduced vector only flips the sign of its odd components.
"""

from dataclasses import dataclass

import numpy as np

from gaborflow.numerics.simd import compiled


@dataclass(frozen=True)
class Half:
    """The even (sign 1) or odd (sign −1) coordinates of a feature vector: together, an orthonormal basis."""

    left: np.ndarray
    right: np.ndarray
    sign: int

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(N, D) to (N, about D/2)."""
        out = np.empty((len(features), len(self.left)), features.dtype)
        source = np.ascontiguousarray(features).view()
        source.flags.writeable = False  # so that one compiled version serves every caller
        _fold(source, self.left, self.right, self.sign, out)
        return out


@compiled
def _fold(rows: np.ndarray, left: np.ndarray, right: np.ndarray, sign: int, out: np.ndarray) -> None:
    alone, paired, signed = out.dtype.type(0.5), out.dtype.type(np.sqrt(0.5)), out.dtype.type(sign)
    for n in range(len(rows)):
        for i in range(len(left)):
            weight = alone if left[i] == right[i] else paired
            out[n, i] = weight * rows[n, left[i]] + signed * weight * rows[n, right[i]]


@dataclass(frozen=True)
class Whole:
    """All coordinates, for training without mirrors."""

    sign: int = 1

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features


Subspace = Half | Whole


def subspaces(permutation: np.ndarray | None) -> tuple[Subspace, ...]:
    """The subspaces whose PCAs are independent, given the features' mirror permutation if there is one."""
    if permutation is None:
        return (Whole(),)
    index, partner = np.arange(len(permutation), dtype=np.uint32), permutation.astype(np.uint32)
    even, odd = index[index <= partner], index[index < partner]
    return Half(even, partner[even], 1), Half(odd, partner[odd], -1)
