"""Labels from where an image lies and what it is called."""

import posixpath
import re
import shlex
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gaborflow.errors import InputError
from gaborflow.labels import sample_of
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


class Labelling(NamedTuple):
    rule: str
    labels: Sequence[str | None] | None  # None where no rule fits; an item is None for a stray


def compile_pattern(pattern: str, option: str) -> re.Pattern[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InputError(f"{option} {pattern!r} is not a regular expression: {error}") from None


def label_by_path(paths: Sequence[str], pattern: str | None = None, archive: bool = False) -> Labelling:
    """Label images by their paths below the data set's folder. Paths that can be read two ways are refused."""
    if pattern is not None:
        labels = _matches(pattern, paths)
        if None in labels:
            raise InputError(f"--label-pattern {pattern!r} finds no label in {paths[labels.index(None)]}")
        return Labelling(f"the pattern {pattern}", labels)
    folders = [posixpath.dirname(path) for path in paths]
    tree, by_name = Tree(folders), _by_name(paths)
    labels = [tree.person(folder) for folder in folders]
    if (level := tree.rival_level()) is not None:
        deepest = _HOLDING_PATTERN if _are_holding_folders(labels, folders) else _folder_at(tree.person_level())
        raise _two_readings(paths, {"the deeper folders": deepest, "the folders further up": _folder_at(level)})
    if by_name and by_name.labels:
        if not any(labels):
            return by_name
        if tree.undivided and _people(by_name.labels) > 1 and (archive or by_name.rule != _LFW):
            return by_name  # the one folder only wraps the set; but party_0001.jpg looks like an LFW name
        if _names_divide_folders(by_name.labels, labels):
            raise _two_readings(
                paths, {"the folders": _folder_at(tree.person_level()), by_name.rule: NAME_RULES[by_name.rule]}
            )
    if not any(labels):
        return Labelling("none", None)
    if _are_holding_folders(labels, folders):
        return Labelling("the folder that holds each image", labels)
    return Labelling("the folder above each session or split", labels)


def _are_holding_folders(labels: Sequence[str | None], folders: Sequence[str]) -> bool:
    return all(label in (None, posixpath.basename(folder)) for label, folder in zip(labels, folders, strict=True))


def _folder_at(level: int) -> str:
    return f"^{'[^/]+/' * level}([^/]+)/"


def _by_name(paths: Sequence[str]) -> Labelling | None:
    names = [posixpath.basename(path) for path in paths]
    for description, expression in NAME_RULES.items():
        rule, strays = re.compile(expression), len(names) // 10  # a few, such as a montage, do not spoil a layout
        labels: list[str | None] = []
        for name in names:
            labels.append(None if _CAMERA.match(name) else _found(rule, name))
            strays -= labels[-1] is None
            if strays < 0:
                break
        else:
            return Labelling(description, labels)
    return None


def _people(labels: Iterable[str | None]) -> int:
    return len(set(labels) - {None})


def _names_divide_folders(by_name: Sequence[str | None], by_folder: Sequence[str | None]) -> bool:
    """Whether the names tell of more people than the folders, with several in most folders."""
    inside = defaultdict(set)
    for name, folder in zip(by_name, by_folder, strict=True):
        inside[folder].add(name)
    mixed = sum(_people(names) > 1 for names in inside.values())
    return _people(by_name) > _people(by_folder) and 2 * mixed > len(inside)


def _two_readings(paths: Sequence[str], patterns: dict[str, str]) -> InputError:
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
