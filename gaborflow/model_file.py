"""A model's file, and the one place that knows its older formats."""

from os import PathLike, path
from typing import Any

import numpy as np

from gaborflow.archive import (
    Arrays,
    pack,
    pack_chain,
    read_archive,
    unpack,
    unpack_chain,
    unpack_optional,
    write_archive,
)
from gaborflow.errors import DamageError, InputError
from gaborflow.faces.finder import FaceFinder
from gaborflow.model import Model
from gaborflow.rows import Rows
from gaborflow.search.cohort import Centres, Cohort
from gaborflow.search.gallery import Gallery, Images
from gaborflow.search.norms import Norms
from gaborflow.search.thresholds import Calibration, HoldOut

MODEL_FORMAT = 2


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
        "gallery": gallery.rows,
    }
    arrays = pack_chain(model.embedding) | (finder.arrays if finder else {})
    for name, part in parts.items():
        arrays |= pack(name, part)
    write_archive(file, meta, arrays)


def load(file: str | PathLike[str], name: str) -> Model:
    if not path.isfile(file):
        hint = ": for a workspace's model, use gaborflow_storage.open_model" if path.isdir(file) else ""
        raise InputError(f"there is no model file at {name}{hint}")
    meta, arrays = read_archive(file, name)
    try:
        if meta["format"] > MODEL_FORMAT:
            raise InputError(
                f"{name} has model format {meta['format']}, and this gaborflow reads up to {MODEL_FORMAT}: upgrade it"
            )
        if meta["format"] == 1:
            meta, arrays = _from_format_1(meta, arrays)
        return _checked(_model(meta, arrays))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamageError(f"{name} is not a whole gaborflow model ({type(error).__name__}: {error})") from None


def _model(meta: dict[str, Any], arrays: Arrays) -> Model:
    gallery = Gallery(
        rows=Rows.of(arrays["gallery"]),
        labels=tuple(meta["labels"]),
        people=arrays["people"],
        images=unpack("images", Images, arrays),
        fitted=meta["fitted"],
        metric=meta["metric"],
        cohort=unpack_optional("cohort", Cohort, arrays),
        centres=unpack_optional("centres", Centres, arrays),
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


def _checked(model: Model) -> Model:
    """The compiled searches trust these sizes."""
    gallery = model.gallery
    columns = (gallery.people, *vars(gallery.images).values())
    if any(column.shape != (len(gallery),) for column in columns) or not 0 <= gallery.fitted <= len(gallery):
        raise ValueError("the gallery's columns differ in length")
    if np.bincount(gallery.people).nonzero()[0].tolist() != list(range(len(gallery.labels))):
        raise ValueError("the labels are not those of the gallery's people")
    if gallery.metric not in ("l1", "l2", "cosine") or not all(isinstance(label, str) for label in gallery.labels):
        raise ValueError("the distance or a label is of the wrong kind")
    if model.embedding(np.zeros((1, model.views.width), np.float32)).shape[1] != gallery.rows.width:
        raise ValueError("the embedding does not fit the gallery")
    if model.threshold is not None and not model.threshold > 0:
        raise ValueError("the threshold is not a distance")
    return model


def _from_format_1(meta: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """It had one view, no detector, no cohort and no norms, and counted each image as a rival. Its answers stay."""
    recipe, count = meta["recipe"], len(arrays["keys"])
    metric = recipe["match"]["distance"].removeprefix("mahalanobis-")
    added = {"images/keys": arrays["keys"], "images/names": np.zeros(count, "S1"), "images/oddness": np.zeros(count)}
    if "calibration/pairs/distances" in arrays:
        added |= {"calibration/exponent": np.array(1.0), "calibration/unit": np.array(meta["spread"])}
    return meta | {"recipe": recipe | {"views": []}, "detector": None, "metric": metric}, {**arrays, **added}
