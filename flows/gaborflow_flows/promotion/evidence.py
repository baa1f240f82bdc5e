"""Measuring a candidate and the current model on the same faces."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gaborflow.errors import DamageError, InputError
from gaborflow.labels import canonical
from gaborflow.model import Model
from gaborflow.recipe import Recipe
from gaborflow_flows.asking import ask, filed_in
from gaborflow_flows.promotion.people import Changes, Filing, Gallery, Guess, compare
from gaborflow_flows.promotion.rule import RELIABLE, Evidence, Scores, Standing
from gaborflow_flows.promotion.scores import Fall, Outcomes
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.face_table import Face, FaceTable
from gaborflow_storage.workspace.catalogs import load_catalog
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry

MOST_ASKED, ASKED_EACH = 500, 6  # of the candidate's new images, in all and for one person
MOST_VALIDATED = 5000


@dataclass(frozen=True)
class Candidate:
    record: Record  # with its scores
    model: Model
    catalog: Catalog
    validation: list[Face]
    outcomes: Outcomes | None  # on the validation set if there is one, and otherwise on its hold-out

    @classmethod
    def scored(cls, record: Record, model: Model, catalog: Catalog, validation: Catalog | None) -> "Candidate":
        probes, outcomes = [], _hold_out(model)
        if validation:
            known = set(map(canonical, model.labels))
            probes = sorted((face for face in validation.faces if face.person in known), key=lambda face: face.key)
            probes = probes[:MOST_VALIDATED]
            if not (outcomes := _validated(model, probes, {})):
                raise InputError(
                    "the validation set has none of the training set's people: are they labelled the same way?"
                )
        record = replace(
            record,
            validation=_score(outcomes.nearest) if outcomes and validation else None,
            named=_score(outcomes.named) if outcomes else None,
            most_images=0,
        )
        return cls(record, model, catalog, probes, outcomes)


def best_stage(fit: str) -> str:
    """The stage that holds the best outcomes of a fit and of the models that led to it."""
    return f"best-{fit}"


def gather(registry: Registry, current: Record, candidate: Candidate) -> tuple[Evidence, Outcomes | None]:
    """The evidence, and the best outcomes so far if the candidate carries on from them."""
    new, model = candidate.record, None
    with suppress(DamageError):  # a damaged model must not stand in the way of its replacement
        model = registry.load(current)
    other_source = new.source != current.source
    changes = _changes(_filings(registry, current, model), model, candidate)
    evidence = Evidence(
        candidate=_standing(new, candidate.model),
        current=_standing(current, model),
        changes=changes,
        other_source=other_source,
        other_recipe=_asks_for_another_recipe(new, candidate.model, current, model),
    )
    if evidence.other_source or evidence.other_recipe or not candidate.outcomes:
        return evidence, None

    best = None
    if model:
        best = _validated(model, candidate.validation, changes.renamed) if candidate.validation else _hold_out(model)
    if earlier := Outcomes.recall(registry.workspace.stage(best_stage(current.fit))):
        best = best.or_better(earlier) if best else earlier
    if best and not evidence.current.threshold:  # it named everyone, which no model with a threshold can match
        best = replace(best, named=np.zeros_like(best.named))
    scores = _paired(best, candidate) or _unpaired(registry, current, candidate, changes)
    return replace(evidence, scores=scores), best


def _standing(record: Record, model: Model | None) -> Standing:
    threshold = model.threshold is not None if model else False
    rank1, named = (
        score[0] / score[1] if score else None for score in (record.validation or record.hold_out, record.named)
    )
    return Standing(record.people, max(record.source_images, record.most_images), threshold, rank1, named)


def _asks_for_another_recipe(new: Record, new_model: Model, old: Record, old_model: Model | None) -> bool:
    if new.request == (old.request or old.recipe) or new.recipe_key == old.recipe_key:
        return False
    if old.request or not old_model:
        return True
    return Recipe.parse(old_model.recipe) != Recipe.parse(new_model.recipe)  # format 1 did not record what was asked


def _filings(registry: Registry, record: Record, model: Model | None) -> list[Filing]:
    """A model's images and their people, less the forgotten. Its catalog stands in for a damaged file."""
    forgotten = Roster.read(registry.workspace).forgotten
    filings = filed_in(model) if model else [(face.key, face.person) for face in _fitted(registry, record)]
    return [(key, person) for key, person in filings if person not in forgotten]


