"""Scoring recipes on one split. Nothing is fitted on a probe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gaborflow.evaluation.protocols import Split
from gaborflow.fitting import Faces, Fit
from gaborflow.maps import Chain, Columns
from gaborflow.numerics.engine import SERIAL, spans
from gaborflow.recipe import Recipe
from gaborflow.rows import Rows
from gaborflow.search.gallery import Gallery

MOST_IMPOSTORS = 500_000  # the impostor distances kept from one split
PROBE_BATCH = 512


class Trial(NamedTuple):
    """One recipe on one split. For pairs, `rank` and `match` are empty, and the distances are by kind of pair."""

    probes: np.ndarray  # as in the split
    rank: np.ndarray  # (P,) of each probe's person
    match: np.ndarray  # (P,) the row of the nearest gallery image
    distance: np.ndarray  # (P,) to it
    genuine: np.ndarray  # (P,) to the probe's own person, or inf if they are not in the gallery
    impostor: np.ndarray  # from probes to other people
    sketch: np.ndarray  # (n, k) the first probes' embeddings if asked for, and otherwise no rows


@dataclass(frozen=True)
class _Fitted:
    embedding: Chain
    gallery: Gallery


def run_split(
    recipes: Sequence[Recipe], faces: Faces, split: Split, background: Faces | None = None, sketch: bool = False
) -> list[Trial]:
    """Score recipes that share their features. Each distinct PCA and projection is fitted once."""
    if not len(split.probes):  # a fold of pairs that all lack a face
        return [_of_pairs(split.probes, np.empty(0), np.empty(0, bool), np.empty((0, 0)))] * len(recipes)
    training = faces.select(split.gallery)
    fits = [_Fitted(fit.embedding, fit.gallery.on_one_core()) for fit in _fit_all(recipes, training, background)]
    task = partial(_score_batch, fits, faces.features.on(SERIAL), faces.people, split, sketch)
    batches = faces.features.engine.map(task, spans(len(split.probes), min(PROBE_BATCH, 2**24 // len(faces.labels))))
    return [Trial(*map(np.concatenate, zip(*parts, strict=True))) for parts in zip(*batches, strict=True)]


def _fit_all(recipes: Sequence[Recipe], training: Faces, background: Faces | None) -> Iterator[Fit]:
    with_pca: dict[object, Fit] = {}
    with_projection: dict[object, Fit] = {}
    for recipe in recipes:
        fit, widest = Fit.of(recipe, training, background), _widest(recipe, recipes)
        key = _pca_key(recipe), fit.learns
        source = with_projection.setdefault((key, widest.projection), Fit.of(widest, training, background))
        for each in (source, fit):
            each.share_pca(with_pca.setdefault(key, source))
        fit.projection = source.projection
        if widest is not recipe and fit.reduces:
            fit.projection += Chain((Columns(np.array([0, recipe.projection.components])),))
        yield fit


def _pca_key(recipe: Recipe) -> object:
    return recipe.mirror, recipe.registration, recipe.balance, recipe.reduces and recipe.pca


def _widest(recipe: Recipe, recipes: Sequence[Recipe]) -> Recipe:
    """The recipe of a dimension sweep whose fit holds this one's as its leading columns."""

    def apart_from_size(other: Recipe) -> object:
        return _pca_key(other), other.projection.model_copy(update={"components": None})

    if not (recipe.projection.nested and recipe.projection.components):
        return recipe
    alike = (other for other in recipes if apart_from_size(other) == apart_from_size(recipe))
    return max(alike, key=lambda other: other.projection.components or 0)


def _score_batch(
    fits: list[_Fitted], features: Rows, people: np.ndarray, split: Split, sketch: bool, span: slice
) -> list[Trial]:
    values, trials = features.take(split.probes[span].ravel()), []
    for fit in fits:
        views = fit.embedding.views(values)
        kept = views[0, : len(values) if sketch and span.start == 0 else 0].copy()
        if split.same is None:
            trials.append(_identify(views, fit.gallery, people, split, span, kept))
        else:
            distance = fit.gallery.between(views[:, 0::2], views[:, 1::2])
            trials.append(_of_pairs(split.probes[span], distance, split.same[span], kept))
    return trials


def _of_pairs(pairs: np.ndarray, distance: np.ndarray, same: np.ndarray, sketch: np.ndarray) -> Trial:
    nothing = np.empty(0, int)
    return Trial(pairs, nothing, nothing, distance, distance[same], distance[~same], sketch)


def _identify(
    views: np.ndarray, gallery: Gallery, people: np.ndarray, split: Split, span: slice, sketch: np.ndarray
) -> Trial:
    truth, known = people[split.probes[span]], people[split.gallery]
    table = np.full((len(truth), people.max() + 1), np.inf, np.float32)
    table[:, np.unique(known)], match = gallery.table(views)
    distance, genuine = table.min(axis=1), table[np.arange(len(truth)), truth]
    # A tie counts against the probe, unless the matcher itself broke it in the probe's favour.
    rank = np.where(known[match] == truth, 1, np.maximum(2, np.sum(table <= genuine[:, None], axis=1)))
    table[np.arange(len(truth)), truth] = np.inf
    impostor = table[np.isfinite(table)]
    if (share := MOST_IMPOSTORS / (len(split.probes) * table.shape[1])) < 1:
        impostor = np.random.default_rng(span.start).choice(impostor, int(share * len(impostor)), replace=False)
    return Trial(split.probes[span], rank, split.gallery[match], distance, genuine, impostor, sketch)
