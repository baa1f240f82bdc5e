"""A recipe's fit, from features to an embedding and its gallery.

`Fit` is the one place where the steps are wired. Each is computed when it is first asked for, so a caller that has
it already, from a cache or from another fit, only has to assign it.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import get_lapack_funcs

from gaborflow.evaluation.doubts import misfiled
from gaborflow.features.registration import Registration
from gaborflow.features.summaries import Detail, RowProfile
from gaborflow.labels import turns
from gaborflow.maps import Blend, Chain, Columns, Joined, Linear, MirroredBasis, Standardise
from gaborflow.methods.base import Method, ridged
from gaborflow.methods.whitening import Wccn, whitener
from gaborflow.numerics.engine import spread_over
from gaborflow.numerics.pca import MomentSource, fit_pca, route
from gaborflow.numerics.remainder import WithRemainder
from gaborflow.recipe import FEWEST_PEOPLE, Recipe
from gaborflow.rows import Rows
from gaborflow.search.cohort import Cohort
from gaborflow.search.distances import unit
from gaborflow.search.gallery import Gallery, Images

T = TypeVar("T")

FAIR_SHARE, TIMES_THE_MEDIAN = 24, 4  # with `balance`, the fit takes the larger of these from one person
LARGE_BACKGROUND, TIMES_THE_GALLERY = 1000, 3  # a background of both these sizes has PCA to itself
MOST_JOINED = 6144  # faces whose joined views PCA reads: they are too wide for a covariance
MOST_CHECKED = 3000  # faces among which misfiled ones are looked for
REMAINDER_WEIGHT = 0.5
OUTSIDE_FACES, OUTSIDE_RIDGE = 2000, 2.0
FEWEST_WHITENED, WIDEST_WHITENED = 10, 2048  # people and values: among fewer, whitening takes out who they are
PROFILE_FACES, PROFILE_COMPONENTS = 2000, 256
PROFILE_TELLS = 0.3  # the share of faces that the profile must tell apart by itself, or it only adds noise


@dataclass(frozen=True)
class Faces:
    """Labelled features."""

    features: Rows
    labels: tuple[str, ...]
    people: np.ndarray  # (N,) indices into labels, without gaps
    pictures: np.ndarray  # (N,) a hash of each one's pixels, which makes every choice among them repeatable
    images: Images

    def __len__(self) -> int:
        return len(self.people)

    def select(self, index: np.ndarray) -> "Faces":
        """Those with these ascending numbers."""
        stay, people = np.unique(self.people[index], return_inverse=True)
        labels = tuple(self.labels[person] for person in stay)
        return Faces(self.features.select(index), labels, people, self.pictures[index], self.images[index])

    def sample(self, count: int, each: int = 8) -> np.ndarray:
        """Up to `count` row numbers, taken `each` images of a person at a time so that the classes keep their shape."""
        rank = np.full(len(self.labels), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(rank, self.people, self.pictures * np.uint64(0x9E3779B97F4A7C15))
        sizes = np.minimum(np.bincount(self.people), 2)  # people with several images teach more
        return np.sort(
            np.lexsort((rank[self.people], turns(self.people, self.pictures) // each, -sizes[self.people]))[:count]
        )


class _step(cached_property[T]):
    """Without the lock of Python 3.11's, which all instances share: fits in separate threads would take turns."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


