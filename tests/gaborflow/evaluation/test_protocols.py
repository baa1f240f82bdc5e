import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaborflow import InputError
from gaborflow.evaluation.protocols import Protocol, Split, pair_splits

PEOPLE = np.array([0, 1, 0, 1, 0, 1, 0, 2])


def test_first_takes_each_persons_first_images():
    (split,) = Protocol.parse("first:2").splits(PEOPLE)
    assert (split.gallery.tolist(), split.probes.tolist()) == ([0, 1, 2, 3, 7], [4, 5, 6])


@pytest.mark.parametrize("text", ["loo", "kfold:3"])
def test_every_image_of_a_person_with_several_is_a_probe_once(text):
    assert sorted(np.concatenate([split.probes for split in Protocol.parse(text).splits(PEOPLE)])) == list(range(7))


def test_random_splits_follow_the_seed():
    def galleries(seed):
        return [split.gallery.tolist() for split in Protocol.parse("random:2x20").splits(PEOPLE, seed)]

    assert galleries(1) == galleries(1) != galleries(2)
    assert {tuple(np.bincount(PEOPLE[gallery])) for gallery in galleries(1)} == {(2, 2, 1)}


@settings(max_examples=300)
@given(st.text() | st.from_regex(r"(first|random|kfold|loo|splits):?\d{0,2}x?\d?", fullmatch=True))
def test_any_protocol_gives_disjoint_splits_or_one_line(text):
    try:
        protocol = Protocol.parse(text)
        for split in [] if protocol.path else protocol.splits(PEOPLE):
            assert sorted([*split.gallery, *split.probes]) == list(range(8))
            assert set(PEOPLE[split.probes]) <= set(PEOPLE[split.gallery])
    except InputError as error:
        assert "\n" not in str(error)


def test_an_open_split_keeps_a_quarter_of_the_people_as_strangers():
    people = np.repeat(np.arange(10), 4)
    splits = Protocol.parse("open:3x6").splits(people, seed=1)
    assert len(splits) == 6
    for split in splits:
        assert sorted(np.bincount(people[split.gallery], minlength=10)) == [0] * 3 + [3] * 7
        assert sorted([*split.gallery, *split.probes]) == list(range(40))
    assert len({frozenset(people[split.gallery]) for split in splits}) > 1


def test_people_with_too_few_images_are_the_first_strangers():
    people = np.repeat(np.arange(4), [3, 2, 3, 3])
    for split in Protocol.parse("open:2x5").splits(people):
        assert people[split.gallery].tolist() == [0, 0, 2, 2, 3, 3]
    with pytest.raises(InputError, match="there are 4 people, and 0 with so many"):
        Protocol.parse("open:3").splits(people)


def test_a_fold_of_pairs_is_fitted_on_other_people():
    people = np.repeat(np.arange(8), 3)
    pairs, same = np.array([[0, 1], [0, 3], [6, 7], [6, 9]]), np.array([True, False, True, False])
    first, second = pair_splits(people, pairs, same, folds=2)
    assert (first.probes.tolist(), first.same.tolist()) == ([[0, 1], [0, 3]], [True, False])
    assert first.gallery.tolist() == list(range(6, 24))
    assert second.gallery.tolist() == [*range(6), *range(12, 24)]


def test_with_too_few_other_people_every_fold_is_fitted_on_its_unused_images():
    people = np.repeat(np.arange(4), 2)
    splits = pair_splits(people, np.array([[0, 1], [2, 4]]), np.array([True, False]))
    assert [split.gallery.tolist() for split in splits] == [[2, 3, 4, 5, 6, 7], [0, 1, 3, 5, 6, 7]]


def test_a_list_of_one_fold_is_cut_so_that_no_threshold_judges_its_own_pairs():
    pairs = np.arange(40).reshape(20, 2)
    assert len(pair_splits(np.arange(40), pairs, np.arange(20) % 2 == 0, folds=1)) == 10


def test_pairs_that_lose_an_image_are_counted_by_kind():
    split = Split(np.array([4, 5]), np.array([[0, 1], [0, 2], [3, 0], [2, 3]]), np.array([True, False, False, True]))
    left = split.renumbered(np.array([-1, 0, 1, 2, -1, 3])).renumbered(np.arange(4))
    assert (left.gallery.tolist(), left.probes.tolist(), left.same.tolist()) == ([3], [[1, 2]], [True])
    assert (left.lost_same, left.lost_different) == (1, 2)
