from functools import partial

import numpy as np
import pytest
import scipy.linalg
from sklearn import decomposition, manifold
from sklearn.datasets import make_circles, make_swiss_roll
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import gaborflow
from gaborflow.graphs import patches_of, tangent_alignment
from gaborflow.methods import METHODS
from gaborflow.methods.nnda import margin_scatter
from gaborflow.rows import Rows

from definitions import alignment_matrix, cosines, nearest


@pytest.fixture(scope="module")
def classes():
    """Centred points in six overlapping classes of ten."""
    random, people = np.random.default_rng(0), np.arange(60) % 6
    points = random.standard_normal((60, 8)) + random.standard_normal((6, 8))[people]
    return points - points.mean(axis=0), people


def top(gain, cost, count):
    return scipy.linalg.eigh(gain, cost)[1][:, ::-1][:, :count]


def ridged(matrix, ridge):
    return matrix + ridge * np.diag(matrix).mean() * np.eye(len(matrix))


def test_nnda_reproduces_the_hand_calculation():
    points, people = np.array([[0.0, 0], [0, 2], [1, 0], [1, 2]]), np.array([0, 0, 1, 1])
    np.testing.assert_allclose(margin_scatter(Rows.of(points), people, 6), np.diag([256, -1024]) / 65, atol=1e-12)
    np.testing.assert_allclose(gaborflow.NNDA(1).fit(points, people).components_, [[1, 0]], atol=1e-12)


def test_a_lone_image_has_no_weight_in_nnda_but_is_still_a_stranger():
    points, people = np.array([[0.0, 0], [0, 2], [2, 0]]), np.array([0, 0, 1])
    p, q = np.array([0, 2]), np.array([[-2, 0], [-2, 2]])
    expected = sum(w * (np.outer(each, each) - np.outer(p, p)) for w, each in zip([1 / 2, 1 / 9], q, strict=True))
    np.testing.assert_allclose(margin_scatter(Rows.of(points), people, 6), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("lsda", gaborflow.LSDA(4, textbook=True)),
        ("lpp", gaborflow.LPP(4, ridge=0)),
        ("npe", gaborflow.NPP(4, regularisation=1e-12, ridge=0)),
    ],
)
def test_directions_match_an_outside_implementation(data, name, estimator):
    golden = np.load(data.parent / "golden/projections.npz")
    np.testing.assert_allclose(
        cosines(estimator.fit(golden["X"], golden["y"].ravel()).components_.T, golden[name]), 1, atol=1e-8
    )


def test_lda_without_a_ridge_is_scikit_learns(classes):
    expected = LinearDiscriminantAnalysis(solver="eigen").fit(*classes).scalings_[:, :5]
    np.testing.assert_allclose(cosines(gaborflow.LDA(ridge=0).fit(*classes).components_.T, expected), 1, atol=1e-9)


def test_lsda_links_all_friends_and_the_nearest_strangers(classes):
    points, people = classes
    friends, strangers = people[:, None] == people, np.zeros((60, 60))
    np.put_along_axis(strangers, nearest(points, 5, ~friends), 1, axis=1)
    strangers = np.maximum(strangers, strangers.T)
    gain = (np.diag(strangers.sum(axis=1)) - strangers) / 9 + friends
    expected = top(points.T @ gain @ points, ridged(10 * points.T @ points, 0.3), 5)
    np.testing.assert_allclose(np.abs(gaborflow.LSDA().fit(*classes).components_.T), np.abs(expected), atol=1e-9)


def test_lltsa_follows_its_definition_and_reads_no_labels(classes):
    points, people = classes
    expected = top(points.T @ points, ridged(points.T @ alignment_matrix(points, 5, 2) @ points, 3), 6)
    found = gaborflow.LLTSA().fit(points, people).components_.T
    np.testing.assert_allclose(cosines(found, expected), 1, atol=1e-9)
    np.testing.assert_allclose(np.linalg.norm(points @ found, axis=0), 1)
    np.testing.assert_array_equal(found, gaborflow.LLTSA().fit(points).components_.T)


def test_wccn_with_many_people_shrinks_the_directions_that_tell_nobody_apart():
    random, people = np.random.default_rng(0), np.repeat(np.arange(200), 4)
    centres = random.normal(size=(200, 8)) * [3, 3, 0, 0, 0, 0, 0, 0]
    found = gaborflow.WCCN().fit(centres[people] + random.normal(size=(800, 8)), people).components_
    gains = np.linalg.norm(found, axis=0)  # whitening alone would make them about equal
    assert gains[2:].max() < 0.75 * gains[:2].min()


