"""The features and methods as scikit-learn transformers.

>>> from sklearn.neighbors import KNeighborsClassifier
>>> from sklearn.pipeline import make_pipeline
>>> from gaborflow.synthetic import synthetic_faces
>>> images, labels = synthetic_faces(people=4, each=3)
>>> recogniser = make_pipeline(GaborFeatures(), PCA(), NNDA(), KNeighborsClassifier(1)).fit(images, labels)
>>> recogniser[:-1].transform(images).shape
(12, 3)
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gaborflow.errors import InputError
from gaborflow.faces.framing import frame
from gaborflow.features.kinds import FEATURES
from gaborflow.maps import Basis, Chain, Linear, Map, Standardise
from gaborflow.methods import METHODS
from gaborflow.numerics.engine import SERIAL, Threads, spans
from gaborflow.numerics.pca import fit_pca
from gaborflow.recipe import Pca
from gaborflow.rows import Rows


@dataclass_transform()
def _parameters(cls: type[Any]) -> Any:
    """Write the __init__ that scikit-learn reads, from the class's annotated defaults."""
    return dataclass(cls, eq=False, repr=False)


@_parameters
class GaborFeatures(TransformerMixin, BaseEstimator):
    """Grey images (N, h, w), or a list of any sizes, to (N, D) float32 features. Nothing is learnt.

    `kind` is "thesis" or "robust". A setting left at None has that kind's value.
    """

    kind: str = "thesis"
    size: int | tuple[int, int] | None = None
    lighting: str | None = None
    inner_sd: float | None = None
    outer_sd: float | None = None
    scales: int | None = None
    orientations: int | None = None
    sigma: float | None = None
    k_max: float | None = None
    spacing: float | None = None
    boundary: str | None = None
    stride: int | None = None
    pooling_sd: float | None = None
    floor: float | None = None
    sharpen: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        return self

    def transform(self, X: Any) -> np.ndarray:
        if self.kind not in ("thesis", "robust"):
            raise InputError(f"kind must be 'thesis' or 'robust', not {self.kind!r}")
        features = FEATURES[self.kind].parse(
            {name: value for name, value in self.get_params().items() if value is not None}
        )
        images = X[None] if isinstance(X, np.ndarray) and X.ndim == 2 else X
        out = np.empty((len(images), features.width), np.float32)

        def extract(span: slice) -> None:
            frames = np.stack([frame(np.asarray(image), features.framing) for image in images[span]])
            if not np.isfinite(frames).all():
                raise InputError("images have NaN or infinite pixels")
            out[span] = features.extract(frames)

        list(Threads().map(extract, spans(len(images), 32)))
        return out

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, False, True
        return tags


