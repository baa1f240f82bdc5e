"""The contract that every reducer keeps."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gaborflow
from gaborflow import InputError, estimators
from gaborflow.methods import METHODS
from gaborflow.synthetic import synthetic_faces

REDUCERS = [getattr(gaborflow, name) for name in gaborflow.__all__ if hasattr(getattr(gaborflow, name), "method")]
POINTS, PEOPLE = np.random.default_rng(0).standard_normal((24, 6)), np.arange(24) % 4
HARD_SETS = {
    "wider than long": (np.random.default_rng(1).standard_normal((24, 100)), PEOPLE),
    "a constant and a repeated column": (np.c_[POINTS, np.ones(24), POINTS[:, 0]], PEOPLE),
    "one image for some": (POINTS, np.minimum(np.arange(24), 20)),
    "one image for all": (POINTS, np.arange(24)),
    "one person": (POINTS, np.zeros(24)),
    "duplicates": (np.vstack([POINTS] * 2), np.tile(PEOPLE, 2)),
    "only duplicates": (POINTS[PEOPLE], PEOPLE),
    "fewer samples than neighbours": (POINTS[:4], PEOPLE[:4] // 2),
    "a disconnected graph": (np.vstack([POINTS, POINTS + 1000]), np.r_[PEOPLE, PEOPLE + 4]),
}


@pytest.mark.parametrize("kind", REDUCERS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_checks(kind):
    check_estimator(kind())


@pytest.mark.parametrize("kind", REDUCERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", HARD_SETS)
def test_a_hard_set_gives_finite_values_or_a_named_cause(kind, dtype, case):
    points, people = HARD_SETS[case]
    undefined = METHODS[kind.method].discriminant and case in ("one image for all", "one person")
    undefined |= case == "only duplicates" and kind in (gaborflow.LDA, gaborflow.KernelLDA, gaborflow.NNDA)
    undefined |= case == "duplicates" and kind is gaborflow.NNDA  # every nearest friend is at distance 0
    undefined |= case == "fewer samples than neighbours" and kind is gaborflow.HessianLLE
    if undefined:
        with pytest.raises(InputError, match=r"two people|two images|duplicate|at least 6"):
            kind().fit(points.astype(dtype), people)
    else:
        embedded = kind().fit(points.astype(dtype), people).transform(points.astype(dtype) + 0.1)
        assert np.isfinite(embedded).all()
        assert embedded.std() > 0


@pytest.mark.parametrize("kind", [kind for kind in REDUCERS if kind is not gaborflow.MDS])
def test_its_defaults_are_the_recipes(kind):
    settings = {estimators._SETTINGS.get(name, name): value for name, value in kind().get_params().items()}
    assert settings == METHODS[kind.method]().model_dump(exclude={"method"})


@pytest.mark.parametrize("kind", REDUCERS)
def test_it_gives_the_components_asked_for_or_the_range(kind):
    assert kind(2).fit_transform(POINTS, PEOPLE).shape == (24, 2)
    with pytest.raises(InputError, match="from 1 to"):
        kind(24).fit(POINTS, PEOPLE)


def test_singular_scatter_without_a_ridge_is_named():
    with pytest.raises(InputError, match="singular"):
        gaborflow.LDA(ridge=0).fit(*HARD_SETS["wider than long"])


def test_a_grid_search_runs_from_images():
    pipeline = make_pipeline(
        gaborflow.GaborFeatures(size=32), gaborflow.PCA(), gaborflow.NNDA(), KNeighborsClassifier(1)
    )
    search = GridSearchCV(pipeline, {"nnda__n_components": [1, 5], "gaborfeatures__stride": [4]}, cv=2).fit(
        *synthetic_faces(6, 6, 48)
    )
    assert search.best_params_["nnda__n_components"] == 5
    assert search.best_score_ > 0.9
