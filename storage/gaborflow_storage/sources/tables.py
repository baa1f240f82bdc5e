"""Delimited text as people save and type it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import islice

from gaborflow.errors import InputError
from gaborflow_storage.files import Stat, files_at

MAX_LIST_BYTES = 512 * 2**20
_DELIMITERS = "\t;,"
_TITLE_ROWS = 20


def read_text(file: Stat, name: str, encoding: str) -> str:
    if file.size > MAX_LIST_BYTES:
        raise InputError(f"{name} has {file.size:,} bytes, over the limit of {MAX_LIST_BYTES:,} for a list")
    try:
        text = files_at(file.url).read(file.url).decode(encoding).removeprefix("\ufeff")
        if "\0" not in text:
            return text
    except UnicodeError:
        pass
    raise InputError(
        f"{name} is not {encoding} text: save it as UTF-8, or give its encoding, such as --encoding cp1252"
    )


def read_table(
    text: str, name: str, columns: Mapping[str, str], headerless: tuple[str, ...]
) -> Iterator[tuple[int, dict[str, str]]]:
    """(line, cells by column) for each row that is not blank.

    `columns` maps header spellings, in lower-case letters and digits, to column names. The header is the first
    row that names the column `headerless[0]`. A table without one has exactly the `headerless` columns.
    """
    heads = {delimiter: list(islice(_rows(text, delimiter, name), _TITLE_ROWS)) for delimiter in _DELIMITERS}
    headers = [
        (len(set(named) - {""}), -line, delimiter, named)
        for delimiter, rows in heads.items()
        for line, cells in rows
        if headerless[0] in (named := _names(cells, columns))
    ]
    if headers:
        _, start, delimiter, names = max(headers)
        if twice := [column for column in names if column and names.count(column) > 1]:
            raise InputError(f"{name} line {-start}: two columns could be the {twice[0]}; rename one")
    else:
        fitting = [
            d for d, rows in heads.items() if rows and len([cell for cell in rows[0][1] if cell]) == len(headerless)
        ]
        if not fitting:
            raise InputError(
                f"{name} has no header row such as {','.join(headerless)}, and its first row is not of that form"
            )
        start, delimiter, names = 0, fitting[0], list(headerless)
    for line, cells in _rows(text, delimiter, name):
        if line > -start:
            if any(cells[len(names) :]):
                raise InputError(
                    f"{name} line {line}: more than {len(names)} cells; quote a value that holds {delimiter!r}"
                )
            yield (line, {column: cells[n] if n < len(cells) else "" for n, column in enumerate(names) if column})


def _names(cells: list[str], columns: Mapping[str, str]) -> list[str]:
    """What each cell would name in a header, or "". A column's own name outranks its other spellings."""
    spellings = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    names = [columns.get(spelling, "") for spelling in spellings]
    return [
        name if name == spelling or name not in spellings else ""
        for name, spelling in zip(names, spellings, strict=True)
    ]


def _rows(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{name} line {reader.line_num}: {error}") from None