def test_wccn_whitens_the_within_class_scatter_with_its_prior(classes):
    points, people = classes
    residuals, total = points - np.array([points[people == p].mean(axis=0) for p in people]), (points**2).sum(axis=0)
    variation = residuals.T @ residuals + np.diag(0.25 * 0.1**2 * total + 0.05 * total.mean())
    found = gaborflow.WCCN().fit(*classes).components_
    np.testing.assert_allclose(found @ variation @ found.T, np.eye(8), atol=1e-9)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "none"])
def test_chunks_give_the_in_memory_answer(name, classes, monkeypatch):
    points, people = classes
    expected = METHODS[name](components=3).fit(Rows.of(points), people)(points)
    monkeypatch.setattr("gaborflow.rows.CHUNK_ROWS", 7)
    found = METHODS[name](components=3).fit(Rows.of(points[:25]) + Rows.of(points[25:]), people)(points)
    np.testing.assert_allclose(found, expected, atol=1e-7)


def exactly_and_through_cells(function, monkeypatch):
    """function(rows, people) both ways, on 300 people whom three of eight dimensions tell apart."""
    random, people = np.random.default_rng(0), np.arange(1500) % 300
    scales = np.array([3, 3, 3, 0.1, 0.1, 0.1, 0.1, 0.1])
    points = (scales * random.standard_normal((300, 8)))[people] + 0.3 * random.standard_normal((1500, 8))
    rows = Rows.of(points - points.mean(axis=0))
    exact = function(rows, people)
    monkeypatch.setattr("gaborflow.search.neighbours.EXACT_UP_TO", 0)
    monkeypatch.setattr("gaborflow.search.cells.CELL_ROWS", 15)
    return exact, function(rows, people)


@pytest.mark.parametrize("name", ["lsda", "lltsa", "lpp", "npp"])
def test_a_graph_method_finds_much_the_same_subspace_through_cells(name, monkeypatch):
    exact, found = exactly_and_through_cells(METHODS[name](components=3).fit, monkeypatch)
    assert not np.array_equal(found.matrix, exact.matrix)
    assert np.cos(scipy.linalg.subspace_angles(found.matrix, exact.matrix)).min() > 0.99


def test_nnda_finds_much_the_same_margins_through_cells(monkeypatch):
    """Its subspace is no measure: here, leaving out 1% of the rows turns it by more than ten degrees."""
    exact, found = exactly_and_through_cells(partial(margin_scatter, alpha=6), monkeypatch)
    assert 0 < np.linalg.norm(found - exact) < 0.05 * np.linalg.norm(exact)


def gamma(points):
    """Of the usual kernel, whose t is twice the mean squared distance."""
    return 1 / (2 * np.square(points[:, None] - points).sum(axis=2).mean())


def test_kernel_pca_is_scikit_learns(classes):
    old, new = classes[0][:50], classes[0][50:]
    expected = decomposition.KernelPCA(5, kernel="rbf", gamma=gamma(old)).fit(old).transform(new)
    np.testing.assert_allclose(np.abs(gaborflow.KernelPCA(5).fit(old).transform(new)), np.abs(expected), atol=1e-7)
    np.testing.assert_allclose(gaborflow.KernelPCA(5, whiten=True).fit_transform(old).std(axis=0, ddof=1), 1)


def test_kernel_lda_is_lda_of_all_the_kernel_components(classes):
    points, people = classes
    lifted = decomposition.KernelPCA(59, kernel="rbf", gamma=gamma(points)).fit_transform(points)
    means = np.array([lifted[people == person].mean(axis=0) for person in people])
    expected = lifted @ top(means.T @ means, ridged((lifted - means).T @ (lifted - means), 0.3), 5)
    np.testing.assert_allclose(np.abs(gaborflow.KernelLDA().fit_transform(*classes)), np.abs(expected), atol=1e-7)


def test_kernel_lda_parts_two_rings_with_few_landmarks():
    points, ring = make_circles(600, noise=0.05, factor=0.5, random_state=0)
    embedded = gaborflow.KernelLDA(width=0.3, landmarks=30).fit(points[:500], ring[:500]).transform(points[500:])
    assert explained(embedded, ring[500:].astype(float)) > 0.9


@pytest.fixture(scope="module")
def roll():
    return make_swiss_roll(1000, random_state=0)


