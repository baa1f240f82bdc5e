"""Published splits: .mat files with 1-based `trainIdx` and `testIdx`."""

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.protocols import Split
from gaborflow_storage.files import files_at
from gaborflow_storage.sources.arrays import read_arrays
from gaborflow_storage.sources.label_rules import natural

_NAMES = ("trainIdx", "testIdx")


def read_splits(url: str, images: int) -> list[Split]:
    """The splits in a folder, in natural order, or the one in a file."""
    files = files_at(url)
    found = (
        [file.url for file in files.children(url)[0] if "/." not in file.url[len(url) :]]
        if files.is_folder(url)
        else [url]
    )
    splits = []
    for name in sorted((name for name in found if name.lower().endswith(".mat")), key=natural):
        with files.fetched(name) as path:
            arrays = read_arrays(path, _NAMES, name)
        if len(arrays) < 2 or not all(
            each.dtype.kind in "uif" and np.isin(each, np.arange(1, images + 1)).all() for each in arrays.values()
        ):
            raise InputError(
                f"{name} must have trainIdx and testIdx, with values from 1 to the data set's {images} images"
            )
        gallery, probes = (np.unique(arrays[key]).astype(int) - 1 for key in _NAMES)
        if np.isin(probes, gallery).any():
            raise InputError(f"{name} has an image in both trainIdx and testIdx")
        splits.append(Split(gallery, probes))
    if not splits:
        raise InputError(f"{url} has no .mat split files")
    return splits