@_parameters
class _Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Rows (N, d) to (N, n_components). After `fit`, `map_` holds the plain arrays that `transform` applies."""

    n_components: int | None = None

    method: ClassVar[str]

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        checks = {"dtype": [np.float64, np.float32], "ensure_min_samples": 2, "order": "C"}
        if METHODS[self.method].labelled:
            rows, labels = validate_data(self, X, y, **checks)
            people = np.unique(labels, return_inverse=True)[1]
        else:
            rows = validate_data(self, X, **checks)
            people = np.arange(len(rows))
        self.map_ = self._fit(rows, people)
        self._n_features_out = self.n_components_ = self.map_(rows[:1]).shape[1]
        if self.n_components_ < (self.n_components or 0):
            raise InputError(
                f"n_components must be from 1 to {self.n_components_} on these data, not {self.n_components}"
            )
        if isinstance(self.map_, Linear):
            self.mean_, self.components_ = self.map_.mean, self.map_.matrix.T
        return self

    def _fit(self, rows: np.ndarray, people: np.ndarray) -> Map:
        settings = {_SETTINGS.get(name, name): value for name, value in self.get_params().items()}
        method = METHODS[self.method].parse(settings)
        method.check(people)
        engine = Threads() if method.searches and len(rows) > 2000 else SERIAL
        if rows.shape[1] >= len(rows):  # the rows span less than their width: work within their span
            first = fit_pca(Rows.of(rows), len(rows))
            chain = Chain((first, method.fit(Rows.of(first(rows), engine), people))).fused()
            return chain.maps[0] if len(chain.maps) == 1 else chain
        mean = rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
        fitted = method.fit(Rows.of(rows - mean, engine), people)
        return (
            Linear(mean, fitted.matrix)
            if isinstance(fitted, Linear)
            else Chain((Standardise(mean, np.ones_like(mean)), fitted))
        )

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.map_(validate_data(self, X, reset=False, dtype=[np.float64, np.float32]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = METHODS[self.method].labelled
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


_SETTINGS = {"n_components": "components", "n_neighbors": "neighbours"}


@_parameters
class PCA(_Reducer):
    """Principal components: all that have any variance, up to 1,024, unless `n_components` is set."""

    whiten: bool = False
    method = "pca"

    def _fit(self, rows: np.ndarray, people: np.ndarray) -> Map:
        METHODS["pca"].parse({"components": self.n_components, "whiten": self.whiten})
        basis = fit_pca(Rows.of(rows), self.n_components or Pca().components)
        assert isinstance(basis, Basis)
        self.explained_variance_ = basis.variances
        return Linear(basis.mean, basis.matrix / np.sqrt(basis.variances) if self.whiten else basis.matrix)


class MDS(PCA):
    """Classical multidimensional scaling, which on Euclidean distances is PCA."""


@_parameters
class WCCN(_Reducer):
    """Whitening by the within-class scatter: the projection of the default recipe."""

    prior: float = 0.25
    ridge: float = 0.05
    method = "wccn"


@_parameters
class LDA(_Reducer):
    """Linear discriminant analysis with a ridge."""

    ridge: float = 0.3
    method = "lda"


@_parameters
class KernelPCA(_Reducer):
    """Principal components under a Gaussian kernel."""

    width: float = 2.0
    landmarks: int = 2048
    whiten: bool = False
    method = "kernel-pca"


@_parameters
class KernelLDA(LDA):
    """Discriminant analysis under a Gaussian kernel, with a ridge."""

    width: float = 2.0
    landmarks: int = 2048
    method = "kernel-lda"


@_parameters
class NNDA(_Reducer):
    """Stepwise nearest neighbour discriminant analysis."""

    alpha: float = 6.0
    steps: int = 5
    whiten: bool = False
    ridge: float = 0.3
    method = "nnda"


@_parameters
class LSDA(_Reducer):
    """Locality sensitive discriminant analysis."""

    n_neighbors: int = 5
    beta: float = 0.1
    textbook: bool = False
    ridge: float | None = None
    method = "lsda"


@_parameters
class LLTSA(_Reducer):
    """Linear local tangent space alignment. It never reads labels."""

    n_neighbors: int = 5
    tangents: int = 2
    ridge: float = 3.0
    method = "lltsa"


@_parameters
class LPP(_Reducer):
    """Locality preserving projections."""

    n_neighbors: int = 5
    heat: bool = False
    ridge: float = 0.3
    method = "lpp"


@_parameters
class NPP(_Reducer):
    """Neighbourhood preserving projections."""

    n_neighbors: int = 5
    regularisation: float = 1e-3
    ridge: float = 0.3
    method = "npp"


@_parameters
class Isomap(_Reducer):
    """Classical scaling of distances along the neighbour graph."""

    n_neighbors: int = 10
    method = "isomap"


@_parameters
class LaplacianEigenmaps(_Reducer):
    """The smoothest functions on the neighbour graph."""

    n_neighbors: int = 10
    heat: bool = True
    method = "eigenmaps"


@_parameters
class LLE(_Reducer):
    """Locally linear embedding."""

    n_neighbors: int = 10
    regularisation: float = 1e-3
    method = "lle"


@_parameters
class LTSA(LLE):
    """Local tangent space alignment."""

    tangents: int = 2
    method = "ltsa"


class HessianLLE(LTSA):
    """Hessian eigenmaps."""

    method = "hessian-lle"


@_parameters
class RobustLLE(LTSA):
    """LLE that keeps unreliable samples out of neighbourhoods."""

    threshold: float = 0.25
    method = "robust-lle"