def explained(embedding, values):
    """R² of the best affine fit."""
    return 1 - np.linalg.lstsq(np.c_[embedding, np.ones(len(values))], values)[1][0] / (len(values) * values.var())


def test_the_alignment_matrix_unrolls_a_swiss_roll(roll):
    points, angle = roll
    rows = Rows.of(points)
    embedding = np.linalg.eigh(tangent_alignment(rows, patches_of(rows, 10), 2).toarray())[1][:, 1:3]
    assert explained(embedding, angle**2) > 0.99  # length along the spiral
    assert explained(embedding, points[:, 1]) > 0.99


@pytest.mark.parametrize("name", ["Isomap", "LLE", "LTSA", "HessianLLE", "RobustLLE", "LaplacianEigenmaps"])
def test_a_manifold_learner_places_new_points_along_the_roll(name, roll):
    points, angle = roll
    embedding = getattr(gaborflow, name)(2, n_neighbors=8).fit(points[:900]).transform(points[900:])
    assert explained(embedding, angle[900:] ** 2) > 0.9


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (gaborflow.Isomap(2), manifold.Isomap(n_neighbors=10)),
        (gaborflow.LLE(2), manifold.LocallyLinearEmbedding(n_neighbors=10, eigen_solver="dense")),
    ],
)
def test_new_points_land_where_scikit_learn_puts_them(ours, theirs, roll):
    old, new = roll[0][:900], roll[0][900:]
    np.testing.assert_allclose(np.abs(ours.fit(old).transform(new)), np.abs(theirs.fit(old).transform(new)), atol=1e-5)


def test_mds_is_classical_scaling(classes):
    expected = manifold.ClassicalMDS(3).fit_transform(classes[0])
    np.testing.assert_allclose(np.abs(gaborflow.MDS(3).fit_transform(classes[0])), np.abs(expected), atol=1e-9)


def test_hessian_lle_is_not_ltsa(classes):
    assert cosines(*(kind(2).fit_transform(classes[0]) for kind in (gaborflow.HessianLLE, gaborflow.LTSA))).min() < 0.99


def test_robust_lle_withstands_outliers_better_than_lle():
    scores = []
    for seed in range(5):
        points, angle = make_swiss_roll(1200, random_state=seed)
        noisy = np.vstack(
            [points, np.random.default_rng(seed).uniform(points.min(axis=0), points.max(axis=0), (60, 3))]
        )
        scores.append(
            [explained(kind(2).fit(noisy).transform(points), angle**2) for kind in (gaborflow.RobustLLE, gaborflow.LLE)]
        )
    robust, plain = np.mean(scores, axis=0)
    assert robust > plain + 0.05


def mirrored_classes(odd_spread):
    """190 people with four rows of four even and four odd components. People differ by `odd_spread` in the odd ones."""
    random, people, signs = np.random.default_rng(0), np.repeat(np.arange(190), 4), np.repeat([1.0, -1.0], 4)
    centres = random.normal(size=(190, 8)) * np.where(signs > 0, 1, odd_spread)
    return Rows.of(centres[people] + random.normal(size=(760, 8))), people, signs


@pytest.mark.parametrize(("odd_spread", "weight"), [(2, 1), (0, 0.7**0.95)])
def test_wccn_with_mirrors_counts_asymmetry_less_where_it_tells_nobody_apart(odd_spread, weight):
    rows, people, signs = mirrored_classes(odd_spread)
    method = METHODS["wccn"]()
    made = method.fit(Rows.of(np.vstack([rows.load(), signs * rows.load()])), np.r_[people, people + 190]).matrix
    expected, found = (
        np.where(signs > 0, 1, weight)[:, None] * made,
        method.fit_with_mirrors(rows, people, signs).matrix,
    )
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-12)


def test_a_subclass_of_wccn_has_its_own_fit_called_with_mirrors_too(classes):
    class Halved(METHODS["wccn"]):
        def fit(self, rows, people):
            return super().fit(Rows.of(2 * rows.load()), people)

    (points, people), signs = classes, np.array([1.0, -1] * 4)
    both = Rows.of(np.vstack([points, points * signs]))
    plain = METHODS["wccn"]().fit(both, np.concatenate([people, people + 6]))
    np.testing.assert_allclose(
        Halved().fit_with_mirrors(Rows.of(points), people, signs).matrix, plain.matrix / 2, atol=1e-9
    )
