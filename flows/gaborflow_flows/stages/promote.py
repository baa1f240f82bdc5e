"""Whether a candidate replaces the current model."""

import math
from contextlib import suppress
from dataclasses import astuple, replace
from typing import NamedTuple

import numpy as np

from gaborflow.errors import DamageError, InputError
from gaborflow.evaluation.hold_out import Score
from gaborflow.labels import canonical
from gaborflow.model import Model
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_storage.workspace.erasure import erase_forgotten
from gaborflow_storage.workspace.holds import filings_of, repeats
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry
from gaborflow_storage.workspace.stores.dataset import Dataset

POINTS, STANDARD_ERRORS = 5, 3


class Decision(NamedTuple):
    promote: bool
    reason: str


def decide(candidate: Record, current: Record | None, current_validation: Score | None = None) -> Decision:
    """Compare on the validation set where both models were scored on it, and otherwise on their hold-outs."""
    if current is None:
        return Decision(True, "it is the first model")
    if candidate.source != current.source:
        return Decision(True, "the source is another one, so the scores were not compared")
    if 2 * candidate.source_images < current.source_images:
        return Decision(
            False,
            "the source has lost over half of its images, "
            f"from {current.source_images:,} to {candidate.source_images:,}",
        )
    if candidate.recipe_key != current.recipe_key:
        return Decision(True, "the recipe changed, so the scores were not compared")
    if candidate.validation and current_validation:
        new, old, where = Score(*candidate.validation), current_validation, "on the validation set"
    elif candidate.hold_out and current.hold_out:
        new, old, where = Score(*candidate.hold_out), Score(*current.hold_out), "on the hold-out"
    else:
        return Decision(True, "no hold-out is possible, so the scores were not compared")
    scores = f"rank-1 {where} is {new.percent:.1f}% against the current model's {old.percent:.1f}%"
    if old.percent - new.percent > max(POINTS, STANDARD_ERRORS * math.sqrt(new.variance + old.variance)):
        return Decision(False, f"{scores}, a fall of over {POINTS} points and {STANDARD_ERRORS} standard errors")
    return Decision(True, scores)


@stage("promote")
def promote(run: Run, candidate: Record, probes: Dataset | None, force: bool) -> tuple[Decision, bool]:
    """The decision, and whether the candidate was the current model already."""
    registry = Registry.read(run.workspace)
    current, rival = registry.current, None
    unchanged = current is not None and current.name == candidate.name
    if probes:
        models = [registry.load(candidate)]
        if current and not unchanged and current.recipe_key == candidate.recipe_key:
            with suppress(DamageError):
                models.append(registry.load(current))
        score, rival, *_ = [*validation_scores(models, probes), None]
        candidate = replace(candidate, validation=list(astuple(score)))  # type: ignore[arg-type]
    if unchanged:
        decision = Decision(True, "nothing changed, so the current model stays")
    elif held := [
        hold for hold in registry.holds if repeats(hold, candidate.recipe_key, filings_of(run.workspace, candidate))
    ]:
        decision = Decision(False, f"it repeats the model {held[0].model}, which was rolled back")
    else:
        decision = decide(candidate, current, rival)
    if force and not decision.promote:
        decision = Decision(True, f"forced, although {decision.reason}")
    if not unchanged and (decision.promote or candidate.status != "rolled back"):
        candidate = replace(candidate, status="promoted" if decision.promote else "refused", note=decision.reason)
    run.confirm_lock()
    registry.put(candidate)
    if decision.promote and Roster.read(run.workspace).unerased:
        erase_forgotten(run.workspace)
    run.note(
        decision.reason if unchanged else f"{'promoted' if decision.promote else 'refused'}: {decision.reason}",
        unchanged,
    )
    return decision, unchanged


def validation_scores(models: list[Model], probes: Dataset) -> list[Score]:
    """Each model's rank-1 on the probes of the people whom any of them knows."""
    truth = np.array([canonical(label) for label in probes.named[0]], object)[probes.people]
    known = {canonical(label) for model in models for label in model.labels}
    counted = sum(label in known for label in truth)
    if not counted:
        raise InputError("the validation set has none of the training set's people: are they labelled the same way?")
    scores = []
    for model in models:
        found = [
            each for chunk in probes.rows for each in model.search(model.matching.embed(model.embedding, chunk), top=1)
        ]
        scores.append(
            Score(
                sum(canonical(each.matches[0].label) == label for each, label in zip(found, truth, strict=True)),
                counted,
            )
        )
    return scores
