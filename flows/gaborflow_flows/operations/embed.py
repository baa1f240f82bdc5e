"""Writing a model's embeddings of a data set to a file."""

import zipfile
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.finder import NO_FACE
from gaborflow.model import Embedded, Model, probe_batches
from gaborflow.numerics.engine import Engine
from gaborflow_flows.jobs import check_output
from gaborflow_flows.operations.identify import (
    ModelFile,
    check_eyes,
    look_at_usable,
    model_from,
    reference_to,
)
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.catalog import build_catalog, check_skipped
from gaborflow_storage.sources.entries import Entry, Skipped, Unusable
from gaborflow_storage.sources.listing import Source, check_options, list_source


@dataclass(frozen=True)
class EmbedResult:
    out: str
    faces: int
    dimensions: int
    skipped: list[Skipped]


def embed_source(model: Model, source: Source, out: str, engine: Engine, model_url: str | None = None) -> EmbedResult:
    """Write `embeddings`, `paths`, `labels` and `boxes`, a row for each face. The file appears whole or not at all.

    A face has its picture's label, or "" if that has none.
    """
    check_options([source])
    _check_target(out, source)
    catalog = build_catalog(source, list_source(source), engine, "optional")
    check_skipped(catalog.skipped, len(catalog.faces), source.strict)
    check_eyes(model, entries := list(catalog.faces.entries))

    batches = [entries[span] for span in probe_batches(len(entries), engine.slots)]
    parts, shown_in, skipped = [], [], list(catalog.skipped)
    results = engine.map(partial(_embed_batch, reference_to(model, model_url)), batches)
    for batch, (embedded, unused) in zip(batches, results, strict=True):
        parts.append(embedded)
        shown_in += [batch[number] for number in embedded.pictures]
        skipped += unused
    check_skipped(skipped, len(shown_in), source.strict)

    embeddings, url = np.concatenate([part.embeddings for part in parts]), absolute(out)
    with files_at(url).creating(url) as path, open(path, "wb") as file:
        np.savez(
            file,
            embeddings=embeddings,
            paths=np.array([entry.path for entry in shown_in], str),
            labels=np.array([entry.label or "" for entry in shown_in], str),
            boxes=np.concatenate([part.boxes for part in parts]),
        )
    return EmbedResult(url, len(embeddings), embeddings.shape[1], skipped)


def _check_target(out: str, source: Source) -> None:
    """A model's file is an .npz too, and so may a data set be. Only earlier embeddings are written over."""
    check_output("--out", out, (".npz",), source)
    url = absolute(out)
    if files_at(url).exists(url) and files_at(url).stat(url).size:
        with files_at(url).open(url) as file:
            if not (zipfile.is_zipfile(file) and "embeddings.npy" in zipfile.ZipFile(file).namelist()):
                raise InputError(f"{out} exists, and does not hold embeddings: remove it, or give another --out")


def _embed_batch(reference: Model | ModelFile, entries: list[Entry]) -> tuple[Embedded, list[Skipped]]:
    model = model_from(reference)
    pictures, skipped = look_at_usable(model, entries)
    skipped += [Unusable(entries[number].path, NO_FACE) for number, faces in pictures.items() if not faces]
    return model.embed_seen(pictures), skipped
