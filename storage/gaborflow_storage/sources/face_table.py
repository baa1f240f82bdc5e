"""A face of a data set, and a table of them that has no Python object for each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.framing import Eyes
from gaborflow.labels import canonical, number_people
from gaborflow.numerics.engine import spans
from gaborflow_storage.coded import Coded
from gaborflow_storage.key_index import ABSENT, KeyIndex
from gaborflow_storage.keys import digest, key_of
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.sources.entry_table import EntryTable


class Face(NamedTuple):
    entry: Entry
    key: str  # of its bytes, and of its given eyes or its number among the faces found
    size: tuple[int, int]

    @property
    def label(self) -> str:
        """Without one, an image stands for itself."""
        return self.entry.path if self.entry.label is None else self.entry.label

    @property
    def person(self) -> str:
        return canonical(self.label)

    def as_listed(self, data: bytes) -> bytes:
        """Pass the image's bytes through, if they are still those that its key was made of."""
        content, entry = digest(data), self.entry
        if self.key != (image_key(content, entry.eyes) if entry.face is None else face_key(content, entry.face)):
            raise InputError("it changed after it was listed")
        return data


def image_key(content: str, eyes: Eyes | None) -> str:
    return key_of(content, eyes) if eyes else content


def face_key(content: str, number: int) -> str:
    """Of a face that was found. It stays when the face is aligned anew, so that people can be followed by it."""
    return key_of(content, number) if number else content


@dataclass(frozen=True, eq=False)
class FaceTable:
    """Choose faces by its columns, and iterate over only those. Many lookups out of order are quicker in a list."""

    entries: EntryTable
    keys: np.ndarray  # (N,) S32
    sizes: np.ndarray  # (N, 2) int32: height and width

    @staticmethod
    def of(faces: Iterable[Face]) -> "FaceTable":
        faces = list(faces)
        keys, sizes = np.array([face.key for face in faces], "S32"), np.array([face.size for face in faces], np.int32)
        return FaceTable(EntryTable.of([face.entry for face in faces]), keys, sizes.reshape(-1, 2))

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Face]:
        for entry, key, height, width in zip(self.entries, self.keys.tolist(), *self.sizes.T.tolist(), strict=True):
            yield Face(entry, key.decode(), (height, width))

    def __getitem__(self, position: int) -> Face:
        (face,) = self.select(np.array([range(len(self))[position]]))
        return face

    def __add__(self, other: "FaceTable") -> "FaceTable":
        entries = EntryTable.joined([self.entries, other.entries])
        return FaceTable(entries, np.concatenate([self.keys, other.keys]), np.concatenate([self.sizes, other.sizes]))

    def select(self, positions: np.ndarray) -> "FaceTable":
        """The faces at these ascending positions."""
        return FaceTable(self.entries.select(positions), self.keys[positions], self.sizes[positions])

    def where(self, wanted: np.ndarray) -> "FaceTable":
        """Those that a mask marks."""
        return self if wanted.all() else self.select(np.flatnonzero(wanted))

    def has_key(self, keys: np.ndarray | list[str]) -> np.ndarray:
        """(N,) bool: the faces whose key is one of these."""
        return KeyIndex(np.asarray(keys, self.keys.dtype)).find(self.keys) != ABSENT

    def pieces(self, size: int) -> list["FaceTable"]:
        """Consecutive tables of at most `size` faces."""
        return [self.select(np.arange(span.start, span.stop)) for span in spans(len(self), size)]

    def with_labels(self, labels: Coded[str | None]) -> "FaceTable":
        return replace(self, entries=replace(self.entries, labels=labels))

    @cached_property
    def labels(self) -> Coded[str]:
        """Each face's `label`."""
        given = self.entries.labels
        return Coded.of(face.label for face in self) if None in given.values else given.map(str)

    @cached_property
    def people(self) -> Coded[str]:
        """Each face's `person`."""
        return self.labels.map(canonical)

    @cached_property
    def named(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The people's labels in sorted order, and each face's number among them."""
        people, numbers = number_people(self.labels.values)
        return people, numbers[self.labels.codes]
