"""Hashing a source's files, with a memo that spares rereading the unchanged ones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.formats import NotAnImageError
from gaborflow.numerics.engine import Engine, spans
from gaborflow_storage.keys import digest
from gaborflow_storage.sources.entries import Entry, fetch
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


_READER = 2  # raise it whenever some file would get another header
_MEMO = np.dtype([("file", "S32"), ("digest", "S32"), ("height", "<i4"), ("width", "<i4")])


def headers_of(entries: list[Entry], engine: Engine, memo: str | None) -> tuple[list[Header], int]:
    """Each entry's header, and how many files were read. The memo knows a file by a digest, so it holds no names."""
    ids = [
        digest(ascii((_READER, each.file.url, each.file.stamp, each.member, each.shape)).encode()) for each in entries
    ]
    known = _read_memo(memo) if memo else {}
    fresh = {id_: entry for id_, entry in zip(ids, entries, strict=True) if id_ not in known}
    pending = list(fresh.values())
    batches = [pending[span] for span in spans(len(pending), min(2048, max(256, len(pending) // 16)))]
    known.update(zip(fresh, (header for batch in engine.map(read_headers, batches) for header in batch), strict=True))
    if memo and fresh:
        rows = [
            (id_, known[id_].digest if known[id_].height else "", *known[id_][1:])
            for id_, entry in zip(ids, entries, strict=True)
            if entry.file.settled
            and (known[id_].height or (isinstance(known[id_], NoImageHeader) and not entry.claims_to_be_an_image))
        ]
        table = np.array(rows, _MEMO)
        remember(memo, {}, {name: table[name] for name in _MEMO.names or ()})
    return [known[id_] for id_ in ids], len(fresh)


def _read_memo(url: str) -> dict[str, Header]:
    if not (found := recall(url)):
        return {}
    rows = zip(*(column.tolist() for column in found[1].values()), strict=True)
    return {
        file.decode(): Header(content.decode(), height, width) if height else NoImageHeader("")
        for file, content, height, width in rows
    }
