import numpy as np
import pytest

from gaborflow.evaluation.hold_out import plan_folds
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
        threshold = Calibration(near, nearer, nearer).gallery_threshold(0.01, fitted, enrolled)
        rates.append(1 - (1 - threshold**8) ** fitted * (1 - (threshold / 0.8) ** 8) ** enrolled)
    assert 0.007 < np.median(rates) < 0.013


def threshold_of(distances, people):
    tail = Tail(np.sort(distances), np.array(100), np.array(people))
    return Calibration(tail, tail, tail).gallery_threshold(0.01, 100, 0)


STEEP = 0.9 * np.linspace(0.002, 0.998, 500) ** (1 / 40)  # so 1% of strangers come within 0.802


def test_one_person_under_two_labels_barely_moves_the_threshold():
    assert threshold_of(np.append(STEEP, 0.1), 500) == pytest.approx(0.802, abs=0.008)


def test_thirty_strangers_are_held_to_half_the_rate():
    assert (threshold_of(STEEP, 30) / 0.9) ** 40 == pytest.approx(0.005, rel=0.2)


@pytest.mark.parametrize("count", [300, 30_000])
def test_folds_leave_out_whole_people_and_keep_twins_together(count):
    random = np.random.default_rng(0)
    people, pictures = np.arange(count) % 50, random.integers(2**60, size=count // 2).repeat(2)
    folds = plan_folds(people, random.integers(2**60, size=50)[people], pictures)
    assert folds
    for fold in folds:
        assert len(fold.strangers)
        assert not set(people[fold.strangers]) & set(people[fold.gallery])
        assert set(people[fold.probes]) <= set(people[fold.gallery])
        assert not set(pictures[np.r_[fold.probes, fold.strangers]]) & set(pictures[fold.gallery])


def test_the_hold_out_stays_when_images_arrive():
    random = np.random.default_rng(0)
    people, pictures, names = np.arange(220) % 20, random.integers(2**60, size=220), random.integers(2**60, size=20)
    before, after = (plan_folds(people[:n], names[people[:n]], pictures[:n]) for n in (200, 220))
    assert [fold.probes.tolist() for fold in before] == [fold.probes[fold.probes < 200].tolist() for fold in after]
