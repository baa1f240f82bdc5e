"""A model's file, and the one place that knows its older formats."""

from os import PathLike, path
from typing import Any

import numpy as np

from gaborflow.archive import (
    SUMS,
    Arrays,
    pack,
    pack_chain,
    read_archive,
    row_sums,
    stored_rows,
    unpack,
    unpack_chain,
    unpack_optional,
    write_archive,
)
from gaborflow.errors import DamageError, InputError, NoModelError
from gaborflow.faces.finder import FaceFinder
from gaborflow.features.outside import is_allowed
from gaborflow.model import Model
from gaborflow.rows import Rows
from gaborflow.search.cohort import Centres, Cohort
from gaborflow.search.gallery import Gallery, Images
from gaborflow.search.index import Index
from gaborflow.search.norms import Norms
from gaborflow.search.thresholds import Calibration, HoldOut

MODEL_FORMAT = 2
DTYPES = ("float32", "float64", "int8", "int32", "int64", "uint8", "uint32", "uint64", "bool")


def save(model: Model, file: str | PathLike[str]) -> None:
    gallery, finder = model.gallery, model.finder
    meta = {
        "format": MODEL_FORMAT,
        "recipe": model.recipe,
        "aligned": model.aligned,
        "detector": finder and finder.detector.name,
        "labels": gallery.labels,
        "fitted": gallery.fitted,
        "metric": gallery.metric,
        "provenance": model.provenance,
    }
    parts = {
        "calibration": model.calibration,
        "norms": model.norms,
        "hold_out": model.hold_out,
        "images": gallery.images,
        "people": gallery.people,
        "cohort": gallery.cohort,
        "centres": gallery.centres,
        "index": gallery.index,
        "gallery": gallery.rows,
    }
    arrays = pack_chain(model.embedding) | (finder.arrays if finder else {})
    for name, part in parts.items():
        arrays |= pack(name, part)
    for name, rows in _long_matrices(gallery).items():
        arrays[SUMS + name] = np.concatenate(list(rows.map(row_sums)))
    write_archive(file, meta, arrays)


def _long_matrices(gallery: Gallery) -> dict[str, Rows]:
    """Those of which a search reads only a few rows, since it has an index."""
    if not gallery.index:
        return {}
    return {"gallery": gallery.rows} | ({"centres/rows": gallery.centres.rows} if gallery.centres else {})


def load(file: str | PathLike[str], name: str, whole: bool = False) -> Model:
    """A model whose outside feature kinds are not allowed is opened too. It cannot take in pictures.

    A large gallery's rows are checked as they are used, or with `whole` all of them now.
    """
    if not path.isfile(file):
        hint = ": for a workspace's model, use gaborflow_storage.open_model" if path.isdir(file) else ""
        raise NoModelError(f"there is no model file at {name}{hint}")
    meta, arrays = read_archive(file, name)
    try:
        if meta["format"] > MODEL_FORMAT:
            raise InputError(
                f"{name} has model format {meta['format']}, and this gaborflow reads up to {MODEL_FORMAT}: upgrade it"
            )
        if meta["format"] == 1:
            meta, arrays = _from_format_1(meta, arrays)
        # A checksum shows only that the file is as it was written, and the compiled code trusts types and sizes.
        _check_arrays(arrays)
        model = _model(meta, arrays, name)
        _check_gallery(model.gallery)
        _check_parts_agree(model)
        for rows in _long_matrices(model.gallery).values() if whole else ():
            for chunk in rows.chunks():
                chunk.load()
        return model
    except (InputError, DamageError, MemoryError):
        raise
    except Exception as error:  # a wrong field can surface anywhere in NumPy, Numba or pydantic
        raise DamageError(f"{name} is not a whole gaborflow model ({type(error).__name__}: {error})") from None


def _model(meta: dict[str, Any], arrays: Arrays, name: str) -> Model:
    centres = None
    if "centres/rows" in arrays:
        centres = Centres(stored_rows("centres/rows", arrays, name), arrays["centres/levels"])
    gallery = Gallery(
        rows=stored_rows("gallery", arrays, name),
        labels=tuple(meta["labels"]),
        people=arrays["people"],
        images=unpack("images", Images, arrays),
        fitted=meta["fitted"],
        metric=meta["metric"],
        cohort=unpack_optional("cohort", Cohort, arrays),
        centres=centres,
        index=unpack_optional("index", Index, arrays),
    )
    return Model(
        recipe=meta["recipe"],
        aligned=meta["aligned"],
        finder=FaceFinder.stored(meta["detector"], arrays) if meta["detector"] else None,
        embedding=unpack_chain(arrays),
        gallery=gallery,
        calibration=unpack_optional("calibration", Calibration, arrays),
        norms=unpack_optional("norms", Norms, arrays),
        hold_out=unpack_optional("hold_out", HoldOut, arrays),
        provenance=meta["provenance"],
    )