def _fitted(registry: Registry, record: Record) -> list[Face]:
    try:
        return list(load_catalog(registry.workspace, record.catalog).faces)
    except DamageError:
        return []


def _changes(before: list[Filing], model: Model | None, candidate: Candidate) -> Changes:
    if not candidate.catalog.labelled:  # each image stands for itself, so there are no people to follow
        return Changes()
    guesses = {}
    if model:
        faces = _sample_of_new(before, candidate.catalog.faces)
        for face, identity in zip(faces, ask(model, faces), strict=True):
            if identity and identity.matches:
                named = identity.label is not None and model.threshold is not None
                guesses[face.key] = Guess(canonical(identity.matches[0].label), named)
    after = Gallery(filed_in(candidate.model), _right(candidate.model))
    names_most = bool(model and model.hold_out and model.hold_out.named.mean() >= RELIABLE)
    return compare(Gallery(before, _right(model), names_most), after, guesses)


def _sample_of_new(before: list[Filing], faces: FaceTable) -> list[Face]:
    """A few new images of each person, first of those whose name the current model knows."""
    new, people = faces.where(~faces.has_key([key for key, _ in before])), {person for _, person in before}
    taken: Counter[str] = Counter()
    sample = []
    for face in sorted(new, key=lambda face: face.key):
        taken[face.person] += 1
        if taken[face.person] <= ASKED_EACH:
            sample.append(face)
    order = {person: number for number, person in enumerate(taken)}  # by a hash, since the keys are
    return sorted(sample, key=lambda face: (face.person not in people, order[face.person]))[:MOST_ASKED]


def _hold_out(model: Model) -> Outcomes | None:
    found = model.hold_out
    if not found or not len(found.keys):
        return None
    return Outcomes.of(found.keys, found.nearest, found.named, len(model.labels))


def _right(model: Model | None) -> dict[str, bool]:
    found = _hold_out(model) if model else None
    return dict(zip(found.keys.astype(str).tolist(), found.nearest.tolist(), strict=True)) if found else {}


def _validated(model: Model, faces: list[Face], renamed: Mapping[str, str]) -> Outcomes | None:
    """A model's outcomes on the faces of people whom it knows, under their new names if they have any."""
    names = {label: renamed.get(canonical(label), canonical(label)) for label in model.labels}
    known = set(names.values())
    faces = [face for face in faces if face.person in known]
    keys, nearest, named = [], [], []
    for face, identity in zip(faces, ask(model, faces), strict=True):
        if identity and identity.matches:
            keys.append(face.key)
            nearest.append(names[identity.matches[0].label] == face.person)
            named.append(nearest[-1] and identity.label is not None)
    return Outcomes.of(keys, nearest, named, len(model.labels)) if keys else None


def _paired(best: Outcomes | None, candidate: Candidate) -> Scores | None:
    """On the probes that both have, unless those are too few of the candidate's to speak for it."""
    if not best or not (new := candidate.outcomes):
        return None
    old_rows, new_rows = best.shared(new)
    if 4 * len(old_rows) < min(len(best.keys), len(new.keys)):
        return None
    return Scores(
        "the validation set" if candidate.validation else "the hold-out",
        Fall.paired(best.nearest[old_rows], new.nearest[new_rows]),
        Fall.paired(best.named[old_rows], new.named[new_rows]),
        float(new.people / best.people),
    )


def _unpaired(registry: Registry, current: Record, candidate: Candidate, changes: Changes) -> Scores | None:
    """Each model on its own hold-out, and the candidate only on the people whom the current one was fitted on."""
    fitted = {face.person for face in _fitted(registry, current)}
    people = {changes.renamed.get(person, person) for person in fitted}
    right = _right(candidate.model)
    outcomes = [right[face.key] for face in candidate.catalog.faces if face.person in people and face.key in right]
    if not (current.hold_out and outcomes):
        return None
    fall = Fall.unpaired(current.hold_out, _score(np.array(outcomes)))
    return Scores("the hold-out", fall, growth=candidate.record.people / len(fitted))


def _score(outcomes: np.ndarray) -> list[int]:
    return [int(outcomes.sum()), len(outcomes)]
