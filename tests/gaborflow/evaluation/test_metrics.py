import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gaborflow.evaluation.metrics import cmc, open_set_curve, pair_accuracies, roc


def test_measures_by_hand():
    curve = roc(np.array([1.0, 2, 3, 6]), np.array([4.0, 5, 7, 8]))
    assert (curve.eer, curve.true_accept(0.01), curve.true_accept(0.5)) == (0.25, 0.75, 1)
    assert cmc(np.array([1, 1, 3, 9]), 3).tolist() == [0.5, 0.5, 0.75]


@given(*[st.lists(st.integers(0, 9), min_size=1)] * 2)
def test_the_roc_has_scikit_learns_area(genuine, impostor):
    curve = roc(np.array(genuine), np.array(impostor))
    expected = roc_auc_score([0] * len(genuine) + [1] * len(impostor), genuine + impostor)
    assert np.trapezoid(curve.true_accepts, curve.false_accepts) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["right", "wrong", "stranger"]))), st.floats(0, 1))
def test_the_open_set_curve_is_the_best_that_any_threshold_gives(probes, rate):
    distances, kinds = map(np.array, zip(*probes, (5, "wrong"), (5, "stranger"), strict=True))
    known, right = kinds != "stranger", kinds == "right"
    allowed = [threshold for threshold in range(-1, 10) if np.mean(distances[~known] <= threshold) <= rate]
    expected = np.sum(distances[right] <= max(allowed)) / known.sum()
    assert open_set_curve(distances, known, right).true_accept(rate) == pytest.approx(expected)


def test_each_fold_of_pairs_is_judged_at_the_threshold_of_the_others():
    first = np.array([1.0, 2]), np.array([4.0, 9])  # its own best threshold is 3
    second = np.array([2.5, 5, np.inf]), np.array([7.0, np.inf])  # and its own is 6
    # At 6 the first accepts the impostor at 4. At 3 the second rejects the genuine pairs at 5 and at infinity.
    assert pair_accuracies([first, second]).tolist() == [3 / 4, 3 / 5]
