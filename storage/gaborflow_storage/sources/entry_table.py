"""Many entries in little memory, which are cut up and sent to workers without being unpacked."""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gaborflow.numerics.engine import spans
from gaborflow_storage.coded import Coded
from gaborflow_storage.files import Stat
from gaborflow_storage.sources.entries import Entry

SHARD_ROWS = 1024


class Shard(NamedTuple):
    packed: bytes  # the columns of some entries less their labels, pickled and compressed. It is never stored
    rows: np.ndarray  # uint16: those of them that are in the table


@dataclass(frozen=True, eq=False)
class EntryTable:
    """It takes about 25 bytes for an entry. Only iterating makes Python objects, so leave that to the workers."""

    shards: list[Shard]
    labels: Coded[str | None]

    @staticmethod
    def of(entries: Sequence[Entry]) -> "EntryTable":
        shards = [_pack(entries[span]) for span in spans(len(entries), SHARD_ROWS)]
        return EntryTable(shards, Coded.of(entry.label for entry in entries))

    @staticmethod
    def joined(tables: Sequence["EntryTable"]) -> "EntryTable":
        shards = [shard for table in tables for shard in table.shards]
        return EntryTable(shards, Coded.joined([table.labels for table in tables]))

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Entry]:
        labels = iter(self.labels)
        for shard in self.shards:
            records = _unpack(shard.packed)
            for row in shard.rows.tolist():
                path, url, size, stamp, settled, member, *rest = records[row]
                yield Entry(path, Stat(url, size, stamp, settled), member, next(labels), *rest)

    def select(self, positions: np.ndarray) -> "EntryTable":
        """The entries at these ascending positions. It holds only the shards that they are in."""
        shards = []
        if len(positions):
            first, last = np.searchsorted(self._bounds, positions[[0, -1]], "right") - 1
            cuts = np.searchsorted(positions, self._bounds[first : last + 2])
            for number, (start, stop) in enumerate(pairwise(cuts.tolist()), first):
                if start < stop:
                    packed, rows = self.shards[number]
                    shards.append(Shard(packed, rows[positions[start:stop] - self._bounds[number]]))
        return EntryTable(shards, self.labels.select(positions))

    @cached_property
    def _bounds(self) -> np.ndarray:
        """The position at which each shard starts, and then N."""
        return np.cumsum([0, *(len(shard.rows) for shard in self.shards)])


def _pack(entries: Sequence[Entry]) -> Shard:
    records = [(path, *file, member, *rest) for path, file, member, _, *rest in entries]
    columns = list(zip(*records, strict=True))
    return Shard(zlib.compress(pickle.dumps(columns), 1), np.arange(len(records), dtype=np.uint16))


@lru_cache(maxsize=8)
def _unpack(packed: bytes) -> list[tuple[Any, ...]]:
    return list(zip(*pickle.loads(zlib.decompress(packed)), strict=True))
