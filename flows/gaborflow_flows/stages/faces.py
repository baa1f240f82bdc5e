"""The faces stage: find the faces in photographs, align them, and settle which is whose."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from gaborflow.errors import DamageError, InputError
from gaborflow.faces.choosing import own_faces
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import Detection, Detector
from gaborflow.faces.finder import NO_FACE, FaceFinder
from gaborflow.faces.selection import SAMPLE, TEMPLATE_FACES, are_photographs, detector_named, mean_face_samples
from gaborflow.numerics.engine import Engine, spans
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.terminal import count
from gaborflow_storage.keys import digest, key_of
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Entry, Skipped, Unusable, fetch, open_entry
from gaborflow_storage.sources.face_table import Face, FaceTable, face_key
from gaborflow_storage.workspace.found_faces import FoundFaces, stage_name
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Registry

BATCH = 64

Pick = Literal["own", "prominent", "every"]
"""Of a photograph's faces: the one like its person's other photographs, the one that it is plainly of, or all."""


@dataclass(frozen=True)
class Found:
    catalogs: list[Catalog]  # each face with its eyes, unless the images are crops
    finder: FaceFinder | None
    stages: list[str]  # the cache that this came from


def choose_detector(run: Run, setting: str, source_url: str, catalogs: Sequence[Catalog]) -> Detector | None:
    """None where the images are crops, or all have their eyes. "auto" keeps what the workspace chose before."""
    if setting == "none" or (setting == "auto" and all(each.aligned and not _crowded(each) for each in catalogs)):
        return None
    registry = Registry.read(run.workspace)
    current = registry.current
    if setting == "auto" and current and current.source["url"] == source_url and current.detector:
        if current.detector != "none" or not catalogs[1:]:
            setting = current.detector
        if setting == "none":
            return None
    for name in ("yunet", "cascade"):
        if setting in ("auto", name) and (
            found := FoundFaces.recall(run.workspace.stage(stage_name(source_url, name)))
        ):
            return found.detector
    if setting == "auto" and not any(map(holds_photographs, catalogs)):
        return None
    if current and current.detector not in ("", "none") and setting in ("auto", current.detector):
        with suppress(DamageError):
            if finder := registry.load(current, whole=False).finder:
                return finder.detector
    return detector_named(setting)


def check_alignment(catalog: Catalog, others: Sequence[Catalog], finds: bool) -> None:
    """Without a detector, nothing can give eye centres to a set that lacks them."""
    if catalog.aligned and not finds and (lacking := [other for other in others if not other.aligned]):
        raise InputError(
            f"the data has eye centres, and {lacking[0].faces[0].entry.path} has none: give --no-align or --detector"
        )


def holds_photographs(catalog: Catalog) -> bool:
    """Any sample that is chosen by content is as good as a random one."""
    spread = np.arange(0, len(catalog.faces), len(catalog.faces) // 4096 + 1)
    sample = spread[np.argsort(catalog.faces.keys[spread], kind="stable")[:SAMPLE]]
    faces = sorted(catalog.faces.select(np.sort(sample)), key=lambda face: face.key)
    return _crowded(catalog) if catalog.aligned else are_photographs(picture for _, picture in _opened(faces))


def _crowded(catalog: Catalog) -> bool:
    """Whether a list's eyes mark several faces in one picture. Its model must then find the faces of its probes."""
    first: dict[str, Detection] = {}
    marked = ((face.entry.path, Detection.at(face.entry.eyes)) for face in catalog.faces if face.entry.eyes)
    return any(not first.setdefault(path, face).overlaps(face) for path, face in marked)


@stage("faces")
def find_faces(
    run: Run, detector: Detector | None, source_url: str, catalogs: list[Catalog], pick: Pick = "own"
) -> Found:
    """Faces that have their eyes already keep them."""
    if not detector:
        run.note(
            "aligned by the given eye centres" if catalogs[0].aligned else "each image is taken as a crop of one face",
            True,
        )
        return Found(catalogs, None, [])
    name, faces = stage_name(source_url, detector.name), [face for catalog in catalogs for face in catalog.faces]
    found = stored = FoundFaces.recall(run.workspace.stage(name))
    if found and Roster.read(run.workspace).unerased:
        found = found.keeping({face.key for face in faces})
    waiting = {face.key: face for face in faces if not face.entry.eyes}
    outgrown = found and 2 * found.offered <= min(len(waiting), TEMPLATE_FACES)
    if not found or outgrown or found.detector != detector:
        found = start_finding(detector, faces)

    searched, choices = len(found.faces), dict(found.choices)
    aligned = align(found, catalogs, pick, run.cluster)
    if found is not stored or len(found.faces) > searched or found.choices != choices:
        found.remember(run.workspace.stage(name))
    sizes = [len(found.faces[key]) for key in waiting if key in found.faces]
    run.note(
        f"{count(len(found.faces) - searched, 'new photograph')} searched with the {detector.name} detector; "
        f"{sizes.count(0):,} with no face, and {sum(size > 1 for size in sizes):,} with several",
        len(found.faces) == searched,
    )
    return Found(aligned, found.finder, [name])


