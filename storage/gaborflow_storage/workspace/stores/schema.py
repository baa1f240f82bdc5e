"""Every array that the workspace keeps in Zarr, declared once."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore

CHUNK_BYTES = 24 * 2**20  # large enough to hide a file's cost, small enough for malloc to reuse
FEATURE_CHUNK_BYTES = 3 * 2**20  # smaller, since calibration reads scattered rows


class Variable(NamedTuple):
    name: str
    dimensions: tuple[str, ...]


MAGNITUDE = Variable("magnitude", ("sample", "kernel", "y", "x"))  # float32 or float16
FEATURES = Variable("features", ("sample", "feature"))  # float32
KEY = Variable("key", ("sample",))  # text: each image's content key
SCALE = Variable("scale", ("kernel",))  # int64
ORIENTATION = Variable("orientation", ("kernel",))  # int64


def variable_of(family: str) -> Variable:
    """The main array of the stores in a family's folder."""
    return MAGNITUDE if family.split("/")[-2] == "stacks" else FEATURES


def chunk_rows(row_shape: Sequence[int]) -> int:
    """A power of two, so that the usual batches fill their last chunk."""
    row = 4 * math.prod(row_shape)
    return 2 ** max(0, int(math.log2((CHUNK_BYTES if len(row_shape) > 1 else FEATURE_CHUNK_BYTES) / row)))


def kernel_coordinates(scales: int, orientations: int) -> dict[Variable, np.ndarray]:
    return dict(zip((SCALE, ORIENTATION), np.divmod(np.arange(scales * orientations), orientations), strict=True))


def empty_store(
    variable: Variable,
    shape: tuple[int, ...],
    dtype: Any,
    coordinates: Mapping[Variable, Sequence[Any] | np.ndarray],
) -> tuple[zarr.Array, dict[str, bytes]]:
    """A main array of raw chunks with checksums, where a lost chunk reads as NaN, and the other files of its group.

    It is laid out in memory, since on S3 Zarr would take some forty requests in turn.
    """
    files: dict[str, Any] = {}
    group = zarr.create_group(MemoryStore(files))
    for coordinate, values in coordinates.items():
        kind = str if coordinate is KEY else np.int64
        small = group.create_array(
            coordinate.name, shape=(len(values),), dtype=kind, dimension_names=coordinate.dimensions, **_CHECKED
        )
        small[:] = np.asarray(values, object if coordinate is KEY else kind)
    main = group.create_array(
        variable.name,
        shape=shape,
        chunks=(
            math.ceil(shape[0] / math.ceil(shape[0] / chunk_rows(shape[1:]))),
            *shape[1:],
        ),  # even, so little is padded
        dtype=dtype,
        fill_value=np.nan,
        dimension_names=variable.dimensions,
        attributes={"coordinates": " ".join(coordinate.name for coordinate in coordinates)},
        **_CHECKED,
    )
    contents = {name: content.to_bytes() for name, content in files.items()}
    # Consolidated here, since Zarr's own function warns, and no filter could hide that from one thread alone.
    arrays = {each.name: json.loads(contents[f"{each.name}/zarr.json"]) for each in (*coordinates, variable)}
    consolidated = {"consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays}}
    contents["zarr.json"] = json.dumps(json.loads(contents["zarr.json"]) | consolidated).encode()
    return main, contents


_CHECKED: dict[str, Any] = {"compressors": [Crc32cCodec()], "config": {"write_empty_chunks": True}}
