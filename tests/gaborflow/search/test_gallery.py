import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gaborflow.maps import Linear
from gaborflow.numerics.pca import fit_pca
from gaborflow.numerics.remainder import WithRemainder
from gaborflow.rows import Rows
from gaborflow.search.gallery import Gallery, Images

METRICS = {"l1": "cityblock", "l2": "euclidean", "cosine": "cosine"}


def images(numbers):
    return Images.of([f"{n:04}" for n in numbers], [f"{n}.png" for n in numbers])


def gallery_of(rows, people, metric="cosine"):
    labels = tuple(f"p{n}" for n in range(people.max() + 1))
    return Gallery(Rows.of(rows), labels, people, images(range(len(rows))), len(rows), metric)


def problem(seed, people=6, each=3):
    random = np.random.default_rng(seed)
    rows, probes = (random.normal(size=shape).astype(np.float32) for shape in ((people * each, 9), (2, 5, 9)))
    return rows, np.arange(people * each) % people, probes


@given(st.integers(0, 999), st.sampled_from(list(METRICS)))
def test_a_search_gives_each_persons_nearest_image_over_both_views(seed, metric):
    rows, people, probes = problem(seed)
    distances = np.minimum(*(cdist(view, rows, METRICS[metric]) for view in probes))
    expected = np.sort(distances.reshape(5, 3, 6).min(axis=1), axis=1)[:, :4]
    found = gallery_of(rows, people, metric).search(probes, top=4)
    np.testing.assert_allclose(found.distances, expected, atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(distances, found.rows, 1), expected, atol=1e-4)


@given(st.integers(0, 999))
def test_with_a_cohort_a_search_and_the_table_agree_and_an_image_is_at_no_distance_from_itself(seed):
    rows, people, probes = problem(seed)
    gallery = gallery_of(rows, people).with_cohort(None)
    (table, nearest), found = gallery.table(probes), gallery.search(probes, top=6)
    np.testing.assert_allclose(found.distances, np.sort(table, axis=1), atol=1e-3)
    assert nearest.tolist() == found.rows[:, 0].tolist()
    assert gallery.search(rows[None], top=1).distances.max() < 2e-3


def test_a_cohort_pushes_away_someone_who_is_near_everyone():
    """Everyone shares the first axis. The bland person has nothing else, and the probe is faintly person 0."""
    rows = np.vstack([np.eye(50)[0] + np.eye(50)[1:41], np.eye(50)[0]]).astype(np.float32)
    probe = (np.eye(50)[0] + 0.38 * np.eye(50)[1] + np.eye(50)[49]).astype(np.float32)[None, None]
    gallery = gallery_of(rows, np.arange(41))
    assert gallery.search(probe, top=1).rows.item() == 40
    assert gallery.with_cohort(None).search(probe, top=1).rows.item() == 0


@given(st.integers(0, 999))
def test_adding_and_then_removing_images_leaves_the_answers_as_they_were(seed):
    rows, people, probes = problem(seed)
    before = gallery_of(rows, people).with_cohort(None)
    added = before.adding(probes[0, :2], ["a newcomer", "p3"], images([90, 91]))
    assert [added.labels[n] for n in added.people[added.search(probes[:, :2], top=1).rows[:, 0]]] == [
        "a newcomer",
        "p3",
    ]
    after = added.keeping(np.arange(len(rows)))
    assert (after.labels, after.fitted) == (before.labels, len(rows))
    np.testing.assert_allclose(after.search(probes, 3).distances, before.search(probes, 3).distances, atol=1e-5)


def test_the_remainder_keeps_the_inner_products_that_a_small_basis_loses():
    random, mirror = np.random.default_rng(0), np.arange(4000)[::-1]
    basis = fit_pca(Rows.of(random.normal(size=(10, 4000)).astype(np.float32)), 100, mirror)
    identity = Linear(np.zeros(len(basis.signs), np.float32), np.eye(len(basis.signs), dtype=np.float32))
    first = random.normal(size=4000)
    probes = np.float32([first, first + random.normal(size=4000), random.normal(size=4000), first[mirror]])
    views = WithRemainder.of(basis, identity, weight=1).views(probes)
    assert 1 - cdist(views[0, :1], views[0, 1:3], "cosine")[0] == pytest.approx([0.71, 0], abs=0.12)
    np.testing.assert_allclose(views[1, 0], views[0, 3], atol=1e-3)


def test_a_gallery_of_the_enrolled_alone_gives_the_distances_that_they_get_when_added():
    random = np.random.default_rng(0)
    rows, added, probes = (random.normal(size=shape).astype(np.float32) for shape in ((30, 16), (6, 16), (2, 5, 16)))
    keys = [str(n) for n in range(36)]
    gallery = Gallery(
        Rows.of(rows), tuple("abcdefghij"), np.arange(30) // 3, Images.of(keys[:30], keys[:30]), 30, "cosine"
    )
    gallery = gallery.with_cohort(None)
    grown = gallery.adding(added, list("xxyyzz"), Images.of(keys[30:], keys[30:]))
    alone = gallery.enrolled_alone(added, np.arange(6) // 2)
    np.testing.assert_allclose(alone.table(probes)[0], grown.table(probes)[0][:, 10:], rtol=1e-5)
