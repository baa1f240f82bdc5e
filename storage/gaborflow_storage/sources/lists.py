"""Lists of images with labels and eye centres, and lists of pairs."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple, TypeVar

from gaborflow.errors import InputError
from gaborflow.faces.framing import Eyes
from gaborflow_storage.files import Stat, files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.columns import Columns, is_list_title, is_pair_title, list_columns, pair_columns
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.sources.tables import Row, read_table, read_text

T = TypeVar("T")

_SAME = re.compile(r"(?i)\+?1([.,]0+)?(e[+-]?0+)?|true|yes|[ty]|same|match|genuine")
_DIFFERENT = re.compile(r"(?i)(0|-1)([.,]0+)?(e[+-]?0+)?|false|no|[fn]|diff(erent)?|mismatch|impost[oe]r")
_LFW_COUNTS = re.compile(r"\s*([0-9]{1,9})(?:[ \t,;]+([0-9]{1,9}))?[ \t,;]*[\r\n]")


def read_list(
    file: Stat, name: str, encoding: str, label_column: str | None = None, align: bool = True
) -> tuple[list[Entry], Columns]:
    """The images that a list names, relative to the list and in its order, and the columns that were used."""

    def is_file(cell: str) -> bool:
        """Whether a cell names an image that has no extension. Remote storage is not asked about every word."""
        path = os.path.join(os.path.dirname(file.url), cell.replace("\\", "/"))
        return not cell.lower().endswith((".csv", ".tsv", ".txt", ".xlsx")) and os.path.isfile(path)

    table = read_table(read_text(file, name, encoding), name, is_list_title, is_file)
    try:
        columns = list_columns(table, label_column, align)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    urls = [_at_line(name, line, _beside, file.url, cells[columns.path]) for line, cells in table.rows]
    stat = _stat_among(urls)
    entries = [
        _at_line(name, row.line, _entry, row, columns, stat(url), posixpath.dirname(name))
        for row, url in zip(table.rows, urls, strict=True)
    ]
    if len({entry.eyes is None for entry in entries}) == 2:
        line = next(entry.line for entry in entries if entry.eyes is None)
        raise InputError(f"{name} line {line}: no eye centres, though other rows have them")
    return entries, columns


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


def _entry(row: Row, columns: Columns, file: Stat | None, folder: str) -> Entry:
    path, label = row.cells[columns.path], None if columns.label is None else row.cells[columns.label]
    if file is None:
        raise InputError(f"{path} does not exist")
    if label == "":
        raise InputError(f"{path} has no label")
    if label and ("\n" in label or "\r" in label):
        raise InputError("the label runs over several lines: close its quotation mark")
    centres = [row.cells[column] for column in columns.eyes]
    shown = path if "://" in path else posixpath.join(folder, path.replace("\\", "/"))
    return Entry(shown, file, label=label, eyes=parse_eyes(centres) if any(centres) else None, line=row.line)


def parse_eyes(values: Sequence[str]) -> Eyes:
    try:
        eyes = Eyes(*(float(value.replace(",", ".").replace("−", "-")) for value in values))
    except (TypeError, ValueError):
        raise InputError(f"eye centres are four numbers, {', '.join(Eyes._fields)}, not {list(values)}") from None
    eyes.check()
    return eyes


class Pair(NamedTuple):
    first: int  # a position among the data set's images
    second: int
    same: bool


class Pairs(list[Pair]):
    """Pairs in an order that can be cut into consecutive folds, each with its share of both kinds."""

    def __init__(self, pairs: Iterable[Pair], folds: int | None = None) -> None:
        super().__init__(pairs)
        self.folds = folds  # how many the file itself lays down, as LFW's does


def read_pairs(file: Stat, name: str, encoding: str, paths: Sequence[str]) -> Pairs:
    """The pairs in a list of `path1,path2,same`, or in LFW's pairs.txt.

    An image is named by any tail of its path that is unique among `paths`, with or without the extension. The order of
    the file's rows has no effect, unless it lays down folds.
    """
    text, positions = read_text(file, name, encoding), _positions_by_tail(paths)

    def named(path: str) -> list[int]:
        return positions.get(unicodedata.normalize("NFC", posixpath.normpath(path.replace("\\", "/"))), [])

    def position(path: str) -> int:
        if len(found := named(path)) != 1:
            raise InputError(f"{path!r} names {len(found)} of the data set's readable images, not one")
        return found[0]

    def pair(first: str, second: str, same: str) -> Pair:
        if not _SAME.fullmatch(same) and not _DIFFERENT.fullmatch(same):
            raise InputError(f"same is 1 or 0, not {same!r}")
        return Pair(position(first), position(second), bool(_SAME.fullmatch(same)))

    counts = _LFW_COUNTS.match(text)
    if counts:
        rows = list(_lfw_rows(text, name))
    else:
        # A bare number is a value of `same` far more often than it is the name of an image.
        table = read_table(text, name, is_pair_title, lambda cell: not cell.isdigit() and bool(named(cell)))
        columns = _at_line(name, table.rows[0].line, pair_columns, table)
        rows = [Row(line, [cells[column] for column in columns]) for line, cells in table.rows]
    pairs = [_at_line(name, line, pair, *cells) for line, cells in rows]
    if len({each.same for each in pairs}) < 2:
        raise InputError(f"{name} needs pairs of both kinds: of the same person, and of different people")
    if counts and counts[2] and _in_folds(pairs, folds := int(counts[1]), int(counts[2])):
        return Pairs(pairs, folds)
    return Pairs(_interleaved(pairs, paths))


def _positions_by_tail(paths: Sequence[str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, path in enumerate(paths):
        for whole in {path, posixpath.splitext(path)[0]}:
            parts = unicodedata.normalize("NFC", whole).split("/")
            for start in range(len(parts)):
                positions["/".join(parts[start:])].append(position)
    return positions


def _lfw_rows(text: str, name: str) -> Iterator[Row]:
    """After a line of counts: `name i j` for one person, `name i other j` for two."""
    rows = [Row(line, re.findall(r"[^\s,;]+", row)) for line, row in enumerate(text.splitlines(), 1)]
    for line, cells in [row for row in rows if row.cells][1:]:
        match cells:
            case [person, i, j]:
                yield Row(line, [f"{person}_{i:0>4}", f"{person}_{j:0>4}", "1"])
            case [person, i, other, j]:
                yield Row(line, [f"{person}_{i:0>4}", f"{other}_{j:0>4}", "0"])
            case _:
                raise InputError(f"{name} line {line}: a row of LFW's pairs is 'name i j' or 'name i other j'")


def _in_folds(pairs: list[Pair], folds: int, each_kind: int) -> bool:
    size = 2 * each_kind
    return len(pairs) == folds * size and all(
        sum(pair.same for pair in pairs[start : start + size]) == each_kind for start in range(0, len(pairs), size)
    )


def _interleaved(pairs: list[Pair], paths: Sequence[str]) -> list[Pair]:
    """Each kind sorted by its paths, and the two spread evenly through each other."""
    ordered = sorted(pairs, key=lambda pair: (paths[pair.first], paths[pair.second]))
    kinds = [[pair for pair in ordered if pair.same == same] for same in (True, False)]
    placed = [(n / len(kind), pair) for kind in kinds for n, pair in enumerate(kind)]
    return [pair for _, pair in sorted(placed, key=lambda each: each[0])]
