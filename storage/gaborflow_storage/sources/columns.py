"""What the columns of a list hold, by their usual titles and by their values."""

import re
from collections import Counter
from typing import NamedTuple

from gaborflow.errors import InputError
from gaborflow.faces.framing import Eyes
from gaborflow.labels import sample_of
from gaborflow.settings import suggestion
from gaborflow_storage.sources.tables import Table

# Titles are compared in lower case, with only their letters and digits.
_IMAGE = r"(rel(ative)?|full)?(image|img|photo|picture|pic|face|file|f(?=name)|path|url)(file)?(path|name|id|url)?s?"
_PATH = re.compile(_IMAGE)
_PERSON = re.compile(
    r"(label|person|subject|subj|identity|individual|student|pupil|employee|staff|member|user|participant|patient"
    r"|customer|celeb(rity)?|actor)s?(id|name|no|number|code)?|(full|first|last|sur|given|family)?names?|who|pid"
)
_CLASS = re.compile(r"(class|category|target)(id|name|label)?")  # a person to machine learning, and a room to a school
_IDENTIFIER = re.compile(r".*(id|name|no|number)")
_EYE_FILLER = re.compile(r"eyes?|cent(er|re)|pupil|pos(ition)?|coord(inate)?|(?<=[xy])px$")
_EYE = re.compile(r"(?P<side>left|right|l|r)e?(?P<axis>[xy])|(?P<first>[xy])(?P<second>left|right|l|r)e?")
_ABOUT_EYES = re.compile(r".*eye.*[xy][0-9]?|[xy].*eye.*|(left|right)eye|eye(left|right)")
_PAIR_PATHS = [
    re.compile(f"{_IMAGE}[1a]|(first|left)({_IMAGE})?"),
    re.compile(f"{_IMAGE}[2b]|(second|right)({_IMAGE})?"),
]
_PAIR_SAME = re.compile(r"(is)?(same|match|genuine|mated)(person|identity)?|label|target")


class Columns(NamedTuple):
    """The numbers of a list's columns, from 0."""

    path: int
    label: int | None
    eyes: list[int]  # in the order of `Eyes`, or none
    description: str  # of the columns that are used and left
    doubt: str | None  # why no label was chosen among several


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())


def _titles(table: Table) -> list[str]:
    return [_plain(title) for title in table.header or [""] * table.width]


def is_list_title(cell: str) -> bool:
    title = _plain(cell)
    return any(kind.fullmatch(title) for kind in (_PATH, _PERSON, _CLASS)) or bool(_eye_field(title))


def is_pair_title(cell: str) -> bool:
    return any(kind.fullmatch(_plain(cell)) for kind in (*_PAIR_PATHS, _PAIR_SAME))


def list_columns(table: Table, label_column: str | None, align: bool) -> Columns:
    path, eyes = _path_column(table), _eye_columns(table) if align else []
    others = [n for n in range(table.width) if n != path and n not in eyes]
    labels = [_column_called(table, label_column, others)] if label_column else _label_columns(table, others)
    label = labels[0] if len(labels) == 1 else None
    left = ", ".join(table.title(n) for n in others if n != label and any(table.column(n)))

    used = [f"images from column {table.title(path)}"]
    if eyes:
        used.append(f"eyes from {', '.join(map(table.title, eyes))}")
    if left:
        used.append(f"not used: {left}")
    if label is None:
        description = f"no column is known to hold labels: name one with --label-column ({'; '.join(used)})"
    else:
        description = f"the list's column {table.title(label)} ({'; '.join(used)})"
    readings = [
        f"column {table.title(n)} gives {sample_of(Counter(table.column(n)))}" for n in labels[:4] if label is None
    ]
    doubt = (
        f"several columns could be the label: {'; '.join(readings)}; choose with --label-column" if readings else None
    )
    return Columns(path, label, eyes, description, doubt)


