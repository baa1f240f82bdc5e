"""Faces under the wrong label, and people under several.

Each face is compared with the mean of its own label's other faces, and with the means of the other labels. A fit would
hide a wrong label that it had learnt from, so each face is judged by a fit that left it out.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaborflow.cleaning.likeness import Reference, cosines, embedded, likeness, sums_by_person
from gaborflow.cleaning.links import linked_sets
from gaborflow.evaluation.doubts import AS_LIKE, best_by_chance
from gaborflow.fitting import Fit
from gaborflow.labels import turns
from gaborflow.rows import Rows
from gaborflow.search.distances import unit
from gaborflow.search.neighbours import Among, nearest_people, neighbours

NOBODY = -1
MOST_FOLDS, FOLD_FACES = 8, 40_000  # each fold embeds every face, so a larger set gets fewer, down to two
RIVALS = 4  # the labels with the nearest means, of which the most alike is a face's rival
EXACT_PEOPLE = 8192  # up to so many, a face is compared with every label

# These are likenesses.
RECOGNISED = 2.5  # above which a face is like its own label
BEYOND_DOUBT = 4.0  # above which a rival says only that two labels are alike, unless it is three times as high
LEAST_LEAD = 1.7  # of a rival over the face's own label, in a set of up to about sixty people
FAR_BELOW = 4.0  # under nine tenths of the set, at which a face is not its label's even without a rival
ONE_FACE = 3.0  # more is asked of a match that rests on one face, and 1/n of this of one that rests on n


@dataclass(frozen=True)
class Standing:
    """Each face's likeness to its own label and to its rival, as (N,) arrays."""

    own: np.ndarray  # NaN where the label has no other face
    rival: np.ndarray  # the other label that it is most like
    to_rival: np.ndarray

    @property
    def low(self) -> float:
        """The likeness to their own label that nine tenths of the faces exceed."""
        own = self.own[np.isfinite(self.own)]
        return float(np.quantile(own, 0.1)) if len(own) else 0.0

    @property
    def outcast(self) -> np.ndarray:
        """Which faces are far less like their label than the set's hard faces are."""
        return self.own < min(RECOGNISED, self.low - FAR_BELOW)


class Misfit(NamedTuple):
    face: int
    suggested: int  # a label's number, or NOBODY


def standing(fit: Fit) -> Standing:
    """Wrong labels blur the fit and the means, so the faces are judged a second time without the suspects."""
    faces = fit.faces
    if len(faces.labels) < 2:
        return Standing(np.full(len(faces), np.nan), np.full(len(faces), NOBODY), np.full(len(faces), -np.inf))
    first = _standing(fit, np.ones(len(faces), bool))
    suspects = _outshone(first, faces.people)
    suspects &= np.bincount(faces.people, ~suspects)[faces.people] > 1  # each face keeps another to compare with
    return _standing(fit, ~suspects) if suspects.any() else first


def misfits(found: Standing, people: np.ndarray, usable: np.ndarray) -> list[Misfit]:
    """The `usable` faces that do not seem to be of their own label, the surest first."""
    outshone = _outshone(found, people)
    faces = np.flatnonzero(usable & (outshone | found.outcast))
    # The rival of someone who is not in the set is whoever happens to be nearest.
    suggested = np.where(outshone & (found.to_rival > found.low / 2), found.rival, NOBODY)
    faces = faces[np.argsort((found.own - found.to_rival)[faces], kind="stable")]
    return [Misfit(int(face), int(suggested[face])) for face in faces]


def _outshone(found: Standing, people: np.ndarray) -> np.ndarray:
    """A negative likeness says no more than 0 does: true faces in a hard pose have them too."""
    lead = found.to_rival - np.maximum(found.own, 0)
    doubtful = found.own < np.maximum(BEYOND_DOUBT, found.to_rival / 3)
    sizes = np.bincount(people)
    return doubtful & (lead > max(LEAST_LEAD, best_by_chance(len(sizes)) - 1.15) + ONE_FACE / sizes[found.rival])


