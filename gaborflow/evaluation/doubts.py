"""Faces whose labels are in doubt, judged on rows that were not fitted to the labels, which would hide the fault.

A misfiled photograph would teach a fit that two people are one, and the threshold that strangers come very near.
"""

from typing import NamedTuple

import numpy as np

from gaborflow.labels import turns
from gaborflow.numerics.engine import SERIAL, spans, spread_over
from gaborflow.rows import Rows
from gaborflow.search.distances import unit
from gaborflow.search.neighbours import nearest_people

COMPARED = 6  # images of each person
AS_LIKE = 0.7  # of a face's likeness to its own person, from which it is as like another
MORE_LIKE = 1.5  # deviations by which it is plainly more like another
MANY_PEOPLE = 100
UNUSUAL, EXTREME = 2.5, 6.0  # deviations from the likeness of different people


class _Likeness(NamedTuple):
    """Of faces to their own person, or NaN for a person's only face, and to another."""

    own: np.ndarray
    other: np.ndarray

    def in_doubt(self, people: int) -> np.ndarray:
        other = self.other / max(1, people / MANY_PEOPLE) ** 0.25  # among more people, a stranger finds a closer double
        return np.where(np.isnan(self.own), other > EXTREME, other > np.maximum(UNUSUAL, AS_LIKE * self.own))


def misfiled(rows: Rows, people: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """(N,) whether each face is plainly more like another person than its own. Most of a person's never are."""
    faces, _ = _compared(Rows.of(rows.load()), people, pictures, np.arange(len(people)))
    found = (faces.other > UNUSUAL) & (faces.other > faces.own + MORE_LIKE)
    return found & (2 * np.bincount(people, found) <= np.bincount(people))[people]


def doubtful(rows: Rows, people: np.ndarray, pictures: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each row number in `asked`, whether it and the nearest face of another label may be one person."""
    faces, nearest = _compared(rows.on(SERIAL), people, pictures, asked)
    return faces.in_doubt(people.max() + 1) | nearest.in_doubt(people.max() + 1)


def _compared(rows: Rows, people: np.ndarray, pictures: np.ndarray, asked: np.ndarray) -> tuple[_Likeness, _Likeness]:
    """Each asked face against the person of its nearest face under another label, and that face against its person.

    A likeness is the median cosine to a person's other images, in deviations from that of different people.
    """
    places, images = turns(people, pictures), np.full((people.max() + 1, COMPARED), -1)
    compared = np.flatnonzero(places < COMPARED)
    images[people[compared], places[compared]] = compared
    sample = compared[spread_over(len(compared), 300)]
    mean = rows.take(sample).mean(axis=0)
    rows = rows.lazily(lambda chunk: unit(chunk - mean), rows.width)
    usual = (rows.take(sample) @ rows.take(sample).T)[people[sample][:, None] != people[sample]]
    if not len(usual):
        return (_Likeness(np.zeros(len(asked)), np.zeros(len(asked))),) * 2
    middle = np.median(usual)
    deviation = 1.4826 * np.median(np.abs(usual - middle)) + 1e-9

    def likeness(faces: np.ndarray, persons: np.ndarray) -> np.ndarray:
        others, products = images[persons], np.empty((len(faces), COMPARED))
        for span in spans(len(faces), 2**21 // rows.width):
            products[span] = np.einsum("nd,nkd->nk", rows.take(faces[span]), rows.take(np.maximum(others[span], 0)))
        uncounted = (others < 0) | (others == faces[:, None])
        return (np.ma.median(np.ma.array(products, mask=uncounted), axis=1).filled(np.nan) - middle) / deviation

    nearest = nearest_people(rows.take(asked), rows, people, "cosine", 2).index
    nearest = np.where(people[nearest[:, 0]] == people[asked], nearest[:, 1], nearest[:, 0])
    return (
        _Likeness(likeness(asked, people[asked]), likeness(asked, people[nearest])),
        _Likeness(likeness(nearest, people[nearest]), likeness(nearest, people[asked])),
    )
