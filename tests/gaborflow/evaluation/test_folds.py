import numpy as np
import pytest

from gaborflow.evaluation.folds import plan_folds


@pytest.mark.parametrize("count", [300, 30_000])
def test_folds_leave_out_whole_people_and_keep_copies_together(count):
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
