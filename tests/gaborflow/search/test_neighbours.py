import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gaborflow.numerics.engine import Threads
from gaborflow.rows import Rows
from gaborflow.search.cells import by_cell
from gaborflow.search.distances import exact, unit
from gaborflow.search.neighbours import Among, distances_to_people, nearest_in_rows, nearest_people, neighbours

from definitions import nearest

SCIPY = {"l1": "cityblock", "l2": "euclidean", "cosine": "cosine"}


@pytest.fixture(autouse=True, scope="module")
def small_tiles():
    with pytest.MonkeyPatch.context() as patch:
        for name, size in (
            ("search.distances.TILE_PROBES", 8),
            ("search.distances.TILE_GALLERY", 37),
            ("rows.CHUNK_ROWS", 45),
            ("search.neighbours.GROUP_ROWS", 20),
        ):
            patch.setattr(f"gaborflow.{name}", size)
        yield


@pytest.mark.parametrize("metric", SCIPY)
@given(views=st.integers(1, 3), count=st.integers(1, 12), size=st.integers(6, 120), width=st.integers(3, 20))
def test_every_search_agrees_with_brute_force(metric, views, count, size, width):
    random = np.random.default_rng(size)
    probes, gallery = (
        random.standard_normal((views, count, width), np.float32),
        random.standard_normal((size, width), np.float32),
    )
    people = random.permutation(np.arange(size) % 6)
    distances = np.min([cdist(view, gallery, SCIPY[metric]) for view in probes], axis=0)
    expected = np.stack([distances[:, people == person].min(axis=1) for person in range(6)], axis=1)
    probes = unit(probes) if metric == "cosine" else probes

    top = nearest_people(probes, Rows.of(gallery), people, metric, 4).index
    np.testing.assert_allclose(np.take_along_axis(distances, top, axis=1), np.sort(expected)[:, :4], atol=1e-4)
    np.testing.assert_allclose(exact(probes, gallery[top[:, 0]], metric).min(axis=0), expected.min(axis=1), atol=1e-4)
    table, best = distances_to_people(probes, Rows.of(gallery), people, metric, 6)
    np.testing.assert_allclose(table, expected, atol=1e-4)
    np.testing.assert_array_equal(best, top[:, 0])
    np.testing.assert_array_equal(nearest_in_rows(probes, Rows.of(gallery), metric)[0], best)


@pytest.mark.parametrize("among", [Among.OTHERS, Among.SAME_PERSON, Among.OTHER_PEOPLE])
def test_neighbours_are_of_the_kind_asked_for(among):
    points, people = np.random.default_rng(0).standard_normal((100, 4)), np.arange(100) % 7
    same = people[:, None] == people
    allowed = {Among.OTHERS: True, Among.SAME_PERSON: same, Among.OTHER_PEOPLE: ~same}[among]
    np.testing.assert_array_equal(neighbours(Rows.of(points), 5, among, people).index, nearest(points, 5, allowed))


@pytest.fixture
def through_cells(monkeypatch):
    for name, size in (
        ("search.neighbours.EXACT_UP_TO", 0),
        ("search.cells.CELL_ROWS", 25),
        ("search.distances.TILE_PROBES", 256),
    ):
        monkeypatch.setattr(f"gaborflow.{name}", size)


def clustered(count):
    """Points of people with five each, far from the origin, that vary along 6 of their 20 dimensions."""
    random, people = np.random.default_rng(0), np.arange(count) % (count // 5)
    points = random.standard_normal((count, 6))[people] + 0.2 * random.standard_normal((count, 6))
    return points @ random.standard_normal((6, 20)) + 50, people


@pytest.mark.parametrize("among", [Among.OTHERS, Among.OTHER_PEOPLE])
def test_cells_find_most_neighbours_and_the_same_ones_with_any_workers(through_cells, among):
    points, people = clustered(1000)
    allowed = people[:, None] != people if among == Among.OTHER_PEOPLE else ~np.eye(1000, dtype=bool)
    found = neighbours(Rows.of(points), 3, among, people)
    assert 0.9 < np.mean(found.index == nearest(points, 3, allowed)) < 1
    assert np.take_along_axis(allowed, found.index, axis=1).all()
    np.testing.assert_allclose(found.distance, np.square(points[found.index] - points[:, None]).sum(axis=2), atol=1e-8)
    spread = Rows.of(points[:333], Threads(3)) + Rows.of(points[333:])
    np.testing.assert_array_equal(neighbours(spread, 3, among, people).index, found.index)


def test_a_row_is_compared_with_no_more_rows_in_a_larger_set(through_cells, monkeypatch):
    monkeypatch.setattr("gaborflow.search.cells.CELL_ROWS", 50)

    def compared(count):
        points, people = clustered(count)
        return sum(len(cell.probes) * len(cell.gallery) for cell in by_cell(Rows.of(points), people)) / count

    assert compared(8000) < 1.2 * compared(1000) < 600


def test_a_dense_part_of_the_set_does_not_crowd_one_cell(through_cells, monkeypatch):
    monkeypatch.setattr("gaborflow.search.cells.CELL_ROWS", 50)
    random = np.random.default_rng(0)
    points = random.standard_normal((4000, 64))
    points[:, 0] += random.exponential(3, 4000) * (np.arange(4000) % 2)  # half of them stream away in one direction
    sizes = [len(cell.gallery) for cell in by_cell(Rows.of(points), np.arange(4000))]
    assert max(sizes) < 3 * 50


@pytest.mark.parametrize("others", [3, 300])
def test_a_person_who_fills_many_cells_still_has_neighbours_among_others(through_cells, monkeypatch, others):
    monkeypatch.setattr("gaborflow.search.neighbours.RESERVE_ROWS", 10)
    people = (np.arange(600) < others).astype(int)
    points = np.random.default_rng(0).standard_normal((600, 5)) + 4 * people[:, None]
    index = neighbours(Rows.of(points), 3, Among.OTHER_PEOPLE, people).index
    assert (index >= 0).all()
    assert (people[index] != people[:, None]).all()


def test_identical_rows_have_distinct_neighbours(through_cells):
    index = neighbours(Rows.of(np.ones((200, 4), np.float32)), 3).index
    assert all(len({row, *found} - {-1}) == 4 for row, found in enumerate(index))


@given(cuts=st.sets(st.integers(1, 99), max_size=6), index=st.lists(st.integers(0, 99), min_size=1, max_size=30))
def test_rows_read_alike_however_they_are_cut(cuts, index):
    array = np.arange(300.0).reshape(100, 3)
    first, *others = map(Rows.of, np.split(array, sorted(cuts)))
    rows = sum(others, first)
    np.testing.assert_array_equal(rows.take(np.array(index)), array[index])
    np.testing.assert_array_equal(rows.select(np.sort(index)).select(slice(1, 20)).load(), array[np.sort(index)][1:20])
    np.testing.assert_array_equal(rows.apply(np.negative).load(), -array)
