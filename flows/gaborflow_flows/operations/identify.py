"""Answering questions with a model. Unless a cluster is asked for, this loads neither Prefect nor Dask."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from gaborflow.errors import GaborflowError, InputError
from gaborflow.faces.framing import Eyes
from gaborflow.model import Identity, Model, Sighting, Verdict, probe_batches
from gaborflow.numerics.engine import Engine
from gaborflow_flows.asking import look_at
from gaborflow_storage.files import files_at
from gaborflow_storage.sources.catalog import check_skipped
from gaborflow_storage.sources.entries import Entry, NotAnImage, Skipped
from gaborflow_storage.sources.listing import Source, list_source
from gaborflow_storage.workspace.registry import open_model


@dataclass(frozen=True)
class Probes:
    """Images or data sets, and eye centres for those that no list gives them to."""

    sources: Sequence[Source]
    eyes: Sequence[Eyes] = ()


@dataclass(frozen=True)
class Identified:
    results: list[tuple[Entry, list[Identity]]]  # each picture's answers
    skipped: list[Skipped]


def probe_entries(probes: Probes) -> list[Entry]:
    """The images, each with the eye centres that a list or an option gives it."""
    entries = [entry for source in probes.sources for entry in list_source(source).entries]
    if not probes.eyes:
        return entries
    if len(probes.eyes) != len(entries):
        raise InputError(f"give --eyes once for each image, not {len(probes.eyes)} times for {len(entries)}")
    return [entry._replace(eyes=eyes) for entry, eyes in zip(entries, probes.eyes, strict=True)]


def check_eyes(model: Model, entries: list[Entry]) -> None:
    """Refuse images without eye centres, if the model needs them and cannot find them."""
    if model.aligned and not model.finder and (lacking := [entry for entry in entries if entry.eyes is None]):
        raise InputError(
            f"the model was trained on faces aligned by their eyes, and {lacking[0].path} has no eye centres: "
            "give --eyes, or a list with eye columns"
        )


def _entries_to_ask(model: Model, probes: Probes) -> list[Entry]:
    if probes.eyes and not model.aligned:
        raise InputError("this model takes each image as a crop, so --eyes would have no effect")
    check_eyes(model, entries := probe_entries(probes))
    return entries


def verify_probes(model: Model, probes: Probes) -> Verdict:
    if len(entries := _entries_to_ask(model, probes)) != 2:
        raise InputError(f"verify takes two images, not {len(entries)}")
    pictures = []
    for seen in look_at(model, entries):
        if isinstance(seen, Skipped):
            raise InputError(f"{seen.path}: {seen.reason}")
        pictures.append(seen)
    return model.verify_seen(*pictures)


def identify_probes(model: Model, probes: Probes, top: int, engine: Engine, model_url: str | None = None) -> Identified:
    """Name the probes, a batch to a task. With `model_url`, tasks open the model there and are not sent it."""
    entries = _entries_to_ask(model, probes)
    batches = [entries[span] for span in probe_batches(len(entries), engine.slots)]
    found = Identified([], [])
    for part in engine.map(partial(_identify_batch, reference_to(model, model_url), top), batches):
        found.results.extend(part.results)
        found.skipped.extend(part.skipped)
    check_skipped(found.skipped, len(found.results), any(source.strict for source in probes.sources))
    return found


def answer_as_json(path: str, answer: Identity) -> dict[str, object]:
    return {
        "path": path,
        "label": answer.label,
        "reason": answer.reason,
        "box": answer.box and list(answer.box),
        "matches": [match._asdict() for match in answer.matches],
    }


class ModelFile(NamedTuple):
    url: str
    stamp: str  # another file at the same place is opened anew
    allowed: tuple[str, ...]  # the outside classes that the driver was allowed to import for it


def reference_to(model: Model, url: str | None) -> Model | ModelFile:
    """What to send a task: the model's file if it has one, and else the model."""
    return ModelFile(url, files_at(url).stat(url).stamp, tuple(model.imports)) if url else model


def model_from(reference: Model | ModelFile) -> Model:
    return reference if isinstance(reference, Model) else _opened(reference)


@lru_cache(maxsize=1)
def _opened(file: ModelFile) -> Model:
    try:
        return open_model(file.url, allow=file.allowed)
    except GaborflowError as error:
        raise GaborflowError(f"the worker on {platform.node()}: {error}") from None


def look_at_usable(model: Model, entries: list[Entry]) -> tuple[dict[int, list[Sighting]], list[Skipped]]:
    """The faces of the images that can be read, by their numbers, and the other images."""
    pictures, skipped = {}, []
    for number, seen in enumerate(look_at(model, entries)):
        if not isinstance(seen, Skipped):
            pictures[number] = seen
        elif entries[number].claims_to_be_an_image or not isinstance(seen, NotAnImage):
            skipped.append(seen)
    return pictures, skipped


def _identify_batch(reference: Model | ModelFile, top: int, entries: list[Entry]) -> Identified:
    model = model_from(reference)
    pictures, skipped = look_at_usable(model, entries)
    answers = model.identify_seen(list(pictures.values()), top)
    return Identified([(entries[n], found) for n, found in zip(pictures, answers, strict=True)], skipped)
