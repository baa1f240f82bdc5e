"""What a face has outside the span of a small training set.

A few dozen images span little of all that a face can be. Whatever is projected onto that span alone comes out near
somebody, and two strangers come out near each other. So the rest is kept too, folded into fewer numbers by a count
sketch (Charikar, Chen and Farach-Colton, 2002), which leaves inner products as they were on average.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gaborflow.maps import Linear, MirroredBasis

BINS = 512  # for the even coordinates, and as many for the odd


@dataclass(frozen=True)
class WithRemainder:
    """projection(basis(rows)), and beside it a sketch of what the basis leaves out."""

    basis: "MirroredBasis"
    projection: "Linear"
    flips: np.ndarray  # (folds, bins) each coordinate's random sign, times the remainder's weight
    spanned: np.ndarray  # (2, k, bins) the sketches of the even and of the odd components

    @classmethod
    def of(cls, basis: "MirroredBasis", projection: "Linear", weight: float) -> "WithRemainder":
        """The remainder counts `weight` times as much as the projection makes a typical component count."""
        gain = weight * np.sqrt(np.square(projection.matrix).sum(axis=1).mean())
        bins = min(BINS, len(basis.even))
        flips = (gain * np.random.default_rng(0).choice([-1, 1], (-(-len(basis.even) // bins), bins))).astype(
            np.float32
        )
        spanned = np.zeros((2, len(basis.signs), bins), np.float32)
        spanned[0, basis.signs > 0], spanned[1, basis.signs < 0] = (
            _sketch(basis.even.T, flips),
            _sketch(basis.odd.T, flips),
        )
        return cls(basis, projection, flips, spanned)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.views(rows)[0]

    def views(self, rows: np.ndarray) -> np.ndarray:
        even, odd = self.basis.halves(rows)
        reduced = self.basis.of_halves(even, odd)
        even, odd = np.stack([_sketch(even, self.flips), _sketch(odd, self.flips)]) - reduced @ self.spanned
        plain, mirrored = self.projection(self.basis.with_mirrors(reduced))
        return np.stack([np.hstack([plain, even, odd]), np.hstack([mirrored, even, -odd])])


def _sketch(rows: np.ndarray, flips: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(rows), flips.size), np.float32)
    padded[:, : rows.shape[1]] = rows
    return np.einsum("nfb,fb->nb", padded.reshape(len(rows), *flips.shape), flips)
