from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score

from gaborflow import InputError, load_recipe
from gaborflow.evaluation import split_scores
from gaborflow.evaluation.metrics import cmc, roc
from gaborflow.evaluation.protocols import Protocol, Split
from gaborflow.fitting import compacted
from gaborflow.rows import Rows

PEOPLE = np.array([0, 1, 0, 1, 0, 1, 0, 2])


def test_first_takes_each_persons_first_images():
    (split,) = Protocol.parse("first:2").splits(PEOPLE)
    assert (split.gallery.tolist(), split.probes.tolist()) == ([0, 1, 2, 3, 7], [4, 5, 6])


@pytest.mark.parametrize("text", ["loo", "kfold:3"])
def test_every_image_with_a_friend_is_a_probe_once(text):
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


def test_measures_by_hand():
    curve = roc(np.array([1.0, 2, 3, 6]), np.array([4.0, 5, 7, 8]))
    assert (curve.eer, curve.true_accept(0.01), curve.true_accept(0.5)) == (0.25, 0.75, 1)
    assert cmc(np.array([1, 1, 3, 9]), 3).tolist() == [0.5, 0.5, 0.75]


@given(*[st.lists(st.integers(0, 9), min_size=1)] * 2)
def test_the_roc_has_scikit_learns_area(genuine, impostor):
    curve = roc(np.array(genuine), np.array(impostor))
    expected = roc_auc_score([0] * len(genuine) + [1] * len(impostor), genuine + impostor)
    assert np.trapezoid(curve.true_accepts, curve.false_accepts) == pytest.approx(expected)


@pytest.fixture
def problem():
    return (
        np.random.default_rng(0).standard_normal((40, 64), np.float32),
        np.arange(40) % 8,
        Split(np.arange(24), np.arange(24, 40)),
    )


def recipe(name, *overrides):
    return load_recipe(name, ["features.kind=grey", "features.size=8", *overrides])


@pytest.mark.parametrize("each", [recipe("default"), recipe("lltsa", "match.distance=mahalanobis-cosine")])
def test_nothing_is_fitted_on_a_probe(each, problem):
    features, people, split = problem
    before = split_scores.run_split([each], Rows.of(features), people, split)[0].distance[0]
    features[25:] *= 50
    assert split_scores.run_split([each], Rows.of(features), people, split)[0].distance[0] == before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compacting_keeps_every_distance(dtype):
    rows = 3 + np.random.default_rng(0).standard_normal((20, 300)).astype(dtype)[[*range(20), 4, 4]]
    compact = compacted([load_recipe("gabor-nnda")], Rows.of(rows), fits=2).load()
    assert compact.shape == (22, 19)
    np.testing.assert_allclose(pdist(compact), pdist(rows), atol=1e-4)


def test_a_dimension_sweep_fits_once_and_scores_as_separate_fits_do(problem, monkeypatch):
    features, people, split = problem
    sweep = [recipe("lsda", f"projection.components={count}") for count in (2, 4, 7)]
    separate = [split_scores.run_split([each], Rows.of(features), people, split)[0].distance for each in sweep]
    spies = {name: Mock(wraps=getattr(split_scores, name)) for name in ("fit_basis", "fit_projection")}
    for name, spy in spies.items():
        monkeypatch.setattr(split_scores, name, spy)
    np.testing.assert_allclose(
        [trial.distance for trial in split_scores.run_split(sweep, Rows.of(features), people, split)],
        separate,
        atol=1e-5,
    )
    assert [spy.call_count for spy in spies.values()] == [1, 1]