def second_names(found: Standing, people: np.ndarray, usable: np.ndarray) -> list[list[int]]:
    """Sets of labels that seem to be one person, the surest first.

    Most of one label's `usable` faces have the other as their rival, and are nearly as like it as their own.
    """
    count, sizes = people.max() + 1, np.bincount(people)
    faces = np.flatnonzero(usable & (found.rival != NOBODY))
    pairs, pair_of, votes = np.unique(
        np.column_stack([people[faces], found.rival[faces]]), axis=0, return_inverse=True, return_counts=True
    )
    to_rival = np.bincount(pair_of, found.to_rival[faces]) / votes
    own = np.bincount(pair_of, np.nan_to_num(found.own[faces])) / votes
    lead = to_rival - best_by_chance(count) - ONE_FACE / votes
    linked = (2 * votes > sizes[pairs[:, 0]]) & (lead > 0) & (to_rival > AS_LIKE * own)
    # A label's only face may be like the other label just because a face of that person is misfiled there.
    misfiled = {(each.suggested, people[each.face]) for each in misfits(found, people, usable)}
    linked &= np.array([sizes[first] > 1 or (first, second) not in misfiled for first, second in pairs], bool)
    return linked_sets(pairs[linked], lead[linked], count)


def _standing(fit: Fit, trusted: np.ndarray) -> Standing:
    """Only the faces marked in `trusted` teach the fits and make up the means."""
    faces, people = fit.faces, fit.faces.people
    places = turns(people, faces.pictures)
    count = int(np.clip(FOLD_FACES // len(faces), 2, MOST_FOLDS))
    folds, order = (places + people) % count, np.lexsort((faces.pictures, places))
    others = np.bincount(people, trusted)[people] - trusted
    found = Standing(np.empty(len(faces)), np.empty(len(faces), int), np.empty(len(faces)))
    for fold in np.unique(folds):
        probes, teachers = np.flatnonzero(folds == fold), np.flatnonzero(trusted & (folds != fold))
        rows = embedded(fit, teachers)
        reference = Reference.of(rows, people, order)
        sums = sums_by_person(rows, np.where(trusted, people, len(faces.labels)))[: len(faces.labels)]
        rows = rows[probes]
        found.own[probes], found.rival[probes], found.to_rival[probes] = _compared(
            rows, people[probes], trusted[probes], sums, reference
        )
    found.own[others == 0] = np.nan
    return found


def _compared(
    rows: np.ndarray, people: np.ndarray, counted: np.ndarray, sums: np.ndarray, reference: Reference
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Standing`'s arrays for these rows. `counted` marks those that are part of their label's sum."""
    centres, lengths, each = unit(sums), np.linalg.norm(sums, axis=1)[people], np.arange(len(rows))
    levels, of_centres = reference.levels(rows, people), reference.levels(centres, np.arange(len(centres)))

    to_sum = cosines(rows, each, sums, people)
    without = np.sqrt(np.maximum(lengths**2 + counted * (1 - 2 * to_sum), 1e-6))  # |sum − row|
    own = likeness((to_sum - counted) / without, levels, of_centres[people])

    rivals = _nearest_centres(rows, centres)
    scores = np.column_stack(
        [likeness(cosines(rows, each, centres, column), levels, of_centres[column]) for column in rivals.T]
    )
    scores[(rivals == people[:, None]) | (rivals < 0)] = -np.inf
    best = scores.argmax(axis=1)
    return own, rivals[each, best], scores[each, best]


def _nearest_centres(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    if len(centres) <= EXACT_PEOPLE:
        return nearest_people(rows, [centres], np.arange(len(centres)), "cosine", 1 + RIVALS).index
    sides = np.repeat([0, 1], [len(rows), len(centres)])
    index = neighbours(Rows.of(rows) + Rows.of(centres), 1 + RIVALS, Among.OTHER_PEOPLE, sides).index[: len(rows)]
    return np.where(index < 0, NOBODY, index - len(rows))
