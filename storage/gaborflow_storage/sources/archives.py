"""The files inside .zip and tar archives, read in any order without unpacking them beside the source."""

import bz2
import errno
import gzip
import lzma
import posixpath
import struct
import tarfile
import tempfile
import threading
import zipfile
import zlib
from functools import lru_cache
from typing import IO

from gaborflow.errors import GaborflowError, InputError
from gaborflow.faces.formats import MAX_BYTES, NotAnImageError, check_bytes
from gaborflow_storage.files import Stat, files_at

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tbz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz")
MAX_UNPACKED_TAR = 4 * 2**30
MAX_RATIO = 100  # of unpacked to packed bytes; photographs stay below 3
FREE_BYTES = 64 * 2**20  # that may unpack at any ratio

# What the readers raise on a damaged or encrypted archive.
FAULTS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
)

_DECOMPRESSORS = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_UTF8_FLAG, _UNICODE_PATH_FIELD = 0x800, 0x7075
_opening = threading.Lock()  # so that the threads of a process unpack an archive once


class Zip:
    def __init__(self, file: Stat) -> None:
        self._files = files_at(file.url)
        stream = self._files.open(file.url)
        self._archive = zipfile.ZipFile(stream)
        self._members = {
            info.orig_filename: info for info in self._archive.infolist() if not info.filename.endswith("/")
        }
        readable = sum(info.file_size for info in self._members.values() if info.file_size <= MAX_BYTES)
        _check_ratio(file.url, readable, stream.seek(0, 2))

    def paths(self, encoding: str) -> dict[str, str]:
        """Each member's path. zipfile reads a name of no stated encoding as cp437."""
        return {
            member: member if info.flag_bits & _UTF8_FLAG else _decoded(member.encode("cp437"), info.extra, encoding)
            for member, info in self._members.items()
        }

    def read(self, member: str) -> bytes:
        info = self._members[member]
        check_bytes(info.file_size)
        return self._files.retrying(lambda: self._archive.open(info).read(info.file_size + 1))  # bounds the inflation


def _decoded(name: bytes, extra: bytes, encoding: str) -> str:
    """A zip member's name, from Info-ZIP's Unicode Path field if it has one. Only Python 3.12 and later read that."""
    while len(extra) >= 4:
        field, size = struct.unpack_from("<HH", extra)
        if field == _UNICODE_PATH_FIELD and size > 5 and extra[4:9] == struct.pack("<BI", 1, zlib.crc32(name)):
            return extra[9 : 4 + size].decode()
        extra = extra[4 + size :]
    return name.decode(encoding)


class Tar:
    """A compressed tar can only be read from its start, so each process unpacks it once, to a file with no name."""

    def __init__(self, file: Stat) -> None:
        self._files, self._reading = files_at(file.url), threading.Lock()
        stream = _unpacked(self._files.open(file.url), file.url)
        self._archive = tarfile.TarFile(fileobj=stream, encoding="utf-8")
        self._members = {info.name: info for info in self._archive if info.isfile() or info.islnk() or info.issym()}
        self._by_path = {posixpath.normpath(name): info for name, info in self._members.items()}
        stream.seek(self._archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end
            raise tarfile.ReadError("it ends early")

    def paths(self, encoding: str) -> dict[str, str]:
        """Each member's path. Only a name in a pax header is known to be UTF-8."""
        return {
            member: member if "path" in info.pax_headers else member.encode(errors="surrogateescape").decode(encoding)
            for member, info in self._members.items()
        }

    def read(self, member: str) -> bytes:
        info = self._members[member]
        if not info.isfile():
            folder = posixpath.dirname(member) if info.issym() else ""
            info = self._by_path.get(posixpath.normpath(posixpath.join(folder, info.linkname)), info)
        if not info.isfile():
            raise NotAnImageError(f"a link to {info.linkname}, which is not a file in the archive")
        check_bytes(info.size)
        with self._reading:
            return self._files.retrying(lambda: tarfile.ExFileObject(self._archive, info).read())


def _unpacked(packed: IO[bytes], url: str) -> IO[bytes]:
    start = packed.read(6)
    packed.seek(0)
    decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    if decompress is None:
        return packed
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the archive is open)
    with packed, decompress(packed) as stream:  # type: ignore[operator]
        while block := stream.read(2**20):
            _check_ratio(url, unpacked.tell(), packed.tell())
            if unpacked.tell() + len(block) > MAX_UNPACKED_TAR:
                raise InputError(f"{url} unpacks to over the limit of {MAX_UNPACKED_TAR:,} bytes: unpack it yourself")
            try:
                unpacked.write(block)
                unpacked.flush()
            except OSError as error:
                raise GaborflowError(
                    f"cannot unpack {url} in {tempfile.gettempdir()} ({error.strerror}): set TMPDIR"
                ) from None
    unpacked.seek(0)
    return unpacked


def _check_ratio(url: str, unpacked: int, packed: int) -> None:
    if unpacked > FREE_BYTES + MAX_RATIO * packed:
        raise InputError(
            f"{url} unpacks to over the limit of {MAX_RATIO} times its size: if you trust it, unpack it yourself"
        )


def open_archive(file: Stat) -> Zip | Tar:
    with _opening:
        return _open_archive(file)


@lru_cache(maxsize=4)
def _open_archive(file: Stat) -> Zip | Tar:
    kind, reader = ("tar", Tar) if file.url.lower().endswith(TAR_SUFFIXES) else (".zip", Zip)
    try:
        return reader(file)
    except InputError:
        raise
    except (*FAULTS, OSError) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # a bad offset in an archive gives EINVAL
            raise
        raise InputError(f"{file.url} is not a whole {kind} file ({error})") from None


def members_of(file: Stat, encoding: str) -> dict[str, str]:
    """The path of each file in an archive, and the name that `read` knows it by."""
    try:
        paths = open_archive(file).paths(encoding)
    except UnicodeError:
        raise InputError(f"{file.url} has names that are not {encoding}: give --encoding, such as cp437") from None
    paths = {member: path.replace("\\", "/") for member, path in paths.items()}
    return {posixpath.normpath(path).lstrip("/"): member for member, path in paths.items() if not path.endswith("/")}
