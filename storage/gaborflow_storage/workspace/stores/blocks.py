"""Arrays in files, of which a task reads only the rows that it needs."""

import io
import os
import uuid
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gaborflow.errors import DamageError
from gaborflow.numerics.engine import ALL, Block
from gaborflow_storage.files import LOCAL, files_at


@dataclass(frozen=True)
class InFile:
    """A C-ordered array at a known place in a local file, so that reading it parses no header."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def load(self, index: slice | np.ndarray = ALL) -> np.ndarray:
        if isinstance(index, slice):
            return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape))[index]
        return self._read(index)

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        """Each run of consecutive rows is one read. Mapping scattered rows would take twice as long."""
        rows = np.empty((len(numbers), *self.shape[1:]), self.dtype)
        memory, size = rows.reshape(-1).view(np.uint8).data, rows[:1].nbytes
        starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
        bounds, places = size * np.append(starts, len(numbers)), self.offset + size * numbers[starts].astype(np.int64)
        with open(self.path, "rb", buffering=0) as file:
            runs = zip(bounds[:-1].tolist(), bounds[1:].tolist(), places.tolist(), strict=True)
            read = sum(os.preadv(file.fileno(), [memory[start:stop]], place) for start, stop, place in runs)
        if read != rows.nbytes:
            raise DamageError(f"{self.path} was cut short while this run was using it")
        return rows


@dataclass(frozen=True)
class Remote:
    """An array in a remote .npy file, which is fetched whole."""

    url: str

    def load(self, index: slice | np.ndarray = ALL) -> np.ndarray:
        return _download(self.url)[index]


@lru_cache(maxsize=2)
def _download(url: str) -> np.ndarray:
    return np.load(io.BytesIO(files_at(url).read(url)))


def keep_in(folder: str, array: np.ndarray) -> Block:
    """Write an array into a run's scratch folder."""
    url = f"{folder}/{uuid.uuid4().hex}.npy"
    with files_at(url).creating(url, durable=False) as path, path.open("wb") as file:
        np.save(file, np.ascontiguousarray(array))
        offset = file.tell() - array.nbytes
    return InFile(url, offset, array.shape, array.dtype) if files_at(url) is LOCAL else Remote(url)
