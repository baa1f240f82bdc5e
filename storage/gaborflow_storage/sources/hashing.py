"""Hashing a source's files, with a memo that spares rereading the unchanged ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.formats import NotAnImageError
from gaborflow.numerics.engine import Engine, spans
from gaborflow_storage.key_index import ABSENT, KeyIndex
from gaborflow_storage.keys import digest
from gaborflow_storage.sources.entries import Entry, Skipped, fetch
from gaborflow_storage.sources.entry_table import EntryTable
from gaborflow_storage.workspace.cache import recall, remember


class Header(NamedTuple):
    """What reading a file once tells. A file that is no image has no size, and the reason in place of a digest."""

    digest: str
    height: int = 0
    width: int = 0


class NoImageHeader(Header):
    """That of a file whose content does not say that it is an image."""


def read_headers(entries: Iterable[Entry]) -> list[Header]:
    headers = []
    for read in fetch(entries):
        try:
            data = read()
            headers.append(Header(digest(data), *OpenPicture(data).size))
        except NotAnImageError as error:
            headers.append(NoImageHeader(str(error)))
        except InputError as error:
            headers.append(Header(str(error)))
    return headers


LARGEST_BATCH = 8192
_READER = 2  # raise it whenever some file would get another header


class Versions(NamedTuple):
    """What the memo knows some entries by. It is a digest, so the memo holds no names."""

    ids: np.ndarray  # (N,) S16: of the file's place and stamp
    settled: np.ndarray  # (N,) bool: as in `Stat`

    @staticmethod
    def of(entries: Sequence[Entry]) -> "Versions":
        facts = ((_READER, each.file.url, each.file.stamp, each.member, each.shape) for each in entries)
        ids = np.array([bytes.fromhex(digest(ascii(each).encode())) for each in facts], "S16")
        return Versions(ids, np.array([each.file.settled for each in entries], bool))

    @staticmethod
    def joined(parts: Sequence["Versions"]) -> "Versions":
        return Versions(*map(np.concatenate, zip(*parts, strict=True)))


class Headers(NamedTuple):
    """Of many entries. A file that is no image has an empty digest and no size."""

    digests: np.ndarray  # (N,) S32
    sizes: np.ndarray  # (N, 2) int32: height and width
    faults: dict[int, Header]  # by position, for the files that were just read and are no images

    @property
    def readable(self) -> np.ndarray:
        return self.sizes[:, 0] > 0


def headers_of(
    entries: EntryTable, versions: Versions, engine: Engine, memo: str | None
) -> tuple[Headers, list[Skipped], int]:
    """The entries' headers, the unreadable ones that are worth listing, and how many files had to be read."""
    headers, unknown = _recalled(memo, versions.ids)
    hashed = _read_into(headers, np.flatnonzero(unknown), entries, versions.ids, engine)
    skipped, others = {}, np.flatnonzero(~headers.readable)
    for position, entry in zip(others.tolist(), entries.select(others), strict=True):
        fault = headers.faults.get(position, NoImageHeader(""))
        if entry.claims_to_be_an_image or not isinstance(fault, NoImageHeader):
            skipped[position] = Skipped(entry.path, fault.digest)
    if memo and hashed:
        ids = np.where(versions.settled, versions.ids, b"")  # a row without an id is never found
        ids[list(skipped)] = b""
        remember(memo, {}, {"id": ids, "digest": headers.digests, "size": headers.sizes})
    return headers, list(skipped.values()), hashed


def _recalled(memo: str | None, ids: np.ndarray) -> tuple[Headers, np.ndarray]:
    """The headers that a memo has, and a mask of the rest, which are arbitrary. Release 0.1.0's memo has no "id"."""
    if memo and (found := recall(memo)) and len((columns := found[1]).get("id", ())):
        rows = KeyIndex(columns["id"]).find(ids)
        return Headers(columns["digest"][rows], columns["size"][rows], {}), rows == ABSENT
    return Headers(np.zeros(len(ids), "S32"), np.zeros((len(ids), 2), np.int32), {}), np.ones(len(ids), bool)


def _read_into(headers: Headers, wanted: np.ndarray, entries: EntryTable, ids: np.ndarray, engine: Engine) -> int:
    """Read the files at these positions, each once, though a list may name it twice. Returns how many there are."""
    last = wanted[KeyIndex(ids[wanted]).last]
    repeats, originals, fresh = wanted[last != wanted], last[last != wanted], wanted[last == wanted]
    engine.expect(len(fresh))
    size = min(LARGEST_BATCH, max(256, len(fresh) // (2 * engine.slots)))
    batches, (digests, sizes, faults) = [fresh[span] for span in spans(len(fresh), size)], headers
    for positions, read in zip(batches, engine.map(_read_batch, list(map(entries.select, batches))), strict=True):
        digests[positions], sizes[positions] = read.digests, read.sizes
        faults |= {int(positions[n]): fault for n, fault in read.faults.items()}
    digests[repeats], sizes[repeats] = digests[originals], sizes[originals]
    faults |= {n: faults[m] for n, m in zip(repeats.tolist(), originals.tolist(), strict=True) if m in faults}
    return len(fresh)


def _read_batch(entries: EntryTable) -> Headers:
    headers = read_headers(entries)
    return Headers(
        np.array([header.digest if header.height else "" for header in headers], "S32"),
        np.array([(header.height, header.width) for header in headers], np.int32),
        {n: header for n, header in enumerate(headers) if not header.height},
    )
