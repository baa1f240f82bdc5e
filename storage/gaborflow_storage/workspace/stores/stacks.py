"""The last run's stacks as one lazy array."""

import dask.array
import numpy as np
import xarray
from dask.array.core import normalize_chunks

from gaborflow.errors import DamageError, InputError
from gaborflow_storage.workspace.catalogs import load_catalog
from gaborflow_storage.workspace.layout import DEFAULT_WORKSPACE, Workspace
from gaborflow_storage.workspace.runs import LastExtraction
from gaborflow_storage.workspace.stores import schema
from gaborflow_storage.workspace.stores.segments import Family, Stored, locate


def open_stacks(workspace: str = DEFAULT_WORKSPACE) -> xarray.DataArray:
    """The magnitudes of the last train or extract, (sample, kernel, y, x), in the data set's order.

    Samples have `path`, `label` and `key` coordinates, and kernels `scale` and `orientation`. A damaged
    chunk raises when it is read.
    """
    opened = Workspace.open(workspace)
    last = LastExtraction.read(opened)
    if not (last and last.stacks and last.bank):
        raise InputError(f"the last run in {workspace} stored no stacks: run train or extract with --stacks float32")
    faces = load_catalog(opened, last.catalog).faces
    places = locate(Family.scan(opened.family(last.stacks)).segments)
    if lost := [face.entry.path for face in faces if face.key not in places]:
        raise DamageError(f"the stacks of {len(lost)} images are gone, first {lost[0]}: run train or extract again")
    rows = _Samples([(places[face.key][0].block, places[face.key][1]) for face in faces])
    chunks = normalize_chunks((4 * schema.chunk_rows(rows.shape[1:]), -1, -1, -1), rows.shape)
    data = dask.array.from_array(rows, chunks, name=False, fancy=False, meta=np.empty((0,) * 4, rows.dtype))
    samples = {
        "path": [f.entry.path for f in faces],
        "label": [f.entry.label for f in faces],
        "key": [f.key for f in faces],
    }
    coordinates = {name: ("sample", np.array(values, object)) for name, values in samples.items()}
    coordinates |= {each.name: ("kernel", values) for each, values in schema.kernel_coordinates(*last.bank).items()}
    return xarray.DataArray(data, coordinates, schema.MAGNITUDE.dimensions, schema.MAGNITUDE.name)


class _Samples:
    """Rows of many stores as one array that can be sliced. No store is opened until it is read."""

    ndim = 4

    def __init__(self, places: list[tuple[Stored, int]]) -> None:
        first = places[0][0].open()
        self._places, self.shape, self.dtype = places, (len(places), *first.shape[1:]), first.dtype

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        samples = index[0] if isinstance(index[0], slice) else slice(index[0], index[0] + 1 or None)
        runs: list[tuple[Stored, int, int]] = []
        for block, row in self._places[samples]:
            start = runs.pop()[1] if runs and runs[-1][::2] == (block, row) else row
            runs.append((block, start, row + 1))
        parts = [block.load(slice(start, stop))[:, *index[1:]] for block, start, stop in runs]
        parts = parts or [np.empty((0, *self.shape[1:]), self.dtype)[:, *index[1:]]]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values if samples is index[0] else values[0]
