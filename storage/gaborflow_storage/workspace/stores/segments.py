"""Segments: one batch's stacks or features in a Zarr store, and the record that says it is complete.

Nothing is changed in place. Each attempt at a batch writes a store with a new name, and only records are trusted.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gaborflow.errors import DamageError, GaborflowError
from gaborflow.numerics.engine import ALL, Engine, spans
from gaborflow_storage.files import Stat, files_at
from gaborflow_storage.keys import digest
from gaborflow_storage.workspace.documents import read_json, write_json
from gaborflow_storage.workspace.layout import Workspace

RECORDS_AT_ONCE = 256


@dataclass(frozen=True)
class Segment:
    """A batch's record. `keys`, `pictures` and `owners` have an item for each row of its store."""

    url: str  # of the record, less ".json"
    keys: list[str]
    pictures: list[str]  # a digest of the pixels, the same for copies whose bytes differ
    owners: list[str]  # a digest of the label at the time, so that a person can be erased
    skipped: dict[str, str] = field(default_factory=dict)  # why some keys have no row
    stamps: dict[str, str] = field(default_factory=dict)  # of the store's files, when it was known to be sound
    small_files: str = ""  # a digest of the store's metadata and coordinates

    @classmethod
    def new(
        cls, family: str, keys: list[str], pictures: list[str], owners: list[str], skipped: dict[str, str]
    ) -> "Segment":
        return cls(f"{family}/{uuid.uuid4().hex}", keys, pictures, owners, skipped)

    @property
    def store(self) -> str:
        return store_of(self.url)

    @property
    def block(self) -> "Stored":
        return block_of(self.url)

    def commit(self) -> "Segment":
        """Write the record, once the store is whole."""
        found = files_at(self.url).walk(self.store)
        record = replace(self, stamps=_stamps(self.store, found), small_files=self._digest(found))
        write_json(
            f"{self.url}.json", {name: value for name, value in vars(record).items() if name != "url"}, durable=False
        )
        return record

    def _digest(self, found: Iterable[Stat]) -> str:
        small = sorted(file.url for file in found if not file.url.startswith(f"{self.block.url}/c/"))
        files = files_at(self.url)
        return digest(b"".join(files.each(files.read, small)))

    def is_sound(self) -> bool:
        """Read everything, against its checksums."""
        if not self.keys:
            return True
        try:
            intact = self._digest(files_at(self.url).walk(self.store)) == self.small_files
            return intact and sum(map(len, self.block.chunks())) == len(self.keys)
        except DamageError:
            return False

    def discard(self) -> None:
        for url in (f"{self.url}.json", self.store):
            files_at(url).remove(url)

    def keep_only(self, rows: Sequence[int]) -> None:
        """Replace this segment by one with some of its rows."""
        from gaborflow_storage.workspace.stores import schema
        from gaborflow_storage.workspace.stores.chunks import fill_store

        if rows and self.is_sound():
            family, old = self.url.rpartition("/")[0], self.block.open()
            keys, pictures, owners = (
                [column[row] for row in rows] for column in (self.keys, self.pictures, self.owners)
            )
            kept = Segment.new(family, keys, pictures, owners, {})
            coordinates: dict[schema.Variable, Any] = {schema.KEY: kept.keys}
            if schema.variable_of(family) is schema.MAGNITUDE:
                coordinates |= {
                    each: Stored(f"{self.store}/{each.name}").open()[:] for each in (schema.SCALE, schema.ORIENTATION)
                }
            shape = (len(rows), *old.shape[1:])
            try:
                for span, chunk in fill_store(kept.store, schema.variable_of(family), shape, old.dtype, coordinates):
                    chunk[:] = self.block.read(old, np.array(rows[span]))
                kept.commit()
            except OSError:  # a full disk needs its room back
                kept.discard()
                raise
        self.discard()


