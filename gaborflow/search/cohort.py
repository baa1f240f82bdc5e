"""Distances relative to a cohort of other faces.

Some faces are near everyone: bland ones, and any two from an unusual camera. So the distance from a probe to a
person is divided by how near each of the two comes to other people anyway.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaborflow.labels import turns
from gaborflow.numerics.products import times
from gaborflow.rows import Rows
from gaborflow.search.distances import unit

MOST_MEMBERS = 600  # from the gallery, and as many from a background
MOST_OF_ONE = 12  # images of one person: the frames of a video must not be the whole cohort
DEVIATIONS = 3  # a face's level is so many standard deviations nearer than its mean distance to the cohort
FEW_PEOPLE = 6  # a cohort of so many has half its say
LOWEST_LEVEL = 0.3


@dataclass(frozen=True)
class Cohort:
    members: np.ndarray  # (n, k) embeddings of unit length
    people: np.ndarray  # (n,) a gallery's person, or a negative number for one of the background

    @classmethod
    def sampled(cls, rows: Rows, people: np.ndarray, keys: np.ndarray) -> "Cohort":
        """One image of each person in turn, in the order of their keys."""
        places = turns(people, keys)
        order = np.lexsort((keys, places))
        chosen = np.sort(order[places[order] < MOST_OF_ONE][:MOST_MEMBERS])
        return cls(unit(rows.take(chosen)), people[chosen])

    def __add__(self, other: "Cohort") -> "Cohort":
        return Cohort(np.vstack([self.members, other.members]), np.concatenate([self.people, other.people]))

    @property
    def background(self) -> "Cohort":
        return Cohort(self.members[self.people < 0], self.people[self.people < 0])

    @cached_property
    def _count(self) -> int:
        return len(np.unique(self.people))

    def levels(self, views: np.ndarray) -> np.ndarray:
        """(N,) for (views, N, k) embeddings of unit length. The nearest person is left out: it may be their own."""
        if (others := self._count - 1) < 1:
            return np.ones(views.shape[1], np.float32)
        products = times(views.reshape(-1, views.shape[2]), self.members.T).reshape(*views.shape[:2], -1)
        distances = 1 - products.max(axis=0)
        counted = self.people != self.people[distances.argmin(axis=1)][:, None]
        weights = counted / counted.sum(axis=1, keepdims=True, dtype=np.float32)
        mean = np.vecdot(weights, distances)
        levels = mean - DEVIATIONS * np.sqrt(np.vecdot(weights, np.square(distances - mean[:, None])))
        return np.maximum(1 + (levels - 1) * (others / (others + FEW_PEOPLE)), LOWEST_LEVEL)


@dataclass(frozen=True)
class Centres:
    """Each person's mean embedding, which is steadier than any one of their images, and its level in a cohort."""

    rows: Rows  # (people, k)
    levels: np.ndarray  # (people,)

    @classmethod
    def of(cls, gallery: Rows, people: np.ndarray, cohort: Cohort) -> "Centres":
        from gaborflow.scatter import class_means  # SciPy is slow to import, and a search does not need it

        means = class_means(gallery.lazily(unit, gallery.width), people)
        return cls(means, np.concatenate([cohort.levels(unit(chunk)[None]) for chunk in means]))

    def on_the_scale_of(self, fitted: np.ndarray) -> "Centres":
        """Everyone else takes the usual level of the people who are marked as `fitted`.

        A fit pushes its own people away from the cohort, so by their own levels all others would seem far from anyone.
        """
        return replace(self, levels=np.where(fitted, self.levels, np.median(self.levels[fitted])))


def normalised(to_image: np.ndarray, to_centre: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The distance to a person, from those to their nearest image and to their centre, and the two levels' product."""
    return np.sqrt(to_image * to_centre) / levels
