"""A recipe's fit, from features to the map that embeds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import get_lapack_funcs

from gaborflow.features.registration import Registration
from gaborflow.maps import Chain, MirroredBasis, Standardise
from gaborflow.numerics.pca import MomentSource, fit_pca
from gaborflow.recipe import Recipe
from gaborflow.rows import Rows


@dataclass(frozen=True)
class Reduction:
    """A training set after PCA, and the maps that took it there. A recipe without PCA has none."""

    chain: Chain
    rows: Rows

    @classmethod
    def of(cls, chain: Chain, features: Rows) -> "Reduction":
        return cls(chain, features.apply(chain) if chain.maps else features)


def compacted(recipes: Sequence[Recipe], features: Rows, fits: int) -> Rows:
    """N wide rows as N coordinates each, where that saves work. It learns nothing: all distances stay as they are.

    PCA cannot tell the difference, so this suits recipes that begin with it and take no other view of a probe.
    """
    plain = all(recipe.reduces and not (recipe.mirror or recipe.registration) for recipe in recipes)
    if fits < 2 or 2 * len(features) > features.width or not plain:
        return features
    centred = features.load() - features.mean().astype(features.dtype)
    gram = centred @ centred.T
    cholesky = get_lapack_funcs("pstrf", (gram,))
    factor, order, rank, _ = cholesky(gram, tol=16 * np.finfo(gram.dtype).eps * gram.max(), lower=True)
    return Rows.of(np.tril(factor)[np.argsort(order), : max(rank, 1)])


def fit_registration(recipe: Recipe, features: Rows) -> Chain:
    if not recipe.registration:
        return Chain()
    return Chain((Registration.fit(features, recipe.features.shape, recipe.permutation),))


def fit_basis(
    recipe: Recipe, features: Rows, registration: Chain | None = None, moments: MomentSource | None = None
) -> Chain:
    """The maps from features to principal components. Stored `moments` come with the `registration` of their rows."""
    if not recipe.reduces:
        return Chain()
    registration = registration or fit_registration(recipe, features)
    registered = features.lazily(registration, features.width)
    return registration + Chain((fit_pca(registered, recipe.pca.components, recipe.permutation, moments),))


def fit_projection(recipe: Recipe, reduction: Reduction, people: np.ndarray) -> Chain:
    """The map from reduced rows to the embedding. A person's mirror images count as a class of their own."""
    if not recipe.reduces:
        return Chain()
    rows, people = reduction.rows, renumber(people)
    if isinstance(basis := reduction.chain.maps[-1], MirroredBasis):
        rows += rows.lazily(partial(np.multiply, basis.signs), rows.width)
        people = np.concatenate([people, people + people.max() + 1])
    return Chain((recipe.projection.fit(rows, people),))


def for_distance(recipe: Recipe, projection: Chain, rows: Rows) -> Chain:
    """Finish a projection for the recipe's distance: Mahalanobis cosine is cosine on standardised values."""
    if recipe.match.distance != "mahalanobis-cosine":
        return projection
    mean, square = sum(rows.map(partial(_sums, projection))) / len(rows)  # type: ignore[misc]
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    scale = 1 / np.where(sd > 1e-6 * sd.max(), sd, np.inf)
    return projection + Chain((Standardise(mean.astype(rows.dtype), scale.astype(rows.dtype)),))


def _sums(projection: Chain, chunk: np.ndarray) -> np.ndarray:
    embedded = projection(chunk).astype(np.float64)
    return np.stack([embedded.sum(axis=0), np.square(embedded).sum(axis=0)])


def renumber(people: np.ndarray) -> np.ndarray:
    """Number the people of a subset from 0, without gaps."""
    return np.unique(people, return_inverse=True)[1]
