"""Labels from where an image lies and what it is called."""

import posixpath
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from gaborflow.errors import InputError
from gaborflow.labels import sample_of
from gaborflow_storage.coded import Coded
from gaborflow_storage.sources.trees import Tree

_LFW = "LFW names (Ada_Lovelace_0003.jpg)"
NAME_RULES = {
    "Yale names (subject01.happy)": r"(?i)^(subject\d+)[._]",
    "FERET names (00012fa010_930831.tif)": r"(?i)^(\d{5})(?:[a-z]{2}\d{3}|_\d{6}_[a-z]{2})",
    "AR names (m-001-07.bmp)": r"(?i)^([mw]-\d{3})-\d\d?\.",
    _LFW: r"^(\D.*)_\d{4}\.\w+$",
}
NO_RULE = "no rule fits these file names: give each person a folder, or give a --label-pattern such as '^([a-z]+)_'"

_HOLDING_PATTERN = "([^/]+)/[^/]+$"
# Numbered like LFW, but nobody's name.
_CAMERA = re.compile(r"(?i)(?:_?img|_?dsc[a-z]?|pxl|vid|screenshot|image|photo|frame|face|scan|pic)_\d")


Labels = Coded[str | None]  # None for a stray


class Clue(NamedTuple):
    """All that one path tells of its label. Most of a person's images have the same."""

    folder: str
    found: tuple[str | None, ...]  # by the user's pattern, or else by each of the name rules


class Labelling(NamedTuple):
    rule: str
    labels: Labels | None  # None where no rule fits


def compile_pattern(pattern: str, option: str) -> re.Pattern[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InputError(f"{option} {pattern!r} is not a regular expression: {error}") from None


def clues_of(paths: Sequence[str], pattern: str | None = None) -> Coded[Clue]:
    """Of some paths below the data set's folder."""
    if pattern is not None:
        return Coded.of(_matches(pattern, paths)).map(lambda label: Clue("", (label,)))
    folders, names = [posixpath.dirname(path) for path in paths], [path.rpartition("/")[2] for path in paths]
    names = ["" if _CAMERA.match(name) else name for name in names]
    found = zip(*([_found(rule, name) for name in names] for rule in map(re.compile, NAME_RULES.values())), strict=True)
    return Coded.of(zip(folders, found, strict=True)).map(Clue._make)


def label_by_path(
    clues: Coded[Clue], paths: Iterable[str], pattern: str | None = None, archive: bool = False
) -> Labelling:
    """Label a whole set by its clues. One that can be read two ways is refused, and only then are `paths` read."""
    if pattern is not None:
        labels = clues.map(lambda clue: clue.found[0])
        if None in labels.values:
            path = next(path for path, label in zip(paths, labels, strict=True) if label is None)
            raise InputError(f"--label-pattern {pattern!r} finds no label in {path}")
        return Labelling(f"the pattern {pattern}", labels)
    folders = [clue.folder for clue in clues.values]
    tree, by_name = Tree(folders), _by_name(clues)
    labels = clues.map(lambda clue: tree.person(clue.folder))
    if (level := tree.rival_level()) is not None:
        deepest = _HOLDING_PATTERN if _are_holding_folders(tree, folders) else _folder_at(tree.person_level())
        raise _two_readings(paths, {"the deeper folders": deepest, "the folders further up": _folder_at(level)})
    if by_name and by_name.labels:
        if not any(labels.values):
            return by_name
        if tree.undivided and _people(by_name.labels.values) > 1 and (archive or by_name.rule != _LFW):
            return by_name  # the one folder only wraps the set; but party_0001.jpg looks like an LFW name
        if _names_divide_folders(by_name.labels, labels):
            raise _two_readings(
                paths, {"the folders": _folder_at(tree.person_level()), by_name.rule: NAME_RULES[by_name.rule]}
            )
    if not any(labels.values):
        return Labelling("none", None)
    if _are_holding_folders(tree, folders):
        return Labelling("the folder that holds each image", labels)
    return Labelling("the folder above each session or split", labels)


def _are_holding_folders(tree: Tree, folders: Sequence[str]) -> bool:
    return all(tree.person(folder) in (None, posixpath.basename(folder)) for folder in folders)


def _folder_at(level: int) -> str:
    return f"^{'[^/]+/' * level}([^/]+)/"


def _by_name(clues: Coded[Clue]) -> Labelling | None:
    found = clues.map(attrgetter("found"))
    for number, description in enumerate(NAME_RULES):
        labels = found.map(itemgetter(number))
        strays = np.count_nonzero(labels.where(lambda label: label is None))
        if strays <= len(clues) // 10:  # a few, such as a montage, do not spoil a layout
            return Labelling(description, labels)
    return None


def _people(labels: Iterable[str | None]) -> int:
    return len(set(labels) - {None})


def _names_divide_folders(by_name: Labels, by_folder: Labels) -> bool:
    """Whether the names tell of more people than the folders, with several in most folders."""
    if _people(by_name.values) <= _people(by_folder.values):
        return False
    pairs = by_folder.codes.astype(np.int64) * len(by_name.values) + by_name.codes
    names_inside = np.bincount(np.unique(pairs[by_name.where(bool)]) // len(by_name.values))
    return 2 * int((names_inside > 1).sum()) > len(by_folder.values)


def _two_readings(paths: Iterable[str], patterns: dict[str, str]) -> InputError:
    paths = list(paths)
    readings = [
        f"for {description}, which gives {sample_of(Counter(filter(None, _matches(pattern, paths))))}, "
        f"give --label-pattern {shlex.quote(pattern)}"
        for description, pattern in patterns.items()
    ]
    return InputError(f"the labels can be read two ways: {'; '.join(readings)}")


def _matches(pattern: str, paths: Sequence[str]) -> list[str | None]:
    rule = compile_pattern(pattern, "--label-pattern")
    return [_found(rule, path if "/" in pattern else posixpath.basename(path)) for path in paths]


def _found(rule: re.Pattern[str], text: str) -> str | None:
    match = rule.search(text)
    return (match and match[min(rule.groups, 1)]) or None


def natural(path: str) -> tuple[str, str]:
    """A sort key that puts 2.pgm before 10.pgm, on every file system."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(24), path.casefold()).replace("/", "\0"), path


_DIGITS = re.compile(r"[0-9]+")
