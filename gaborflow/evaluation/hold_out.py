"""A fit's threshold and its hold-out, from the same fit repeated on parts of its faces.

Distances inside a training set are far too small to calibrate on, so each fold measures people whom it never saw.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.doubts import doubtful
from gaborflow.evaluation.folds import REFIT_LIMIT, Fold, plan_folds
from gaborflow.fitting import FAIR_SHARE, Faces, Fit, compacted
from gaborflow.labels import hash_of, turns
from gaborflow.numerics.engine import SERIAL, Engine
from gaborflow.recipe import load_recipe
from gaborflow.search.gallery import Gallery
from gaborflow.search.thresholds import Calibration, HoldOut, Tail, rivals

EXPONENT = 0.5  # a person with n images counts as √n rivals
MOST_PAIRS = 20_000  # kept from a fold
FEWEST_DISTANCES = 4
MOST_AMONG = 750  # strangers who are compared with one another
# Where no stranger can be left out, one in a hundred is assumed to come within these of a person with five images.
# They were measured on ORL, Yale, Yale B, UMIST and LFW, and are the nearest of the five, less a margin.
DETAIL_DISTANCES, DETAIL_POWER = (0.3, 0.54), 25  # for the default's features, compared without learning
TIMES_OWN = 1.25  # the usual distance within a person, which picks a distance in that range
OWN_DISTANCE, OWN_POWER = 0.8, 12  # for any other, in units of the usual distance within a person


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    hold_out: HoldOut | None  # None where no image can be held out


class _Outcome(NamedTuple):
    """One fold's. Distances are in units of its gallery's spread."""

    probes: np.ndarray  # row numbers
    right: np.ndarray
    distances: np.ndarray
    strangers: Tail  # to the gallery
    outsiders: Tail  # of the background, likewise
    unseen: Tail  # both, to the nearest of one another
    pairs: Tail


def set_aside(background: Faces) -> tuple[Faces, Faces | None]:
    """A background's faces to fit on, and those of about a sixth of its people, who are kept to be strangers."""
    hashes = np.array([hash_of(label) for label in background.labels], np.uint64)[background.people]
    fair = turns(background.people, background.pictures) < FAIR_SHARE
    kept = np.flatnonzero(fair & (hashes % 6 == 0))
    if not 0 < len(kept) < fair.sum():
        return background, None
    outsiders = background.select(kept)
    return background.select(np.flatnonzero(fair & (hashes % 6 > 0))), outsiders.select(outsiders.sample(1500, each=1))


def calibrate(fit: Fit, outsiders: Faces | None = None, engine: Engine = SERIAL) -> Calibrated:
    """Each fold is a task of `engine`, which suits faces that are held in memory. `outsiders` are more strangers."""
    faces = fit.faces
    hashes = np.array([hash_of(label) for label in faces.labels], np.uint64)[faces.people]
    folds = _with_true_strangers(fit, plan_folds(faces.people, hashes, faces.pictures))
    if outsiders and not folds:  # even one image of one person can be probed with these
        folds = [Fold(np.arange(len(faces)), np.arange(0), np.arange(0))]
    tasks = list(zip(folds, _shared_out(outsiders, folds), strict=True))

    # Among fewer people than components, PCA learns the strangers' own directions, and they look too far away.
    large = len(faces) > REFIT_LIMIT and len(faces.labels) > fit.recipe.pca.components
    if large or fit.background_leads:
        outcomes = list(map(partial(_run, fit, True), tasks))
    else:
        features = faces.features if fit.background else compacted([fit.recipe], faces.features, len(folds))
        background = fit.background
        if engine is not SERIAL:
            features = features.kept(engine)
            background = background and replace(background, features=background.features.on(SERIAL))
        portable = Fit(fit.recipe, replace(faces, features=features), background, fit.learns)
        portable.misfiled = fit.misfiled
        outcomes = list(engine.map(partial(_run, portable, False), tasks))
    done = [outcome for outcome in outcomes if outcome]
    calibration = _measured(fit, done) or _assumed(fit)
    return Calibrated(calibration, _hold_out(fit, calibration, done))


def _with_true_strangers(fit: Fit, folds: list[Fold]) -> list[Fold]:
    asked = np.unique(np.concatenate([np.arange(0), *(fold.strangers for fold in folds)]))
    if not len(asked):
        return folds
    known = np.unique(np.concatenate([asked, *(fold.gallery for fold in folds)]))
    faces = fit.faces.select(known)
    false = asked[doubtful(fit.reduced.select(known), faces.people, faces.pictures, np.searchsorted(known, asked))]
    return [replace(fold, strangers=np.setdiff1d(fold.strangers, false)) for fold in folds]


def _shared_out(outsiders: Faces | None, folds: list[Fold]) -> list[Faces | None]:
    """Some of the people for each fold that has a gallery worth probing."""
    shares: list[Faces | None] = [None] * len(folds)
    takers = [n for n, fold in enumerate(folds) if not fold.among_strangers_only]
    for turn, number in enumerate(takers):
        if outsiders and len(rows := np.flatnonzero(outsiders.people % len(takers) == turn)):
            shares[number] = replace(outsiders, features=outsiders.features.on(SERIAL)).select(rows)
    return shares


