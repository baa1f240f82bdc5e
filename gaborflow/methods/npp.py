"""Neighbourhood preserving projections."""

from typing import Literal

import numpy as np
from pydantic import Field

from gaborflow.graphs import patches_of
from gaborflow.maps import Map, reconstruction_weights
from gaborflow.methods.base import Method, ridged, solve
from gaborflow.rows import Rows
from gaborflow.scatter import patch_scatter, weighted_scatter


class Npp(Method):
    """NPP, also called NPE (He, Cai, Yan and Zhang, 2005): directions that keep LLE's reconstructions."""

    method: Literal["npp"] = "npp"
    neighbours: int = Field(default=5, ge=1, le=200)
    regularisation: float = Field(default=1e-3, ge=1e-14)
    ridge: float = Field(default=0.3, ge=0)

    searches = True

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        total = weighted_scatter(rows)
        errors = patch_scatter(rows, patches_of(rows, self.neighbours), self._errors)
        return solve(rows, total - errors, ridged(total, self.ridge), self.size(rows, 3 * rows.width // 4))

    def _errors(self, offsets: np.ndarray) -> np.ndarray:
        """(n, 1, d): from each sample to its reconstruction from its neighbours."""
        return reconstruction_weights(offsets, self.regularisation)[:, None].astype(offsets.dtype) @ offsets
