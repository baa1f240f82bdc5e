"""Linear local tangent space alignment."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from gaborflow.graphs import normal_forms, patches_of
from gaborflow.maps import Map
from gaborflow.methods.base import Method, projection, ridged
from gaborflow.numerics.eigen import leading
from gaborflow.rows import Rows
from gaborflow.scatter import patch_scatter, weighted_scatter


class Tangential(Method):
    """A method that fits a tangent space of `tangents` dimensions to each sample and its neighbours."""

    neighbours: int = Field(default=5, ge=2, le=200)
    tangents: int = Field(default=2, ge=1)

    searches = True

    @property
    def fewest_neighbours(self) -> int:
        return self.tangents + 1

    @model_validator(mode="after")
    def _patch_is_large_enough(self) -> Self:
        if self.neighbours < self.fewest_neighbours:
            raise ValueError(
                f"{self.tangents} tangents need at least {self.fewest_neighbours} neighbours, not {self.neighbours}"
            )
        return self


class Lltsa(Tangential):
    """LLTSA (Zhang, Yang, Zhao and Ge, 2007): directions that are nearly linear on every patch."""

    method: Literal["lltsa"] = "lltsa"
    ridge: float = Field(default=3.0, ge=0)

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        misalignment = patch_scatter(rows, patches_of(rows, self.neighbours), self._departures)
        # The least misalignment for unit variance. Posed this way round it may be singular, and so may the rows.
        variances, axes = leading(weighted_scatter(rows), rows.width)
        kept = variances > np.finfo(rows.dtype).eps * variances[0]
        white = axes[:, kept] / np.sqrt(variances[kept])
        count = self.size(rows, 3 * white.shape[1] // 4)
        return projection(rows, white @ leading(-white.T @ ridged(misalignment, self.ridge) @ white, count)[1])

    def _departures(self, offsets: np.ndarray) -> np.ndarray:
        """What of each patch lies outside its tangent space. The forms sum to 0, so offsets serve for the points."""
        return normal_forms(offsets, self.tangents)[..., 1:].astype(offsets.dtype) @ offsets
