"""One file of JSON and arrays, checksummed and memory-mapped, whose loading runs no code.

It is an uncompressed .npz with a meta.json member, so `numpy.load` opens it too. A very large matrix can also
have a checksum for each row, under `SUMS`. It is then checked as its rows are used, and opening the file skips it.
"""

import io
import json
import math
import mmap
import struct
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from os import PathLike
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from gaborflow.errors import DamageError, InputError
from gaborflow.maps import MAPS, Chain
from gaborflow.numerics.engine import ALL
from gaborflow.rows import Part, Rows

T = TypeVar("T")
Arrays = Mapping[str, np.ndarray]

ALIGNMENT = 64
SUMS = "sums/"
_MAP_NAMES = {kind: name for name, kind in MAPS.items()}


def write_archive(path: str | PathLike[str], meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray | Rows]) -> None:
    """Rows are written a chunk at a time."""
    with open(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("meta.json"), json.dumps({**meta, "arrays": list(arrays)}))
        for name, values in arrays.items():
            info = zipfile.ZipInfo(f"{name}.npy")
            header = 30 + len(info.filename) + 4 + 20  # the fixed part, the name, our field's head, zip64's field
            padding = -(file.tell() + header) % ALIGNMENT
            info.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
            shape = (len(values), values.width) if isinstance(values, Rows) else values.shape
            with archive.open(info, "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {"descr": values.dtype.str, "fortran_order": False, "shape": shape})
                for chunk in values if isinstance(values, Rows) else [values]:
                    member.write(np.ascontiguousarray(chunk, values.dtype).reshape(-1).view(np.uint8).data)


def read_archive(path: str | PathLike[str], name: str | None = None) -> tuple[dict[str, Any], Arrays]:
    """The JSON, and read-only arrays mapped from the file. Errors call the file `name`."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            meta = json.loads(archive.read("meta.json"))
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            keys = meta.pop("arrays")
            checked = {key: SUMS + key not in keys for key in keys}
            return meta, {key: _mapped(memory, archive.getinfo(f"{key}.npy"), checked[key]) for key in keys}
        except Exception as error:  # a flipped bit can surface in zipfile, struct, json or NumPy
            raise DamageError(f"{name or path} is damaged, or is not a gaborflow file ({error})") from None


def array_ends(path: str) -> dict[str, int]:
    """The byte at which each array ends, in a file that was checked or written a moment ago."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as memory:
        members = zipfile.ZipFile(file).infolist()
        return {info.filename.removesuffix(".npy"): _bytes_of(memory, info).stop for info in members}


def _bytes_of(memory: memoryview | mmap.mmap, info: zipfile.ZipInfo) -> slice:
    start = info.header_offset + 30 + sum(struct.unpack_from("<HH", memory, info.header_offset + 26))
    return slice(start, start + info.file_size)


def _mapped(memory: memoryview, info: zipfile.ZipInfo, check: bool) -> np.ndarray:
    member = memory[_bytes_of(memory, info)]
    if check and zlib.crc32(member) != info.CRC:
        raise ValueError(f"{info.filename} fails its checksum")
    header = io.BytesIO(member[:4096])
    npy.read_magic(header)
    shape, _, dtype = npy.read_array_header_1_0(header)
    return np.frombuffer(member, dtype, math.prod(shape), header.tell()).reshape(shape)  # refuses objects


def row_sums(rows: np.ndarray) -> np.ndarray:
    """A checksum for each row: the 32-bit sum of its words, which costs no more than reading them."""
    return np.ascontiguousarray(rows).view(np.uint32).sum(axis=1, dtype=np.uint32)


@dataclass(frozen=True)
class _CheckedOnUse:
    array: np.ndarray
    sums: np.ndarray
    file: str

    def load(self, index: slice | np.ndarray = ALL) -> np.ndarray:
        rows = self.array[index]
        if not np.array_equal(row_sums(rows), self.sums[index]) or np.isnan(rows.min(initial=0)):
            raise DamageError(f"{self.file} is damaged (a row of its gallery fails its checksum)")
        return rows


def stored_rows(key: str, arrays: Arrays, file: str) -> Rows:
    """A matrix of an archive, which errors call `file`."""
    rows = Rows.of(array := arrays[key])
    if (sums := arrays.get(SUMS + key)) is None:
        return rows
    if sums.shape != (len(rows),):
        raise ValueError(f"{key} has another number of rows than of checksums")
    return replace(rows, parts=(Part(_CheckedOnUse(array, sums, file), range(len(rows))),))


def pack(prefix: str, value: Any) -> dict[str, np.ndarray]:
    """A dataclass of arrays, maps and such dataclasses, as archive members. None has no members."""
    if value is None:
        return {}
    if isinstance(value, tuple):
        parts = {str(n): item for n, item in enumerate(value)}
    elif is_dataclass(value) and not isinstance(value, Rows):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    else:
        return {prefix: value if isinstance(value, Rows) else np.asarray(value)}  # type: ignore[dict-item]
    if type(value) in _MAP_NAMES:
        prefix = f"{prefix}/{_MAP_NAMES[type(value)]}"
    return {name: array for key, part in parts.items() for name, array in pack(f"{prefix}/{key}", part).items()}


def unpack(prefix: str, kind: type[T], arrays: Arrays) -> T:
    """What `pack` stored. A field's annotation says whether it is another dataclass."""
    values: dict[str, Any] = {}
    for field in fields(kind):  # type: ignore[arg-type]
        name = f"{prefix}/{field.name}"
        if name in arrays:
            values[field.name] = arrays[name]
        elif is_dataclass(field.type) and field.type not in _MAP_NAMES:
            values[field.name] = unpack(name, field.type, arrays)  # type: ignore[arg-type]
        else:
            values[field.name] = _unpack_maps(name, arrays)
    return kind(**values)


def unpack_optional(prefix: str, kind: type[T], arrays: Arrays) -> T | None:
    return unpack(prefix, kind, arrays) if _children(prefix, arrays) else None


def check_storable(fitted: object, maker: str) -> None:
    """Refuse a map that a file could not give back without running its maker's code."""
    if type(fitted) not in _MAP_NAMES:
        raise InputError(
            f"{maker} fits a {type(fitted).__name__}, which a model file cannot hold: "
            "return one of the maps in gaborflow.maps, such as Linear or a Chain of them"
        )
    for field in fields(fitted):  # type: ignore[arg-type]
        value = getattr(fitted, field.name)
        for part in value if isinstance(value, tuple) else [value]:
            if np.asarray(part).dtype.kind not in "biuf":
                check_storable(part, maker)


def pack_chain(chain: Chain) -> dict[str, np.ndarray]:
    return pack("map", chain.maps)


def unpack_chain(arrays: Arrays) -> Chain:
    return Chain(_unpack_maps("map", arrays) if _children("map", arrays) else ())


def _unpack_maps(prefix: str, arrays: Arrays) -> Any:
    """One map, which stands under its name, or a tuple of them, which stand under numbers."""
    first, *_ = children = _children(prefix, arrays)
    if first.isdecimal():
        return tuple(_unpack_maps(f"{prefix}/{child}", arrays) for child in children)
    return unpack(f"{prefix}/{first}", MAPS[first], arrays)


def _children(prefix: str, arrays: Arrays) -> list[str]:
    below = (name.removeprefix(f"{prefix}/") for name in arrays if name.startswith(f"{prefix}/"))
    return list(dict.fromkeys(name.partition("/")[0] for name in below))
