"""Two ways to compare feature grids that need no training set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaborflow.features.filters import blur
from gaborflow.features.registration import Registration

DETAIL_SD = 0.8  # in cells


@dataclass(frozen=True)
class RowProfile:
    """The mean and the spread of each channel along each row of cells.

    A head that turns moves its features sideways and leaves them at their height, so this bears any turn.
    """

    shape: np.ndarray  # (3,) the grid's channels, height and width

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        cells = rows.reshape(len(rows), -1, self.shape[-1])
        equal = np.full(self.shape[-1], 1 / self.shape[-1], rows.dtype)
        mean = cells @ equal
        return np.hstack([mean, np.sqrt(np.square(cells - mean[..., None]) @ equal)])

    def mirror(self, permutation: np.ndarray) -> np.ndarray:
        """What mirroring does to a profile, given what it does to the grid."""
        lines = permutation[:: self.shape[-1]] // self.shape[-1]
        return np.concatenate([lines, lines + len(lines)])


@dataclass(frozen=True)
class Detail:
    """A face's grid, warped onto `template`, less its own blur: what is left differs most between people."""

    template: np.ndarray  # (channels, h, w)

    @cached_property
    def _registration(self) -> Registration:
        return Registration(self.template)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        residuals = self._registration.search(rows)[0][..., : len(self.template)]
        planes = np.ascontiguousarray(np.moveaxis(residuals, -1, 1) + self.template).reshape(
            -1, *self.template.shape[1:]
        )
        return (planes - blur(planes, DETAIL_SD)).reshape(rows.shape)
