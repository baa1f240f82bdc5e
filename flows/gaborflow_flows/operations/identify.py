"""Answering questions with a model. Unless a cluster is asked for, this loads neither Prefect nor Dask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import BLANK, DAMAGED
from gaborflow.faces.framing import Eyes
from gaborflow.model import Identity, Model, Verdict, probe_batches
from gaborflow.numerics.engine import Engine
from gaborflow_storage.files import files_at
from gaborflow_storage.sources.catalog import check_skipped
from gaborflow_storage.sources.entries import Entry, Skipped, frames_from, frames_of
from gaborflow_storage.sources.listing import Source, list_source
from gaborflow_storage.workspace.registry import open_model


@dataclass(frozen=True)
class Probes:
    """Images or data sets, and eye centres for those that no list gives them to."""

    sources: Sequence[Source]
    eyes: Sequence[Eyes] = ()


@dataclass(frozen=True)
class Identified:
    results: list[tuple[str, Identity]]
    skipped: list[Skipped]


def probe_entries(probes: Probes, model: Model) -> list[Entry]:
    """The images, with eye centres exactly if the model was trained with them."""
    entries = [entry for source in probes.sources for entry in list_source(source).entries]
    if probes.eyes and len(probes.eyes) != len(entries):
        raise InputError(
            f"give --eyes once for each image: there are {len(entries)} images and {len(probes.eyes)} of them"
        )
    if not model.aligned:
        return [entry._replace(eyes=None) for entry in entries]
    if probes.eyes:
        return [entry._replace(eyes=eyes) for entry, eyes in zip(entries, probes.eyes, strict=True)]
    if lacking := next((entry for entry in entries if entry.eyes is None), None):
        raise InputError(
            f"the model was trained on faces aligned by their eyes, and {lacking.path} has no eye centres: "
            "give --eyes, or a list with eye columns"
        )
    return entries


def verify_probes(model: Model, probes: Probes) -> Verdict:
    if len(entries := probe_entries(probes, model)) != 2:
        raise InputError(f"verify takes two images, not {len(entries)}")
    return model.verify_frames(frames_of(entries, model.features.framing))


def identify_probes(model: Model, probes: Probes, top: int, engine: Engine, model_url: str | None = None) -> Identified:
    """Name the probes, a batch to a task. With `model_url`, tasks open the model there and are not sent it."""
    entries = probe_entries(probes, model)
    batches = [entries[span] for span in probe_batches(len(entries), engine.slots)]
    found = Identified([], [])
    for part in engine.map(
        partial(_identify_batch, files_at(model_url).stat(model_url)[:3] if model_url else model, top), batches
    ):
        found.results.extend(part.results)
        found.skipped.extend(part.skipped)
    check_skipped(found.skipped, len(found.results), any(source.strict for source in probes.sources))
    return found


@lru_cache(maxsize=1)
def _opened(url: str, *version: object) -> Model:
    return open_model(url)


def _identify_batch(reference: Model | tuple[str, int, str], top: int, entries: list[Entry]) -> Identified:
    model = reference if isinstance(reference, Model) else _opened(*reference)
    paths, frames, skipped = [], [], []
    for entry, frame in zip(entries, frames_from(entries, model.features.framing), strict=True):
        if not isinstance(frame, Skipped):
            frames.append(frame)
            paths.append(entry.path)
        elif entry.claims_to_be_an_image or frame.reason.startswith((DAMAGED, BLANK)):
            skipped.append(frame)
    return Identified(
        list(zip(paths, model.identify_frames(np.stack(frames), top) if frames else [], strict=True)), skipped
    )
