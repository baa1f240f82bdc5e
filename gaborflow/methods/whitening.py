"""Plain and whitened principal components, and whitening by the within-class scatter."""

from typing import Literal

import numpy as np
from pydantic import Field
from scipy.linalg import lapack

from gaborflow.maps import Chain, Map
from gaborflow.methods.base import Method, projection
from gaborflow.rows import Rows
from gaborflow.scatter import weighted_scatter, within_and_between

ENOUGH_EVIDENCE = 3


class Nothing(Method):
    """Match the features as they are, without even PCA."""

    method: Literal["none"] = "none"
    components: None = None

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        return Chain()


class Principal(Method):
    """Eigenfaces (Turk and Pentland, 1991): the leading principal components, optionally of unit variance."""

    method: Literal["pca"] = "pca"
    whiten: bool = False

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        scale = np.sqrt((len(rows) - 1) / np.diag(weighted_scatter(rows))) if self.whiten else np.ones(rows.width)
        return projection(rows, np.diag(scale)[:, : self.size(rows, rows.width)])


class Mds(Method):
    """Classical scaling. On Euclidean distances it is PCA, and its Nyström extension is PCA's projection."""

    method: Literal["mds"] = "mds"

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        return Principal(components=self.components).fit(rows, people)


class Wccn(Method):
    """Within-class covariance normalisation: shrink the directions in which one person's images vary.

    It whitens by  within + prior · (C/N)² · diag(total) + ridge · mean(diag(total)) · I.  The fewer images a
    person, the more the total scatter stands in for the within-class one. With one each it is whitened PCA.
    Where there are people enough to tell, the directions in which they differ least then count for less.
    """

    method: Literal["wccn"] = "wccn"
    prior: float = Field(default=0.25, ge=0)
    ridge: float = Field(default=0.05, ge=1e-4)

    labelled = True

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        within, between = within_and_between(rows, people)
        count = people.max() + 1
        total, sparseness = np.diag(within + between), count / len(people)
        variation = within + np.diag(self.prior * sparseness**2 * total + self.ridge * total.mean())
        directions = whitener(variation)
        evidence = min(count, len(people) - count) / rows.width  # degrees of freedom of the poorer scatter, a dimension
        if evidence > ENOUGH_EVIDENCE:
            directions = _weighted(directions, within + between, min(1, evidence / ENOUGH_EVIDENCE - 1))
        return projection(rows, directions[:, : self.size(rows, rows.width)])


def _weighted(directions: np.ndarray, total: np.ndarray, noise: float) -> np.ndarray:
    """Turned to the axes of the total scatter, widest first, each with a Wiener filter's gain.

    `noise` is in units of the median axis's scatter.
    """
    spreads, axes = np.linalg.eigh(directions.T @ total @ directions)
    spreads = np.maximum(spreads, 1e-12)
    return (directions @ (axes * spreads / (spreads + noise * np.median(spreads))))[:, ::-1]


def whitener(scatter: np.ndarray) -> np.ndarray:
    """A matrix A with Aᵀ · scatter · A = I."""
    return lapack.dtrtri(np.linalg.cholesky(scatter), lower=True)[0].T
