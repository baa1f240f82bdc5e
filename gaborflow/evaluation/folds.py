"""Which faces each calibrating fit leaves out.

A fold leaves out some people, as strangers, and a fifth of the other people's images, as probes. Both are chosen by
hash, so they stay the same from night to night, and identical pictures stay together.
"""

from dataclasses import dataclass

import numpy as np

from gaborflow.labels import turns

FOLDS = 5
MANY_PEOPLE = 10  # with fewer, each is left out in turn
ENOUGH_PEOPLE, ENOUGH_IMAGES = 25, 400  # strangers, after which no more folds are fitted
MOST_WORK = 4000  # images times folds, after which MANY_PEOPLE strangers will do
MOST_PROBES = 750  # of each kind, in a fold
MOST_OF_ONE = 12  # images of one person, or as many as the median person has: a video must not speak for everyone
REFIT_LIMIT = 10_000  # up to this many images, a fold refits everything on all that it does not leave out


@dataclass(frozen=True)
class Fold:
    """Ascending row numbers."""

    gallery: np.ndarray
    probes: np.ndarray
    strangers: np.ndarray
    among_strangers_only: bool = False  # too few people are left in it to say anything of the gallery


def plan_folds(people: np.ndarray, person_hash: np.ndarray, picture_hash: np.ndarray) -> list[Fold]:
    """As many folds as give enough strangers. The hashes are integers, one for each row."""
    count, nobody = people.max() + 1, np.zeros(len(people), bool)
    if count < MANY_PEOPLE:
        place = np.unique(person_hash, return_inverse=True)[1]
        alone = [(place == n if n < count and count > 2 else nobody, n) for n in range(max(count, FOLDS))]
        folds = [_fold(people, person_hash, picture_hash, strange, n) for strange, n in alone]
        for first in range(count if count > 2 else 0):
            pair = _fold(people, person_hash, picture_hash, (place - first) % count < 2, FOLDS)
            folds.append(Fold(pair.gallery, pair.probes, pair.strangers, among_strangers_only=True))
        return [fold for fold in folds if _is_useful(fold)]

    folds = []
    for number in range(FOLDS):
        if _is_useful(fold := _fold(people, person_hash, picture_hash, person_hash % FOLDS == number, number)):
            folds.append(fold)
        left_out = np.concatenate([people[:0], *(people[fold.strangers] for fold in folds)])
        people_out, work = len(np.unique(left_out)), len(folds) * len(people)
        enough = people_out >= ENOUGH_PEOPLE and len(left_out) >= ENOUGH_IMAGES
        if enough or (work >= MOST_WORK and people_out >= MANY_PEOPLE):
            break
    return folds


def _is_useful(fold: Fold) -> bool:
    return len(fold.gallery) > 1 and len(fold.probes) + len(fold.strangers) > 0


def _fold(
    people: np.ndarray, person_hash: np.ndarray, picture_hash: np.ndarray, strange: np.ndarray, number: int
) -> Fold:
    most = max(REFIT_LIMIT, len(people) // 5)  # a larger set's folds are samples, and thresholds are scaled up
    each = max(MOST_OF_ONE, np.median(np.bincount(people)))
    held = picture_hash % FOLDS == number
    others = np.flatnonzero(~strange & ~held)
    by_eights = turns(people[others], picture_hash[others]) // 8  # so that the classes keep their shape
    sample = others[np.sort(np.lexsort((person_hash[others], by_eights))[:most])]

    probes = np.flatnonzero(held & np.isin(people, people[sample]))
    probes = probes[turns(people[probes], picture_hash[probes]) < each]
    probes = np.sort(probes[np.argsort(picture_hash[probes], kind="stable")[:MOST_PROBES]])
    rest = np.flatnonzero(~strange & ~np.isin(picture_hash, picture_hash[probes]))
    gallery = rest if len(rest) <= most else sample

    strangers = np.flatnonzero(strange & ~np.isin(picture_hash, picture_hash[gallery]))
    places = turns(people[strangers], picture_hash[strangers])
    varied = np.lexsort((picture_hash[strangers], places))[: np.sum(places < each)]  # one image of each in turn
    return Fold(gallery, probes, np.sort(strangers[varied[:MOST_PROBES]]))
