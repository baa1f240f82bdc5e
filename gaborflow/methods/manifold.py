"""The manifold learners. Each embeds the training set through an N × N matrix, and then places new rows."""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from gaborflow import graphs
from gaborflow.errors import InputError
from gaborflow.maps import Diffusion, Geodesic, Map, Reconstruction
from gaborflow.methods.base import Method
from gaborflow.methods.lltsa import Tangential
from gaborflow.numerics.eigen import leading, with_fixed_signs
from gaborflow.numerics.engine import SERIAL
from gaborflow.rows import Rows
from gaborflow.search.neighbours import nearest_people

USUAL_COMPONENTS = 40


class Manifold(Method):
    neighbours: int = Field(default=10, ge=1, le=200)

    searches = True
    limit = 5000

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        rows = Rows.of(rows.load(), SERIAL)
        patches = graphs.joined(rows, graphs.patches_of(rows, self.neighbours))
        return self.embed(rows, patches, min(self.components or USUAL_COMPONENTS, len(rows) - 1))

    def embed(self, rows: Rows, patches: np.ndarray, count: int) -> Map:
        raise NotImplementedError


class Isomap(Manifold):
    """Isomap (Tenenbaum, de Silva and Langford, 2000): classical scaling of distances along the graph."""

    method: Literal["isomap"] = "isomap"

    def embed(self, rows: Rows, patches: np.ndarray, count: int) -> Map:
        lengths = np.sqrt(graphs.over_patches(rows, patches, graphs.squared_lengths)) + 1e-30  # 0 is no edge
        geodesics = shortest_path(graphs.adjacency(patches, len(rows), lengths))
        mean_square = (geodesics**2).mean(axis=0)
        values, vectors = leading((mean_square + mean_square[:, None] - mean_square.mean() - geodesics**2) / 2, count)
        targets = with_fixed_signs(vectors) / np.sqrt(np.where(values > 1e-9 * values[0], values, np.inf))
        return Geodesic(rows.load(), targets, np.array(patches.shape[1] - 1), geodesics.astype(rows.dtype), mean_square)


class Eigenmaps(Manifold):
    """Laplacian eigenmaps (Belkin and Niyogi, 2003): the smoothest functions on the graph."""

    method: Literal["eigenmaps"] = "eigenmaps"
    heat: bool = True

    def embed(self, rows: Rows, patches: np.ndarray, count: int) -> Map:
        graph, width = graphs.affinity(rows, patches, self.heat)
        roots = np.sqrt(graph.sum(axis=1))
        constant = np.outer(roots, roots) / (roots @ roots)
        values, vectors = leading(graph.toarray() / np.outer(roots, roots) - 3 * constant, count)
        # Nyström divides by the eigenvalue. The floor keeps the roughest functions from swamping the rest.
        targets = with_fixed_signs(vectors) / roots[:, None] / np.maximum(values, 0.1)
        return Diffusion(rows.load(), targets, np.array(patches.shape[1] - 1), np.array(width))


class Aligned(Manifold):
    """Embeds by the bottom eigenvectors of a sparse cost, and places new rows by reconstruction."""

    regularisation: float = Field(default=1e-3, ge=1e-14)

    def cost(self, rows: Rows, patches: np.ndarray) -> sparse.sparray:
        raise NotImplementedError

    def embed(self, rows: Rows, patches: np.ndarray, count: int) -> Map:
        cost = self.cost(rows, patches).toarray()
        vectors = leading(-cost - 2 * np.abs(cost).sum(axis=1).max() / len(cost), count)[1]  # the constant goes last
        return Reconstruction(
            rows.load(), with_fixed_signs(vectors), np.array(patches.shape[1] - 1), np.array(self.regularisation)
        )


class Lle(Aligned):
    """Locally linear embedding (Roweis and Saul, 2000)."""

    method: Literal["lle"] = "lle"

    def cost(self, rows: Rows, patches: np.ndarray) -> sparse.sparray:
        errors = graphs.residuals(rows, patches, self.regularisation)
        return errors.T @ errors


