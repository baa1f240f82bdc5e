"""Where images' rows are stored."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gaborflow.numerics.engine import Engine
from gaborflow.rows import Part, Rows
from gaborflow_storage.coded import Coded
from gaborflow_storage.key_index import ABSENT, KeyIndex
from gaborflow_storage.workspace.stores.segments import Segment, block_of

_NOWHERE = ""


@dataclass(frozen=True)
class Places:
    """Each column has an item for each image."""

    segments: Coded[str]  # their URLs
    rows: np.ndarray  # int32
    pictures: np.ndarray  # uint64: a hash of its pixels

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def missing(self) -> np.ndarray:
        """(N,) bool: the images that no segment has."""
        return self.segments.where(lambda url: url == _NOWHERE)

    @property
    def as_stored(self) -> np.ndarray:
        """The order in which each segment is read once, from its start."""
        return np.lexsort((self.rows, self.segments.codes))

    def select(self, index: np.ndarray) -> "Places":
        return Places(self.segments.select(index), self.rows[index], self.pictures[index])

    def features(self, width: int, engine: Engine) -> Rows:
        """The rows, in the order `as_stored`."""
        parts = []
        by_segment = np.split(self.rows[self.as_stored], np.cumsum(self.segments.counts))
        for url, rows in zip(self.segments.values, by_segment, strict=False):
            whole = np.array_equal(rows, np.arange(len(rows)))
            parts.append(Part(block_of(url), range(len(rows)) if whole else rows))
        return Rows(tuple(parts), width, engine)


class Locator:
    """Notes where some keys are as segments pass by, and keeps none of those. The last segment with a key counts."""

    def __init__(self, index: KeyIndex) -> None:
        self._index, self._urls = index, [_NOWHERE]
        self._numbers, self._rows = np.zeros(len(index), np.int32), np.zeros(len(index), np.int32)
        self._pictures = np.zeros(len(index), np.uint64)

    def add(self, segment: Segment) -> None:
        positions = self._index.find(segment.keys)
        rows = np.flatnonzero(positions != ABSENT)
        pictures, found = np.frombuffer(bytes.fromhex("".join(segment.pictures)), ">u8"), positions[rows]
        self._numbers[found], self._rows[found], self._pictures[found] = len(self._urls), rows, pictures[rows]
        self._urls.append(segment.url)

    @property
    def missing(self) -> np.ndarray:
        """(N,) bool: the keys that no segment has had so far."""
        return self._numbers[self._index.last] == 0

    def places(self, wanted: np.ndarray | slice = slice(None)) -> Places:
        last = self._index.last[wanted]
        return Places(Coded.picked(self._urls, self._numbers[last]), self._rows[last], self._pictures[last])


def locate(keys: np.ndarray, segments: Iterable[Segment]) -> Places:
    locator = Locator(KeyIndex(keys))
    for segment in segments:
        locator.add(segment)
    return locator.places()
