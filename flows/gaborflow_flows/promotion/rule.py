"""Whether a candidate replaces the current model: a pure function of what was measured."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gaborflow_flows.promotion.people import Changes
from gaborflow_flows.promotion.scores import Fall
from gaborflow_flows.terminal import count

RANK1_POINTS = 5  # that rank-1 may fall below its best
# The threshold is an estimate, and moves from night to night. That moves the share given their name for all probes at
# once, and most where it is middling. So it must fall by more points, and its odds must shrink by this factor too.
NAMED_POINTS, NAMED_ODDS = 15, 5
STANDARD_ERRORS = 3
LEAVERS = 0.1  # the share of people who may go in one run
MISFILED = 0.01  # the share of images that one run may file under the wrong person, and always one
RELIABLE = 0.8  # the rank-1 from which a model is believed when it says that a whole folder shows someone else
LISTED = 5  # names in a sentence


class Decision(NamedTuple):
    promote: bool
    reason: str


@dataclass(frozen=True)
class Standing:
    """What one model has."""

    people: int
    images: int  # the usable ones in its source; for the current model, the most that its line has had
    threshold: bool
    rank1: float | None  # from 0 to 1, if it could be tested
    named: float | None


@dataclass(frozen=True)
class Scores:
    where: str  # "the hold-out" or "the validation set"
    rank1: Fall
    named: Fall | None = None
    growth: float = 1  # how many times more people the candidate must tell apart


@dataclass(frozen=True)
class Evidence:
    candidate: Standing
    current: Standing
    changes: Changes = field(default_factory=Changes)
    scores: Scores | None = None
    other_source: bool = False
    other_recipe: bool = False  # the user asked for one; a default that an upgrade changed does not count


def decide(evidence: Evidence) -> Decision:
    if evidence.other_source:
        return Decision(True, "the source is another one, so the models were not compared")
    if loss := next(_losses(evidence), None):
        return Decision(False, loss)
    if evidence.other_recipe:
        return Decision(True, "the recipe changed, so the scores were not compared")
    if not (scores := evidence.scores):
        return Decision(True, "no hold-out is possible, so the scores were not compared")
    return Decision(True, f"rank-1 on {scores.where} is {_against(scores.rank1)}")


def _losses(evidence: Evidence) -> Iterator[str]:
    """What users would lose, the plainest first."""
    current, candidate, changes = evidence.current, evidence.candidate, evidence.changes
    if 2 * candidate.images < current.images:
        yield f"the source has lost over half of its usable images, from {current.images:,} to {candidate.images:,}"
    yield from _lost_people(changes, current)
    if not evidence.other_recipe:
        if current.threshold and not candidate.threshold:
            yield "it has no threshold, so it would give every stranger a name"
        if current.rank1 is not None and candidate.rank1 is None:
            yield "no image can be held out any more, so it cannot be tested"
        if evidence.scores:
            yield from _falls(evidence.scores)
    yield from _misfilings(changes, current)


def _lost_people(changes: Changes, current: Standing) -> Iterator[str]:
    if changes.confused:
        pairs = listed([f"{person} as {name}" for person, name in changes.confused.items()])
        yield f"{count(len(changes.confused), 'known person', 'known people')} would be named as another: {pairs}"
    leavers, dropped = math.ceil(LEAVERS * current.people), changes.dropped
    if len(dropped) > leavers:
        yield f"{len(dropped):,} of {current.people:,} people would no longer be known: {listed(dropped)}"
    if (taken := sorted(set(dropped) & set(changes.added))) and (current.rank1 or 0) >= RELIABLE:
        yield f"the images of {listed(taken)} were replaced by those of someone else"
    new, expected = changes.replacements, current.named or (current.rank1 or 0) / 2  # format 1 has only rank-1
    noise = STANDARD_ERRORS * math.sqrt(new.asked) / 2  # at its largest
    shortfall = expected * new.asked - new.named
    if current.threshold and new.people > leavers and shortfall > max(NAMED_POINTS / 100 * new.asked, noise):
        yield (
            f"the images of {new.people:,} people were replaced by ones so unlike them "
            f"that the current model names {new.named:,} of {new.asked:,}"
        )


def _falls(scores: Scores) -> Iterator[str]:
    """More people are harder to tell apart, so each doubling allows the same fall again."""
    allowances = 1 + math.log2(max(scores.growth, 1))

    def beyond(points: float, fall: Fall) -> bool:
        return fall.before - fall.after > max(allowances * points, STANDARD_ERRORS * fall.error)

    if beyond(RANK1_POINTS, scores.rank1):
        yield f"rank-1 on {scores.where} has fallen to {_against(scores.rank1)}"
    if (named := scores.named) and beyond(NAMED_POINTS, named) and named.shrinks_the_odds_by(NAMED_ODDS):
        yield f"the share given their name on {scores.where} has fallen to {_against(named)}"


def _misfilings(changes: Changes, current: Standing) -> Iterator[str]:
    new, misfiled = changes.new, float(changes.misplaced)
    if new.contradicted > 0.1 * new.asked:  # any model names a few images wrongly
        misfiled += new.contradicted * new.images / new.asked
    if misfiled > max(1, MISFILED * current.images):
        yield f"about {misfiled:,.0f} images that are new or were moved show another person than the one they are under"
    if new.images >= max(10, 0.1 * current.images) and new.recognised < (current.rank1 or 0) / 4 * new.asked:
        yield (
            "the new images of known people do not look like them: "
            f"{new.recognised:,} of {new.asked:,} are nearest to their own person"
        )


def _against(fall: Fall) -> str:
    return f"{fall.after:.1f}%, against {fall.before:.1f}% at best before"


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - LISTED:,} more" if len(names) > LISTED else ""
    return ", ".join(names[:LISTED]) + more
