"""Walking a folder in shares, which give the same files in the same order however it is cut."""

import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple, TypeVar

from gaborflow.numerics.engine import Engine, spans
from gaborflow_storage.files import LOCAL, Stat, files_at
from gaborflow_storage.sources.label_rules import natural
from gaborflow_storage.workspace.layout import MARKER

R = TypeVar("R")

LARGEST_SHARE = 1024  # of files and folders
FEWEST_FOLDERS = 4  # fewer only wrap a set, as train and test do, so their contents are shared out

# Hidden files, and what desktops and NASes leave in a folder: thumbnails, recycle bins and snapshots.
_LITTER = re.compile(
    r"""\.(?!\.?$).* | thumbs\.db | desktop\.ini | __macosx | @eadir | @__thumb | lost\+found
    | system\ volume\ information
    | [#@$_]?recycle([dr]|[._\ ]?bin)? | [#@$_]?trash(box|es|can)? | network\ trash\ folder
    | [#@~](recently-)?snapshots?""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class Share(NamedTuple):
    files: list[Stat]
    folders: list[str]  # to be walked


def map_folder(function: Callable[[dict[str, Stat]], R], url: str, engine: Engine) -> list[R]:
    """function(files) for consecutive shares of the wanted files below a folder, each by its path from there."""
    walk = partial(_walk, function, url)
    if len(shares := _shares(url, engine.slots)) > 1:
        walked = list(engine.map(walk, shares))
        # Of two links to one place only the first is followed, and only a walk of the whole can tell which that is.
        if not _overlap([target for _, targets in walked for target in targets]):
            return [result for result, _ in walked]
    return [walk(Share([], [url]))[0]]


def wanted(paths: Iterable[str]) -> list[str]:
    """Paths in natural order, less hidden files, what operating systems leave behind, and any workspace."""
    paths = [path for path in paths if not path.endswith("/")]
    workspaces = tuple(path.removesuffix(MARKER) for path in paths if path.endswith(f"/{MARKER}"))
    return sorted(
        (p for p in paths if not p.startswith(workspaces) and not any(map(_LITTER.fullmatch, p.split("/")))),
        key=natural,
    )


def _shares(root: str, slots: int) -> list[Share]:
    """None where remote storage takes fewer turns for one listing of the whole."""
    remote = files_at(root) is not LOCAL
    if remote and slots == 1:
        return []
    files, folders = _top_of(root, min(slots, FEWEST_FOLDERS))
    if remote and len(folders) > 32 * slots:
        return []

    # Ada and ada stay in one share, since natural order mixes their files.
    by_url = {file.url: file for file in files}
    ordered = sorted((natural(url[len(root) + 1 :])[0], url) for url in [*by_url, *folders])
    ties = [[url for _, url in tie] for _, tie in groupby(ordered, itemgetter(0))]
    shares = []
    for span in spans(len(ties), min(LARGEST_SHARE, len(ties) // (2 * slots) + 1)):
        urls = [url for tie in ties[span] for url in tie]
        shares.append(Share([by_url[url] for url in urls if url in by_url], [url for url in urls if url not in by_url]))
    return shares


def _top_of(root: str, fewest: int) -> Share:
    """The first level with so many folders, and the files above it."""
    files, folders = files_at(root).children(root)
    while 0 < len(folders) < fewest and not any(map(os.path.islink, folders)):
        opened = [files_at(root).children(folder) for folder in folders if not _is_shunned(folder)]
        folders = []
        for found, below in opened:
            if not any(file.url.endswith(f"/{MARKER}") for file in found):
                files, folders = files + found, folders + below
    return Share(files, folders)


def _walk(function: Callable[[dict[str, Stat]], R], root: str, share: Share) -> tuple[R, list[str]]:
    """Also gives the targets of the links to folders that it followed."""
    targets = []

    def prune(folder: str) -> bool:
        if folder != root and os.path.islink(folder):
            targets.append(os.path.realpath(folder))
        return folder != root and _is_shunned(folder)

    files = share.files + [file for folder in share.folders for file in files_at(root).walk(folder, root, prune)]
    found = {file.url[len(root) + 1 :]: file for file in files}
    return function({path: found[path] for path in wanted(found)}), targets


def _is_shunned(folder: str) -> bool:
    return _LITTER.fullmatch(os.path.basename(folder)) is not None or os.path.exists(f"{folder}/{MARKER}")


def _overlap(folders: list[str]) -> bool:
    """Whether one of them is, or is inside, another."""
    return any(inner.startswith(outer) for outer, inner in pairwise(sorted(f"{folder}/" for folder in folders)))
