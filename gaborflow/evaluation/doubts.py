"""Faces that would not be true strangers if their person were left out, since they also stand under another label.

A misfiled photograph, or one person under two names, would teach the threshold that strangers come very near.
"""

import numpy as np

from gaborflow.labels import turns
from gaborflow.numerics.engine import SERIAL, spans
from gaborflow.rows import Rows
from gaborflow.search.distances import unit
from gaborflow.search.neighbours import nearest_people

COMPARED = 6  # images of each person
AS_LIKE = 0.7  # of a face's likeness to its own person, from which it is as like another
UNUSUAL, EXTREME = 2.5, 6.0  # deviations from the likeness of different people


def doubtful(rows: Rows, people: np.ndarray, pictures: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each row number in `asked`, whether it and the nearest face of another label seem to be one person.

    The rows must not have been fitted to the labels, which would hide the fault.
    """
    rows = rows.on(SERIAL)
    sample = np.unique(np.linspace(0, len(rows) - 1, 300).astype(int))
    mean = rows.take(sample).mean(axis=0)
    rows = rows.lazily(lambda chunk: unit(chunk - mean), rows.width)
    usual = (rows.take(sample) @ rows.take(sample).T)[people[sample][:, None] != people[sample]]
    if not len(usual):
        return np.zeros(len(asked), bool)
    middle = np.median(usual)
    deviation = 1.4826 * np.median(np.abs(usual - middle)) + 1e-9

    places, images = turns(people, pictures), np.full((people.max() + 1, COMPARED), -1)
    images[people[places < COMPARED], places[places < COMPARED]] = np.flatnonzero(places < COMPARED)

    def likeness(faces: np.ndarray, persons: np.ndarray) -> np.ndarray:
        """In deviations, to the median of each person's other images, or NaN if there is none."""
        others = images[persons]
        counted = (others >= 0) & (others != faces[:, None])
        products = np.einsum("nd,nkd->nk", rows.take(faces), rows.take(np.maximum(others, 0)))
        return (np.ma.median(np.ma.array(products, mask=~counted), axis=1).filled(np.nan) - middle) / deviation

    def belongs_to(faces: np.ndarray, persons: np.ndarray) -> np.ndarray:
        own, other = likeness(faces, people[faces]), likeness(faces, persons)
        return (other > EXTREME) & np.isnan(own) | (other > UNUSUAL) & (other > AS_LIKE * own)

    nearest = nearest_people(rows.take(asked), rows, people, "cosine", 2).index
    nearest = np.where(people[nearest[:, 0]] == people[asked], nearest[:, 1], nearest[:, 0])
    batches = [(asked[span], nearest[span]) for span in spans(len(asked), 2**22 // rows.width)]
    return np.concatenate([belongs_to(a, people[b]) | belongs_to(b, people[a]) for a, b in batches])
