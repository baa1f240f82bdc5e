"""One image of a data set, wherever it is kept, and how to get its bytes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture, UnusableError
from gaborflow.faces.formats import IMAGE_SUFFIXES, NotAnImageError, check_bytes
from gaborflow.faces.framing import Eyes, Framing, check_content, read_frame
from gaborflow_storage.files import AHEAD, Stat, files_at
from gaborflow_storage.sources import archives
from gaborflow_storage.sources.arrays import open_arrays


class Entry(NamedTuple):
    path: str  # as the user would write it
    file: Stat
    member: str | int | None = None  # a name in an archive, or a row of a .mat or .npz
    label: str | None = None
    eyes: Eyes | None = None
    line: int = 0  # in the list that named it
    chosen: bool = True  # named by the user, not merely found in a folder
    shape: str = ""  # the shape of a .mat's images, if they are not square
    face: int | None = None  # if its eyes were found and not given: which of the picture's faces it is

    @property
    def place(self) -> str:
        """Where it is, from any working folder."""
        if self.member is None:
            return self.file.url
        return (
            f"{self.file.url}#{self.member + 1}" if isinstance(self.member, int) else f"{self.file.url}/{self.member}"
        )

    @property
    def claims_to_be_an_image(self) -> bool:
        """If so, it is reported when it cannot be read. Any other file is then just not part of the set."""
        return self.chosen or self.path.lower().endswith(IMAGE_SUFFIXES)


class Skipped(NamedTuple):
    path: str
    reason: str

    @staticmethod
    def because(path: str, error: InputError) -> "Skipped":
        if isinstance(error, UnusableError):
            return Unusable(path, str(error))
        if isinstance(error, NotAnImageError):
            return NotAnImage(path, str(error))
        return Skipped(path, str(error))


class Unusable(Skipped):
    """An image that was read and cannot be used, such as one with no face. It casts no doubt on the storage."""


class NotAnImage(Skipped):
    """A file whose content does not say that it is an image. It is worth listing only if its entry claims so."""


def read_bytes(entry: Entry) -> bytes:
    """An image file's bytes. A row of an array comes as a TIFF."""
    try:
        if isinstance(entry.member, int):
            return open_arrays(entry.file, entry.shape).as_tiff(entry.member)
        if entry.member is not None:
            return archives.open_archive(entry.file).read(entry.member)
        check_bytes(entry.file.size)
        return files_at(entry.file.url).read(entry.file.url)
    except InputError:
        raise
    except (OSError, LookupError, *archives.FAULTS) as error:
        raise InputError(f"cannot be read ({getattr(error, 'strerror', None) or error})") from None


def open_entry(entry: Entry) -> OpenPicture:
    return OpenPicture(read_bytes(entry))


def fetch(entries: Iterable[Entry]) -> Iterator[Callable[[], bytes]]:
    """For each entry in turn, its `read_bytes`. Remote files are asked for ahead, so that their waits overlap."""
    asked: deque[Callable[[], bytes]] = deque()
    with ThreadPoolExecutor(AHEAD) as pool:
        for entry in entries:
            remote = entry.member is None and "://" in entry.file.url
            asked.append(pool.submit(read_bytes, entry).result if remote else partial(read_bytes, entry))
            if len(asked) == AHEAD:
                yield asked.popleft()
        yield from asked


def frames_from(entries: Sequence[Entry], framing: Framing) -> Iterator[np.ndarray | Skipped]:
    """Each image's frame, aligned if the entry has eyes, or why it has none. A blank image has none."""
    for entry, read in zip(entries, fetch(entries), strict=True):
        try:
            yield check_content(read_frame(OpenPicture(read()), framing, entry.eyes))
        except InputError as error:
            yield Skipped.because(entry.path, error)


def frames_of(entries: Sequence[Entry], framing: Framing) -> np.ndarray:
    """Every image's frame, or an error that names the first bad one."""
    frames = []
    for frame in frames_from(entries, framing):
        if isinstance(frame, Skipped):
            raise InputError(f"{frame.path}: {frame.reason}")
        frames.append(frame)
    return np.stack(frames)