@dataclass(frozen=True)
class Stored:
    """A segment's main array, as a block that any worker can load."""

    url: str

    def open(self) -> Any:
        import zarr

        place = self.url if "://" in self.url else Path(self.url)  # Zarr takes a string with "::" for chained URLs
        return self._guarded(partial(zarr.open_array, place, mode="r", zarr_format=3))

    def load(self, index: slice | np.ndarray = ALL) -> np.ndarray:
        return self.read(self.open(), index)

    def chunks(self) -> Iterator[np.ndarray]:
        array = self.open()
        return (
            self.read(array, slice(start, start + array.chunks[0]))
            for start in range(0, array.shape[0], array.chunks[0])
        )

    def read(self, array: Any, rows: slice | np.ndarray) -> np.ndarray:
        values = self._guarded(lambda: array.oindex[rows])
        if np.isnan(values.reshape(len(values), -1)[:, 0]).any():
            raise DamageError(f"{self.url} has lost a chunk")
        return values

    def _guarded(self, action: Any) -> Any:
        try:
            return files_at(self.url).retrying(action)
        except (GaborflowError, MemoryError):
            raise
        except Exception as error:  # a bad checksum, a short chunk, or metadata that is gone or garbled
            raise DamageError(f"{self.url} is damaged ({error})") from None


def store_of(segment: str) -> str:
    return f"{segment}.zarr"


def summary_name(segment: str) -> str:
    return f"{segment.rpartition('/')[2]}.npz"


def block_of(segment: str) -> Stored:
    from gaborflow_storage.workspace.stores.schema import variable_of

    return Stored(f"{store_of(segment)}/{variable_of(segment.rpartition('/')[0]).name}")


def _stamps(store: str, found: Iterable[Stat]) -> dict[str, str]:
    return {file.url[len(store) + 1 :]: file.stamp for file in found}


@dataclass(frozen=True)
class Family:
    """The segments made with one choice of settings, as found by one listing."""

    segments: list[Segment]
    orphans: list[str]  # stores with no record, and unreadable records
    sizes: dict[str, int]  # the bytes under each segment's url

    @classmethod
    def scan(cls, url: str) -> "Family":
        found = _files_by_name(url)
        segments = [segment for piece in _read_records(url, found) for segment in piece]
        sizes = {each.url: sum(file.size for file in found.get(each.store, [])) for each in segments}
        owned = {name for each in segments for name in (each.store, f"{each.url}.json")}
        return cls(segments, [name for name in found if name not in owned], sizes)


def families(workspace: Workspace) -> dict[str, Family]:
    """Every family of features and stacks, by its name."""
    urls = workspace.children("cache/features") + workspace.children("cache/stacks")
    return {url.removeprefix(workspace.family("")): Family.scan(url) for url in urls}


def sound_segments(family: str, engine: Engine) -> Iterator[Segment]:
    """A family's segments, with few in memory at once. Those whose files changed since their record are verified."""
    found = _files_by_name(family)
    for segments in _read_records(family, found):
        touched = [each for each in segments if _stamps(each.store, found.get(each.store, [])) != each.stamps]
        damaged = {each.url for each, sound in zip(touched, engine.map(mend, touched), strict=True) if not sound}
        yield from (each for each in segments if each.url not in damaged)


def _files_by_name(family: str) -> dict[str, list[Stat]]:
    """The files of each store and record in a family's folder."""
    found: dict[str, list[Stat]] = {}
    for file in files_at(family).walk(family):
        found.setdefault(f"{family}/{file.url[len(family) + 1 :].partition('/')[0]}", []).append(file)
    return found


def _read_records(family: str, names: Iterable[str]) -> Iterator[list[Segment]]:
    records = sorted(name for name in names if name.endswith(".json"))
    for span in spans(len(records), RECORDS_AT_ONCE):
        yield [each for each in files_at(family).each(_read_record, records[span]) if each]


def _read_record(url: str) -> Segment | None:
    try:
        record = read_json(url)
    except DamageError:
        return None
    return record and Segment(url.removesuffix(".json"), **record)


def mend(segment: Segment) -> bool:
    """Verify a segment. Renew the record of a sound one, and discard any other."""
    sound = segment.is_sound()
    segment.commit() if sound else segment.discard()
    return sound
