"""One image of a data set, wherever it is kept, and how to get its bytes."""

import io
import math
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from gaborflow.errors import InputError
from gaborflow.faces.decoding import MAX_BYTES, OpenPicture, UnusableError
from gaborflow.faces.framing import Eyes, Framing, check_content, read_frame
from gaborflow_storage.files import AHEAD, Stat, files_at

MAX_ARRAY_BYTES = 4 * 2**30
_UTF8_FLAG = 0x800
IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".pgm",
    ".ppm",
    ".pbm",
    ".pnm",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm.bz2",
    ".heic",
    ".avif",
)


class Entry(NamedTuple):
    path: str  # as the user would write it
    file: Stat
    member: str | int | None = None  # a name in a .zip, or a row of a .mat or .npz
    label: str | None = None
    eyes: Eyes | None = None
    line: int = 0  # in the list that named it
    chosen: bool = True  # named by the user, not merely found in a folder
    shape: str = ""  # the shape of a .mat's images, if they are not square

    @property
    def claims_to_be_an_image(self) -> bool:
        """If so, it is reported when it cannot be read. Any other file is then just not part of the set."""
        return self.chosen or self.path.lower().endswith(IMAGE_SUFFIXES)


class Skipped(NamedTuple):
    path: str
    reason: str

    @staticmethod
    def because(path: str, error: InputError) -> "Skipped":
        return (Unusable if isinstance(error, UnusableError) else Skipped)(path, str(error))


class Unusable(Skipped):
    """An image that was read and cannot be used, such as one with no face. It casts no doubt on the storage."""


def read_bytes(entry: Entry) -> bytes:
    """An image file's bytes. A row of an array comes as a TIFF, so that every image takes the same path."""
    try:
        if isinstance(entry.member, int):
            row, buffer = open_arrays(entry.file, entry.shape)[0][entry.member], io.BytesIO()
            Image.fromarray(np.ascontiguousarray(row, np.uint8 if row.dtype == np.uint8 else np.float32)).save(
                buffer, "TIFF"
            )
            return buffer.getvalue()
        files = files_at(entry.file.url)
        if entry.member is None:
            _check_size(entry.file.size)
            return files.read(entry.file.url)
        archive = open_zip(entry.file)
        member = archive.getinfo(entry.member)
        _check_size(member.file_size)
        return files.retrying(lambda: archive.open(member).read(member.file_size + 1))  # a size keeps inflation bounded
    except (OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"cannot be read ({getattr(error, 'strerror', None) or error})") from None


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


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{size:,} bytes is over the limit of {MAX_BYTES:,} for one image")


@lru_cache(maxsize=4)
def open_zip(file: Stat) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(files_at(file.url).open(file.url))
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise InputError(f"{file.url} is not a whole .zip file ({error})") from None


def zip_members(file: Stat, encoding: str) -> dict[str, str]:
    """Each file's path, and the name that zipfile knows it by: that reads a name of no stated encoding as cp437."""
    members = {}
    for info in open_zip(file).infolist():
        try:
            if not info.is_dir():
                path = info.filename if info.flag_bits & _UTF8_FLAG else info.filename.encode("cp437").decode(encoding)
                members[path.replace("\\", "/")] = info.filename
        except UnicodeError:
            raise InputError(f"{file.url} has names that are not {encoding}: give --encoding, such as cp437") from None
    return members


@lru_cache(maxsize=2)
def open_arrays(file: Stat, shape: str) -> tuple[np.ndarray, list[str] | None]:
    """The upright images and the labels of a .mat (`fea`, `gnd`) or an .npz (`images`, `labels`)."""
    matlab = file.url.lower().endswith(".mat")
    names = ("fea", "gnd") if matlab else ("images", "labels")
    with files_at(file.url).fetched(file.url) as path:
        arrays = read_arrays(path, names, file.url)
    if names[0] not in arrays:
        raise InputError(f"{file.url} has no array named {names[0]}")
    images, labels = arrays[names[0]], arrays.get(names[1])
    if images.ndim == 2:
        height, width = _image_shape(images.shape[1], shape, file.url)
        images = images.reshape(-1, width, height).swapaxes(1, 2) if matlab else images.reshape(-1, height, width)
    colour = images.ndim == 4 and images.shape[3] in (3, 4) and images.dtype == np.uint8
    if images.dtype.kind not in "buif" or not (images.ndim == 3 or colour) or not images.size:
        raise InputError(
            f"{file.url}: {names[0]} must be (N, h, w), or uint8 (N, h, w, 3), not {images.dtype} {images.shape}"
        )
    if labels is not None and labels.size != len(images):
        raise InputError(f"{file.url} has {len(images)} images and {labels.size} labels")
    return images, None if labels is None else [_text(label) for label in labels.ravel().tolist()]


def read_arrays(path: str, names: tuple[str, ...], url: str) -> dict[str, np.ndarray]:
    """The named arrays that a local copy of a .mat or .npz has, once their sizes are known to be within the limit."""
    import scipy.io

    try:
        if url.lower().endswith(".mat"):
            widths = {"int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "single": 4}
            size = sum(
                math.prod(shape) * widths.get(kind, 8) for name, shape, kind in scipy.io.whosmat(path) if name in names
            )
        else:
            with zipfile.ZipFile(path) as archive:
                size = sum(info.file_size for info in archive.infolist() if info.filename[:-4] in names)
        if size > MAX_ARRAY_BYTES:
            raise ValueError(
                f"{size:,} bytes of arrays is over the limit of {MAX_ARRAY_BYTES:,}: save the images as files"
            )
        found = scipy.io.loadmat(path, variable_names=names) if url.lower().endswith(".mat") else np.load(path)
        return {name: np.asarray(found[name]) for name in names if name in found}
    except Exception as error:  # both readers raise many kinds on damaged files
        raise InputError(f"cannot read {url}: {error}") from None


def _image_shape(values: int, shape: str, url: str) -> tuple[int, int]:
    height, width = map(int, shape.split("x")) if shape else (math.isqrt(values),) * 2
    if height * width != values or not values:
        raise InputError(
            f"{url} has {values} values an image, which is not {shape or 'a square'}: give --shape HEIGHTxWIDTH"
        )
    return height, width


def _text(label: object) -> str:
    if isinstance(label, np.ndarray) and label.size == 1:  # a MATLAB cell
        return _text(label.item())
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return label.decode(errors="surrogateescape") if isinstance(label, bytes) else str(label).rstrip()
