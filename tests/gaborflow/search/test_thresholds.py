import numpy as np
import pytest

from gaborflow.search.thresholds import Calibration, Tail


@pytest.mark.parametrize(("fitted", "enrolled"), [(100, 0), (1000, 0), (100, 300)])
def test_the_rate_holds_as_the_gallery_grows(fitted, enrolled):
    """With P(distance < d) = d⁸ to a fitted image, and (d / 0.8)⁸ to an enrolled one."""
    random, rates = np.random.default_rng(0), []
    for _ in range(50):
        near, nearer = (
            Tail(np.sort(scale * random.random((500, 100)).min(axis=1) ** (1 / 8)), np.array(100), np.array(500))
            for scale in (1, 0.8)
        )
        threshold = Calibration(near, nearer, nearer, 1, 1).gallery_threshold(
            0.01, np.arange(fitted), np.arange(enrolled)
        )
        rates.append(1 - (1 - threshold**8) ** fitted * (1 - (threshold / 0.8) ** 8) ** enrolled)
    assert 0.007 < np.median(rates) < 0.013


def threshold_of(distances, people):
    tail = Tail(np.sort(distances), np.array(100), np.array(people))
    return Calibration(tail, tail, tail, 1, 1).gallery_threshold(0.01, np.arange(100), np.arange(0))


STEEP = 0.9 * np.linspace(0.002, 0.998, 500) ** (1 / 40)  # so 1% of strangers come within 0.802


def test_one_person_under_two_labels_barely_moves_the_threshold():
    assert threshold_of(np.append(STEEP, 0.1), 500) == pytest.approx(0.802, abs=0.008)


def test_thirty_strangers_are_held_to_half_the_rate():
    assert (threshold_of(STEEP, 30) / 0.9) ** 40 == pytest.approx(0.005, rel=0.2)


def relative_threshold(rate, fitted, unseen=None, people=10**6, enrolled=0):
    tails = [Tail(each, np.array(100), np.array(people)) for each in (fitted, fitted if unseen is None else unseen)]
    return Calibration(*tails, tails[1], 1, 1).gallery_threshold(rate, np.arange(100), np.arange(enrolled), True)


def test_a_rate_below_one_percent_is_aimed_lower_still():
    exact = Tail.assumed(0.8, 40, 1).distances  # 1% of strangers come within 0.8
    aimed_at = [0.01 * (relative_threshold(rate, exact) / 0.8) ** 40 for rate in (0.05, 0.01, 0.0025)]
    assert aimed_at == pytest.approx([0.05, 0.01, 0.00125], rel=0.5)


def test_the_images_of_one_stranger_cannot_vouch_for_a_steep_tail():
    assert relative_threshold(0.01, STEEP, people=1) < 0.65  # by a power of 40 it would be 0.74


def test_the_enrolled_are_no_safer_than_the_fitted():
    as_if_fitted = relative_threshold(0.01, STEEP, enrolled=900)
    assert relative_threshold(0.01, STEEP, 2 * STEEP, enrolled=900) == pytest.approx(as_if_fitted)
