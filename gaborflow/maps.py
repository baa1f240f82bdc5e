"""What a fit yields: plain arrays that carry (N, d) rows to an embedding, with NumPy and Numba alone."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from gaborflow.errors import InputError
from gaborflow.features.registration import Registration
from gaborflow.features.summaries import Detail, RowProfile
from gaborflow.numerics.engine import spans
from gaborflow.numerics.kernel import Kernel
from gaborflow.numerics.mirror import Subspace, subspaces
from gaborflow.numerics.products import times
from gaborflow.numerics.remainder import WithRemainder
from gaborflow.search.distances import lengths_of
from gaborflow.search.neighbours import Nearest, nearest_people


class Map(Protocol):
    def __call__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Linear:
    """(rows − mean) @ matrix."""

    mean: np.ndarray  # (d,)
    matrix: np.ndarray  # (d, k)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return times(rows - self.mean if self.mean.any() else rows, self.matrix)


@dataclass(frozen=True)
class Basis(Linear):
    """Principal components as the columns of `matrix`, by falling variance."""

    variances: np.ndarray  # (k,)


@dataclass(frozen=True)
class MirroredBasis:
    """The principal components of some images and their mirrors, by falling variance. Each is even or odd."""

    permutation: np.ndarray  # (D,) from an image's features to its mirror image's
    mean: np.ndarray  # of the even coordinates; the odd ones' is 0
    even: np.ndarray  # components as columns, in the even coordinates
    odd: np.ndarray
    signs: np.ndarray  # (k,) 1 for an even component and −1 for an odd one: what mirroring multiplies it by
    variances: np.ndarray  # (k,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.of_halves(*self.halves(rows))

    def halves(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centred even coordinates, and the odd ones."""
        if rows.shape[1] != len(self.permutation) or not self._subspaces:
            raise InputError(f"these components are not for rows of {rows.shape[1]} values")
        even, odd = (half(rows) for half in self._subspaces)
        even -= self.mean
        return even, odd

    def of_halves(self, even: np.ndarray, odd: np.ndarray) -> np.ndarray:
        return np.hstack([times(even, self.even), times(odd, self.odd)]).take(self._places, axis=1)

    @cached_property
    def _subspaces(self) -> tuple[Subspace, ...]:
        """None for a permutation that reaches outside the rows, as a damaged file's may."""
        sound = 0 <= self.permutation.min() <= self.permutation.max() < len(self.permutation)
        return subspaces(self.permutation) if sound else ()

    @cached_property
    def _places(self) -> np.ndarray:
        return np.argsort(np.argsort(-self.signs, kind="stable"))

    def views(self, rows: np.ndarray) -> np.ndarray:
        return self.with_mirrors(self(rows))

    def with_mirrors(self, reduced: np.ndarray) -> np.ndarray:
        return np.stack([reduced, reduced * self.signs])


@dataclass(frozen=True)
class Standardise:
    """(rows − mean) · scale, which turns cosine into Mahalanobis cosine."""

    mean: np.ndarray
    scale: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.mean) * self.scale


