"""The last run's stacks and features, each as one lazy array."""

import dask.array
import numpy as np
import xarray
from dask.array.core import normalize_chunks

from gaborflow.errors import DamageError, InputError
from gaborflow_storage.workspace.catalogs import load_catalog
from gaborflow_storage.workspace.layout import DEFAULT_WORKSPACE, Workspace
from gaborflow_storage.workspace.runs import LastExtraction
from gaborflow_storage.workspace.stores import schema
from gaborflow_storage.workspace.stores.places import locate
from gaborflow_storage.workspace.stores.segments import Family, Stored, block_of


def open_stacks(workspace: str = DEFAULT_WORKSPACE) -> xarray.DataArray:
    """The magnitudes of the last train or extract, (sample, kernel, y, x), in the data set's order.

    Samples have `path`, `label` and `key` coordinates, and kernels `scale` and `orientation`. A damaged
    chunk raises when it is read.
    """
    opened = Workspace.open(workspace)
    last = LastExtraction.read(opened)
    if not (last and last.stacks and last.bank):
        raise InputError(f"the last run in {workspace} stored no stacks: run train or extract with --stacks float32")
    stacks = _open(opened, last.catalog, last.stacks, schema.MAGNITUDE)
    kernels = schema.kernel_coordinates(*last.bank)
    return stacks.assign_coords({each.name: (each.dimensions, values) for each, values in kernels.items()})


def open_features(workspace: str = DEFAULT_WORKSPACE) -> xarray.DataArray:
    """The feature vectors of the last train or extract, (sample, feature), with the samples of `open_stacks`."""
    opened = Workspace.open(workspace)
    if not (last := LastExtraction.read(opened)):
        raise InputError(f"{workspace} has no features yet: run train or extract")
    return _open(opened, last.catalog, last.features, schema.FEATURES)


def _open(workspace: Workspace, catalog: str, family: str, variable: schema.Variable) -> xarray.DataArray:
    faces = load_catalog(workspace, catalog).faces
    places = locate(faces.keys, Family.scan(workspace.family(family)).segments)
    if lost := [entry.path for entry in faces.where(places.missing).entries]:
        what = family.partition("/")[0]
        raise DamageError(f"the {what} of {len(lost)} images are gone, first {lost[0]}: run train or extract again")
    rows = _Samples(list(zip(places.segments.map(block_of), places.rows.tolist(), strict=True)))
    chunks = normalize_chunks((4 * schema.chunk_rows(rows.shape[1:]), *rows.shape[1:]), rows.shape)
    data = dask.array.from_array(rows, chunks, name=False, fancy=False, meta=np.empty((0,) * rows.ndim, rows.dtype))
    samples = {
        "path": [entry.path for entry in faces.entries],
        "label": list(faces.entries.labels),
        "key": faces.keys.astype(str).tolist(),
    }
    coordinates = {name: ("sample", np.array(values, object)) for name, values in samples.items()}
    return xarray.DataArray(data, coordinates, variable.dimensions, variable.name)


class _Samples:
    """Rows of many stores as one array that can be sliced. No store is opened until it is read."""

    def __init__(self, places: list[tuple[Stored, int]]) -> None:
        first = places[0][0].open()
        self._places, self.shape, self.dtype = places, (len(places), *first.shape[1:]), first.dtype
        self.ndim = len(self.shape)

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
