"""The one reader of data sets: a folder, a list, an archive, a .mat, an .npz or a single image."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from pydantic import Field, field_validator

from gaborflow.errors import InputError
from gaborflow.numerics.engine import SERIAL, Engine, spans
from gaborflow.settings import Settings
from gaborflow_storage.files import LOCAL, Stat, files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.archives import TAR_SUFFIXES, members_of
from gaborflow_storage.sources.arrays import array_names, open_arrays
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.sources.label_rules import compile_pattern, natural
from gaborflow_storage.sources.lists import read_list
from gaborflow_storage.workspace.layout import MARKER

Kind = Literal["list", "archive", "arrays", "other"]

_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "list": (".csv", ".tsv", ".txt", ".lst", ".xlsx", ".xls", ".ods"),  # a spreadsheet is refused as it is read
    "archive": (".zip", *TAR_SUFFIXES),
    "arrays": (".mat", ".npz"),
}
_UNREAD_SOURCES = (".7z", ".rar", ".zst", ".npy", ".h5", ".hdf5", ".json", ".parquet", ".pkl", ".numbers")
# The options that only some kinds of source use.
_USED_BY: dict[str, tuple[Kind, ...]] = {
    "label_pattern": ("archive", "other"),
    "label_column": ("list",),
    "encoding": ("list", "archive"),
    "shape": ("arrays",),
}
# Hidden files, and what desktops and NASes leave in a folder: thumbnails, recycle bins and snapshots.
_LITTER = re.compile(
    r"""\.(?!\.?$).* | thumbs\.db | desktop\.ini | __macosx | @eadir | @__thumb | lost\+found
    | system\ volume\ information
    | [#@$_]?recycle([dr]|[._\ ]?bin)? | [#@$_]?trash(box|es|can)? | network\ trash\ folder
    | [#@~](recently-)?snapshots?""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class Source(Settings):
    """A data set's place, and how to read it."""

    location: str
    label_pattern: str | None = None
    label_column: str | None = None  # a list's, by name or by number
    only: str | None = None  # a regular expression that an image's path must match
    encoding: str = "utf-8"
    shape: str = Field(default="", pattern=r"^([0-9]{1,5}x[0-9]{1,5})?$")
    align: bool = True  # use a list's eye centres
    strict: bool = False  # an unreadable image is an error

    @field_validator("location")
    @classmethod
    def _holds_no_secret(cls, location: str) -> str:
        absolute(location)
        return location

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "".encode(codecs.lookup(encoding).name)
        except LookupError:
            raise ValueError(f"no encoding {encoding!r}") from None
        return encoding

    @property
    def url(self) -> str:
        return absolute(self.location)

    @property
    def kind(self) -> Kind:
        """By its name alone. Folders and single images are "other"."""
        return next((kind for kind, suffixes in _SUFFIXES.items() if self.url.lower().endswith(suffixes)), "other")

    def aligned_if(self, aligned: bool) -> "Source":
        """A list's eye centres are used only beside a set that has them too."""
        return self.model_copy(update={"align": aligned})

    def for_background(self, location: str) -> "Source":
        """Someone else's data set, which the options that label this one do not fit."""
        return Source.parse({"location": location, "encoding": self.encoding})

    def at(self, location: str) -> "Source":
        """Another data set, read the same way."""
        return Source.parse(self.model_dump() | {"location": location, "only": None})


def check_options(sources: Sequence[Source]) -> None:
    """Refuse an option of a command's first source that has no effect on any of them."""
    kinds = {"other" if files_at(source.url).is_folder(source.url) else source.kind for source in sources}
    for option, users in _USED_BY.items():
        if getattr(sources[0], option) != Source.model_fields[option].default and kinds.isdisjoint(users):
            raise InputError(f"--{option.replace('_', '-')} has no effect on {sources[0].location}: leave it out")


@dataclass(frozen=True)
class Listing:
    """A source's files in order. Unless it gives labels itself, they come from the path below `prefix`."""

    entries: list[Entry]
    rule: str | None = None  # where its own labels came from, or why it has none
    prefix: str = ""
    doubt: str | None = None  # why its labels cannot be chosen, which matters only to commands that read labels


def list_source(source: Source, engine: Engine = SERIAL) -> Listing:
    listing = _list(source, engine)
    if not source.only:
        return listing
    only = compile_pattern(source.only, "--only")
    return replace(
        listing, entries=[entry for entry in listing.entries if only.search(entry.path.removeprefix(listing.prefix))]
    )


def _list(source: Source, engine: Engine) -> Listing:
    url, name = source.url, source.location
    files, prefix = files_at(url), posixpath.join(name, "")
    if not files.exists(url):
        raise InputError(f"{name} does not exist")
    if files.is_folder(url):
        found = {file.url[len(url) + 1 :]: file for file in _walk(url, engine)}
        return Listing([Entry(prefix + path, found[path], chosen=False) for path in _wanted(found)], prefix=prefix)
    file = files.stat(url)
    match source.kind:
        case "list":
            entries, columns = read_list(file, name, source.encoding, source.label_column, source.align)
            return Listing(entries, columns.description, doubt=columns.doubt)
        case "archive":
            members = members_of(file, source.encoding)
            entries = [Entry(prefix + path, file, members[path], chosen=False) for path in _wanted(members)]
            return Listing(entries, prefix=prefix)
        case "arrays":
            images, labels = open_arrays(file, source.shape)
            entries = [
                Entry(f"{name}#{n + 1}", file, n, labels[n] if labels else None, shape=source.shape)
                for n in range(len(images))
            ]
            return Listing(entries, "the file's labels" if labels else f"it has no array named {array_names(url)[1]}")
    if url.lower().endswith(_UNREAD_SOURCES):
        raise InputError(f"gaborflow does not read {name}: give a folder, a CSV list, a .zip or tar, a .mat or an .npz")
    return Listing([Entry(name, file)], prefix=name.removesuffix(posixpath.basename(name)))


def _walk(url: str, engine: Engine) -> list[Stat]:
    """List a folder, with its top folders shared out where that takes fewer turns than one listing."""
    if engine.slots > 1:
        found, folders = files_at(url).children(url)
        if files_at(url) is LOCAL or len(folders) <= 32 * engine.slots:
            shares = [folders[span] for span in spans(len(folders), len(folders) // (4 * engine.slots) + 1)]
            return found + [file for files in engine.map(partial(_walk_each, url), shares) for file in files]
    return _walk_each(url, [url])


def _walk_each(root: str, folders: list[str]) -> list[Stat]:
    def prune(folder: str) -> bool:
        return folder != root and (_is_litter(os.path.basename(folder)) or os.path.exists(f"{folder}/{MARKER}"))

    return [file for folder in folders for file in files_at(root).walk(folder, root, prune)]


def _is_litter(name: str) -> bool:
    return _LITTER.fullmatch(name) is not None


def _wanted(paths: Iterable[str]) -> list[str]:
    """Paths in natural order, less hidden files, what operating systems leave behind, and any workspace."""
    paths = [path for path in paths if not path.endswith("/")]
    workspaces = tuple(path.removesuffix(MARKER) for path in paths if path.endswith(f"/{MARKER}"))
    return sorted(
        (p for p in paths if not p.startswith(workspaces) and not any(map(_is_litter, p.split("/")))), key=natural
    )
