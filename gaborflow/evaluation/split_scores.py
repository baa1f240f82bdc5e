"""Scoring recipes on one split. Nothing is fitted on a probe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gaborflow.evaluation.protocols import Split
from gaborflow.fitting import Reduction, fit_basis, fit_projection, for_distance
from gaborflow.maps import Chain
from gaborflow.numerics.engine import SERIAL, spans
from gaborflow.recipe import Recipe
from gaborflow.rows import Rows
from gaborflow.search.matching import Matching
from gaborflow.search.neighbours import distances_to_people

MOST_IMPOSTORS = 500_000  # the impostor distances kept from one split
PROBE_BATCH = 512


class Trial(NamedTuple):
    """One recipe on one split. For pairs, `rank` and `match` are empty, and the last three are by kind of pair."""

    probes: np.ndarray  # as in the split
    rank: np.ndarray  # (P,) of each probe's person
    match: np.ndarray  # (P,) the row of the nearest gallery image
    distance: np.ndarray  # (P,) to it
    genuine: np.ndarray  # (P,) to the probe's own person, or inf if they are not in the gallery
    impostor: np.ndarray  # from probes to other people
    sketch: np.ndarray  # (n, k) the first probes' embeddings if asked for, and otherwise no rows


@dataclass(frozen=True)
class _Fitted:
    pca: Chain
    projection: Chain
    matching: Matching
    gallery: Rows


def run_split(
    recipes: Sequence[Recipe], features: Rows, people: np.ndarray, split: Split, sketch: bool = False
) -> list[Trial]:
    """Score recipes that share their features. Each distinct PCA and projection is fitted once."""
    fits = list(_fit_all(recipes, features.select(split.gallery), people[split.gallery]))
    task = partial(_score_batch, fits, features.on(SERIAL), people, split, sketch)
    batches = features.engine.map(task, spans(len(split.probes), min(PROBE_BATCH, 2**24 // (people.max() + 1))))
    return [Trial(*map(np.concatenate, zip(*parts, strict=True))) for parts in zip(*batches, strict=True)]


def _fit_all(recipes: Sequence[Recipe], training: Rows, people: np.ndarray) -> Iterator[_Fitted]:
    reductions: dict[object, Reduction] = {}
    projections: dict[object, Chain] = {}
    for recipe in recipes:
        key, widest = _reduction_key(recipe), _widest(recipe, recipes)
        if key not in reductions:
            reductions[key] = Reduction.of(fit_basis(recipe, training), training)
        reduction = reductions[key]
        if (key, widest.projection) not in projections:
            projections[key, widest.projection] = fit_projection(widest, reduction, people)
        projection = projections[key, widest.projection]
        if widest is not recipe:
            projection += Chain((partial(_first_columns, recipe.projection.components),))
        projection = for_distance(recipe, projection, reduction.rows)
        yield _Fitted(reduction.chain, projection, recipe.matching, reduction.rows.apply(projection).on(SERIAL))


def _first_columns(count: int | None, rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows[:, :count])


def _reduction_key(recipe: Recipe) -> object:
    return recipe.mirror, recipe.registration, recipe.reduces and recipe.pca


def _widest(recipe: Recipe, recipes: Sequence[Recipe]) -> Recipe:
    """The recipe of a dimension sweep whose fit holds this one's as its leading columns."""

    def family(other: Recipe) -> object:
        return _reduction_key(other), other.projection.model_copy(update={"components": None})

    if not (recipe.projection.nested and recipe.projection.components):
        return recipe
    return max(
        (other for other in recipes if family(other) == family(recipe)), key=lambda r: r.projection.components or 0
    )


def _score_batch(
    fits: list[_Fitted], features: Rows, people: np.ndarray, split: Split, sketch: bool, span: slice
) -> list[Trial]:
    values, trials = features.take(split.probes[span].ravel()), []
    reduced: dict[int, np.ndarray] = {}
    for fit in fits:
        if id(fit.pca) not in reduced:
            reduced[id(fit.pca)] = fit.pca.views(values)
        views = fit.matching.finish(fit.projection(reduced[id(fit.pca)]))
        kept = views[0, : len(values) if sketch and span.start == 0 else 0].copy()
        if split.same is None:
            trials.append(_identify(views, fit, people, split, span, kept))
        else:
            distance, same, nothing = (
                fit.matching.between(views[:, 0::2], views[:, 1::2]),
                split.same[span],
                np.empty(0, int),
            )
            trials.append(
                Trial(split.probes[span], nothing, nothing, distance, distance[same], distance[~same], kept[:0])
            )
    return trials


def _identify(
    views: np.ndarray, fit: _Fitted, people: np.ndarray, split: Split, span: slice, sketch: np.ndarray
) -> Trial:
    truth, known, count = people[split.probes[span]], people[split.gallery], people.max() + 1
    table, match = distances_to_people(views, fit.gallery, known, fit.matching.metric, count)
    distance, genuine = table.min(axis=1), table[np.arange(len(truth)), truth]
    # A tie counts against the probe, unless the matcher itself broke it in the probe's favour.
    rank = np.where(known[match] == truth, 1, np.sum(table <= genuine[:, None], axis=1))
    table[np.arange(len(truth)), truth] = np.inf
    impostor = table[np.isfinite(table)]
    if (share := MOST_IMPOSTORS / (len(split.probes) * count)) < 1:
        impostor = np.random.default_rng(span.start).choice(impostor, int(share * len(impostor)), replace=False)
    return Trial(split.probes[span], rank, split.gallery[match], distance, genuine, impostor, sketch)