def _run(whole: Fit, share_pca: bool, task: tuple[Fold, Faces | None]) -> _Outcome | None:
    fold, outsiders = task
    method = whole.recipe.projection.model_copy(update={"components": None})
    fit = whole.on(fold.gallery, share_pca)
    try:
        if not fit.background:
            method.check(fit.faces.people)
        gallery = fit.gallery
    except InputError:  # too little is left of a tiny set for this method
        return None
    faces, known = whole.faces, whole.faces.people[fold.gallery]
    probes = fold.probes[: 0 if fold.among_strangers_only else None]
    views_of = partial(fit.views_within, whole) if share_pca else partial(fit.views_of, faces.features)
    rows, distances = gallery.search(views_of(probes), top=1)
    right = known[rows[:, 0]] == faces.people[probes]

    strangers, people = views_of(fold.strangers), faces.people[fold.strangers]
    to_gallery = _tail(gallery, strangers[:, : 0 if fold.among_strangers_only else None], people)
    from_outside = _tail(gallery, strangers[:, :0], people)
    if outsiders:
        embedded = fit.views_of(outsiders.features, np.arange(len(outsiders)))
        from_outside = _tail(gallery, embedded, outsiders.people)
        if len(faces.labels) < 3:
            strangers, people = embedded[:, :MOST_AMONG], outsiders.people[:MOST_AMONG]
    return _Outcome(
        probes, right, distances[:, 0] / gallery.spread, to_gallery, from_outside, *_among(gallery, strangers, people)
    )


def _tail(gallery: Gallery, strangers: np.ndarray, people: np.ndarray) -> Tail:
    distances = gallery.search(strangers, top=1).distances[:, 0] / gallery.spread
    return Tail(
        distances, np.array(rivals(gallery.people, EXPONENT)), np.array(len(np.unique(people[: len(distances)])))
    )


def _among(gallery: Gallery, strangers: np.ndarray, people: np.ndarray) -> tuple[Tail, Tail]:
    """How near people outside the fit come to one another: to the nearest if all were enrolled, and in single pairs."""
    everyone, people = np.unique(people, return_inverse=True)
    if (count := len(everyone)) < 2:
        return (Tail(np.empty(0), np.array(1.0), np.array(0)),) * 2
    to_people = gallery.enrolled_alone(strangers[0], people).table(strangers)[0] / gallery.spread
    to_people[np.arange(len(people)), people] = np.inf
    unseen = Tail(to_people.min(axis=1), np.array(rivals(people, EXPONENT) * (count - 1) / count), np.array(count))
    pairs = gallery.among(strangers)[np.triu(people[:, None] != people)] / gallery.spread
    return unseen, Tail(pairs[:: len(pairs) // MOST_PAIRS + 1], np.array(1.0), np.array(count))


def _pooled(tails: list[Tail], most_people: int) -> Tail | None:
    distances = np.sort(np.concatenate([[], *(tail.distances for tail in tails)]))
    if len(distances) < FEWEST_DISTANCES:
        return None
    chances = sum(tail.rivals * len(tail.distances) for tail in tails) / len(distances)
    return Tail(distances, np.array(chances), np.array(min(sum(tail.people for tail in tails), most_people)))


def _measured(fit: Fit, done: list[_Outcome]) -> Calibration | None:
    people = len(fit.faces.labels)
    # With three people a fold has two, which tell so little that all three strangers count as one.
    fitted = _pooled([each.strangers for each in done], people if people > 3 else 1)
    outside = _pooled([each.outsiders for each in done], 10**9)
    if fitted and outside:  # strangers from the gallery's own camera may come nearer than the background's do
        nearer = min(1, np.quantile(fitted.distances, 0.25) / np.quantile(outside.distances, 0.25))
        fitted = _pooled([fitted, replace(outside, distances=nearer * outside.distances)], 10**9)
    most = people if people > 2 else 10**9
    unseen, pairs = _pooled([each.unseen for each in done], most), _pooled([each.pairs for each in done], most)
    if not (fitted := fitted or outside):
        return None
    return Calibration(fitted, unseen or fitted, pairs or fitted, np.array(EXPONENT), np.array(fit.gallery.spread))


def _assumed(fit: Fit) -> Calibration:
    """For a set that is too small to leave anyone out of."""
    sample = fit.teachers.sample(256)
    rows, people = fit.gallery.rows.take(fit.teaching[sample]), fit.teachers.people[sample]
    distances = fit.gallery.among(rows[None])
    np.fill_diagonal(distances, np.inf)
    own = np.where(people[:, None] == people, distances, np.inf)

    if not fit.learns and fit.recipe.features == load_recipe().features:
        # Where one person's images are all very alike, as in a studio, different people's are more alike too.
        distance, power = float(np.clip(TIMES_OWN * _median(own, np.inf), *DETAIL_DISTANCES)), DETAIL_POWER
    else:
        usual = _median(own.min(axis=1), float(distances.min()) / 2)
        distance, power = OWN_DISTANCE * max(usual, 1e-3) if np.isfinite(usual) else 1e-3, OWN_POWER
    tail = Tail.assumed(distance, power, 5**EXPONENT)
    return Calibration(tail, tail, tail, np.array(EXPONENT), np.array(1.0))


def _median(distances: np.ndarray, otherwise: float) -> float:
    """Of those that are finite."""
    return float(np.median(distances[np.isfinite(distances)])) if np.isfinite(distances).any() else otherwise


def _hold_out(fit: Fit, calibration: Calibration, done: list[_Outcome]) -> HoldOut | None:
    if not sum(len(each.probes) for each in done):
        return None
    probes, right, distances = (np.concatenate(column) for column in list(zip(*done, strict=True))[:3])
    rate, people = fit.recipe.match.false_accept, fit.faces.people
    threshold = (
        calibration.gallery_threshold(rate, people, people[:0], bool(fit.gallery.cohort)) if rate < 1 else np.inf
    )
    return HoldOut(fit.faces.images.keys[probes], right, right & (distances * fit.gallery.spread <= threshold))