class Ltsa(Aligned, Tangential):
    """Local tangent space alignment (Zhang and Zha, 2004)."""

    method: Literal["ltsa"] = "ltsa"

    def cost(self, rows: Rows, patches: np.ndarray) -> sparse.sparray:
        return graphs.tangent_alignment(rows, patches, self.tangents)


class HessianLle(Aligned, Tangential):
    """Hessian eigenmaps (Donoho and Grimes, 2003): only curvature on a patch costs anything.

    scikit-learn's method of this name keeps the whole complement of the tangent space, which makes it LTSA.
    """

    method: Literal["hessian-lle"] = "hessian-lle"

    @property
    def fewest_neighbours(self) -> int:
        return self.tangents * (self.tangents + 3) // 2

    def cost(self, rows: Rows, patches: np.ndarray) -> sparse.sparray:
        if patches.shape[1] <= self.fewest_neighbours:
            raise InputError(f"hessian-lle needs at least {self.fewest_neighbours + 1} samples, not {len(rows)}")
        forms = graphs.stacked(graphs.over_patches(rows, patches, self._hessians), patches, len(rows))
        return forms.T @ forms

    def _hessians(self, offsets: np.ndarray) -> np.ndarray:
        tangent = graphs.local_coordinates(offsets)[0][..., : self.tangents]
        i, j = np.triu_indices(self.tangents)
        terms = np.concatenate([np.ones_like(tangent[..., :1]), tangent, tangent[..., i] * tangent[..., j]], axis=2)
        return np.linalg.qr(terms)[0][..., 1 + self.tangents :].swapaxes(1, 2)


class RobustLle(Aligned, Tangential):
    """Robust LLE (Chang and Yeung, 2006).

    Robust PCA of each patch scores every sample's reliability. Samples that score under `threshold` times
    the median are nobody's neighbour, and the scores weight the cost.
    """

    method: Literal["robust-lle"] = "robust-lle"
    threshold: float = Field(default=0.25, ge=0, lt=1)

    def cost(self, rows: Rows, patches: np.ndarray) -> sparse.sparray:
        weights = graphs.over_patches(rows, patches, partial(_robust_weights, tangents=self.tangents))
        scores = np.bincount(patches.ravel(), weights.ravel())
        reliable, points = np.flatnonzero(scores >= self.threshold * np.median(scores)), rows.load()
        k = min(patches.shape[1], len(reliable)) - 1
        if k < 1:
            raise InputError(f"robust-lle needs at least 3 samples, not {len(rows)}")
        found = reliable[nearest_people(points, [points[reliable]], reliable, "l2", k + 1).index]
        own = np.arange(len(rows))[:, None]
        found = np.take_along_axis(found, np.argsort(found == own, axis=1, kind="stable")[:, :k], axis=1)
        patches = graphs.joined(rows, np.hstack([own, found]))
        errors = graphs.residuals(rows, patches, self.regularisation)
        return errors.T @ sparse.diags_array(scores[patches[:, 0]]) @ errors


def _robust_weights(offsets: np.ndarray, tangents: int, rounds: int = 10) -> np.ndarray:
    """(n, 1 + k) Huber weights of each patch's members under iteratively reweighted PCA, summing to 1."""
    vectors, values = graphs.local_coordinates(offsets)
    points = vectors * np.sqrt(values)[:, None]
    weights = np.full(points.shape[:2], 1 / points.shape[1])
    for _ in range(rounds):
        centred = points - np.einsum("nj,njd->nd", weights, points)[:, None]
        normals = np.linalg.eigh(centred.swapaxes(1, 2) @ (weights[..., None] * centred))[1][..., :-tangents]
        errors = np.linalg.norm(centred @ normals, axis=2) + 1e-30
        weights = np.minimum(1, errors.mean(axis=1, keepdims=True) / 2 / errors)
        weights /= weights.sum(axis=1, keepdims=True)
    return weights
