"""Making a model current, with the gallery that the roster asks for."""

from contextlib import suppress
from dataclasses import dataclass, replace

from gaborflow.errors import DamageError, GaborflowError
from gaborflow.labels import canonical
from gaborflow.model import Model
from gaborflow_flows.asking import filed_in, read_faces
from gaborflow_flows.runtime.run import Run
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.entries import Skipped
from gaborflow_storage.sources.face_table import Face
from gaborflow_storage.workspace.catalogs import enrolled_faces, load_catalog, name_of, source_faces
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry


@dataclass(frozen=True)
class Change:
    model: str
    images: int
    people: int


def make_current(
    run: Run, registry: Registry, record: Record, model: Model, roster: Roster, take_back: bool = False
) -> Change:
    """Save the roster and make the model current, both or neither. A changed gallery takes the old one's place.

    `take_back` also drops enrolled images that the roster no longer lists, which takes reading the model's catalog.
    """
    honoured, wanted = model, enrolled_faces(roster, model.aligned, finds=model.finder is not None)
    if not set(roster.forgotten).isdisjoint(map(canonical, model.labels)):
        honoured = honoured.without(roster.forgotten)
    if take_back:
        source = source_faces(load_catalog(run.workspace, record.catalog).without(roster.forgotten))
        listed = {(face.key, face.person) for face in [*source, *wanted]}
        if keys := {key for key, person in filed_in(honoured) if (key, person) not in listed}:
            honoured = honoured.without_images(keys)  # under every name, so the source's own copies are added again
            wanted = [face for face in source if face.key in keys] + wanted
    honoured = _with_faces(honoured, wanted, roster)
    if honoured is not model:
        key = key_of(record.fit, honoured.gallery.images.keys, honoured.labels)
        record = replace(record, key=key, images=len(honoured.gallery), people=len(honoured.labels))
        record = registry.store(honoured, record)
    try:
        run.confirm_lock()
        registry.put(record, roster)
    except (OSError, GaborflowError):
        with suppress(OSError, GaborflowError):
            if record.name not in [each.name for each in Registry.read(run.workspace).records]:
                run.workspace.files.remove(run.workspace.model(record.name))
        raise
    return Change(run.workspace.model(record.name), record.images, record.people)


def _with_faces(model: Model, wanted: list[Face], roster: Roster) -> Model:
    """The model with these faces in its gallery: itself, if it has them already."""
    present = set(filed_in(model))
    missing = list(
        {(face.key, face.person): face for face in wanted if (face.key, face.person) not in present}.values()
    )
    copies = {roster.image(each.digest) for each in roster.enrolled}
    faces, seen = [], []
    for face, sighting in zip(missing, read_faces(model, missing), strict=True):
        if not isinstance(sighting, Skipped):
            faces.append(face)
            seen.append(sighting)
        elif face.entry.file.url in copies:  # a source image may be gone, and the next run brings it back if not
            raise DamageError(f"the enrolled copy of {sighting.path} is damaged: enroll it again, or enroll --undo")
    if not faces:
        return model
    labels, keys = [face.label for face in faces], [face.key for face in faces]
    return model.enrolling(model.features_of(seen), labels, keys, [name_of(face.entry) for face in faces])
