import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from gaborflow import InputError
from gaborflow.numerics import pca
from gaborflow.numerics.eigen import leading
from gaborflow.numerics.engine import Threads
from gaborflow.rows import Rows

from definitions import cosines


def samples(count, width, dtype=np.float64):
    """A falling spectrum, far from the origin."""
    random = np.random.default_rng(0)
    return (
        100
        + random.standard_normal((count, width))
        * 0.9 ** np.arange(width)
        @ np.linalg.qr(random.standard_normal((width, width)))[0]
    ).astype(dtype)


def chunked(array, cuts):
    first, *others = (Rows.of(part, Threads(2)) for part in np.split(array, sorted(cuts)))
    return sum(others, first)


@pytest.mark.parametrize("route", ["gram", "covariance", "chunks"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(cuts=st.sets(st.integers(1, 59), max_size=8))
def test_any_route_and_chunking_gives_the_in_memory_answer(route, dtype, cuts):
    array = samples(60, 40, dtype)
    expected = PCA(6, svd_solver="full").fit(array.astype(float))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pca, "route", lambda *_: route)
        patch.setattr("gaborflow.rows.CHUNK_ROWS", 16)
        basis = pca.fit_pca(chunked(array, cuts), 6)
    np.testing.assert_allclose(basis.variances, expected.explained_variance_, rtol=1e-3)
    np.testing.assert_allclose(cosines(basis.matrix, expected.components_.T), 1, atol=1e-4)
    np.testing.assert_allclose(basis.mean, expected.mean_, rtol=1e-6)


@pytest.mark.parametrize("rank", [5, 700])
def test_the_iteration_finds_the_variance_and_survives_a_low_rank(rank, monkeypatch):
    random = np.random.default_rng(0)
    array = (
        random.standard_normal((900, rank)) / np.sqrt(1 + np.arange(rank)) @ random.standard_normal((rank, 800))
    ).astype(np.float32)
    monkeypatch.setattr(pca, "route", lambda *_: "chunks")
    basis, expected = pca.fit_pca(Rows.of(array), 100), PCA(min(rank, 100), svd_solver="full").fit(array.astype(float))
    assert len(basis.variances) == min(rank, 100)
    assert basis.variances.sum() == pytest.approx(expected.explained_variance_.sum(), rel=1e-3)
    np.testing.assert_allclose(basis.matrix.T @ basis.matrix, np.eye(min(rank, 100)), atol=1e-4)


@pytest.mark.parametrize("route", ["gram", "covariance", "chunks"])
def test_mirrored_pca_is_pca_of_the_images_and_their_mirrors(route, monkeypatch):
    array, permutation = samples(40, 15), np.arange(15).reshape(3, 5)[:, ::-1].ravel()
    monkeypatch.setattr(pca, "route", lambda *_: route)
    basis, both = pca.fit_pca(Rows.of(array), 30, permutation), np.vstack([array, array[:, permutation]])
    np.testing.assert_allclose(np.abs(basis(both)), np.abs(PCA(svd_solver="full").fit_transform(both)), atol=1e-7)
    np.testing.assert_allclose(basis(array[:, permutation]), basis(array) * basis.signs, atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "route"),
    [
        ((400, 10240, 1024), "gram"),
        ((13000, 10240, 300), "chunks"),
        ((10**6, 10240, 300), "covariance"),
        ((10**5, 80000, 1024), "chunks"),
    ],
)
def test_the_route_follows_the_shape(shape, route):
    assert pca.route(*shape) == route


def test_identical_rows_are_named_as_the_cause():
    with pytest.raises(InputError, match="two different"):
        pca.fit_pca(Rows.of(np.full((5, 8), 0.3, np.float32)), 3)


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([np.float32, np.float64]))
def test_leading_gives_the_largest_eigenpairs_of_an_indefinite_matrix(size, count, dtype):
    square = np.random.default_rng(size).standard_normal((size, size)).astype(dtype)
    values, vectors = leading(matrix := square + square.T, count)
    assert vectors.dtype == dtype
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1][:count], atol=1e-4)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-4)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-5)
