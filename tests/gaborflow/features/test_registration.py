from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gaborflow import load_recipe
from gaborflow.features.registration import Registration
from gaborflow.search.distances import unit

from drawn import face

FEATURES = load_recipe().features


def features_of(*images):
    return FEATURES.extract(np.array(images, np.float32))


@pytest.fixture(scope="module")
def registration():
    mean = features_of(*map(face, range(30))).mean(axis=0)
    return Registration(((mean + mean[FEATURES.mirror()]) / 2).reshape(FEATURES.shape))


def waves(y, x):
    """Eleven smooth channels, which have a value between the cells too."""
    a, b, phase = np.random.default_rng(0).uniform(-0.9, 0.9, (3, 11, 1, 1))
    return np.sin(a * y + b * x + 3 * phase).astype(np.float32)


@given(*[st.floats(-0.4, 0.4)] * 5)
def test_a_known_warp_is_undone(down, right, zoom, roll, turn):
    y, x = np.mgrid[:20, :15].astype(float)
    v, u = y / 9.5 - 1, x / 7 - 1
    bent = np.stack([down + zoom * v + roll * u, right + zoom * u - roll * v + turn * (u**2 - 0.4)])
    with patch.multiple("gaborflow.features.registration", STIFFNESS=1e-4, ROUNDS=10):
        (flow,) = Registration(waves(y, x)).search(waves(y - bent[0], x - bent[1]).reshape(1, -1)).flow
    moved = np.stack([y, x]) + flow
    expected = np.array([ndimage.map_coordinates(each, moved, mode="nearest") for each in bent])
    inner = np.s_[:, 2:-2, 2:-2]  # what lay beyond the border is lost
    np.testing.assert_allclose(flow[inner], expected[inner], atol=0.15)


def test_the_residual_is_the_face_resampled_at_its_flow():
    def bowls(y, x):  # cubic convolution is exact on quadratics
        return np.array([(y - 9) ** 2 + x, x * y, (x - 7) ** 2 - y], np.float32) / 50

    y, x = np.mgrid[:20, :15].astype(float)
    residuals, energies, _, (flow,), _ = Registration(bowls(y, x)).search(bowls(y - 0.6, x + 0.4).reshape(1, -1))
    expected = bowls(y + flow[0] - 0.6, x + flow[1] + 0.4) - bowls(y, x)
    assert np.abs(flow).max() > 0.2
    np.testing.assert_allclose(residuals[0, 3:-3, 3:-3, :3], np.moveaxis(expected, 0, -1)[3:-3, 3:-3], atol=1e-5)
    np.testing.assert_allclose(energies, np.square(residuals).sum(axis=-1), rtol=1e-4)


def test_likeness_is_the_correlation_of_the_warped_face_with_each_channel_centred(registration):
    found = registration.search(features_of(face(40)))
    template = registration.template.reshape(40, -1).T
    warped = found.residuals.reshape(len(template), -1)[:, :40] + template
    centred = [(each - each.mean(axis=0)).ravel() for each in (warped, template)]
    assert found.likeness.item() == pytest.approx(np.corrcoef(centred)[0, 1], abs=1e-5)


def test_mirroring_a_face_mirrors_the_result(registration):
    rows, mirror = features_of(face(40), face(41, 3)), FEATURES.mirror()
    np.testing.assert_allclose(registration(rows[:, mirror]), registration(rows)[:, mirror], atol=1e-4)


def test_a_face_does_not_depend_on_its_batch_and_is_left_unchanged(registration):
    rows = features_of(*map(face, range(40, 60)))
    rows.flags.writeable = False
    np.testing.assert_allclose(registration(rows[7:8]), registration(rows)[7:8], atol=1e-5)


def moved(image):
    return ndimage.shift(image, (3, -3), mode="nearest")


def with_a_scarf(image):
    return np.vstack([image[:42], np.random.default_rng(0).uniform(0, 255, (22, 64))])


@pytest.mark.parametrize("harm", [moved, with_a_scarf])
def test_a_harmed_face_stays_nearer_to_itself(registration, harm):
    rows = features_of(face(40), harm(face(40)))
    plain, registered = (1 - np.dot(*unit(each)) for each in (rows - registration.template.ravel(), registration(rows)))
    assert registered < 0.7 * plain


@pytest.mark.parametrize(("level", "shape"), [(0, (3, 2, 2)), (1, (1, 5, 4)), (1, (40, 1, 1))])
def test_a_flat_template_and_a_face_equal_to_it_give_zeros(level, shape):
    flat = np.full(shape, level, np.float32)
    assert not Registration(flat)(flat.reshape(1, -1)).any()
