"""Locality sensitive discriminant analysis."""

from typing import Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from gaborflow.graphs import adjacency, degrees, patches_of
from gaborflow.maps import Map
from gaborflow.methods.base import Method, ridged, solve
from gaborflow.rows import Rows
from gaborflow.scatter import class_means, scatter, weighted_scatter
from gaborflow.search.neighbours import Among


class Lsda(Method):
    """LSDA (Cai, He, Zhou, Han and Bao, 2007): pull a person's images together, push near images of others apart.

    The `textbook` form splits one k-NN graph by label, and has no ridge unless one is set. With a few images
    a person that leaves most of them unlinked, so the usual form links all of a person's images, takes each
    image's k nearest images of other people, and has a ridge of 0.3.
    """

    method: Literal["lsda"] = "lsda"
    neighbours: int = Field(default=5, ge=1, le=200)
    beta: float = Field(default=0.1, ge=0, lt=1)
    textbook: bool = False
    ridge: float | None = Field(default=None, ge=0)

    labelled = discriminant = searches = True

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        patches = patches_of(rows, self.neighbours, Among.OTHERS if self.textbook else Among.OTHER_PEOPLE, people)
        if self.textbook:
            same = people[patches] == people[:, None]
            within = adjacency(np.where(same, patches, -1), len(rows)) + sparse.eye_array(len(rows))
            pull, degree = scatter(rows, within), within.sum(axis=1)
            patches[:, 1:][same[:, 1:]] = -1
        else:
            sizes = np.bincount(people)
            pull, degree = weighted_scatter(class_means(rows, people), sizes**2), sizes[people]  # with no edge stored
        between = adjacency(patches, len(rows))
        push = scatter(rows, degrees(between) - between)
        ridge = self.ridge if self.ridge is not None else 0 if self.textbook else 0.3
        cost = ridged(weighted_scatter(rows, degree), ridge)
        return solve(rows, self.beta / (1 - self.beta) * push + pull, cost, self.supervised_size(rows, people))
