"""Asking a model about its gallery, and about a catalog's faces, whatever features the run itself uses."""

from collections.abc import Iterator, Sequence
from functools import partial

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.finder import NO_FACE
from gaborflow.labels import canonical
from gaborflow.model import Identity, Model, Sighting, probe_batches
from gaborflow.numerics.engine import Threads
from gaborflow_storage.sources.entries import Entry, Skipped, Unusable, fetch
from gaborflow_storage.sources.face_table import Face


def filed_in(model: Model) -> list[tuple[str, str]]:
    """The image key and the canonical label of each row of a gallery."""
    people, gallery = [canonical(label) for label in model.labels], model.gallery
    rows = zip(gallery.images.keys.tolist(), gallery.people.tolist(), strict=True)
    return [(key.decode(), people[n]) for key, n in rows]


def look_at(model: Model, entries: Sequence[Entry]) -> Iterator[list[Sighting] | Skipped]:
    """Each image's faces, or why it cannot be used."""
    for entry, read in zip(entries, fetch(entries), strict=True):
        try:
            yield model.look(OpenPicture(read()), entry.eyes)
        except InputError as error:
            yield Skipped.because(entry.path, error)


def read_faces(model: Model, faces: Sequence[Face]) -> list[Sighting | Skipped]:
    """Each face as the model takes it in, or why it cannot. Without eyes it is its picture's most prominent."""
    seen = zip(faces, look_at(model, [face.entry for face in faces]), strict=True)
    return [
        each if isinstance(each, Skipped) else each[0] if each else Unusable(face.entry.path, NO_FACE)
        for face, each in seen
    ]


def ask(model: Model, faces: Sequence[Face], top: int = 1) -> list[Identity | None]:
    """Who the model says that each face is, or None for a face that it cannot read."""
    engine = Threads()
    batches = [faces[span] for span in probe_batches(len(faces), engine.slots)]
    return [each for answers in engine.map(partial(_ask_batch, model, top), batches) for each in answers]


def _ask_batch(model: Model, top: int, faces: Sequence[Face]) -> list[Identity | None]:
    read = read_faces(model, faces)
    answers = iter(model.search(model.features_of([each for each in read if isinstance(each, Sighting)]), top))
    return [next(answers) if isinstance(each, Sighting) else None for each in read]
