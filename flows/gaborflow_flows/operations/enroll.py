"""Adding images to the gallery without refitting, and taking them back."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gaborflow.errors import GaborflowError, InputError
from gaborflow.faces.choosing import own_faces
from gaborflow.faces.detection import Detection
from gaborflow.faces.finder import FaceFinder
from gaborflow.labels import canonical
from gaborflow.model import Model
from gaborflow.settings import suggestion
from gaborflow_flows.asking import ask, filed_in, read_faces
from gaborflow_flows.jobs import Job
from gaborflow_flows.operations.current import Change, make_current
from gaborflow_flows.operations.identify import Probes, check_eyes, probe_entries
from gaborflow_flows.operations.people import spelt_as_known
from gaborflow_flows.runtime.run import running
from gaborflow_storage.files import files_at
from gaborflow_storage.keys import digest
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.catalog import check_skipped
from gaborflow_storage.sources.entries import Entry, Skipped, open_entry, read_bytes
from gaborflow_storage.sources.face_table import Face
from gaborflow_storage.sources.hashing import read_headers
from gaborflow_storage.sources.listing import Source, list_source
from gaborflow_storage.workspace.people import Enrolment, Roster
from gaborflow_storage.workspace.registry import Registry

# A face under a new name is plainly a known person's within this share of the threshold. It is less if that person was
# only enrolled, since the fit has not learnt what sets them apart from others who were photographed in the same way.
PLAIN, PLAIN_IF_ENROLLED = 0.8, 0.3
PLAINLY_OF = 0.6  # the lead in prominence by which a photograph is of one of its faces


def enroll(job: Job, label: str, probes: Probes, force: bool = False) -> Change:
    """Add a person's images to the gallery. Later training includes them."""
    return enroll_entries(job, label, probe_entries(probes), force)


def enroll_entries(job: Job, label: str, entries: list[Entry], force: bool = False) -> Change:
    """`enroll`, for images that are listed already."""
    if not label.strip():
        raise InputError("the label is empty")
    with running(job, "enroll", create=False) as run:
        registry, roster = Registry.read(run.workspace), Roster.read(run.workspace)
        record = registry.require_current()
        model = registry.load(record)
        label = spelt_as_known(label, [*model.labels, *roster.forgotten])
        if canonical(label) in roster.forgotten:
            raise InputError(f"{label} was forgotten: lift that first, with gaborflow forget --undo")
        faces = _usable_faces(model, entries)
        if not force:
            _refuse_near_name(label, [*model.labels, *roster.forgotten])
            _refuse_odd_images(model, faces)
            _refuse_other_person(label, model, faces)
        run.confirm_lock()
        try:
            return make_current(run, registry, record, model, _copied_in(roster, label, faces))
        except BaseException:
            with suppress(OSError, GaborflowError):
                run.confirm_lock()
                saved = {each.digest for each in Roster.read(run.workspace).enrolled}
                for content in {face.key for face in faces} - saved:
                    run.workspace.files.remove(roster.image(content))
            raise


def take_back(job: Job, label: str, sources: Iterable[Source]) -> Change:
    """Undo the enrolment of some of a person's images, or with no sources of all of them."""
    with running(job, "enroll", create=False) as run:
        registry, roster = Registry.read(run.workspace), Roster.read(run.workspace)
        record = registry.require_current()
        labels = sorted({each.label for each in roster.enrolled})
        person = canonical(spelt_as_known(label, labels))
        theirs = [each for each in roster.enrolled if canonical(each.label) == person]
        if not theirs:
            raise InputError(
                f"nobody called {label!r} is enrolled" + (f"; {suggestion(label, labels)}" if labels else "")
            )
        chosen = [each for source in sources for each in _enrolled_from(source, theirs)] or theirs
        roster = replace(roster, enrolled=[each for each in roster.enrolled if each not in chosen])
        change = make_current(run, registry, record, registry.load(record), roster, take_back=True)
        roster.remove_other_images()
        return change


def _usable_faces(model: Model, entries: list[Entry]) -> list[Face]:
    """Each image, keyed by the digest of its bytes. One that cannot be used refuses them all."""
    faces = [
        Face(entry, header.digest, (header.height, header.width))
        for entry, header in zip(entries, read_headers(entries), strict=True)
        if header.height or entry.claims_to_be_an_image
    ]
    check_eyes(model, [face.entry for face in faces])
    check_skipped([each for each in read_faces(model, faces) if isinstance(each, Skipped)], len(faces), strict=True)
    for face in faces:
        if face.entry.eyes:  # they are kept even if this model needs none, since a later one may
            face.entry.eyes.check(face.size)
    return _with_found_eyes(model.finder, faces) if model.finder else faces


