"""Forgetting people, and letting them back."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gaborflow.errors import InputError
from gaborflow.labels import canonical
from gaborflow.model import Model
from gaborflow.recipe import Recipe
from gaborflow.settings import suggestion
from gaborflow_flows.asking import filed_in
from gaborflow_flows.jobs import Job
from gaborflow_flows.operations.current import make_current
from gaborflow_flows.runtime.run import running
from gaborflow_flows.stages.gallery import Plan
from gaborflow_flows.training import TrainResult, check_people, fit_and_promote, with_enrolled
from gaborflow_storage.keys import owner_of
from gaborflow_storage.sources.catalog import Catalog, check_skipped
from gaborflow_storage.workspace.catalogs import load_catalog, source_faces
from gaborflow_storage.workspace.erasure import images_by_owner
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Registry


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
    with running(job, "forget", create=False) as run:
        registry, roster = Registry.read(run.workspace), Roster.read(run.workspace)
        record = registry.require_current()
        model, images = registry.load(record), images_by_owner(run.workspace)
        if owner_of(label) not in images:
            label = spelt_as_known(label, [*model.labels, *roster.forgotten])
        person, theirs = canonical(label), images.get(owner_of(label), set())
        if person not in roster.unerased:
            _check_known(label, theirs, model, roster)
        roster, recipe = roster.forgetting(person), Recipe.parse(model.recipe)
        catalog = _source_to_refit(label, load_catalog(run.workspace, record.catalog), roster, recipe)
        agree(erasure := Erasure(label, len(theirs), len(registry.records)))

        run.confirm_lock()
        roster.save()  # from here on, nobody who opens the current model is given the name
        make_current(run, registry, record, model, roster)
        plan = Plan(
            recipe,
            record.recipe,
            record.source,
            record.stacks,
            request=record.request,
            refit=True,
            stored=record.cache,
            detector=record.detector or "none",
        )
        background = (
            load_catalog(run.workspace, record.background).without(roster.forgotten) if record.background else None
        )
        return erasure, run.healing(lambda: fit_and_promote(run, catalog, plan, background))


def readmit(job: Job, label: str) -> None:
    """Let a forgotten person back into later runs."""
    with running(job, "forget", create=False) as run:
        roster = Roster.read(run.workspace)
        person = canonical(spelt_as_known(label, roster.forgotten))
        if person not in roster.forgotten:
            raise InputError(f"{label} is not forgotten")
        run.confirm_lock()
        roster.readmitting(person).save()


def spelt_as_known(label: str, known: Iterable[str]) -> str:
    """The known label that a user means. Spaces around a name count only where they tell two people apart."""
    near = {canonical(name): name for name in known if canonical(name).strip() == canonical(label).strip()}
    if canonical(label) in near:
        return label
    return next(iter(near.values())) if len(near) == 1 else label.strip()


def _check_known(label: str, theirs: set[str], model: Model, roster: Roster) -> None:
    """Refuse a name whose forgetting would leave the person as they are."""
    if canonical(label) in roster.forgotten:
        raise InputError(f"{label} is already forgotten")
    if not theirs:
        raise InputError(f"the workspace knows nobody called {label!r}; {suggestion(label, model.labels)}")
    if canonical(label) not in map(canonical, model.labels):
        for other, images in Counter(person for key, person in filed_in(model) if key in theirs).most_common(1):
            if 2 * images > len(theirs):
                raise InputError(f"the current model has the images of {label!r} as {other!r}: forget that name")


def _source_to_refit(label: str, catalog: Catalog, roster: Roster, recipe: Recipe) -> Catalog:
    """The source's part of a model's catalog, less the forgotten, if a model can still be fitted."""
    catalog = replace(catalog, faces=source_faces(catalog)).without(roster.forgotten)
    try:
        check_skipped([], len(catalog.faces), strict=True)
        check_people(with_enrolled(roster, catalog, finds=bool(catalog.alignment)), recipe)
    except InputError as error:
        raise InputError(f"no model can be fitted without {label}, so delete the whole workspace: {error}") from None
    return catalog