def _path_column(table: Table) -> int:
    titles = _titles(table)
    named = [n for n, title in enumerate(titles) if _PATH.fullmatch(title)]
    exact = [n for n in named if titles[n] == "path"]
    found = exact or [n for n in named if n in table.images] or table.images or named or [0]
    if len(found) > 1:
        raise InputError(
            f"columns {table.title(found[0])} and {table.title(found[1])} could both be the image: call one path"
        )
    return found[0]


def _column_called(table: Table, wanted: str, among: list[int]) -> int:
    by_title = [n for n in among if table.title(n).casefold() == wanted.strip().casefold()]
    found = by_title or [n for n in among if str(n + 1) == wanted]
    if len(found) > 1:
        raise InputError(f"several columns are called {wanted!r}: give --label-column a number, such as {found[0] + 1}")
    if not found:
        choices = suggestion(wanted, map(table.title, among)) if among else "it has only images"
        raise InputError(f"--label-column {wanted!r} is no column of labels; {choices}")
    return found[0]


def _label_columns(table: Table, among: list[int]) -> list[int]:
    """The columns that could hold the label. One that is called `label` outranks the rest."""
    if table.header is None:
        return [n for n in among if any(table.column(n))]
    titles = _titles(table)
    if exact := [n for n in among if titles[n] == "label"]:
        return exact
    people = [n for n in among if _PERSON.fullmatch(titles[n]) or (titles[n] == "id" and not _counts_rows(table, n))]
    classes = [n for n in among if _CLASS.fullmatch(titles[n])]
    if people or not classes:
        return sorted(people + classes)
    return [
        n
        for n in among
        if n in classes or (not _PATH.fullmatch(titles[n]) and _could_be_in_a_class(table, n, classes[0]))
    ]


def _counts_rows(table: Table, column: int) -> bool:
    """Whether a column numbers the rows, in whatever order they now are."""
    values = set(table.column(column))
    return any(values == set(map(str, range(start, start + len(table.rows)))) for start in (0, 1))


def _could_be_in_a_class(table: Table, column: int, classes: int) -> bool:
    """Whether a column's values could be people, of whom each class has several."""
    values, rooms = table.column(column), table.column(classes)
    distinct = len(set(values))
    if distinct <= len(set(rooms)) or _counts_rows(table, column):
        return False
    each_in_one_class = len(set(zip(values, rooms, strict=True))) == distinct
    return bool(_IDENTIFIER.fullmatch(_titles(table)[column])) or (each_in_one_class and distinct < len(values))


def _eye_field(title: str) -> str | None:
    """The field of `Eyes` that a title such as left_eye_center_x, eye_left_x or LX names."""
    if not (found := _EYE.fullmatch(_EYE_FILLER.sub("", title))):
        return None
    side, axis = found["side"] or found["second"], found["axis"] or found["first"]
    return f"{'left' if side.startswith('l') else 'right'}_{axis}"


def _eye_columns(table: Table) -> list[int]:
    titles = _titles(table)
    fields = [_eye_field(title) for title in titles]
    if all(fields.count(field) == 1 for field in Eyes._fields):
        return [fields.index(field) for field in Eyes._fields]
    if unclear := [table.title(n) for n, title in enumerate(titles) if fields[n] or _ABOUT_EYES.fullmatch(title)]:
        raise InputError(
            f"the eye centres are not clear from {', '.join(unclear)}: "
            f"call four columns {', '.join(Eyes._fields)}, or give --no-align"
        )
    return []


def pair_columns(table: Table) -> list[int]:
    """The columns of a pair's two images, and of whether they show one person."""
    titles = _titles(table)
    images = [n for kind in _PAIR_PATHS for n, title in enumerate(titles) if kind.fullmatch(title)]
    if len(images) != 2:
        images = table.images if len(table.images) == 2 or table.header else [0, 1]
    same = [n for n in range(table.width) if n not in images]
    if table.header:
        same = [n for n in same if titles[n] == "same"] or [n for n in same if _PAIR_SAME.fullmatch(titles[n])]
    if len(images) != 2 or len(same) != 1:
        raise InputError("the columns are not clear: give the list the header path1,path2,same")
    return images + same
