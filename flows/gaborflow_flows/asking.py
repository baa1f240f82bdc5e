"""Asking a model about its gallery, and about a catalog's faces, whatever features the run itself uses."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gaborflow.labels import canonical
from gaborflow.model import Identity, Model, probe_batches
from gaborflow.numerics.engine import Threads
from gaborflow_storage.sources.catalog import Face
from gaborflow_storage.sources.entries import Skipped, frames_from


def filed_in(model: Model) -> list[tuple[str, str]]:
    """The image key and the canonical label of each row of a gallery."""
    people = [canonical(label) for label in model.labels]
    return [(key.decode(), people[n]) for key, n in zip(model.keys.tolist(), model.people.tolist(), strict=True)]


def read_faces(model: Model, faces: Sequence[Face]) -> list[np.ndarray | Skipped]:
    """Each face as the model takes it in, or why it cannot."""
    entries = [face.entry if model.aligned else face.entry._replace(eyes=None) for face in faces]
    return [
        Skipped(entry.path, "it has no eye centres") if model.aligned and not entry.eyes else frame
        for entry, frame in zip(entries, frames_from(entries, model.features.framing), strict=True)
    ]


def ask(model: Model, faces: Sequence[Face], top: int = 1) -> list[Identity | None]:
    """Who the model says that each face is, or None for a face that it cannot read."""
    engine = Threads()
    batches = [faces[span] for span in probe_batches(len(faces), engine.slots)]
    return [each for answers in engine.map(partial(_ask_batch, model, top), batches) for each in answers]


def _ask_batch(model: Model, top: int, faces: Sequence[Face]) -> list[Identity | None]:
    read = read_faces(model, faces)
    frames = [frame for frame in read if not isinstance(frame, Skipped)]
    answers = iter(model.identify_frames(np.stack(frames), top) if frames else [])
    return [None if isinstance(frame, Skipped) else next(answers) for frame in read]
