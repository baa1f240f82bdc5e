"""Labels from where an image lies and what it is called."""

import posixpath
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from gaborflow.errors import InputError

_CAMERA = r"(?:_?img|_?dsc[a-z]?|image|photo|frame|face|scan|pic)_\d"  # numbered like LFW, but nobody's name
NAME_RULES = {
    "Yale names (subject01.happy)": r"(?i)^(subject\d+)[._]",
    "FERET names (00012fa010_930831.tif)": r"(?i)^(\d{5})(?:[a-z]{2}\d{3}|_\d{6}_[a-z]{2})",
    "AR names (m-001-07.bmp)": r"(?i)^([mw]-\d{3})-\d\d?\.",
    "LFW names (Ada_Lovelace_0003.jpg)": rf"(?i)^(?!{_CAMERA})(\D.*)_\d{{4}}\.\w+$",
}
NO_RULE = "no rule fits these file names: give each person a folder, or give a --label-pattern such as '^([a-z]+)_'"


class Labelling(NamedTuple):
    rule: str
    labels: Sequence[str | None] | None  # None where no rule fits; an item is None for a stray


def compile_pattern(pattern: str, option: str) -> re.Pattern[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InputError(f"{option} {pattern!r} is not a regular expression: {error}") from None


def label_by_path(paths: Sequence[str], pattern: str | None = None) -> Labelling:
    """Label images by their paths below the data set's folder."""
    folders, names = zip(*(path.rpartition("/")[::2] for path in paths), strict=True) if paths else ((), ())
    if pattern is not None:
        rule = compile_pattern(pattern, "--label-pattern")
        labels = [_found(rule, path if "/" in pattern else name) for path, name in zip(paths, names, strict=True)]
        if None in labels:
            raise InputError(f"--label-pattern {pattern!r} finds no label in {paths[labels.index(None)]}")
        return Labelling(f"the pattern {pattern}", labels)
    if len(set(folders)) > 1:
        return Labelling("the folder that holds each image", [posixpath.basename(folder) or None for folder in folders])
    for description, expression in NAME_RULES.items():
        labels = [_found(re.compile(expression), name) for name in names]
        if labels.count(None) <= len(labels) // 10:  # a few strays, such as a montage, do not spoil a layout
            return Labelling(description, labels)
    if folders[0]:
        return Labelling("the folder that holds each image", [posixpath.basename(folders[0])] * len(paths))
    return Labelling("none", None)


def _found(rule: re.Pattern[str], text: str) -> str | None:
    match = rule.search(text)
    return (match and match[min(rule.groups, 1)]) or None


def natural(path: str) -> tuple[str, str]:
    """A sort key that puts 2.pgm before 10.pgm, on every file system."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(24), path.casefold()).replace("/", "\0"), path


_DIGITS = re.compile(r"[0-9]+")
