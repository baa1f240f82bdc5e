"""Nearest neighbour discriminant analysis."""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from gaborflow.errors import InputError
from gaborflow.maps import Chain, Linear, Map
from gaborflow.methods.base import Method, projection, ridged
from gaborflow.methods.lda import class_scatters
from gaborflow.methods.whitening import whitener
from gaborflow.numerics.eigen import leading
from gaborflow.rows import Rows
from gaborflow.search.neighbours import Among, neighbours


class Nnda(Method):
    """Stepwise NNDA (Qiu and Wu, 2006): widen each sample's margin between its own person and the nearest other.

    The dimension falls in `steps`, with the neighbours found anew each time. `whiten` first whitens by the
    within-class scatter with `ridge`.
    """

    method: Literal["nnda"] = "nnda"
    alpha: float = Field(default=6.0, ge=0, le=100)
    steps: int = Field(default=5, ge=1, le=100)
    whiten: bool = False
    ridge: float = Field(default=0.3, ge=1e-4)

    labelled = discriminant = searches = True
    nested = False

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        sizes = np.linspace(rows.width, self.supervised_size(rows, people), self.steps + 1)[1:].round().astype(int)
        steps: list[Linear] = []
        if self.whiten:
            steps.append(projection(rows, whitener(ridged(class_scatters(rows, people)[0], self.ridge))))
        for size in np.unique(sizes)[::-1]:
            rows = rows.apply(steps[-1]) if steps else rows
            margins = margin_scatter(rows, people, self.alpha)
            if not steps and not margins.any():
                raise InputError("nnda has nothing to learn: every image has a duplicate, or is its person's only one")
            steps.append(projection(rows, leading(margins.astype(rows.dtype), size)[1]))
        return Chain(tuple(steps)).fused().maps[0]


def margin_scatter(rows: Rows, people: np.ndarray, alpha: float) -> np.ndarray:
    """S = Σ w (qqᵀ − ppᵀ), with w = |p|^α / (|p|^α + |q|^α).

    p is a sample's offset from its person's nearest other image, and q from the nearest image of anyone else.
    A person's only image has w = 0.
    """
    same, different = (neighbours(rows, 1, among, people).index for among in (Among.SAME_PERSON, Among.OTHER_PEOPLE))
    return rows.sum_over(partial(_margins, alpha), np.column_stack([np.arange(len(rows)), same, different]))


def _margins(alpha: float, rows: Rows, _: slice, triples: np.ndarray) -> np.ndarray:
    samples, *others = rows.take(triples[triples[:, 1] >= 0].T)
    offsets = samples - np.stack(others)
    lengths = np.linalg.norm(offsets, axis=2).astype(np.float64)
    lengths[lengths < 1e-5 * np.linalg.norm(samples, axis=1)] = 0  # duplicates, apart only by rounding
    powers = (lengths / np.maximum(lengths.max(axis=0), 1e-300)) ** alpha
    weights = powers[0] / np.maximum(powers.sum(axis=0), 1)
    p, q = offsets * np.sqrt(weights)[:, None].astype(offsets.dtype)
    return q.T @ q - p.T @ p
