"""Lists of images with labels and eye centres, and lists of pairs."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import TypeVar

from gaborflow.errors import InputError
from gaborflow.faces.framing import Eyes
from gaborflow_storage.files import Stat, files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.sources.tables import read_table, read_text

T = TypeVar("T")

_COLUMNS = {
    **dict.fromkeys(("path", "file", "filename", "filepath", "image", "imagepath"), "path"),
    **dict.fromkeys(("label", "person", "subject", "identity", "class", "name"), "label"),
    **{spelling: name for name in Eyes._fields for spelling in (name.replace("_", ""), name.replace("_", "eye"))},
}
_PAIR_COLUMNS = {"path1": "path1", "path2": "path2", "same": "same"}
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def read_list(file: Stat, name: str, encoding: str) -> list[Entry]:
    """The images that a list of `path,label` names, relative to the list and in its order."""
    rows = list(read_table(read_text(file, name, encoding), name, _COLUMNS, ("path", "label")))
    urls = [_at_line(name, line, _beside, file.url, cells["path"]) for line, cells in rows]
    stat, entries = _stat_among(urls), []
    for (line, cells), url in zip(rows, urls, strict=True):
        entries.append(_at_line(name, line, _entry, cells, stat(url), posixpath.dirname(name), line))
    if len({entry.eyes is None for entry in entries}) == 2:
        line = next(entry.line for entry in entries if entry.eyes is None)
        raise InputError(f"{name} line {line}: no eye centres, though other rows have them")
    return entries


def _at_line(name: str, line: int, function: Callable[..., T], *arguments: object) -> T:
    try:
        return function(*arguments)
    except InputError as error:
        raise InputError(f"{name} line {line}: {error}") from None


def _beside(list_url: str, path: str) -> str:
    if not path:
        raise InputError("the path is empty")
    if "://" in path:
        return absolute(path)
    scheme, separator, folder = posixpath.dirname(list_url).rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(folder, path.replace("\\", "/")))


def _stat_among(urls: Sequence[str]) -> Callable[[str], Stat | None]:
    """Look files up in either Unicode form. Remote ones come from one listing, not a request each."""
    folders = zip(*(url.split("/")[:-1] for url in urls if "://" in url), strict=False)
    common = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, folders))
    listed = {file.url: file for file in files_at(common).walk(common)} if "://" in common else {}

    def stat(url: str) -> Stat | None:
        for spelling in (url, *(unicodedata.normalize(form, url) for form in ("NFC", "NFD"))):
            with suppress(OSError, ValueError):
                return listed.get(spelling) or files_at(spelling).stat(spelling)
        return None

    return stat


def _entry(cells: dict[str, str], file: Stat | None, folder: str, line: int) -> Entry:
    if file is None:
        raise InputError(f"{cells['path']} does not exist")
    if cells.get("label") == "":
        raise InputError(f"{cells['path']} has no label")
    if "\n" in cells.get("label", "") or "\r" in cells.get("label", ""):
        raise InputError("the label runs over several lines: close its quotation mark")
    centres = [cells.get(field, "") for field in Eyes._fields]
    path = cells["path"] if "://" in cells["path"] else posixpath.join(folder, cells["path"].replace("\\", "/"))
    return Entry(path, file, label=cells.get("label"), eyes=parse_eyes(centres) if any(centres) else None, line=line)


def parse_eyes(values: Sequence[str]) -> Eyes:
    try:
        eyes = Eyes(*(float(value.replace(",", ".").replace("−", "-")) for value in values))
    except (TypeError, ValueError):
        raise InputError(f"eye centres are four numbers, {', '.join(Eyes._fields)}, not {list(values)}") from None
    eyes.check()
    return eyes


def read_pairs(file: Stat, name: str, encoding: str, paths: Sequence[str]) -> list[tuple[int, int, bool]]:
    """(row, row, same) from a list of `path1,path2,same`, or from LFW's pairs.txt.

    An image is named by any tail of its path that is unique among `paths`, with or without the extension.
    """
    text = read_text(file, name, encoding)
    rows_of: dict[str, list[int]] = {}
    for row, path in enumerate(paths):
        for whole in {path, posixpath.splitext(path)[0]}:
            parts = unicodedata.normalize("NFC", whole).split("/")
            for start in range(len(parts)):
                rows_of.setdefault("/".join(parts[start:]), []).append(row)

    def pair(cells: dict[str, str]) -> tuple[int, int, bool]:
        found = []
        for path in (cells.get("path1", ""), cells.get("path2", "")):
            found.append(rows_of.get(unicodedata.normalize("NFC", posixpath.normpath(path.replace("\\", "/"))), []))
            if len(found[-1]) != 1:
                raise InputError(f"{path!r} names {len(found[-1])} of the data set's readable images, not one")
        if (same := _TRUTH.get(cells.get("same", "").casefold())) is None:
            raise InputError(f"same is 1 or 0, not {cells.get('same', '')!r}")
        return found[0][0], found[1][0], same

    lfw = re.match(r"\s*\d+([ \t]+\d+)?[ \t]*\r?\n", text)
    rows = _lfw_rows(text) if lfw else read_table(text, name, _PAIR_COLUMNS, tuple(_PAIR_COLUMNS))
    pairs = [_at_line(name, line, pair, cells) for line, cells in rows]
    if len({same for *_, same in pairs}) < 2:
        raise InputError(f"{name} needs pairs of both kinds: of the same person, and of different people")
    return pairs


def _lfw_rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """After a line of counts: `name i j` for one person, `name i other j` for two."""
    for line, row in enumerate(text.strip().splitlines()[1:], 2):
        if cells := row.split():
            first, i, second, j = (*cells[:2], cells[0], cells[2]) if len(cells) == 3 else (*cells, "", "", "")[:4]
            yield (line, {"path1": f"{first}_{i:0>4}", "path2": f"{second}_{j:0>4}", "same": str(len(cells) == 3)})
