"""Tables of images as people save and type them: their delimiter, their header row and their cells."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gaborflow.errors import InputError
from gaborflow.faces.formats import IMAGE_SUFFIXES
from gaborflow_storage.files import Stat, files_at

MAX_LIST_BYTES = 512 * 2**20
_DELIMITERS = "\t;,| "  # the likelier first, where several fit
_TITLE_ROWS = 20
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LIKE_A_PATH = re.compile(r"[/\\]|\.\w")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: list[str] | None
    rows: list[Row]  # at least one, and each as wide as the table
    images: list[int]  # the columns in which the first row names an image

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def column(self, number: int) -> list[str]:
        return [row.cells[number] for row in self.rows]

    def title(self, number: int) -> str:
        """A column as a user would name it: by its header, or else by its number from 1."""
        return (self.header and self.header[number]) or str(number + 1)


def read_text(file: Stat, name: str, encoding: str) -> str:
    if file.size > MAX_LIST_BYTES:
        raise InputError(f"{name} has {file.size:,} bytes, over the limit of {MAX_LIST_BYTES:,} for a list")
    data = files_at(file.url).read(file.url)
    if data.startswith(_SPREADSHEETS):
        raise InputError(f"{name} is a spreadsheet: in Excel or LibreOffice, save it as CSV in UTF-8")
    with suppress(UnicodeError):
        if "\0" not in (text := data.decode(encoding)):
            return text.removeprefix("\ufeff")
    raise InputError(
        f"{name} is not {encoding} text: save it as UTF-8, or give its encoding, such as --encoding cp1252"
    )


def read_table(text: str, name: str, is_title: Callable[[str], bool], is_image: Callable[[str], bool]) -> Table:
    """A table whose rows name images. Blank rows, and titles above the header, are left out.

    The header is the row above the first image with the most cells that are known titles of columns.
    """

    def names_image(cell: str) -> bool:
        return cell.lower().endswith(IMAGE_SUFFIXES) or is_image(cell)

    layouts = [_layout(text, delimiter, is_title, names_image) for delimiter in _DELIMITERS]
    layout = max(layouts, key=lambda each: each.fit)
    rows = [row for row in _rows(text, layout.delimiter, name) if row.line > layout.start]
    if not rows:
        raise InputError(f"{name} names no images")
    width = len(layout.header) if layout.header else max(n + 1 for n, cell in enumerate(rows[0].cells) if cell)
    for line, cells in rows:
        if any(cells[width:]):
            raise InputError(
                f"{name} line {line}: more than {width} cells; quote a value that holds {layout.delimiter!r}"
            )
        if any(_holds_rows(cell) for cell in cells):
            raise InputError(f"{name} line {line}: a value runs over several rows: close its quotation mark")
        cells[:] = (cells + [""] * width)[:width]
    return Table(layout.header, rows, [n for n, cell in enumerate(rows[0].cells) if names_image(cell)])


def _holds_rows(cell: str) -> bool:
    return ("\n" in cell or "\r" in cell) and any(suffix in cell.lower() for suffix in IMAGE_SUFFIXES)


class _Layout(NamedTuple):
    """How a table's first rows read with one delimiter."""

    delimiter: str
    header: list[str] | None
    start: int  # the last line before the data
    fit: tuple[bool, int]  # whether an image is in a cell beside others, and how many columns have known titles


def _layout(text: str, delimiter: str, is_title: Callable[[str], bool], names_image: Callable[[str], bool]) -> _Layout:
    head: list[Row] = []
    with suppress(InputError):  # the wrong delimiter may leave a quotation mark open
        head.extend(islice(_rows(text, delimiter, ""), _TITLE_ROWS))
    first = next((n for n, row in enumerate(head) if any(map(names_image, row.cells))), len(head))
    data = head[first].cells if first < len(head) else []
    divided = _filled(data) > 1

    def titles(row: Row) -> int:
        return sum(map(is_title, row.cells))

    def could_be_header(row: Row) -> bool:
        return _filled(row.cells) > 1 or not divided

    header = max(reversed(list(filter(could_be_header, head[:first]))), key=titles, default=None)
    if header and titles(header):
        if delimiter == " " and len(header.cells) != len(data):  # words, or a path with a space in it
            return _Layout(delimiter, header.cells, header.line, (False, 0))
        return _Layout(delimiter, header.cells, header.line, (divided, titles(header)))
    if not data or not first or any(_LIKE_A_PATH.search(cell) for row in head[:first] for cell in row.cells):
        return _Layout(delimiter, None, 0, (divided, 0))
    above = head[first - 1]  # a header in other words if it is as wide as the data, and otherwise a title
    return _Layout(delimiter, above.cells if _filled(above.cells) == _filled(data) else None, above.line, (divided, 0))


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _rows(text: str, delimiter: str, name: str) -> Iterator[Row]:
    lines: Iterator[str] = io.StringIO(text, newline="")
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"{name} line {reader.line_num}: {error}") from None
