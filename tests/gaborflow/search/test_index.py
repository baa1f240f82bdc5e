from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gaborflow.archive import pack, read_archive, unpack, write_archive
from gaborflow.rows import Rows
from gaborflow.search.gallery import Gallery, Images
from gaborflow.search.index import Index

SCIPY = {"l1": "cityblock", "l2": "euclidean", "cosine": "cosine"}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("metric", SCIPY)
@pytest.mark.parametrize("width", [3, 100, 1100])
def test_the_shortlist_holds_the_nearest_row_of_either_view(metric, width):
    gallery = noise(2000, width) * np.exp(0.02 * noise(2000, 1, seed=1)) + 2
    probes = noise(2, 40, width, seed=2) + 2
    probes[np.arange(40) % 2, np.arange(40)] += 0.4 * (gallery[:40] - 2)  # only a little nearer than strangers
    nearest = np.min([cdist(view, gallery, SCIPY[metric]) for view in probes], axis=0).argmin(axis=1)
    shortlists = Index.build(Rows.of(gallery), metric).candidates(probes, 100)
    assert shortlists.shape == (40, 100)
    assert (np.diff(shortlists) > 0).all()
    assert (shortlists == nearest[:, None]).any(axis=1).mean() >= 0.95


def test_cosine_ignores_length_and_l2_does_not():
    gallery = np.array([[10, 0], [1, 0.5], [-5, 3], [0, -4]], np.float32)
    probe = np.array([[[1, 0]]], np.float32)
    assert Index.build(Rows.of(gallery), "cosine").candidates(probe, 1).tolist() == [[0]]
    assert Index.build(Rows.of(gallery), "l2").candidates(probe, 1).tolist() == [[1]]


def test_it_follows_added_and_removed_rows_through_a_file(tmp_path):
    gallery, kept = noise(300, 50), np.arange(0, 300, 3)
    index = Index.build(Rows.of(gallery[:200]), "cosine").adding(Rows.of(gallery[200:])).keeping(kept)
    write_archive(tmp_path / "index", {}, pack("index", index))
    loaded = unpack("index", Index, read_archive(tmp_path / "index")[1])
    assert loaded.fits(Rows.of(gallery[kept]))
    assert not loaded.fits(Rows.of(gallery))
    np.testing.assert_array_equal(loaded.candidates(gallery[None, kept], 1)[:, 0], np.arange(100))


def images(count):
    return Images.of(["key"] * count, [""] * count)


def gallery_of(rows, people):
    labels = tuple(f"{person:04}" for person in range(people.max() + 1))
    return Gallery(Rows.of(rows), labels, people, images(len(rows)), len(rows), "cosine")


def test_a_gallery_gains_an_index_as_it_grows_and_answers_as_without_it(monkeypatch):
    monkeypatch.setattr("gaborflow.search.gallery.INDEX_ROWS", 2000)
    rows = noise(3000, 128)
    gallery = gallery_of(rows[:1500], np.arange(1500) % 500).with_cohort(None).with_index()
    assert gallery.index is None
    for start, stop in ((1500, 2500), (2500, 3000)):
        gallery = gallery.adding(rows[start:stop], [f"new {n}" for n in range(start, stop)], images(stop - start))
    gallery = gallery.keeping(np.arange(1, 3000, 2))
    assert len(gallery.index) == 1500
    probes = rows[1::100] + noise(2, 30, 128, seed=1)
    found, exact = gallery.search(probes, 1), replace(gallery, index=None).search(probes, 1)
    np.testing.assert_array_equal(found.rows[:, 0], np.arange(0, 1500, 50))
    np.testing.assert_array_equal(found.distances, exact.distances)


def test_one_persons_many_images_do_not_crowd_out_the_next_people(monkeypatch):
    monkeypatch.setattr("gaborflow.search.gallery.INDEX_ROWS", 1000)
    rows, people = noise(3000, 128), np.maximum(np.arange(3000) - 1999, 0)
    rows[:2000] += 3
    rows[2000:2003] += 1
    found = gallery_of(rows, people).with_index().search(np.ones((1, 1, 128), np.float32), 4)
    assert sorted(people[found.rows[0]]) == [0, 1, 2, 3]


def test_a_shortlist_is_no_longer_than_the_gallery():
    index = Index.build(Rows.of(noise(3, 8)), "l2")
    assert index.candidates(noise(1, 2, 8), 10).tolist() == [[0, 1, 2]] * 2
    assert index.keeping(np.arange(0)).candidates(noise(1, 2, 8), 10).shape == (2, 0)