@dataclass(frozen=True)
class Anchored:
    """Places a new row by its nearest training rows."""

    anchors: np.ndarray  # (N, d) the training rows
    targets: np.ndarray  # (N, k) what each contributes to the embedding
    neighbours: np.ndarray  # () how many to use

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        placed = []
        for span in spans(len(rows), 256):
            found: Nearest = nearest_people(
                rows[span], [self.anchors], np.arange(len(self.anchors)), "l2", int(self.neighbours)
            )
            placed.append(self.place(self.anchors[found.index] - rows[span, None], found.index))
        return np.concatenate(placed).astype(self.anchors.dtype)

    def place(self, offsets: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Embed rows, given the (n, neighbours, d) offsets to their nearest anchors."""
        raise NotImplementedError


@dataclass(frozen=True)
class Reconstruction(Anchored):
    """The weights that best rebuild a row from its neighbours also mix their embeddings."""

    regularisation: np.ndarray

    def place(self, offsets: np.ndarray, index: np.ndarray) -> np.ndarray:
        weights = reconstruction_weights(offsets, float(self.regularisation))
        return np.einsum("nj,njk->nk", weights, self.targets[index])


@dataclass(frozen=True)
class Diffusion(Anchored):
    """Nyström's extension of eigenmaps: a heat-weighted mean of the neighbours' targets."""

    width: np.ndarray  # () t in exp(−distance² / t); inf weighs all alike

    def place(self, offsets: np.ndarray, index: np.ndarray) -> np.ndarray:
        squared = np.einsum("njd,njd->nj", offsets, offsets)
        weights = np.exp(-(squared - squared.min(axis=1, keepdims=True)) / self.width)
        return np.einsum("nj,njk->nk", weights / weights.sum(axis=1, keepdims=True), self.targets[index])


@dataclass(frozen=True)
class Geodesic(Anchored):
    """Nyström's extension of Isomap: classical scaling of a row's graph distances to the anchors."""

    geodesics: np.ndarray  # (N, N)
    mean_square: np.ndarray  # (N,) the mean of each column of geodesics²

    def place(self, offsets: np.ndarray, index: np.ndarray) -> np.ndarray:
        paths = (np.linalg.norm(offsets, axis=2)[..., None] + self.geodesics[index]).min(axis=1)
        return (self.mean_square - paths**2) / 2 @ self.targets


@dataclass(frozen=True)
class Chain:
    """Several maps, one after another."""

    maps: tuple[Map, ...] = ()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Rows on the last axis, under any leading axes."""
        flat = reduce(lambda values, step: step(values), self.maps, rows.reshape(-1, rows.shape[-1]))
        return flat.reshape(*rows.shape[:-1], -1)

    def views(self, rows: np.ndarray) -> np.ndarray:
        """(views, N, k): the rows mapped, and then their mirror images too if one of the maps knows those."""
        views = rows[None]
        for step in self.maps:
            views = step.views(views[0]) if hasattr(step, "views") else Chain((step,))(views)
        return views

    def __add__(self, other: "Chain") -> "Chain":
        return Chain(self.maps + other.maps)

    def fused(self) -> "Chain":
        """The same map, with each projection of centred rows multiplied into the linear map before it."""
        maps: list[Map] = []
        for step in self.maps:
            if isinstance(step, Linear) and maps and isinstance(maps[-1], Linear) and not step.mean.any():
                maps[-1] = Linear(maps[-1].mean, maps[-1].matrix @ step.matrix)
            else:
                maps.append(step)
        return Chain(tuple(maps))


@dataclass(frozen=True)
class Columns:
    """Some consecutive columns."""

    bounds: np.ndarray  # (2,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows[:, self.bounds[0] : self.bounds[1]])


@dataclass(frozen=True)
class Joined:
    """A map for each stretch of columns, with the results side by side."""

    bounds: np.ndarray  # where each stretch starts, and where the last ends
    maps: tuple[Map, ...]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        stretches = np.split(rows, self.bounds[1:-1], axis=1)
        return np.hstack([step(np.ascontiguousarray(some)) for step, some in zip(self.maps, stretches, strict=True)])


@dataclass(frozen=True)
class Blend:
    """Several embeddings side by side, scaled so that the cosine of the whole is the weighted mean of theirs."""

    chains: tuple[Chain, ...]
    weights: np.ndarray  # they sum to 1

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.of_each(*[rows] * len(self.chains))

    def of_each(self, *inputs: np.ndarray) -> np.ndarray:
        """Where each chain has rows of its own."""
        return self.joined([chain(rows) for chain, rows in zip(self.chains, inputs, strict=True)])

    def views(self, rows: np.ndarray) -> np.ndarray:
        return self.joined([chain.views(rows) for chain in self.chains])

    def joined(self, parts: list[np.ndarray]) -> np.ndarray:
        """The blend of the chains' results. One that has no mirror view counts in both."""
        bounds = np.cumsum([0, *(part.shape[-1] for part in parts)])
        blended = np.empty((max(map(len, parts)), *parts[0].shape[1:-1], bounds[-1]), parts[0].dtype)
        for part, root, start, stop in zip(parts, np.sqrt(self.weights), bounds, bounds[1:], strict=False):
            np.multiply(part, root / lengths_of(part), out=blended[..., start:stop])
        return blended


MAPS: dict[str, type[Map]] = {
    "Basis": Basis,
    "Blend": Blend,
    "Chain": Chain,
    "Columns": Columns,
    "Detail": Detail,
    "Diffusion": Diffusion,
    "Geodesic": Geodesic,
    "Joined": Joined,
    "Kernel": Kernel,
    "Linear": Linear,
    "MirroredBasis": MirroredBasis,
    "Reconstruction": Reconstruction,
    "Registration": Registration,
    "RowProfile": RowProfile,
    "Standardise": Standardise,
    "WithRemainder": WithRemainder,
}
"""The maps that a model file may name. A name fixes the map's fields, its constants and what it computes for good:
a map that computes anything else takes a new name."""


def reconstruction_weights(offsets: np.ndarray, regularisation: float) -> np.ndarray:
    """LLE's weights (n, k), summing to 1, from the (n, k, d) offsets of each row's neighbours."""
    gram = (offsets @ offsets.swapaxes(1, 2)).astype(np.float64)
    trace = np.trace(gram, axis1=1, axis2=2)
    gram += np.where(trace > 0, regularisation * trace, 1)[:, None, None] * np.eye(gram.shape[1])
    weights = np.linalg.solve(gram, np.ones((*gram.shape[:2], 1)))[..., 0]
    return weights / weights.sum(axis=1, keepdims=True)
