"""Two ways to compare feature grids that need no training set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaborflow.features.filters import blur
from gaborflow.features.registration import Registration
from gaborflow.numerics.simd import compiled

DETAIL_SD = 0.8  # in cells


@dataclass(frozen=True)
class RowProfile:
    """The mean and the spread of each channel along each row of cells.

    A head that turns moves its features sideways and leaves them at their height, so this bears any turn.
    """

    shape: np.ndarray  # (3,) the grid's channels, height and width

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return _along_rows(np.ascontiguousarray(rows).reshape(len(rows), -1, self.shape[-1])).reshape(len(rows), -1)

    def mirror(self, permutation: np.ndarray) -> np.ndarray:
        """What mirroring does to a profile, given what it does to the grid."""
        lines = permutation[:: self.shape[-1]] // self.shape[-1]
        return np.concatenate([lines, lines + len(lines)])


@compiled
def _along_rows(cells: np.ndarray) -> np.ndarray:
    """(N, rows, width) to (N, 2, rows): each row's mean and standard deviation."""
    count, rows, width = cells.shape
    out = np.empty((count, 2, rows), np.float32)
    for n in range(count):
        for y in range(rows):
            total = squares = np.float32(0)
            for x in range(width):
                total += cells[n, y, x]
            mean = total / np.float32(width)
            for x in range(width):
                squares += (cells[n, y, x] - mean) ** 2
            out[n, 0, y], out[n, 1, y] = mean, np.sqrt(squares / np.float32(width))
    return out


@dataclass(frozen=True)
class Detail:
    """A face's grid, warped onto `template`, less its own blur: what is left differs most between people."""

    template: np.ndarray  # (channels, h, w)

    @cached_property
    def _registration(self) -> Registration:
        return Registration(self.template)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        residuals = self._registration.search(rows).residuals[..., : len(self.template)]
        planes = np.ascontiguousarray(np.moveaxis(residuals, -1, 1) + self.template).reshape(
            -1, *self.template.shape[1:]
        )
        return (planes - blur(planes, DETAIL_SD)).reshape(rows.shape)
