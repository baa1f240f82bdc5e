"""How alike two faces are, or two people, in a unit that means the same in every set.

A likeness is a cosine between embeddings, counted in deviations from the cosines that each of the two has with the
set's faces at large. Different people score about 0 ± 1.
"""

import math
from dataclasses import dataclass

import numpy as np

from gaborflow.fitting import Fit
from gaborflow.graphs import membership
from gaborflow.numerics.engine import spans
from gaborflow.search.distances import unit

MOST_TEACHERS = 16_384  # faces that one fit learns from
REFERENCE_FACES, FEW_FACES = 300, 20
BATCH = 4096


def embedded(fit: Fit, teachers: np.ndarray) -> np.ndarray:
    """(N, k) every face at unit length, under a projection that has learnt from these row numbers alone."""
    teachers = teachers[fit.faces.select(teachers).sample(MOST_TEACHERS)]
    projection = fit.on(teachers, share_pca=True).projection
    rows, start = np.empty((len(fit.faces), fit.reduced.width), np.float32), 0
    for chunk in fit.reduced:
        rows[start : start + len(chunk)] = unit(projection(chunk))
        start += len(chunk)
    return rows


def sums_by_person(rows: np.ndarray, people: np.ndarray) -> np.ndarray:
    return membership(people).astype(rows.dtype) @ rows


def cosines(rows: np.ndarray, first: np.ndarray, others: np.ndarray, second: np.ndarray) -> np.ndarray:
    """rows[first] · others[second], pair by pair."""
    products = [np.einsum("nd,nd->n", rows[first[span]], others[second[span]]) for span in spans(len(first), 512)]
    return np.concatenate([np.empty(0, rows.dtype), *products])


@dataclass(frozen=True)
class Levels:
    """The cosines that some vectors usually have with other people's faces."""

    middle: np.ndarray
    deviation: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Levels":
        return Levels(self.middle[index], self.deviation[index])


def likeness(cosine: np.ndarray, first: Levels, second: Levels) -> np.ndarray:
    return ((cosine - first.middle) / first.deviation + (cosine - second.middle) / second.deviation) / 2


@dataclass(frozen=True)
class Reference:
    """A sample of a set's faces, which stands for people at large."""

    rows: np.ndarray  # (n, k) of unit length
    people: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, people: np.ndarray, order: np.ndarray) -> "Reference":
        """The first rows in `order`."""
        return cls(rows[order[:REFERENCE_FACES]], people[order[:REFERENCE_FACES]])

    def levels(self, vectors: np.ndarray, people: np.ndarray | None = None) -> Levels:
        """By medians, which bear a few faces of a vector's own person. Given `people`, those are left out."""
        middle, deviation = np.empty((2, len(vectors)), np.float32)
        for span in spans(len(vectors), BATCH):
            products = vectors[span] @ self.rows.T
            if people is not None:
                products[people[span, None] == self.people] = np.nan
            middle[span] = _medians(products)
            deviation[span] = 1.4826 * _medians(np.abs(products - middle[span, None]))
        # A handful of faces may agree by luck, so the spread of random directions sets a floor.
        count, width = self.rows.shape
        return Levels(middle, np.maximum(deviation, FEW_FACES / (FEW_FACES + count) / math.sqrt(width)))


def _medians(values: np.ndarray) -> np.ndarray:
    """Of each row, without its NaNs, which sort last. `np.nanmedian` is ten times slower."""
    counts = np.isfinite(values).sum(axis=1)
    return np.sort(values, axis=1)[np.arange(len(values)), counts // 2]
