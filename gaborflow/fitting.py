"""A recipe's fit, from features to an embedding and its gallery.

`Fit` is the one place where the steps are wired. Each is computed when it is first asked for, so a caller that has
it already, from a cache or from another fit, only has to assign it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from gaborflow.evaluation.doubts import misfiled
from gaborflow.features.registration import Registration
from gaborflow.features.summaries import Detail, RowProfile
from gaborflow.labels import turns
from gaborflow.maps import Blend, Chain, Columns, Joined, Linear, MirroredBasis, Standardise
from gaborflow.methods.base import Method, ridged
from gaborflow.methods.whitening import Wccn, whitener
from gaborflow.numerics.engine import SERIAL, spans, spread_over
from gaborflow.numerics.once import once
from gaborflow.numerics.pca import fit_pca, route
from gaborflow.numerics.remainder import WithRemainder
from gaborflow.recipe import FEWEST_PEOPLE, Recipe
from gaborflow.rows import Rows
from gaborflow.search.cohort import Cohort
from gaborflow.search.distances import unit
from gaborflow.search.gallery import Gallery, Images
from gaborflow.search.norms import Norms

FAIR_SHARE, TIMES_THE_MEDIAN = 24, 4  # with `balance`, the fit takes the larger of these from one person
LARGE_BACKGROUND, TIMES_THE_GALLERY = 1000, 3  # a background of both these sizes has PCA to itself
MOST_JOINED = 6144  # faces whose joined views PCA reads: they are too wide for a covariance
MOST_CHECKED = 3000  # faces among which misfiled ones are looked for
NORM_FACES = 600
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


class _SideView(NamedTuple):
    """An embedding that is blended with the main one."""

    finish: Chain  # from its rows in `Fit.sides`
    weight: float  # against all the views before it


@dataclass
class Fit:
    recipe: Recipe
    faces: Faces
    background: Faces | None = None  # other people, who teach the fit and are not in the gallery
    learns: bool = True  # if not, faces are compared by their registered detail
    _registered: Rows | None = field(default=None, init=False)  # a small set's faces, from `basis` to `reduced`

    @classmethod
    def of(cls, recipe: Recipe, faces: Faces, background: Faces | None = None) -> "Fit":
        people = len(faces.labels) + (len(background.labels) if background else 0)
        return cls(recipe, faces, background, recipe.learns_from(people))

    @property
    def reduces(self) -> bool:
        return self.learns and self.recipe.reduces

    @once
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

    @once
    def pca_features(self) -> Rows:
        """What PCA and the registration's template are fitted on."""
        sets = [] if self.background_leads else [self.teachers]
        sets += [self.background] if self.background else []
        share = MOST_JOINED / sum(map(len, sets))
        if self.recipe.views and share < 1:
            sets = [faces.select(faces.sample(max(1, int(share * len(faces))))) for faces in sets]
        return sum((faces.features for faces in sets[1:]), sets[0].features)

    @once
    def teachers(self) -> Faces:
        return self.faces if len(self.teaching) == len(self.faces) else self.faces.select(self.teaching)

    @once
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

    @once
    def basis(self) -> Chain:
        """The maps from features to principal components."""
        if not self.reduces:
            return Chain()
        left_out, components = self.recipe.outside.width if self.recipe.outside else 0, self.recipe.pca.components
        registered = self.pca_features.lazily(self.registration, self.pca_features.width - left_out)
        few = route(len(registered), registered.width, components, 1 + self.recipe.mirror) == "gram"
        if few and self.pca_features is self.faces.features:
            registered = self._registered = Rows.of(registered.load())
        return self.registration + Chain((fit_pca(registered, components, self.recipe.permutation),))

    @once
    def reduced(self) -> Rows:
        if not self.reduces:
            return self.faces.features
        basis = self.basis
        registered, self._registered = self._registered, None
        return registered.apply(basis.maps[-1]) if registered else self.faces.features.apply(basis)

    @once
    def reduced_background(self) -> Rows | None:
        return self.background.features.apply(self.basis) if self.background and self.reduces else None

    @property
    def side_maps(self) -> dict[str, Chain]:
        """By name, the maps from features to what each side view reads. Nothing in them is fitted."""
        recipe, views, maps = self.recipe, self.recipe.stored_views, {}
        if recipe.match.profile and recipe.normalises and recipe.mirror:
            maps["profile"] = Chain((Columns(np.array([0, recipe.features.width])), self._row_profile))
        if recipe.outside:
            maps["outside"] = Chain((Columns(np.array([views.bounds[-1], views.width])),))
        return maps

    @once
    def sides(self) -> dict[str, Rows]:
        """The faces through each of `side_maps`."""
        return {name: self.faces.features.lazily(each, self._width(each)) for name, each in self.side_maps.items()}

    @once
    def norms(self) -> Norms | None:
        if not self.recipe.features.has_grid:
            return None
        faces, sample = self.teachers, self.teachers.sample(NORM_FACES)
        features, people = faces.features.take(sample), faces.people[sample]
        if (others := self.background) and len(sample) < NORM_FACES // 2:  # faces vary more than a few people show
            sample = others.sample(len(sample), each=1)
            features = np.vstack([features, others.features.take(sample)])
            people = np.append(people, -1 - others.people[sample])
        return Norms.of(self.recipe.features, features, people)

    @once
    def oddness(self) -> np.ndarray:
        """(N,) by the norms, or 0 without any."""
        if not self.norms:
            return np.zeros(len(self.faces), np.float32)
        return np.concatenate(list(self.faces.features.map(self.norms.oddness)))

    @once
    def misfiled(self) -> np.ndarray:
        """(N,) with `balance`, the faces that plainly show another of the people. A large set is not checked."""
        if not (self.recipe.balance and self.reduces) or len(self.faces) > MOST_CHECKED:
            return np.zeros(len(self.faces), bool)
        return misfiled(self.reduced, self.faces.people, self.faces.pictures)

    @once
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

    @once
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

    @once
    def embedding(self) -> Chain:
        """The maps from features to what the gallery compares."""
        if not self.learns:
            main = self.recipe.features
            if not main.has_grid:
                return Chain((Columns(np.array([0, main.width])),))
            template = self.teachers.features.mean()[: main.width].astype(np.float32).reshape(-1, *main.shape[-2:])
            return Chain((Columns(np.array([0, main.width])), Detail(template)))
        principal = self._with_remainder or (self.basis + self._finish).fused()
        if not self._side_views:
            return principal
        sides = (self.side_maps[name] + view.finish for name, view in self._side_views.items())
        return Chain((replace(self._blend, chains=(principal, *sides)),))

    @once
    def _side_views(self) -> dict[str, _SideView]:
        views = {}
        if "profile" in self.side_maps and (profile := self._profile()):
            views["profile"] = profile
        if "outside" in self.side_maps:
            views["outside"] = _SideView(self._outside(), self.recipe.match.outside)
        return views

    @once
    def _blend(self) -> Blend:
        """Of the principal components and the side views' own rows."""
        weights = np.ones(1)
        for view in self._side_views.values():
            weights = np.append(weights, view.weight) / (1 + view.weight)
        return Blend((self._finish, *(view.finish for view in self._side_views.values())), weights.astype(np.float32))

    def _outside(self) -> Chain:
        """The outside view, centred and gently whitened, which takes out what many faces share. It reads no labels."""
        sample = self.pca_features.select(spread_over(len(self.pca_features), OUTSIDE_FACES))
        rows = np.concatenate(list(sample.map(self.side_maps["outside"])))
        mean = rows.mean(axis=0)
        centred = (rows - mean).astype(np.float64)
        people = len(self.faces.labels) + (len(self.background.labels) if self.background else 0)
        if people < FEWEST_WHITENED or len(mean) > WIDEST_WHITENED or not centred.any():
            return Chain((Standardise(mean, np.ones_like(mean)),))
        matrix = whitener(ridged(centred.T @ centred / len(rows), OUTSIDE_RIDGE))
        return Chain((Linear(mean, matrix.astype(np.float32)),))

    @once
    def _with_remainder(self) -> Chain | None:
        method, small = self.recipe.projection, len(self.pca_features) < self.recipe.pca.components
        if not (small and self.recipe.normalises and isinstance(method, Wccn) and method.components is None):
            return None
        *registration, basis = self.basis.maps
        (projection,) = self.projection.maps
        if not (isinstance(basis, MirroredBasis) and isinstance(projection, Linear)):
            return None
        return Chain((*registration, WithRemainder.of(basis, projection, REMAINDER_WEIGHT)))

    @property
    def _row_profile(self) -> RowProfile:
        main = self.recipe.features
        return RowProfile(np.array([main.width // np.prod(main.shape[-2:]), *main.shape[-2:]]))

    def _profile(self) -> _SideView | None:
        """The coarse view that bears a turned head. It counts as far as it tells these people apart."""
        sample = self.faces.sample(PROFILE_FACES)
        everyone, people = np.unique(self.faces.people[sample], return_inverse=True)
        if len(everyone) < FEWEST_PEOPLE or len(everyone) == len(sample):
            return None
        rows = self.sides["profile"].take(sample)
        if (share := _told_apart(rows, people)) < PROFILE_TELLS:
            return None
        mirror = self._row_profile.mirror(self.recipe.features.mirror())
        basis = Chain((fit_pca(Rows.of(rows), PROFILE_COMPONENTS, mirror),))
        projection = _project(Wccn(), basis, Rows.of(basis(rows)), people)
        return _SideView(basis + Chain((projection,)), self.recipe.match.profile * share**2)

    @once
    def gallery(self) -> Gallery:
        if not self.learns or self._with_remainder:
            rows = self.faces.features.apply(self.embedding)
        elif self._side_views:
            rows = self.reduced.apply(self._blend.of_each, *(self.sides[name] for name in self._side_views))
        else:
            rows = self.reduced.apply(self._finish) if self._finish.maps else self.reduced
        faces = self.faces
        images = replace(faces.images, misfiled=self.misfiled)
        gallery = Gallery(rows, faces.labels, faces.people, images, len(faces), self.recipe.match.metric)
        return gallery.with_cohort(self._background_cohort()) if self.learns and self.recipe.normalises else gallery

    def _background_cohort(self) -> Cohort | None:
        if not (faces := self.background):
            return None
        embedded = faces.features.lazily(self.embedding, self._width(self.embedding))
        return Cohort.sampled(embedded, -1 - faces.people, faces.pictures)

    def _width(self, chain: Chain) -> int:
        return chain(np.ones((1, self.faces.features.width), self.faces.features.dtype)).shape[1]

    def views_of(self, features: Rows, index: np.ndarray) -> np.ndarray:
        """(views, n, k): some rows of any features, embedded as probes."""
        batches = [index[span] for span in spans(len(index), 256)] or [np.arange(1)]
        views = features.engine.map(partial(_views, self.embedding, features.on(SERIAL)), batches)
        return np.concatenate(list(views), axis=1)[:, : len(index)]

    def views_within(self, whole: "Fit", index: np.ndarray) -> np.ndarray:
        """The same for faces of a fit whose PCA this one shares. Their features need not be read again."""
        if not (self.reduces and len(index)) or self._with_remainder:
            return self.views_of(whole.faces.features, index)
        basis, reduced = self.basis.maps[-1], whole.reduced.take(index)
        main = self._finish(basis.with_mirrors(reduced) if isinstance(basis, MirroredBasis) else reduced[None])
        sides = [view.finish.views(whole.sides[name].take(index)) for name, view in self._side_views.items()]
        return self._blend.joined([main, *sides]) if sides else main

    def share_pca(self, other: "Fit") -> None:
        """Take the principal components of a fit on the same faces."""
        self.basis, self.reduced, self.reduced_background = other.basis, other.reduced, other.reduced_background

    def on(self, index: np.ndarray, share_pca: bool) -> "Fit":
        """The same fit on some of the faces."""
        fit = replace(self, faces=self.faces.select(index))
        fit.misfiled = self.misfiled[index]
        if share_pca:
            fit.basis, fit.reduced = self.basis, self.reduced.select(index)
            fit.sides = {name: rows.select(index) for name, rows in self.sides.items()}
            fit.reduced_background = self.reduced_background
        return fit


def _project(method: Method, basis: Chain, rows: Rows, people: np.ndarray) -> Linear:
    if isinstance(last := basis.maps[-1], MirroredBasis):
        return method.fit_with_mirrors(rows, people, last.signs)  # type: ignore[return-value]
    return method.fit(rows, people)  # type: ignore[return-value]


def _views(embedding: Chain, features: Rows, index: np.ndarray) -> np.ndarray:
    return embedding.views(features.take(index))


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