@dataclass
class Fit:
    recipe: Recipe
    faces: Faces
    background: Faces | None = None  # other people, who teach the fit and are not in the gallery
    learns: bool = True  # if not, faces are compared by their registered detail
    _registered: Rows | None = field(default=None, init=False)  # a small set's faces, from `fit_basis` to `reduced`

    @classmethod
    def of(cls, recipe: Recipe, faces: Faces, background: Faces | None = None) -> "Fit":
        people = len(faces.labels) + (len(background.labels) if background else 0)
        return cls(recipe, faces, background, recipe.learns_from(people))

    @property
    def reduces(self) -> bool:
        return self.learns and self.recipe.reduces

    @_step
    def teaching(self) -> np.ndarray:
        """The rows that the fit learns from: a thousand frames of one video must not outweigh everyone else."""
        most = max(FAIR_SHARE, TIMES_THE_MEDIAN * np.median(np.bincount(self.faces.people)))
        if not self.recipe.balance:
            return np.arange(len(self.faces))
        return np.flatnonzero(turns(self.faces.people, self.faces.pictures) < most)

    @property
    def background_leads(self) -> bool:
        """Then PCA does not depend on the gallery, and a nightly run need not repeat it."""
        return len(self.background or ()) >= max(LARGE_BACKGROUND, TIMES_THE_GALLERY * len(self.teaching))

    @_step
    def pca_features(self) -> Rows:
        """What PCA and the registration's template are fitted on."""
        sets = [] if self.background_leads else [self.teachers]
        sets += [self.background] if self.background else []
        share = MOST_JOINED / sum(map(len, sets))
        if self.recipe.views and share < 1:
            sets = [faces.select(faces.sample(max(1, int(share * len(faces))))) for faces in sets]
        return sum((faces.features for faces in sets[1:]), sets[0].features)

    @_step
    def teachers(self) -> Faces:
        return self.faces if len(self.teaching) == len(self.faces) else self.faces.select(self.teaching)

    @_step
    def registration(self) -> Chain:
        """The maps from features to what PCA reads, which is every view but an outside one."""
        views = self.recipe.stored_views
        inside = Chain((Columns(views.bounds[[0, -1]]),) if views.outside else ())
        if not self.recipe.registration:
            return inside
        mean = self.pca_features.mean()[: views.bounds[-1]]
        if (mirror := self.recipe.permutation) is not None:  # then mirroring a face mirrors the result
            mean = (mean + mean[mirror]) / 2
        parts = zip(views.kinds, np.split(mean.astype(np.float32), views.bounds[1:-1]), strict=True)
        maps = tuple(Registration(template.reshape(-1, *kind.shape[-2:])) for kind, template in parts)
        return inside + Chain(maps if len(maps) == 1 else (Joined(views.bounds, maps),))

    def fit_basis(self, moments: MomentSource | None = None) -> Chain:
        """`moments` may supply the covariance's sums from a cache."""
        if not self.reduces:
            return Chain()
        left_out, components = self.recipe.outside.width if self.recipe.outside else 0, self.recipe.pca.components
        registered = self.pca_features.lazily(self.registration, self.pca_features.width - left_out)
        few = route(len(registered), registered.width, components, 1 + self.recipe.mirror) == "gram"
        if few and self.pca_features is self.faces.features:
            registered = self._registered = Rows.of(registered.load())
        return self.registration + Chain((fit_pca(registered, components, self.recipe.permutation, moments),))

    @_step
    def basis(self) -> Chain:
        """The maps from features to principal components."""
        return self.fit_basis()

    @_step
    def reduced(self) -> Rows:
        if not self.reduces:
            return self.faces.features
        basis = self.basis
        registered, self._registered = self._registered, None
        return registered.apply(basis.maps[-1]) if registered else self.faces.features.apply(basis)

    @_step
    def reduced_background(self) -> Rows | None:
        return self.background.features.apply(self.basis) if self.background and self.reduces else None

    @_step
    def misfiled(self) -> np.ndarray:
        """(N,) with `balance`, the faces that plainly show another of the people. A large set is not checked."""
        if not (self.recipe.balance and self.reduces) or len(self.faces) > MOST_CHECKED:
            return np.zeros(len(self.faces), bool)
        return misfiled(self.reduced, self.faces.people, self.faces.pictures)

    @_step
    def projection(self) -> Chain:
        """The map from principal components to the method's space."""
        if not self.reduces:
            return Chain()
        taught = self.teaching[~self.misfiled[self.teaching]]
        rows = self.reduced if len(taught) == len(self.faces) else self.reduced.select(taught)
        people = np.unique(self.faces.people[taught], return_inverse=True)[1]
        if self.background and self.reduced_background:
            rows += self.reduced_background
            people = np.concatenate([people, self.background.people + people.max() + 1])
        return Chain((_project(self.recipe.projection, self.basis, rows, people),))

    @_step
    def _finish(self) -> Chain:
        """The projection, made ready for the recipe's distance: Mahalanobis cosine is cosine on standardised values."""
        if self.recipe.match.distance != "mahalanobis-cosine":
            return self.projection
        mean, square = sum(self.reduced.map(partial(_sums, self.projection))) / len(self.reduced)  # type: ignore[misc]
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        scale = 1 / np.where(sd > 1e-6 * sd.max(), sd, np.inf)
        return self.projection + Chain(
            (Standardise(mean.astype(self.reduced.dtype), scale.astype(self.reduced.dtype)),)
        )

    @_step
    def embedding(self) -> Chain:
        """The maps from features to what the gallery compares."""
        if not self.learns:
            main = self.recipe.features
            if not main.has_grid:
                return Chain((Columns(np.array([0, main.width])),))
            template = self.teachers.features.mean()[: main.width].astype(np.float32).reshape(-1, *main.shape[-2:])
            return Chain((Columns(np.array([0, main.width])), Detail(template)))
        return self._with_other_views(self._with_remainder or (self.basis + self._finish).fused())

    def _with_other_views(self, main: Chain, first_column: int = 0) -> Chain:
        """Blended with the profile and the outside view, if any. They read the features from `first_column` on."""
        others = [self._profile] if self._profile else []
        if self.recipe.outside:
            others.append((self._outside, self.recipe.match.outside))
        features = Chain((Columns(np.array([first_column, first_column + self.faces.features.width])),))
        for other, weight in others:
            main = _blended(main, features + other if first_column else other, weight)
        return main

    @_step
    def _outside(self) -> Chain:
        """The outside view, centred and gently whitened, which takes out what many faces share. It reads no labels."""
        views, count = self.recipe.stored_views, len(self.pca_features)
        columns = Columns(np.array([views.bounds[-1], views.width]))
        sample = self.pca_features.select(spread_over(count, OUTSIDE_FACES))
        rows = np.concatenate(list(sample.map(columns)))
        mean = rows.mean(axis=0)
        centred = (rows - mean).astype(np.float64)
        people = len(self.faces.labels) + (len(self.background.labels) if self.background else 0)
        if people < FEWEST_WHITENED or len(mean) > WIDEST_WHITENED or not centred.any():
            return Chain((columns, Standardise(mean, np.ones_like(mean))))
        matrix = whitener(ridged(centred.T @ centred / len(rows), OUTSIDE_RIDGE))
        return Chain((columns, Linear(mean, matrix.astype(np.float32))))

    @_step
    def _with_remainder(self) -> Chain | None:
        method, small = self.recipe.projection, len(self.pca_features) < self.recipe.pca.components
        if not (small and self.recipe.normalises and isinstance(method, Wccn) and method.components is None):
            return None
        *registration, basis = self.basis.maps
        (projection,) = self.projection.maps
        if not (isinstance(basis, MirroredBasis) and isinstance(projection, Linear)):
            return None
        return Chain((*registration, WithRemainder.of(basis, projection, REMAINDER_WEIGHT)))

    @_step
    def _profile(self) -> tuple[Chain, float] | None:
        """The coarse view that bears a turned head, and its weight. It counts as far as it tells these people apart."""
        if not (self.recipe.match.profile and self.recipe.normalises and self.recipe.mirror):
            return None
        main, faces = self.recipe.features, self.faces.select(self.faces.sample(PROFILE_FACES))
        profile = RowProfile(np.array([main.width // np.prod(main.shape[-2:]), *main.shape[-2:]]))
        chain = Chain((Columns(np.array([0, main.width])), profile))
        if len(faces.labels) < FEWEST_PEOPLE or len(faces.labels) == len(faces):
            return None
        rows = np.concatenate(list(faces.features.map(chain)))
        if (share := _told_apart(rows, faces.people)) < PROFILE_TELLS:
            return None
        weight = self.recipe.match.profile * share**2
        basis = Chain((fit_pca(Rows.of(rows), PROFILE_COMPONENTS, profile.mirror(main.mirror())),))
        return chain + basis + Chain((_project(Wccn(), basis, Rows.of(basis(rows)), faces.people),)), weight

    @_step
    def gallery(self) -> Gallery:
        if not self.learns or self._with_remainder:
            rows = self.faces.features.apply(self.embedding)
        elif self._profile or self.recipe.outside:  # the principal components need not be computed again
            main = Chain((Columns(np.array([0, self.reduced.width])),)) + self._finish
            rows = self.reduced.beside(self.faces.features).apply(self._with_other_views(main, self.reduced.width))
        else:
            rows = self.reduced.apply(self._finish) if self._finish.maps else self.reduced
        faces = self.faces
        images = replace(faces.images, misfiled=self.misfiled)
        gallery = Gallery(rows, faces.labels, faces.people, images, len(faces), self.recipe.match.metric)
        return gallery.with_cohort(self._background_cohort()) if self.learns and self.recipe.normalises else gallery

    def _background_cohort(self) -> Cohort | None:
        if not (faces := self.background):
            return None
        return Cohort.sampled(faces.features.lazily(self.embedding, self._width), -1 - faces.people, faces.pictures)

    @property
    def _width(self) -> int:
        return self.embedding(self.faces.features.take(np.arange(1))).shape[1]

    def share_pca(self, other: "Fit") -> None:
        """Take the principal components of a fit on the same faces."""
        self.basis, self.reduced, self.reduced_background = other.basis, other.reduced, other.reduced_background

    def on(self, index: np.ndarray, share_pca: bool) -> "Fit":
        """The same fit on some of the faces."""
        fit = replace(self, faces=self.faces.select(index))
        fit.misfiled = self.misfiled[index]
        if share_pca:
            fit.basis, fit.reduced = self.basis, self.reduced.select(index)
            fit.reduced_background = self.reduced_background
        return fit


def _project(method: Method, basis: Chain, rows: Rows, people: np.ndarray) -> Linear:
    if isinstance(last := basis.maps[-1], MirroredBasis):
        return method.fit_with_mirrors(rows, people, last.signs)  # type: ignore[return-value]
    return method.fit(rows, people)  # type: ignore[return-value]


def _blended(main: Chain, other: Chain, weight: float) -> Chain:
    """The embedding whose cosine is the mean of these two's, where the main one's weight is 1."""
    return Chain((Blend((main, other), np.array([1, weight], np.float32) / (1 + weight)),))


def _told_apart(rows: np.ndarray, people: np.ndarray) -> float:
    """The share of faces whose own person is nearer than all but a hundredth of others."""
    centred = unit(rows - rows.mean(axis=0))
    similarity, same = centred @ centred.T, people[:, None] == people
    bar = np.quantile(similarity[~same], 0.99)
    np.fill_diagonal(same, False)
    best = np.where(same, similarity, -1).max(axis=1)[same.any(axis=1)]
    return float(np.mean(best > bar))


def _sums(projection: Chain, chunk: np.ndarray) -> np.ndarray:
    embedded = projection(chunk).astype(np.float64)
    return np.stack([embedded.sum(axis=0), np.square(embedded).sum(axis=0)])


def compacted(recipes: Sequence[Recipe], features: Rows, fits: int) -> Rows:
    """N wide rows as N coordinates each, where that saves work. It learns nothing: all distances stay as they are.

    PCA cannot tell the difference, so this suits recipes that begin with it and take no other view of a probe.
    """
    plain = all(
        recipe.reduces and not (recipe.mirror or recipe.registration or recipe.normalises or recipe.outside)
        for recipe in recipes
    )
    if fits < 2 or 2 * len(features) > features.width or not plain:
        return features
    centred = features.load() - features.mean().astype(features.dtype)
    gram = centred @ centred.T
    cholesky = get_lapack_funcs("pstrf", (gram,))
    factor, order, rank, _ = cholesky(gram, tol=16 * np.finfo(gram.dtype).eps * gram.max(), lower=True)
    return Rows.of(np.tril(factor)[np.argsort(order), : max(rank, 1)])
