"""Files on a POSIX file system or behind an fsspec URL, through one small interface."""

import mmap
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

T = TypeVar("T")

AHEAD = 16  # the requests to remote storage that one task has in flight
PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial$")  # how the name of a file ends while it is being written


class Stat(NamedTuple):
    """A file as listed. Its stamp changes whenever its bytes may have."""

    url: str
    size: int
    stamp: str
    settled: bool  # old enough that another write would show in the stamp, however coarse the clock


def files_at(url: str) -> "Files":
    if "://" not in url:
        return LOCAL
    from gaborflow_storage.remote import remote_files

    return remote_files(url)


class Files:
    """The local file system. `RemoteFiles` does the same through fsspec."""

    def retrying(self, action: Callable[[], T]) -> T:
        """Run an idempotent action on this storage, again if it fails in a way that may pass."""
        return action()

    def each(self, request: Callable[[str], T], names: Iterable[str]) -> list[T]:
        """request(name) for each name, several at once where that spares waiting."""
        return list(map(request, names))

    def open(self, url: str) -> IO[bytes]:
        return open(url, "rb")

    def read(self, url: str) -> bytes:
        with open(url, "rb", buffering=0) as file:
            return file.readall()

    def write(self, url: str, data: bytes) -> None:
        with self.creating(url) as path:
            path.write_bytes(data)

    def write_chunk(self, url: str, body: memoryview, trailer: bytes, bulk: bool) -> None:
        """Write a new file, neither atomically nor durably. `bulk` data is not read again soon."""
        _create(Path(url))
        with open(url, "wb") as file:
            written = _write_uncached(url, body) if bulk else 0
            file.seek(written)
            file.write(body[written:])
            file.write(trailer)

    @contextmanager
    def creating(self, url: str, durable: bool = True) -> Iterator[Path]:
        """A local path to write, which then becomes `url` in one step."""
        partial = Path(f"{url}.{uuid.uuid4().hex}.partial")
        try:
            _create(partial)
            yield partial
            if durable:
                _sync(partial)
            partial.replace(url)
            if durable:
                _sync(partial.parent)
        finally:
            partial.unlink(missing_ok=True)

    def fetched(self, url: str) -> AbstractContextManager[str]:
        """A local path with the file's bytes. A memory map of it outlives the block."""
        return nullcontext(url)

    def stat(self, url: str) -> Stat:
        found = os.stat(url)
        stamp = f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}:{found.st_ino}"
        return Stat(url, found.st_size, stamp, time.time() - found.st_ctime > 2)

    def is_folder(self, url: str) -> bool:
        return os.path.isdir(url)

    def exists(self, url: str) -> bool:
        return os.path.exists(url)

    def children(self, url: str) -> tuple[list[Stat], list[str]]:
        """A folder's files and folders. A broken link is listed, so that reading it can say so."""
        files, folders = [], []
        with os.scandir(url) as entries:
            for entry in entries:
                try:
                    if entry.is_dir():
                        folders.append(entry.path)
                    elif entry.is_file():
                        files.append(self.stat(entry.path))
                    elif entry.is_symlink() and not os.path.exists(entry.path):
                        files.append(Stat(entry.path, 0, "", False))
                except OSError:  # gone since it was listed, or a link to itself
                    continue
        return files, folders

    def walk(self, url: str, root: str | None = None, prune: Callable[[str], bool] | None = None) -> list[Stat]:
        """Every file below a folder, if it exists. Links that lead back into or above `root` are not followed.

        Folders for which `prune` is true need not be entered.
        """
        found: list[Stat] = []
        visited, pending = [os.path.realpath(root or url)], [url] if os.path.isdir(url) else []
        while pending:
            folder = pending.pop()
            if folder != (root or url) and os.path.islink(folder):
                target = os.path.realpath(folder)
                if any(os.path.commonpath([target, seen]) in (target, seen) for seen in visited):
                    continue
                visited.append(target)
            if not (prune and prune(folder)):
                files, folders = self.children(folder)
                found += files
                pending += folders
        return found

    def remove(self, url: str) -> None:
        """Remove a file or a folder, if it exists."""
        if os.path.isdir(url):
            shutil.rmtree(url)
        else:
            Path(url).unlink(missing_ok=True)

    def make_private(self, url: str) -> None:
        """Make a folder that only its owner can enter. One that was set up for a group, by setgid, stays open to it."""
        folder = Path(url)
        shared = folder.is_dir() and folder.stat().st_mode & stat.S_ISGID
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(PermissionError):  # another user's folder, or a file system without modes
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~(0o007 if shared else 0o077))

    def free_bytes(self, url: str) -> float:
        return shutil.disk_usage(next(path for path in (Path(url), *Path(url).parents) if path.exists())).free


LOCAL = Files()


def _create(file: Path) -> None:
    """Create an empty file and its folders, none of them open to more users than the folder that it is in."""
    file.touch(_make_folder(file.parent) & 0o666)


def _make_folder(folder: Path) -> int:
    """Returns the permissions of the folder's group and of others, with all of the owner's."""
    if not folder.is_dir():
        folder.mkdir(_make_folder(folder.parent), exist_ok=True)
    return folder.stat().st_mode & 0o077 | 0o700


def _write_uncached(path: str, body: memoryview) -> int:
    """Write whole pages of a page-aligned buffer past the page cache, where the file system can. Returns how much.

    That spares the processor a copy, and keeps gigabytes of stacks from evicting the features.
    """
    with suppress(AttributeError, OSError), open(os.open(path, os.O_WRONLY | os.O_DIRECT), "wb", buffering=0) as file:
        return file.write(body[: len(body) // mmap.PAGESIZE * mmap.PAGESIZE])
    return 0


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
