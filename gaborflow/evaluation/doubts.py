"""Faces whose labels are in doubt, judged on rows that were not fitted to the labels, which would hide the fault.

A misfiled photograph would teach a fit that two people are one, and the threshold that strangers come very near.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gaborflow.labels import turns
from gaborflow.numerics.engine import SERIAL, spans, spread_over
from gaborflow.rows import Rows
from gaborflow.search.distances import unit
from gaborflow.search.neighbours import nearest_people

COMPARED = 6  # images of each person
AS_LIKE = 0.7  # of a face's likeness to its own person, from which it is as like another
MORE_LIKE = 2.5  # deviations by which it is plainly more like another
MANY_PEOPLE = 100
UNUSUAL, EXTREME = 2.5, 6.0  # deviations from the likeness of different people


class _Likeness(NamedTuple):
    """Of faces to their own person, or NaN for a person's only face, and to another."""

    own: np.ndarray
    other: np.ndarray

    def in_doubt(self, people: int) -> np.ndarray:
        other = self.other / max(1, people / MANY_PEOPLE) ** 0.25  # among more people, a stranger finds a closer double
        return np.where(np.isnan(self.own), other > EXTREME, other > np.maximum(UNUSUAL, AS_LIKE * self.own))


def best_by_chance(candidates: int) -> float:
    """About the highest likeness that so many different people will show."""
    return math.sqrt(2 * math.log(max(candidates, 2)))


def misfiled(rows: Rows, people: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """(N,) whether each face is plainly more like another person than its own. Most of a person's never are."""
    everyone = np.arange(len(people))
    if not (judge := _Judge.of(Rows.of(rows.load()), people, pictures)):
        return np.zeros(len(people), bool)
    judge = replace(judge, rows=Rows.of(judge.rows.load()))  # each is read many times
    faces = judge.likeness(everyone, judge.nearest_other(everyone))
    found = (faces.other > max(UNUSUAL, best_by_chance(people.max() + 1))) & (faces.other > faces.own + MORE_LIKE)
    return found & (2 * np.bincount(people, found) <= np.bincount(people))[people]


def doubtful(rows: Rows, people: np.ndarray, pictures: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each row number in `asked`, whether it and the nearest face of another label may be one person."""
    if not (judge := _Judge.of(rows.on(SERIAL), people, pictures)):
        return np.zeros(len(asked), bool)
    nearest, count = judge.nearest_other(asked), people.max() + 1
    return judge.likeness(asked, nearest).in_doubt(count) | judge.likeness(nearest, asked).in_doubt(count)


@dataclass(frozen=True)
class _Judge:
    """A likeness is the median cosine to a person's other images, in deviations from that of different people."""

    rows: Rows  # centred, and of unit length
    people: np.ndarray
    images: np.ndarray  # (people, COMPARED) the row numbers that stand for each, or -1
    middle: float  # of the cosines between different people
    deviation: float

    @classmethod
    def of(cls, rows: Rows, people: np.ndarray, pictures: np.ndarray) -> "_Judge | None":
        """None if there are no different people to judge by."""
        places, images = turns(people, pictures), np.full((people.max() + 1, COMPARED), -1)
        compared = np.flatnonzero(places < COMPARED)
        images[people[compared], places[compared]] = compared
        sample = compared[spread_over(len(compared), 300)]
        mean = rows.take(sample).mean(axis=0)
        rows = rows.lazily(lambda chunk: unit(chunk - mean), rows.width)
        usual = (rows.take(sample) @ rows.take(sample).T)[people[sample][:, None] != people[sample]]
        if not len(usual):
            return None
        middle = np.median(usual)
        return cls(rows, people, images, middle, 1.4826 * np.median(np.abs(usual - middle)) + 1e-9)

    def nearest_other(self, faces: np.ndarray) -> np.ndarray:
        """Each one's nearest face under another label."""
        nearest = nearest_people(self.rows.take(faces), self.rows, self.people, "cosine", 2).index
        return np.where(self.people[nearest[:, 0]] == self.people[faces], nearest[:, 1], nearest[:, 0])

    def likeness(self, faces: np.ndarray, others: np.ndarray) -> _Likeness:
        """Of each face to its own person, and to the person of its match in `others`."""
        return _Likeness(self._to(faces, self.people[faces]), self._to(faces, self.people[others]))

    def _to(self, faces: np.ndarray, persons: np.ndarray) -> np.ndarray:
        theirs, products = self.images[persons], np.empty((len(faces), COMPARED))
        for span in spans(len(faces), 2**21 // self.rows.width):
            values = self.rows.take(np.maximum(theirs[span], 0))
            products[span] = np.einsum("nd,nkd->nk", self.rows.take(faces[span]), values)
        uncounted = (theirs < 0) | (theirs == faces[:, None])
        medians = np.ma.median(np.ma.array(products, mask=uncounted), axis=1).filled(np.nan)
        return (medians - self.middle) / self.deviation
