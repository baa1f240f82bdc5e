import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from gaborflow import GaborFeatures, load_recipe
from gaborflow.faces.framing import frame
from gaborflow.features.filters import blur, tan_triggs
from gaborflow.features.kinds import Grey, Robust, Thesis

from definitions import gabor_magnitudes
from drawn import face

KINDS = [
    Thesis(),
    Robust(),
    load_recipe("default").features,
    Robust(size=(50, 45), orientations=5),
    Thesis(size=(37, 60)),
]


def frames(features, count=3):
    return np.stack([frame(face(person), features.framing) for person in range(count)])


def test_thesis_features_follow_the_thesis():
    image = frames(Thesis(), 1)
    stack = gabor_magnitudes(stats.zscore(image[0].astype(float), axis=None))
    pooled = ndimage.gaussian_filter(stack, (0, 1, 1), radius=2)[:, 4::8, 4::8].reshape(40, -1)
    np.testing.assert_allclose(Thesis().extract(image)[0], stats.zscore(pooled, axis=1).ravel(), atol=2e-4)


def test_tan_triggs_follows_its_definition():
    x = face(1).astype(float) ** 0.2
    x = ndimage.gaussian_filter(x, 1) - ndimage.gaussian_filter(x, 2)
    x /= np.mean(np.abs(x) ** 0.1) ** 10
    x /= np.mean(np.minimum(10, np.abs(x)) ** 0.1) ** 10
    np.testing.assert_allclose(tan_triggs(face(1)[None].astype(np.float32), 1, 2)[0], 10 * np.tanh(x / 10), atol=5e-3)


@given(st.integers(1, 40), st.integers(1, 40))
def test_a_blur_of_any_size_is_the_reflected_gaussian(height, width):
    images = np.random.default_rng(0).random((2, height, width), np.float32)
    np.testing.assert_allclose(blur(images, 1.5), ndimage.gaussian_filter(images, (0, 1.5, 1.5)), atol=1e-5)


def test_robust_features_pool_unit_jets():
    features = Robust(lighting="none", size=85)  # puts the windows' centres on pixels 2, 7, …
    image = frames(features, 1)
    stack = gabor_magnitudes(stats.zscore(image[0].astype(float), axis=None), sigma=np.pi, boundary="reflect")
    level = np.sqrt((stack**2).mean(axis=0))
    pooled = ndimage.gaussian_filter(stack / (level + 1e-3 * level.mean()), (0, 2.5, 2.5))[:, 2::5, 2::5]
    np.testing.assert_allclose(features.extract(image)[0], np.sqrt(pooled).ravel(), atol=1e-4)


def test_sharpening_takes_away_a_share_of_the_cells_blur():
    plain = Robust().extract(image := frames(Robust(), 1)).reshape(40, 16, 16)
    expected = plain - 0.6 * ndimage.gaussian_filter(plain, (0, 1.5, 1.5))
    np.testing.assert_allclose(Robust(sharpen=0.6).extract(image)[0], expected.ravel(), atol=1e-5)


@pytest.mark.parametrize("features", KINDS)
def test_storing_stacks_or_batching_changes_no_bit(features):
    images = frames(features, 19)
    stacks = np.empty((19, len(features.bank), *features.size), np.float32)
    np.testing.assert_array_equal(features.extract(images, stacks), features.extract(images))
    np.testing.assert_array_equal(features.extract(images[7:8]), features.extract(images)[7:8])
    np.testing.assert_array_equal(stacks, features.bank.magnitudes(features.prepare(images)))


@pytest.mark.parametrize("features", [*(kind for kind in KINDS if kind.symmetric), Grey(size=(9, 7))])
def test_the_mirror_permutation_gives_the_mirror_images_features(features):
    images = frames(features)
    mirrored = features.extract(np.ascontiguousarray(images[..., ::-1]))
    np.testing.assert_allclose(features.extract(images)[:, features.mirror()], mirrored, atol=2e-3)


@pytest.mark.parametrize("features", [*KINDS, Grey()])
@pytest.mark.parametrize("level", [0, 0.1, 200])
def test_a_flat_image_gives_zeros(features, level):
    assert not features.extract(np.full((1, *features.size), level, np.float32)).any()


def test_centred_pixels_keep_their_dark_half():
    image = face(1) - face(1).min()
    found, expected = GaborFeatures("robust").transform([image - 128.0, image])
    np.testing.assert_array_equal(found, expected)


def test_the_transformer_takes_mixed_sizes_and_a_single_image():
    found = GaborFeatures().fit_transform([face(1), face(2)[:50]])
    assert found.shape == (2, 10240)
    np.testing.assert_array_equal(found[:1], GaborFeatures().transform(face(1)))
