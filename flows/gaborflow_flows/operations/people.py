"""Changing who the model knows: enrolling, forgetting and rolling back. None of it passes through Prefect."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gaborflow.errors import InputError
from gaborflow.labels import canonical
from gaborflow.model import Model
from gaborflow.recipe import Recipe
from gaborflow.settings import suggestion
from gaborflow_flows.jobs import Job
from gaborflow_flows.operations.identify import Probes, probe_entries
from gaborflow_flows.runtime.run import Run, running
from gaborflow_flows.stages.gallery import Plan
from gaborflow_flows.training import TrainResult, check_trainable, fit_and_promote
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.catalog import Catalog, Face, check_skipped
from gaborflow_storage.sources.entries import frames_of, read_bytes
from gaborflow_storage.sources.hashing import read_headers
from gaborflow_storage.workspace.catalogs import load_catalog
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry
from gaborflow_storage.workspace.upkeep import traces


@dataclass(frozen=True)
class Change:
    model: str
    images: int
    people: int


def enroll(job: Job, label: str, probes: Probes) -> Change:
    """Add a person's images to the gallery without refitting. Later training includes them."""
    if not (label := label.strip()):
        raise InputError("the label is empty")
    with running(job, "enroll", create=False) as run:
        registry, roster = Registry.read(run.workspace), Roster.read(run.workspace)
        record = registry.require_current()
        model = registry.load(record)
        if canonical(label) in roster.forgotten:
            raise InputError(f"{label} was forgotten: lift that first, with gaborflow forget --undo")
        faces = []
        for entry in probe_entries(probes, model):
            if (header := read_headers([entry])[0]).height or entry.claims_to_be_an_image:
                faces.append(Face(entry, header.digest, header[1:]))
        check_skipped([], len(faces), strict=True)
        frames_of([face.entry for face in faces], model.features.framing)  # so that one bad image enrols none
        for face in faces:
            roster.enrol(label, face, read_bytes(face.entry))
        roster.save()
        return _make_current(run, registry, record, model, "enrolled into")


def rollback(job: Job, name: str | None = None) -> Change:
    """Make an earlier model current again: the one named, or else the one before the current."""
    with running(job, "rollback", create=False) as run:
        registry = Registry.read(run.workspace)
        current, promoted = registry.require_current(), registry.promoted
        names = {record.name: record for record in registry.records}
        if name is None:  # enrolling makes a model too, but going back past only that would change nothing
            target = next((record for record in reversed(promoted) if record.fit != current.fit), None)
            if target is None:
                raise InputError("there is no earlier model to roll back to")
        elif (target := names.get(name)) is None:
            raise InputError(f"no model {name!r}; {suggestion(name, names)}")
        undone = promoted[promoted.index(target) + 1 :] if target in promoted else [current]
        model = registry.load(target)
        registry.records = [
            replace(each, status="rolled back") if each in undone and each.fit != target.fit else each
            for each in registry.records
        ]
        return _make_current(run, registry, replace(target, status="promoted"), model, "rolled back to")


@dataclass(frozen=True)
class Erasure:
    """What forgetting a person erases from the workspace."""

    label: str
    images: int  # whose stacks, features and enrolled copies go
    models: int


def forget(job: Job, label: str, agree: Callable[[Erasure], None]) -> tuple[Erasure, TrainResult]:
    """Keep a person out of every later model, refit without them, and then erase their traces.

    `agree` is shown what will be erased, and raises to stop. After a failure, running this again finishes it.
    """
    person = canonical(label.strip())
    with running(job, "forget", create=False) as run:
        registry, roster = Registry.read(run.workspace), Roster.read(run.workspace)
        record = registry.require_current()
        model = registry.load(record)
        erasure = Erasure(label, len(traces(run.workspace, {person})), len(registry.records))
        if not erasure.images and person not in roster.unerased:
            if person in roster.forgotten:
                raise InputError(f"{label} is already forgotten")
            raise InputError(f"the workspace knows nobody called {label!r}; {suggestion(label, model.labels)}")
        recipe = Recipe.parse(model.recipe)
        catalog = _source_without(person, load_catalog(run.workspace, record.catalog), roster, recipe)
        agree(erasure)

        roster.forget(person)
        _make_current(run, registry, record, model, "a person was dropped from")
        run.cluster.images = len(catalog.faces)
        plan = Plan(recipe, record.recipe, record.source, record.stacks, force=True)
        return erasure, run.healing(lambda: fit_and_promote(run, catalog, plan))


def _source_without(person: str, catalog: Catalog, roster: Roster, recipe: Recipe) -> Catalog:
    """The source's part of a model's catalog, less a person, if a model can still be fitted."""
    copies = {roster.image(each.digest) for each in roster.enrolled}
    enrolled = [face for face in roster.faces(catalog.aligned) if face.person != person]
    catalog = replace(catalog, faces=[face for face in catalog.faces if face.entry.file.url not in copies])
    catalog = catalog.without({person, *roster.forgotten})
    try:
        check_skipped([], len(catalog.faces), strict=True)
        check_trainable(replace(catalog, faces=catalog.faces + enrolled), recipe)
    except InputError as error:
        raise InputError(f"no model can be fitted without {person}, so delete the whole workspace: {error}") from None
    return catalog


def readmit(job: Job, label: str) -> None:
    """Let a forgotten person back into later runs."""
    with running(job, "forget", create=False) as run:
        roster, person = Roster.read(run.workspace), canonical(label.strip())
        if person not in roster.forgotten:
            raise InputError(f"{label} is not forgotten")
        roster.readmit(person)


def _make_current(run: Run, registry: Registry, record: Record, model: Model, how: str) -> Change:
    """Make a model current, as a new one if it must change to honour the roster."""
    if (honoured := _honouring(Roster.read(run.workspace), model)) is not model:
        key, images, people = (
            key_of(record.key, honoured.keys, honoured.labels),
            len(honoured.gallery),
            len(honoured.labels),
        )
        record = replace(record, key=key, images=images, people=people, note=f"{how} {record.name}")
        record = registry.store(honoured, record)
    run.confirm_lock()
    registry.put(record)
    return Change(run.workspace.model(record.name), record.images, record.people)


def _honouring(roster: Roster, model: Model) -> Model:
    """The model without the forgotten, and with every enrolled image."""
    names = [canonical(label) for label in model.labels]
    present = {
        (key.decode(), names[person]) for key, person in zip(model.keys.tolist(), model.people.tolist(), strict=True)
    }
    if not set(names).isdisjoint(roster.forgotten):
        model = model.without(roster.forgotten)
    if new := [face for face in roster.faces(model.aligned) if (face.key, face.person) not in present]:
        frames = frames_of([face.entry for face in new], model.features.framing)
        model = model.enrolling([face.label for face in new], [face.key for face in new], frames)
    return model
