from unittest.mock import Mock

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from gaborflow import fitting, load_recipe
from gaborflow.evaluation.protocols import Split
from gaborflow.evaluation.split_scores import run_split
from gaborflow.fitting import Faces, compacted
from gaborflow.rows import Rows
from gaborflow.search.gallery import Images

SPLIT = Split(np.arange(24), np.arange(24, 40))
PAIRS = Split(np.arange(24), np.array([[24, 39], [25, 33], [26, 27]]), np.array([False, True, False]))


@pytest.fixture
def features():
    return np.random.default_rng(0).standard_normal((40, 64), np.float32)


def eight_people(features):
    names = [str(row) for row in range(40)]
    pictures = np.arange(40, dtype=np.uint64)
    return Faces(Rows.of(features), tuple("abcdefgh"), np.arange(40) % 8, pictures, Images.of(names, names))


def recipe(name, *overrides):
    return load_recipe(name, ["features.kind=grey", "features.size=8", *overrides]).for_faces(aligned=False)


@pytest.mark.parametrize("split", [SPLIT, PAIRS], ids=["probes", "pairs"])
@pytest.mark.parametrize("each", [recipe("default"), recipe("lltsa", "match.distance=mahalanobis-cosine")])
def test_nothing_is_fitted_on_a_probe(each, split, features):
    before = run_split([each], eight_people(features), split)[0].distance
    features[np.setdiff1d(split.probes, split.probes[0])] *= 50
    after = run_split([each], eight_people(features), split)[0].distance
    assert after[0] == before[0]
    assert (after[1:] != before[1:]).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compacting_keeps_every_distance(dtype):
    rows = 3 + np.random.default_rng(0).standard_normal((20, 300)).astype(dtype)[[*range(20), 4, 4]]
    compact = compacted([load_recipe("gabor-nnda")], Rows.of(rows), fits=2).load()
    assert compact.shape == (22, 19)
    np.testing.assert_allclose(pdist(compact), pdist(rows), atol=1e-4)


@pytest.mark.parametrize("each", [("lsda",), ("default", "match.profile=0")])
def test_a_dimension_sweep_fits_once_and_scores_as_separate_fits_do(each, features, monkeypatch):
    sweep, faces = [recipe(*each, f"projection.components={count}") for count in (2, 4, 7)], eight_people(features)
    separate = [run_split([one], faces, SPLIT)[0].distance for one in sweep]
    spies = {name: Mock(wraps=getattr(fitting, name)) for name in ("fit_pca", "_project")}
    for name, spy in spies.items():
        monkeypatch.setattr(fitting, name, spy)
    np.testing.assert_allclose([trial.distance for trial in run_split(sweep, faces, SPLIT)], separate, atol=1e-5)
    assert [spy.call_count for spy in spies.values()] == [1, 1]
