"""The decisions of `review` and `group`, on clouds of points that stand for people."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from gaborflow import load_recipe
from gaborflow.cleaning import grouping, labels
from gaborflow.cleaning.copies import copies
from gaborflow.cleaning.labels import NOBODY, misfits, second_names, standing
from gaborflow.cleaning.likeness import Reference
from gaborflow.cleaning.links import linked_sets
from gaborflow.fitting import Faces, Fit
from gaborflow.rows import Rows
from gaborflow.search.distances import unit
from gaborflow.search.gallery import Images

RECIPE = load_recipe("default", ["mirror=false", "registration=false", "views=[]"])


def fit_of(truth, people):
    """Each of the true people is a cloud, drawn out along a few directions that all share, as lighting is."""
    random, count = np.random.default_rng(0), len(truth)
    rows = random.normal(size=(truth.max() + 1, 128))[truth] + 0.5 * random.normal(size=(count, 128))
    rows += random.normal(size=(count, 3)) @ random.normal(0, 0.6, (3, 128))
    names, images = tuple(map(str, range(people.max() + 1))), Images.of([""] * count, [""] * count)
    pictures = random.integers(2**63, size=count, dtype=np.uint64)
    return Fit(RECIPE, Faces(Rows.of(rows.astype(np.float32)), names, people, pictures, images))


@pytest.mark.parametrize(
    "limits", [{}, {"FOLD_FACES": 100, "EXACT_PEOPLE": 10}], ids=["as a small set", "as a large set"]
)
def test_wrong_labels_strangers_and_second_names_are_told_apart(monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(labels, name, value)
    truth = np.repeat(np.arange(60), 10)
    people, everyone = truth.copy(), np.ones(600, bool)
    people[[5, 123]] = 7, 40
    people[205:210], people[309] = 60, 61
    truth[444] = 60
    found = standing(fit_of(truth, people))
    assert dict(misfits(found, people, everyone)) == {5: 0, 123: 12, 444: NOBODY}
    assert sorted(second_names(found, people, everyone)) == [[20, 60], [30, 61]]


@pytest.mark.parametrize(("count", "each"), [(1, 6), (2, 8), (5, 2), (30, 1), (30, 6)])
def test_a_clean_set_of_any_shape_has_no_findings(count, each):
    people, everyone = np.repeat(np.arange(count), each), np.ones(count * each, bool)
    found = standing(fit_of(people, people))
    assert (misfits(found, people, everyone), second_names(found, people, everyone)) == ([], [])


def test_groups_of_very_different_sizes_are_found():
    truth = np.repeat(np.arange(90), [60, *[8] * 29, *[3] * 30, *[1] * 30])
    assert adjusted_rand_score(truth, grouping.group(fit_of(truth, np.arange(len(truth))))) > 0.97


def test_levels_leave_out_a_vectors_own_person():
    angles = np.arccos([0.1, 0.2, 0.6, 0.99, 0.99])
    rows = np.pad(np.column_stack([np.cos(angles), np.sin(angles)]), ((0, 0), (0, 998)))
    levels = Reference(rows, np.array([1, 2, 3, 0, 0])).levels(np.eye(1, 1000), np.array([0]))
    assert (levels.middle[0], levels.deviation[0]) == pytest.approx((0.2, 0.14826))


def test_a_resized_copy_joins_its_original_and_not_the_shot_after_it():
    original, *noises = unit(np.random.default_rng(0).normal(size=(5, 576)))
    next_shot, resized, saved_again = original + 0.3 * noises[0], original + 0.2 * noises[1], noises[2] + 0.1 * original
    prints = unit(np.float32([original, next_shot, resized, noises[2], saved_again, noises[3]]))
    sizes = np.array([[100, 80], [100, 80], [50, 40], [100, 80], [100, 80], [60, 60]])
    assert copies(prints, sizes) == [[3, 4], [0, 2]]


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=12))
def test_linked_sets_are_those_of_joining_pair_by_pair(pairs):
    expected = []
    for pair in map(set, pairs):
        expected = [each for each in expected if not each & pair] + [pair.union(*(e for e in expected if e & pair))]
    found = linked_sets(np.array(pairs, int).reshape(-1, 2), np.ones(len(pairs)), 12)
    assert sorted(found) == sorted(map(sorted, expected))
