"""The sums behind a covariance matrix, gathered a share of the rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import get_blas_funcs

from gaborflow.numerics.engine import Block
from gaborflow.numerics.mirror import Subspace
from gaborflow.rows import Rows


@dataclass
class Moments:
    """Σ(x − origin) and the lower triangle of Σ(x − origin)(x − origin)ᵀ, over `count` rows.

    The origin lies near the mean, so that float32 loses nothing when the mean is finally taken out.
    """

    count: int
    origin: np.ndarray
    total: np.ndarray
    scatter: np.ndarray

    @classmethod
    def about(cls, origin: np.ndarray) -> "Moments":
        return cls(0, origin, np.zeros(len(origin)), np.zeros((len(origin), len(origin)), origin.dtype))

    def add_rows(self, rows: np.ndarray) -> None:
        centred = rows - self.origin
        self.count += len(rows)
        self.total += centred.sum(axis=0, dtype=np.float64)
        syrk = get_blas_funcs("syrk", (self.scatter,))
        syrk(1.0, centred.T, beta=1.0, c=self.scatter.T, overwrite_c=True)

    def finish(self, centre: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the full scatter about it, which takes the place of the sums. Uncentred, the mean is 0."""
        shift = (self.total / self.count * centre).astype(self.origin.dtype)
        for start in range(0, len(shift), 256):  # in bands, so that no second matrix is needed
            band, before = slice(start, start + 256), slice(0, start + 256)
            self.scatter[band, before] -= np.outer(self.count * shift[band], shift[before])
            self.scatter[band, band] = np.tril(self.scatter[band, band]) + np.tril(self.scatter[band, band], -1).T
            self.scatter[:start, band] = self.scatter[band, :start].T
        return self.origin + shift, self.scatter


def moments_of(rows: Rows, subspaces: tuple[Subspace, ...]) -> list[Moments]:
    """The rows' moments in each subspace."""
    near_mean = rows.chunks()[0].load().mean(axis=0, keepdims=True)
    origins = [subspace(near_mean)[0] * (subspace.sign > 0) for subspace in subspaces]
    moments = [Moments.about(origin) for origin in origins]
    shares = rows.shares(fewest=len(origins[0]))  # with fewer rows, a share would send more than it read
    for sums in rows.engine.map(partial(_of_share, origins, subspaces, rows.engine.keep), shares):
        for each, (count, total, scatter) in zip(moments, sums, strict=True):
            each.count += count
            each.total += total
            each.scatter += scatter.load()
    return moments


def _of_share(
    origins: list[np.ndarray], subspaces: tuple[Subspace, ...], keep: Callable[[np.ndarray], Block], share: Rows
) -> list[tuple[int, np.ndarray, Block]]:
    moments = [Moments.about(origin) for origin in origins]
    for chunk in share:
        for each, subspace in zip(moments, subspaces, strict=True):
            each.add_rows(subspace(chunk))
    return [(each.count, each.total, keep(each.scatter)) for each in moments]