def start_finding(detector: Detector, faces: Iterable[Face]) -> FoundFaces:
    """With a template that is the mean of a sample of these photographs' faces."""
    sample = sorted({face.key: face for face in faces}.values(), key=lambda face: face.key)[:TEMPLATE_FACES]
    keys: list[str] = []

    def pictures() -> Iterator[OpenPicture]:
        for key, picture in _opened(sample):
            keys.append(key)
            yield picture

    numbers, features = mean_face_samples(detector, pictures())
    return FoundFaces.start(detector, {keys[n]: each for n, each in zip(numbers, features, strict=True)}, len(sample))


def align(found: FoundFaces, catalogs: list[Catalog], pick: Pick, engine: Engine) -> list[Catalog]:
    """The catalogs with eyes for every face. `found` gains the photographs that had to be searched."""
    new = {
        face.key: face
        for each in catalogs
        for face in each.faces
        if not face.entry.eyes and face.key not in found.faces
    }
    pending, faults = list(new.values()), {}
    engine.expect(len(pending))
    batches = [pending[span] for span in spans(len(pending), BATCH)]
    for results in engine.map(partial(_search, found.finder), batches):
        for key, result in results.items():
            if isinstance(result, Skipped):
                faults[key] = result
            else:
                found.faces[key] = result
    earlier, found.choices = found.choices, {} if pick == "own" else found.choices
    aligned = []
    for catalog in catalogs:
        own = _own_faces(found, earlier, catalog, engine) if pick == "own" and catalog.labelled else {}
        faces, skipped = [], list(catalog.skipped)
        for face in catalog.faces:
            if face.entry.eyes:
                faces.append(face)
            elif detections := found.faces.get(face.key):
                for number in range(len(detections)) if pick == "every" else [own.get((face.person, face.key), 0)]:
                    entry = face.entry._replace(eyes=detections[number].eyes, face=number)
                    faces.append(Face(entry, face_key(face.key, number), face.size))
            else:
                fault = faults.get(face.key) or Unusable("", NO_FACE)
                skipped.append(type(fault)(face.entry.path, fault.reason))
        alignment = catalog.alignment or found.alignment
        aligned.append(replace(catalog, faces=FaceTable.of(faces), skipped=skipped, alignment=alignment))
        if pick == "every":  # the catalogs after the first are backgrounds, whose labels are each for one face
            pick = "own"
    return aligned


def _opened(faces: Sequence[Face]) -> Iterator[tuple[str, OpenPicture]]:
    """The digest and the picture of those that can be read."""
    for read in fetch(face.entry for face in faces):
        with suppress(InputError):
            data = read()
            yield digest(data), OpenPicture(data)


def _search(finder: FaceFinder, faces: list[Face]) -> dict[str, list[Detection] | Skipped]:
    results: dict[str, list[Detection] | Skipped] = {}
    for face, read in zip(faces, fetch(face.entry for face in faces), strict=True):
        try:
            results[face.key] = finder.find(OpenPicture(face.as_listed(read())))
        except InputError as error:
            results[face.key] = Skipped.because(face.entry.path, error)
    return results


def _own_faces(
    found: FoundFaces, earlier: dict[str, list[int]], catalog: Catalog, engine: Engine
) -> dict[tuple[str, str], int]:
    """By person and photograph, for the people who have one with several faces."""
    people: dict[str, dict[str, Entry]] = defaultdict(dict)
    for face in sorted((face for face in catalog.faces if not face.entry.eyes), key=lambda face: face.key):
        if found.faces.get(face.key):
            people[face.person][face.key] = face.entry
    sets = {
        person: key_of(list(theirs))
        for person, theirs in people.items()
        if len(theirs) > 1 and any(len(found.faces[key]) > 1 for key in theirs)
    }
    new = [person for person, key in sets.items() if key not in earlier]
    tasks = [[(entry, found.faces[key]) for key, entry in people[person].items()] for person in new]
    batches = [tasks[span] for span in spans(len(tasks), 16)]
    chosen = [each for batch in engine.map(partial(_choose, found.finder), batches) for each in batch]
    found.choices |= {key: earlier[key] for key in sets.values() if key in earlier}
    found.choices |= {sets[person]: numbers for person, numbers in zip(new, chosen, strict=True)}
    return {
        (person, key): number
        for person in sets
        for key, number in zip(people[person], found.choices[sets[person]], strict=True)
    }


def _choose(finder: FaceFinder, people: list[list[tuple[Entry, list[Detection]]]]) -> list[list[int]]:
    return [own_faces(finder, [(partial(open_entry, entry), faces) for entry, faces in theirs]) for theirs in people]
