"""Filling a new Zarr store, a chunk at a time.

Zarr writes the metadata and does all the reading. A chunk, which is its raw values and then their CRC32C, is
written straight from the buffer that it was computed in: through Zarr it would first be copied twice.
"""

import math
import mmap
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import google_crc32c
import numpy as np

from gaborflow_storage.files import files_at
from gaborflow_storage.workspace.stores import schema


def fill_store(
    url: str, variable: schema.Variable, shape: tuple[int, ...], dtype: Any, coordinates: Mapping[Any, Any]
) -> Iterator[tuple[slice, np.ndarray]]:
    """Create a store, and give (rows, float32 buffer) for each chunk. It is written while the next is filled."""
    files = files_at(url)
    array, small = schema.empty_store(variable, shape, dtype, coordinates)
    files.each(lambda name: files.write_chunk(f"{url}/{name}", memoryview(small[name]), b"", bulk=False), small)
    rows, stored = array.chunks[0], np.dtype(dtype).newbyteorder("<")

    def write(number: int, chunk: np.ndarray) -> None:
        body = chunk.astype(stored, copy=False).reshape(-1).view(np.uint8)
        key = array.metadata.encode_chunk_key((number, *[0] * (len(shape) - 1)))
        checksum = google_crc32c.value(body).to_bytes(4, "little")  # type: ignore[arg-type]
        files.write_chunk(f"{url}/{variable.name}/{key}", body.data, checksum, bulk=variable is schema.MAGNITUDE)

    buffers = [_page_aligned(array.chunks) for _ in range(2)]
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for number, start in enumerate(range(0, shape[0], rows)):
            buffer, filled = buffers[number % 2], min(rows, shape[0] - start)
            yield slice(start, start + filled), buffer[:filled]
            buffer[filled:] = np.nan
            if writing:
                writing.result()
            writing = writer.submit(write, number, buffer)
        if writing:
            writing.result()


def _page_aligned(shape: tuple[int, ...]) -> np.ndarray:
    memory = np.empty(4 * math.prod(shape) + mmap.PAGESIZE, np.uint8)
    return memory[-memory.ctypes.data % mmap.PAGESIZE :][: 4 * math.prod(shape)].view(np.float32).reshape(shape)
