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
LEAST_ASYMMETRY_WEIGHT = 0.7
FEW_PEOPLE = 10  # with so many, the weight of asymmetry falls half as far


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
        directions = self._directions(*within_and_between(rows, people), people.max() + 1, len(people))
        return projection(rows, directions[:, : self.size(rows, rows.width)])

    def fit_with_mirrors(self, rows: Rows, people: np.ndarray, signs: np.ndarray) -> Map:
        """Mirror images cancel the scatter between even and odd components and double the rest, so none are made."""
        if type(self).fit is not Wccn.fit:  # a subclass's own fit must not be passed over
            return super().fit_with_mirrors(rows, people, signs)
        within, between = ((1 + np.outer(signs, signs)) * scatter for scatter in within_and_between(rows, people))
        odd_weight = _asymmetry_weight(np.diag(within), np.diag(between), signs, people)
        directions = self._directions(within, between, 2 * (people.max() + 1), 2 * len(people))
        directions = np.where(signs > 0, 1, odd_weight)[:, None] * directions
        return projection(rows, directions[:, : self.size(rows, rows.width)])

    def _directions(self, within: np.ndarray, between: np.ndarray, classes: int, count: int) -> np.ndarray:
        total, sparseness = np.diag(within + between), classes / count
        directions = whitener(within + np.diag(self.prior * sparseness**2 * total + self.ridge * total.mean()))
        evidence = min(classes, count - classes) / len(total)  # degrees of freedom of the poorer scatter, a dimension
        if evidence > ENOUGH_EVIDENCE:
            return _weighted(directions, within + between, min(1, evidence / ENOUGH_EVIDENCE - 1))
        return directions


def _asymmetry_weight(within: np.ndarray, between: np.ndarray, signs: np.ndarray, people: np.ndarray) -> float:
    """How much the odd components count, given each component's scatters.

    They hold a face's asymmetry, which tells people apart in a studio and is mostly pose and light elsewhere. So the
    weight follows their intraclass correlation, as a share of the even components'. A few people span so few
    directions that they need them all.
    """
    count, weight = people.max() + 1, LEAST_ASYMMETRY_WEIGHT
    if count < len(people) and signs.min() < signs.max():
        even, odd = (
            1 - within[half].sum() / (within + between)[half].sum() / (1 - count / len(people))
            for half in (signs > 0, signs < 0)
        )
        weight = np.clip((max(odd, 0) / even) ** 0.25, weight, 1) if even > 0 else 1
    return float(weight ** (count / (count + FEW_PEOPLE)))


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
