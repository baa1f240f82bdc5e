"""Summaries: all that the stages after PCA read of a large set's faces, kept so that a run reads only new features.

Each segment of features has one archive of them, which holds the rows that a run last wanted.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from gaborflow.archive import Arrays, array_ends
from gaborflow.maps import Map
from gaborflow.numerics.engine import SERIAL, Block
from gaborflow.rows import Part, Rows
from gaborflow_storage.files import LOCAL, files_at
from gaborflow_storage.workspace.cache import recall, remember
from gaborflow_storage.workspace.stores.blocks import InFile
from gaborflow_storage.workspace.stores.dataset import Dataset
from gaborflow_storage.workspace.stores.segments import summary_name


class Summaries(NamedTuple):
    rows: dict[str, Rows]  # for each map, in the order of the data set's rows
    computed: int  # the faces whose features had to be read


class _Wanted(NamedTuple):
    """Some faces of one segment."""

    url: str  # of its summaries
    features: Rows
    keys: np.ndarray


class _Found(NamedTuple):
    parts: dict[str, Part]
    computed: int


def summarise(folder: str, dataset: Dataset, maps: Mapping[str, Map]) -> Summaries:
    """A large data set's features through each of the maps. The folder must hold the results of no other maps."""
    features, keys = dataset.rows, np.split(dataset.keys, dataset.rows.bounds[1:-1])
    wanted = [
        _Wanted(f"{folder}/{summary_name(segment)}", Rows((part,), features.width, SERIAL), its_keys)
        for segment, part, its_keys in zip(dataset.places.segments.values, features.parts, keys, strict=True)
    ]
    found = list(features.engine.map(partial(_of_segment, maps, features.engine.keep), wanted))
    rows = {}
    for name in maps:
        parts = tuple(each.parts[name] for each in found)
        rows[name] = Rows(parts, parts[0].pick(slice(1)).load().shape[1], features.engine)
    return Summaries(rows, sum(each.computed for each in found))


def _of_segment(maps: Mapping[str, Map], keep: Callable[[np.ndarray], Block], wanted: _Wanted) -> _Found:
    computed, arrays = 0, (recall(wanted.url) or ({}, {}))[1]
    if not arrays or not np.isin(wanted.keys, arrays["keys"]).all():
        computed, arrays = len(wanted.keys), _computed(maps, wanted)
        remember(wanted.url, {}, arrays)

    order = np.argsort(arrays["keys"])
    places = order[np.searchsorted(arrays["keys"], wanted.keys, sorter=order)]
    index = range(len(places)) if np.array_equal(places, np.arange(len(places))) else places
    if files_at(wanted.url) is not LOCAL:
        return _Found({name: Part(keep(arrays[name]), index) for name in maps}, computed)
    ends, parts = array_ends(wanted.url), {}
    for name in maps:
        array = arrays[name]
        parts[name] = Part(InFile(wanted.url, ends[name] - array.nbytes, array.shape, array.dtype), index)
    return _Found(parts, computed)


def _computed(maps: Mapping[str, Map], wanted: _Wanted) -> Arrays:
    chunks = [[each(chunk).reshape(len(chunk), -1) for each in maps.values()] for chunk in wanted.features]
    return dict(zip(maps, map(np.concatenate, zip(*chunks, strict=True)), strict=True)) | {"keys": wanted.keys}
