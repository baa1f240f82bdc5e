"""A catalog joined to its stored features."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from gaborflow.features.views import Views
from gaborflow.fitting import Faces
from gaborflow.labels import number_people
from gaborflow.numerics.engine import Engine
from gaborflow.rows import Part, Rows
from gaborflow.search.gallery import Images
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.catalog import Catalog, Face
from gaborflow_storage.workspace.catalogs import name_of
from gaborflow_storage.workspace.stores.segments import Segment

DRIVER_ROWS = 8192

Place = tuple[Segment, int]


def driver_bytes() -> int:
    """Features up to this size are fitted in the driver, with every core on one solve."""
    return int(os.environ.get("GABORFLOW_DRIVER_BYTES", 2**28))


@dataclass
class Dataset:
    """Arrays by catalog position say so. The rest are in the order of `rows`."""

    catalog: Catalog
    views: Views
    family: str
    places: list[Place]  # by catalog position
    engine: Engine
    stack_family: str | None
    stack_stores: list[str]

    def __len__(self) -> int:
        return len(self.places)

    def count_among(self, keys: Collection[str]) -> int:
        return len({face.key for face in self.catalog.faces if face.key in keys})

    def restricted(self, keys: Collection[str]) -> "Dataset":
        """Only the images with these keys."""
        kept = [n for n, face in enumerate(self.catalog.faces) if face.key in keys]
        catalog = replace(self.catalog, faces=[self.catalog.faces[n] for n in kept])
        return replace(self, catalog=catalog, places=[self.places[n] for n in kept])

    @cached_property
    def small(self) -> bool:
        return len(self) <= DRIVER_ROWS and 4 * len(self) * self.views.width <= driver_bytes()

    @cached_property
    def named(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The people's labels, and each person's number by catalog position."""
        return number_people(self.catalog.labels)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.array([face.key for face in self.catalog.faces], "S32")

    @cached_property
    def _by_content(self) -> np.ndarray:
        return np.lexsort((self.named[1], self._keys))

    @cached_property
    def _as_stored(self) -> np.ndarray:
        first: dict[str, int] = {}
        return np.lexsort(
            np.array([(row, first.setdefault(segment.url, len(first))) for segment, row in self.places]).T
        )

    @property
    def order(self) -> np.ndarray:
        """Each row's catalog position. A small set goes by content, so its history cannot change its fit."""
        return self._by_content if self.small else self._as_stored

    @cached_property
    def rows(self) -> Rows:
        stored = rows_at([self.places[position] for position in self._as_stored], self.views.width, self.engine)
        return Rows.of(stored.take(np.argsort(self._as_stored)[self.order])) if self.small else stored

    @property
    def people(self) -> np.ndarray:
        return self.named[1][self.order]

    @property
    def keys(self) -> np.ndarray:
        return self._keys[self.order]

    @cached_property
    def pictures(self) -> np.ndarray:
        """A hash of each image's pixels, by catalog position."""
        return np.array([int(segment.pictures[row], 16) for segment, row in self.places], np.uint64)

    @cached_property
    def faces(self) -> Faces:
        """As a fit takes them."""
        images = Images.of(self.keys, [name_of(self.catalog.faces[position]) for position in self.order.tolist()])
        return Faces(self.rows, self.named[0], self.people, self.pictures[self.order], images)

    @cached_property
    def content_key(self) -> str:
        """Of the features, whatever their order, names and labels."""
        return key_of(self.family, self._keys[self._by_content])

    @cached_property
    def grouping_key(self) -> str:
        """Of which images belong together, whatever the people are called."""
        _, first, numbers = np.unique(self.named[1][self._by_content], return_index=True, return_inverse=True)
        return key_of(first[numbers])

    @cached_property
    def label_key(self) -> str:
        return key_of(self.named[0], self.named[1][self._by_content])

    @cached_property
    def names_key(self) -> str:
        """Of where the images are."""
        return key_of(self.faces.images.names[np.argsort(self.order)[self._by_content]])

    def conflicts(self) -> list[list[str]]:
        return conflicts_among(self.catalog.faces, duplicates_among(self.pictures))


def duplicates_among(pictures: np.ndarray) -> list[list[int]]:
    """The positions of each hash that occurs more than once."""
    _, group, sizes = np.unique(pictures, return_inverse=True, return_counts=True)
    groups = defaultdict(list)
    for position in np.flatnonzero(sizes[group] > 1).tolist():
        groups[group[position]].append(position)
    return list(groups.values())


def conflicts_among(faces: list[Face], duplicates: list[list[int]]) -> list[list[str]]:
    """The paths of each group of duplicates that stands under more than one label."""
    groups = ([faces[n] for n in group] for group in duplicates)
    return [
        [face.entry.path for face in group]
        for group in groups
        if len({face.entry.label and face.person for face in group}) > 1
    ]


def rows_at(places: list[Place], width: int, engine: Engine) -> Rows:
    """The stored features at these places. Each run of places in one segment is read together."""
    parts = []
    for _, run in groupby(places, key=lambda place: place[0].url):
        segments, rows = zip(*run, strict=True)
        whole = rows == tuple(range(len(rows)))
        parts.append(Part(segments[0].block, range(len(rows)) if whole else np.array(rows)))
    return Rows(tuple(parts), width, engine)
