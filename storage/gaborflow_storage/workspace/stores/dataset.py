"""A catalog joined to its stored features."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaborflow.features.views import Views
from gaborflow.fitting import Faces
from gaborflow.labels import canonical
from gaborflow.numerics.engine import Engine
from gaborflow.rows import Rows
from gaborflow.search.gallery import Images
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.face_table import FaceTable
from gaborflow_storage.workspace.catalogs import name_of
from gaborflow_storage.workspace.stores.places import Places

DRIVER_ROWS = 8192


def driver_bytes() -> int:
    """Features up to this size are fitted in the driver, with every core on one solve."""
    return int(os.environ.get("GABORFLOW_DRIVER_BYTES", 2**28))


@dataclass
class Dataset:
    """Arrays by catalog position say so. The rest are in the order of `rows`."""

    catalog: Catalog
    views: Views
    family: str
    places: Places  # by catalog position
    engine: Engine
    stack_family: str | None
    stack_stores: list[str]
    extracted: int  # the distinct images that this run had to extract

    def __len__(self) -> int:
        return len(self.places)

    def restricted(self, keys: np.ndarray) -> "Dataset":
        """Only the images with these keys."""
        kept = self.catalog.faces.has_key(keys)
        catalog = replace(self.catalog, faces=self.catalog.faces.where(kept))
        return replace(self, catalog=catalog, places=self.places.select(kept))

    @cached_property
    def small(self) -> bool:
        return len(self) <= DRIVER_ROWS and 4 * len(self) * self.views.width <= driver_bytes()

    @property
    def named(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The people's labels, and each person's number by catalog position."""
        return self.catalog.faces.named

    @cached_property
    def _by_content(self) -> np.ndarray:
        return np.lexsort((self.named[1], self.catalog.faces.keys))

    @cached_property
    def _as_stored(self) -> np.ndarray:
        return self.places.as_stored

    @property
    def order(self) -> np.ndarray:
        """Each row's catalog position. A small set goes by content, so its history cannot change its fit."""
        return self._by_content if self.small else self._as_stored

    @cached_property
    def rows(self) -> Rows:
        stored = self.places.features(self.views.width, self.engine)
        return Rows.of(stored.take(np.argsort(self._as_stored)[self.order])) if self.small else stored

    @property
    def people(self) -> np.ndarray:
        return self.named[1][self.order]

    @property
    def keys(self) -> np.ndarray:
        return self.catalog.faces.keys[self.order]

    @property
    def pictures(self) -> np.ndarray:
        """A hash of each image's pixels, by catalog position."""
        return self.places.pictures

    @cached_property
    def faces(self) -> Faces:
        """As a fit takes them."""
        listed = self.catalog.faces
        images = Images.of(listed.keys, list(map(name_of, listed.entries)))[self.order]
        return Faces(self.rows, self.named[0], self.people, self.pictures[self.order], images)

    @cached_property
    def content_key(self) -> str:
        """Of the features, whatever their order, names and labels."""
        return key_of(self.family, self.catalog.faces.keys[self._by_content])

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


def conflicts_among(faces: FaceTable, duplicates: list[list[int]]) -> list[list[str]]:
    """The paths of each group of duplicates that stands under more than one label."""
    people = faces.entries.labels.map(lambda label: label and canonical(label)).codes
    return paths_of(faces, [group for group in duplicates if len(set(people[group].tolist())) > 1])


def paths_of(faces: FaceTable, groups: list[list[int]]) -> list[list[str]]:
    positions = sorted(position for group in groups for position in group)
    paths = dict(zip(positions, (entry.path for entry in faces.entries.select(np.array(positions, int))), strict=True))
    return [[paths[position] for position in group] for group in groups]