def _with_found_eyes(finder: FaceFinder, faces: list[Face]) -> list[Face]:
    """The person's face in each photograph: the one that the photographs share, or the one that a lone one is of."""
    found = [
        [Detection.at(each.entry.eyes)] if each.entry.eyes else finder.find(open_entry(each.entry)) for each in faces
    ]
    if len(faces) == 1 and len(found[0]) > 1:
        first, second = (each.prominence(faces[0].size) for each in found[0][:2])
        if first - second < PLAINLY_OF:
            choices = " or ".join(f"--eyes {','.join(f'{value:.0f}' for value in each.eyes)}" for each in found[0][:5])
            raise InputError(
                f"{faces[0].entry.path} shows {len(found[0])} faces: give more photographs of the person with it, or "
                f"say which is theirs by {choices}"
            )
    chosen = own_faces(
        finder, [(partial(open_entry, face.entry), each) for face, each in zip(faces, found, strict=True)]
    )
    return [
        face._replace(entry=face.entry._replace(eyes=face.entry.eyes or each[number].eyes))
        for face, each, number in zip(faces, found, chosen, strict=True)
    ]


def _refuse_odd_images(model: Model, faces: list[Face]) -> None:
    features = model.features_of([each for each in read_faces(model, faces) if not isinstance(each, Skipped)])
    for face, objection in zip(faces, model.objections(features), strict=True):
        if objection:
            raise InputError(
                f"{face.entry.path} cannot stand for a person, since {objection}. "
                "Use a picture like the gallery's, or give --force to enroll it all the same"
            )


def _refuse_near_name(label: str, known: list[str]) -> None:
    def letters(name: str) -> str:
        return "".join(canonical(name).casefold().split())

    near = [name for name in known if letters(name) == letters(label)]
    if near and canonical(label) not in map(canonical, near):
        raise InputError(
            f"{label!r} differs from {near[0]!r} only by case or spaces: use that name, "
            "or give --force if this is another person"
        )


def _refuse_other_person(label: str, model: Model, faces: list[Face]) -> None:
    if model.threshold is None:
        return
    fitted = {person for _, person in filed_in(model)[: model.gallery.fitted]}
    for face, identity in zip(faces, ask(model, faces), strict=True):
        if not identity or identity.label is None or canonical(identity.label) == canonical(label):
            continue
        if canonical(identity.label) not in fitted:
            share = PLAIN_IF_ENROLLED
        elif canonical(label) in fitted:  # the model knows both people, and chose the other
            share = 1
        else:
            share = PLAIN
        if identity.matches[0].distance <= share * model.threshold:
            raise InputError(
                f"{face.entry.path} plainly shows {identity.label!r}, not {label!r}: give --force to enroll it anyway"
            )


def _copied_in(roster: Roster, label: str, faces: list[Face]) -> Roster:
    """Copy the images into the workspace. They count once the roster that this returns is saved."""
    enrolled = {(each.digest, canonical(each.label)): each for each in roster.enrolled}
    for entry, content, size in ((face.entry, face.key, face.size) for face in faces):
        if digest(data := read_bytes(entry)) != content:
            raise InputError(f"{entry.path} changed while it was being enrolled")
        roster.workspace.files.write(roster.image(content), data)
        eyes = list(entry.eyes) if entry.eyes else None
        enrolled[content, canonical(label)] = Enrolment(label, content, entry.path, list(size), eyes)
    return replace(roster, enrolled=list(enrolled.values()))


def _enrolled_from(source: Source, enrolled: list[Enrolment]) -> list[Enrolment]:
    """Those with the content of the source's images, or else those that came from its path."""
    contents = set()
    if files_at(source.url).exists(source.url):
        contents = {header.digest for header in read_headers(list_source(source).entries)}
    found = [each for each in enrolled if each.digest in contents]
    found = found or [each for each in enrolled if absolute(each.path) == source.url]
    if not found:
        raise InputError(f"{source.location} is not among the images enrolled as {enrolled[0].label!r}")
    return found
