"""Stage results by content key, and arrays that last for one run."""

import io
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gaborflow.archive import Arrays, read_archive, write_archive
from gaborflow.errors import DamageError
from gaborflow.numerics.engine import ALL
from gaborflow_storage.files import LOCAL, files_at

Computed = tuple[dict[str, Any], Arrays]


def recall(url: str) -> tuple[dict[str, Any], Arrays] | None:
    """A cached archive, unless it is missing or damaged."""
    with suppress(FileNotFoundError, DamageError), files_at(url).fetched(url) as path:
        return read_archive(path)
    return None


def remember(url: str, meta: Mapping[str, Any], arrays: Arrays) -> None:
    with files_at(url).creating(url, durable=False) as path:
        write_archive(path, meta, arrays)


def cached(url: str, compute: Callable[[], Computed]) -> tuple[dict[str, Any], Arrays, bool]:
    """A stage's JSON and arrays, and whether they were reused."""
    if found := recall(url):
        return *found, True
    meta, arrays = compute()
    remember(url, meta, arrays)
    return meta, arrays, False


@dataclass(frozen=True)
class Scratch:
    """An array in the run's scratch folder."""

    url: str

    def load(self, index: slice | np.ndarray = ALL) -> np.ndarray:
        return np.asarray(np.load(self.url, mmap_mode="r") if files_at(self.url) is LOCAL else _download(self.url))[
            index
        ]


@lru_cache(maxsize=2)
def _download(url: str) -> np.ndarray:
    return np.load(io.BytesIO(files_at(url).read(url)))


def keep_in(folder: str, array: np.ndarray) -> Scratch:
    url = f"{folder}/{uuid.uuid4().hex}.npy"
    with files_at(url).creating(url, durable=False) as path, path.open("wb") as file:
        np.save(file, array)
    return Scratch(url)
