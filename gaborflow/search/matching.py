"""A probe's views: it and its mirror image, which are each tried against the gallery, where the nearer counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaborflow.maps import Chain
from gaborflow.search.distances import Metric, exact, unit


@dataclass(frozen=True)
class Matching:
    """Mirroring the probe does the work of a gallery that holds every mirror image, in half the space."""

    metric: Metric

    @classmethod
    def of(cls, recipe: Mapping[str, Any]) -> "Matching":
        """From a recipe's tables."""
        return cls(recipe["match"]["distance"].removeprefix("mahalanobis-"))

    def embed(self, embedding: Chain, features: np.ndarray) -> np.ndarray:
        """(N, D) features to (views, N, k) probes, the unchanged view first."""
        return self.finish(embedding.views(features))

    def finish(self, views: np.ndarray) -> np.ndarray:
        """Embedded views as the searches take them."""
        return unit(views) if self.metric == "cosine" else views

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The distance within each pair of probes, with either one standing for the gallery."""
        return np.minimum(exact(first, second[0], self.metric), exact(second, first[0], self.metric)).min(axis=0)
