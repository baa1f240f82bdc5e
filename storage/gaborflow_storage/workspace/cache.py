"""Stage results by content key."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from gaborflow.archive import Arrays, read_archive, write_archive
from gaborflow.errors import DamageError
from gaborflow_storage.files import files_at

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
