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