def _check_arrays(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if not (array.dtype in DTYPES or array.dtype.kind == "S"):
            raise ValueError(f"{name} holds {array.dtype}")
        if array.dtype.kind == "f" and SUMS + name not in arrays and np.isnan(array.min(initial=0)):
            raise ValueError(f"{name} holds NaN")
        if name.endswith("/permutation") and not np.array_equal(array[array], np.arange(len(array))):
            raise ValueError(f"{name} is not a mirroring")


def _check_gallery(gallery: Gallery) -> None:
    images, count, people, width = gallery.images, len(gallery), len(gallery.labels), gallery.rows.width
    _expect("the gallery", gallery.rows.take(np.arange(1)), "f", 1, width)
    _expect("the gallery's people", gallery.people, "i", count)
    _expect("the images' keys", images.keys, "S", count)
    _expect("the images' names", images.names, "S", count)
    _expect("the images' oddness", images.oddness, "f", count)
    _expect("the images' doubts", images.misfiled, "b", count)
    if not np.array_equal(np.unique(gallery.people), np.arange(people)):
        raise ValueError("the labels are not those of the gallery's people")
    if gallery.metric not in ("l1", "l2", "cosine") or not all(isinstance(label, str) for label in gallery.labels):
        raise ValueError("the distance or a label is of the wrong kind")
    if not (isinstance(gallery.fitted, int) and 0 <= gallery.fitted <= count):
        raise ValueError("more images were fitted than the gallery has")
    if gallery.index and not gallery.index.fits(gallery.rows):
        raise ValueError("the index is not that of the gallery")
    if cohort := gallery.cohort:
        _expect("the cohort", cohort.members, "f", len(cohort.people), width)
        _expect("the cohort's people", cohort.people, "i", len(cohort.members))
    if centres := gallery.centres:
        _expect("the people's centres", centres.rows.take(np.array([people - 1])), "f", 1, width)
        _expect("the people's levels", centres.levels, "f", len(centres.rows))
        if not (centres.levels > 0).all():
            raise ValueError("a person's level is not positive")


def _check_parts_agree(model: Model) -> None:
    if not all(threshold is None or threshold > 0 for threshold in (model.threshold, model.pair_threshold)):
        raise ValueError("the threshold is not a distance")
    if model.finder and model.finder.template.dtype != np.float32:
        raise ValueError(f"the mean face holds {model.finder.template.dtype}")
    if tested := model.hold_out:
        for column, kind in ((tested.keys, "S"), (tested.nearest, "b"), (tested.named, "b")):
            _expect("the hold-out", column, kind, len(tested.keys))
    if not all(map(is_allowed, model.imports)):
        return
    features = np.linspace(0, 1, 2 * model.views.width, dtype=np.float32).reshape(2, -1)
    for embedded in model.embedding.views(features):
        _expect("the embedding", embedded, "f", 2, model.gallery.rows.width)
        if not np.isfinite(np.square(embedded).sum()):
            raise ValueError("the embedding is not finite")
    if norms := model.norms:
        for measures in (norms.usual, norms.low, norms.high, norms.departures(features)[0]):
            _expect("the usual faces' measures", measures, "f", len(norms.usual))


def _expect(what: str, array: np.ndarray, kind: str, *shape: int) -> None:
    if array.dtype.kind != kind or array.shape != shape:
        raise ValueError(f"{what}: {array.dtype} {array.shape} is the wrong type or shape")


def _from_format_1(meta: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """It had one view, no detector, no cohort and no norms, and counted each image as a rival. Its answers stay."""
    recipe, count = meta["recipe"], len(arrays["keys"])
    metric = recipe["match"]["distance"].removeprefix("mahalanobis-")
    added = {"images/keys": arrays["keys"], "images/names": np.zeros(count, "S1"), "images/oddness": np.zeros(count)}
    added["images/misfiled"] = np.zeros(count, bool)
    if "calibration/pairs/distances" in arrays:
        added |= {"calibration/exponent": np.array(1.0), "calibration/unit": np.array(meta["spread"])}
    return meta | {"recipe": recipe | {"views": []}, "detector": None, "metric": metric}, {**arrays, **added}
