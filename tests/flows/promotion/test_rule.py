"""The gate on made-up galleries, with no model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaborflow_flows.promotion.people import Gallery, Guess, compare
from gaborflow_flows.promotion.rule import Evidence, Scores, Standing, decide
from gaborflow_flows.promotion.scores import Fall, Outcomes

STANDING = Standing(people=20, images=100, threshold=True, rank1=0.95, named=0.9)
BEFORE = {f"{person}/{shot}": f"p{person}" for person in range(20) for shot in range(5)}


def shown(key):
    """Keys start with the number of the person whom they really show."""
    return f"p{key.partition('/')[0]}"


def night(after, before=BEFORE, named=True, **changes):
    """The decision and the changes, where both models are perfect: an image is right if it is under its own person."""
    galleries = [
        Gallery(list(filed.items()), {key: shown(key) == name for key, name in filed.items()})
        for filed in (before, after)
    ]
    guesses = {
        key: Guess(shown(key), named) if shown(key) in before.values() else Guess("p19", False)
        for key in after.keys() - before.keys()
    }
    found = compare(*galleries, guesses)
    candidate = replace(STANDING, people=len(set(after.values())), images=len(after))
    return decide(Evidence(candidate, STANDING, found, **changes)), found


def renamed(names, filed=BEFORE):
    return {key: names.get(name, name) for key, name in filed.items()}


def taken_again(filed):
    return {f"{key}b": name for key, name in filed.items()}


def without(*people):
    return {key: name for key, name in BEFORE.items() if int(name[1:]) not in people}


SHIFT = {f"p{person}": f"p{(person + 1) % 20}" for person in range(20)}
BAD = {
    "20 known people would be named as another": renamed(SHIFT),
    "p0 as p1, p1 as p0": taken_again(renamed({"p0": "p1", "p1": "p0"})),
    "1 known person would be named as another: p0 as p1": renamed({"p0": "p1"}),
    "3 of 20 people": without(0, 1, 2),
    "20 of 20 people": {key: key for key in BEFORE},
    "p0 were replaced": without(0) | {f"50/{shot}": "p0" for shot in range(5)},
    "about 2 images": BEFORE | {"0/0": "p1", "1/0": "p0"},
    "about 3 images": BEFORE | {f"{person}/9": "p7" for person in range(3)},
    "do not look like them": BEFORE | {f"{50 + person}/0": f"p{person}" for person in range(19)},
    "from 100 to 40": {key: name for key, name in BEFORE.items() if key[-1] in "01"},
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_night_is_refused_with_its_reason(reason):
    decision, _ = night(BAD[reason])
    assert not decision.promote
    assert reason in decision.reason
    assert not night(BAD[reason], other_recipe=True)[0].promote
    assert night(BAD[reason], other_source=True)[0].promote


def test_replacing_images_passes_only_if_the_current_model_names_the_new_ones():
    assert night(taken_again(BEFORE))[0].promote
    assert "names 0 of 100" in night(taken_again(BEFORE), named=False)[0].reason


def test_misfiled_images_may_be_moved_back_even_if_that_empties_a_folder():
    decision, changes = night(BEFORE, BEFORE | {"0/0": "p1", "2/0": "p3", "4/0": "p5", "6/0": "stray", "6/1": "stray"})
    assert decision.promote
    assert (changes.dropped, changes.misplaced) == (["stray"], -3)


people = st.sets(st.integers(0, 19))


@given(st.sets(st.integers(0, 19), max_size=2), people, people, st.sets(st.integers(20, 60)))
def test_people_may_leave_be_renamed_be_photographed_again_and_join_all_at_once(left, renaming, again, joined):
    names = {f"p{person}": f"q{person}" for person in renaming - left}
    after = {f"{key}b" if int(name[1:]) in again else key: name for key, name in without(*left).items()}
    decision, changes = night(renamed(names, after) | {f"{person}/0": f"p{person}" for person in joined})
    assert decision.promote, decision.reason
    assert changes.renamed == names
    assert (set(changes.dropped), set(changes.added)) == ({f"p{n}" for n in left}, {f"p{n}" for n in joined})


@pytest.mark.parametrize(
    ("change", "reason"), [({"threshold": False}, "no threshold"), ({"rank1": None}, "cannot be tested")]
)
def test_losing_the_threshold_or_the_hold_out_takes_a_change_of_recipe(change, reason):
    evidence = Evidence(replace(STANDING, **change), STANDING)
    assert not decide(evidence).promote
    assert reason in decide(evidence).reason
    assert decide(replace(evidence, other_recipe=True)).promote


def fall(lost, probes):
    return Fall.paired(np.ones(probes, bool), np.arange(probes) >= lost)


@pytest.mark.parametrize(
    ("rank1", "named", "growth", "promote"),
    [
        (fall(10, 100), None, 1, False),  # 10 points, and √10 standard errors
        (fall(400, 10_000), None, 1, True),  # 20 standard errors, but 4 points
        (fall(4, 10), None, 1, True),  # 40 points, but 2 standard errors
        (fall(90, 1000), None, 1, False),
        (fall(90, 1000), None, 2, True),  # among twice the people
        (fall(0, 100), fall(14, 100), 1, True),
        (fall(0, 100), fall(16, 100), 1, False),
        (fall(0, 100), Fall(45, 20, 2), 1, True),  # the odds shrink from 0.82 to 0.25
        (fall(0, 100), Fall(45, 10, 2), 1, False),  # and to 0.11
        (Fall.unpaired([900, 1000], [840, 1000]), None, 1, False),  # 6 points, with an error of 1.5
        (Fall.unpaired([9, 10], [7, 10]), None, 1, True),
    ],
)
def test_a_fall_must_be_both_large_and_beyond_chance(rank1, named, growth, promote):
    assert decide(Evidence(STANDING, STANDING, scores=Scores("the hold-out", rank1, named, growth))).promote == promote


def test_the_best_outcomes_outlast_small_falls_and_take_in_new_probes(tmp_path):
    def outcomes(lost, probes):
        right = np.arange(probes) >= lost
        return Outcomes.of([f"{n:03}" for n in range(probes)], right, right, 20)

    best = outcomes(0, 100)
    for lost in (4, 8, 12):
        outcomes(lost, 100 + lost).or_better(best).remember(str(tmp_path / "best.npz"))
        best = Outcomes.recall(str(tmp_path / "best.npz"))
    assert (len(best.keys), best.nearest.all(), best.named.all()) == (112, True, True)
    assert outcomes(1, 100).or_better(outcomes(5, 100)).nearest.sum() == 99
