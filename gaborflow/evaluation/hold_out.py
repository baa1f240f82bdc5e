"""Validation and calibration, from the same fits on part of the training set.

Each fold leaves out a fifth of the people, as strangers, and a fifth of the other people's images, as probes.
Both are chosen by hash, so they stay the same from night to night, and identical pictures stay together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.protocols import turns
from gaborflow.fitting import Reduction, fit_basis, fit_projection, for_distance, renumber
from gaborflow.maps import Chain
from gaborflow.numerics.engine import SERIAL, Engine, spans
from gaborflow.recipe import Recipe
from gaborflow.rows import Rows
from gaborflow.search.distances import Metric
from gaborflow.search.matching import Matching
from gaborflow.search.neighbours import distances_to_people, nearest_in_rows
from gaborflow.search.thresholds import Calibration, HoldOut, Tail, spread

FOLDS = 5
FEWEST_PEOPLE = 10  # with fewer, none is left out and there is no threshold
ENOUGH_PEOPLE, ENOUGH_IMAGES = 25, 400  # strangers, after which no more folds are fitted
MOST_WORK = 4000  # images times folds, after which FEWEST_PEOPLE strangers will do
MOST_PROBES = 750  # of each kind, in a fold
MOST_PAIRS = 20_000  # kept from a fold
REFIT_LIMIT = 10_000  # up to this many images, a fold refits everything on all that it does not leave out


@dataclass(frozen=True)
class Score:
    """Rank-1 on held-out probes."""

    right: int
    probes: int

    @property
    def percent(self) -> float:
        return 100 * self.right / self.probes

    @property
    def variance(self) -> float:
        """Of `percent`."""
        return self.percent * (100 - self.percent) / self.probes


@dataclass(frozen=True)
class Audit:
    score: Score | None  # None where no image can be held out
    calibration: Calibration | None  # None where too few people can
    hold_out: HoldOut | None = None


@dataclass(frozen=True)
class Fold:
    """Ascending row numbers."""

    gallery: np.ndarray
    probes: np.ndarray
    strangers: np.ndarray


@dataclass(frozen=True)
class _Outcome:
    right: np.ndarray
    distance: np.ndarray
    probes: np.ndarray
    tails: tuple[Tail, Tail, Tail] | None


def plan_folds(people: np.ndarray, person_hash: np.ndarray, picture_hash: np.ndarray) -> list[Fold]:
    """As many folds as give enough strangers. The hashes are integers, one for each row."""
    leave_out = people.max() + 1 >= FEWEST_PEOPLE
    most = max(REFIT_LIMIT, len(people) // 5)  # a larger set's folds are samples, and thresholds are scaled up
    folds: list[Fold] = []
    for number in range(FOLDS):
        strange = (person_hash % FOLDS == number) & leave_out
        held = picture_hash % FOLDS == number
        others = np.flatnonzero(~strange & ~held)
        sample = others[_sample(people[others], person_hash[others], picture_hash[others], most)]
        held &= np.isin(people, people[sample])
        probes = np.sort(np.flatnonzero(held)[np.argsort(picture_hash[held], kind="stable")[:MOST_PROBES]])
        rest = np.flatnonzero(~strange & ~np.isin(picture_hash, picture_hash[probes]))
        gallery = rest if len(rest) <= most else sample
        strangers = np.flatnonzero(strange & ~np.isin(picture_hash, picture_hash[gallery]))
        varied = np.lexsort((picture_hash[strangers], turns(people[strangers], picture_hash[strangers])))
        strangers = np.sort(strangers[varied[:MOST_PROBES]])  # one image of each in turn, so that nobody dominates
        if len(gallery) > 1 and len(probes) + len(strangers):
            folds.append(Fold(gallery, probes, strangers))
        left_out = np.concatenate([people[:0], *(people[fold.strangers] for fold in folds)])
        people_out, work = len(np.unique(left_out)), len(folds) * len(people)
        enough = people_out >= ENOUGH_PEOPLE and len(left_out) >= ENOUGH_IMAGES
        if enough or (work >= MOST_WORK and (people_out >= FEWEST_PEOPLE or not leave_out)):
            break
    return folds


def _sample(people: np.ndarray, person_hash: np.ndarray, picture_hash: np.ndarray, count: int) -> np.ndarray:
    """`count` positions, taken eight images of a person at a time so that the classes keep their shape."""
    return np.sort(np.lexsort((person_hash, turns(people, picture_hash) // 8))[:count])


def audit(
    recipe: Recipe,
    features: Rows,
    reduction: Callable[[], Reduction],
    people: np.ndarray,
    keys: np.ndarray,
    folds: list[Fold],
    engine: Engine,
) -> Audit:
    """Each fold is a task of `engine`, and is refitted whole unless it can keep `reduction`'s PCA.

    That takes many images, and more people than components: among fewer, PCA learns the strangers' own
    directions, and they look farther away than real ones will.
    """
    shared = reduction() if len(features) > REFIT_LIMIT and people.max() >= recipe.pca.components else None
    outcomes = engine.map(partial(_run, recipe, features, people, shared), folds)
    done = [outcome for outcome in outcomes if outcome]
    right = np.concatenate([[], *(outcome.right for outcome in done)])
    tails = [_pooled(kind) for kind in zip(*(outcome.tails for outcome in done if outcome.tails), strict=True)]
    enough = tails and min(len(tail.distances) for tail in tails) >= 4
    calibration = Calibration(*tails) if enough else None
    if not len(right):
        return Audit(None, calibration)
    distance, probes = (np.concatenate([getattr(each, name) for each in done]) for name in ("distance", "probes"))
    rate = recipe.match.false_accept
    threshold = calibration.gallery_threshold(rate, len(people), 0) if calibration and rate < 1 else np.inf
    hold_out = HoldOut(keys[probes], right > 0, (right > 0) & (distance <= threshold))
    return Audit(Score(int(right.sum()), len(right)), calibration, hold_out)


def _pooled(tails: tuple[Tail, ...]) -> Tail:
    distances = np.sort(np.concatenate([tail.distances for tail in tails]))
    rivals = sum(tail.rivals * len(tail.distances) for tail in tails) / max(len(distances), 1)
    return Tail(distances, np.array(rivals), np.array(sum(tail.people for tail in tails)))


def _run(recipe: Recipe, features: Rows, people: np.ndarray, shared: Reduction | None, fold: Fold) -> _Outcome | None:
    matching, known, count = recipe.matching, people[fold.gallery], len(fold.probes)
    try:
        recipe.projection.model_copy(update={"components": None}).check(renumber(known))
        if shared:
            reduction = Reduction(shared.chain, shared.rows.select(fold.gallery))
        else:
            reduction = Reduction.of(fit_basis(recipe, training := features.select(fold.gallery)), training)
        projection = for_distance(recipe, fit_projection(recipe, reduction, known), reduction.rows)
    except InputError:  # too little is left of a tiny set for this method
        return None
    queries = np.concatenate([fold.probes, fold.strangers])
    embed = partial(_embed, matching, reduction.chain + projection, features.on(SERIAL))
    batches = [queries[span] for span in spans(len(queries), 256)]
    views = np.concatenate(list(features.engine.map(embed, batches)), axis=1)
    gallery = reduction.rows.lazily(projection, views.shape[-1])
    index, distance = nearest_in_rows(views, gallery, matching.metric)
    right = known[index[:count]] == people[fold.probes]
    if not len(fold.strangers):
        return _Outcome(right, np.zeros(count), fold.probes, None)
    unit = spread(gallery, known, matching.metric)
    unseen, pairs = _among_strangers(views[:, count:], people[fold.strangers], matching.metric, unit)
    tails = Tail(distance[count:] / unit, np.array(len(gallery)), unseen.people), unseen, pairs
    return _Outcome(right, distance[:count] / unit, fold.probes, tails)


def _embed(matching: Matching, embedding: Chain, features: Rows, index: np.ndarray) -> np.ndarray:
    return matching.embed(embedding, features.take(index))


def _among_strangers(views: np.ndarray, people: np.ndarray, metric: Metric, unit: float) -> tuple[Tail, Tail]:
    """How near people outside the fit come to one another: to the nearest of them all, and in single pairs."""
    between = distances_to_people(views, [views[0]], np.arange(len(people)), metric, len(people))[0] / unit
    apart, count = people[:, None] != people, np.array(len(np.unique(people)))
    nearest = np.where(apart, between, np.inf).min(axis=1)
    pairs = np.minimum(between, between.T)[np.triu(apart)]
    unseen = Tail(nearest[np.isfinite(nearest)], np.array(apart.sum(axis=1).mean()), count)
    return unseen, Tail(pairs[:: len(pairs) // MOST_PAIRS + 1], np.array(1), count)
