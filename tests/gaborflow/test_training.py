"""Whole models fitted in memory: who gets a name, and who does not."""

from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import gaborflow
from gaborflow import InputError
from gaborflow.faces.decoding import OpenPicture

from drawn import face


@pytest.fixture(scope="module")
def orl(data):
    """(40 people, 10 images, h, w)."""
    return np.array(
        [[Image.open(data / f"orl/s{person}/{shot}.pgm") for shot in range(1, 11)] for person in range(1, 41)]
    )


def flat(images):
    return images.reshape(-1, *images.shape[-2:])


def fitted(orl, people, recipe="default", each=5):
    return gaborflow.fit(flat(orl[people, :each]), np.repeat(people, each), recipe)


def rates(model, orl, people):
    """The shares of known probes given the right name, and of strangers given any."""
    known = [each.label for each in model.identify(flat(orl[people, 5:]), top=1)]
    strangers = model.identify(flat(np.delete(orl, people, axis=0)[:, ::3]), top=1)
    return np.mean(np.repeat(people, 5).astype(str) == known), np.mean([each.label is not None for each in strangers])


@pytest.fixture(scope="module")
def twenty(orl):
    return fitted(orl, np.arange(20))


def test_fit_gives_the_model_that_train_does(cli, data, orl, twenty, tmp_path):
    rows = [f"{data}/orl/s{person + 1}/{shot}.pgm,{person}\n" for person in range(20) for shot in range(1, 6)]
    (tmp_path / "list.csv").write_text("".join(rows))
    trained = gaborflow.Model.load(cli("train", "list.csv", "--stacks", "none")["model"])
    ours, theirs = (model.identify(flat(orl[:, 7:9]), top=1) for model in (twenty, trained))
    assert [each.label for each in ours] == [each.label for each in theirs]
    np.testing.assert_allclose(*([each.matches[0].distance for each in found] for found in (ours, theirs)), atol=2e-3)
    assert twenty.threshold == pytest.approx(trained.threshold, rel=2e-3)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 9])
def test_a_small_gallery_names_its_people_and_few_strangers(orl, count):
    galleries = [np.random.default_rng([count, seed]).permutation(40)[:count] for seed in range(3)]
    known, strangers = np.mean([rates(fitted(orl, people), orl, people) for people in galleries], axis=0)
    assert known >= 0.6
    assert strangers <= 0.05


def page_of_text(random):
    image = Image.new("L", (92, 112), 255)
    for line in range(8):
        ImageDraw.Draw(image).text((2, 14 * line), "".join(random.choice(list("abcdefghij klmnop"), 16)), 0)
    return image


ODD = {
    "blurred": lambda image, _: Image.fromarray(image).filter(ImageFilter.GaussianBlur(3)),
    "dark": lambda image, random: np.clip(image * 0.05 + random.normal(0, 2, image.shape), 0, None).astype(np.uint8),
    "tiny": lambda image, _: Image.fromarray(image).resize((12, 14)),
    "noise": lambda image, random: random.integers(256, size=image.shape).astype(np.uint8),
    "text": lambda _, random: page_of_text(random),
    "upside down": lambda image, _: image[::-1],
    "masked": lambda image, _: np.where(np.arange(112)[:, None] > 66, 230, image),
}


@pytest.mark.parametrize("kind", [*ODD, "yaleb/subset1/*/*", "lfw/B*/*_0001.jpg"])
def test_being_odd_in_the_same_way_is_no_evidence(twenty, orl, data, kind):
    if kind in ODD:
        images = [ODD[kind](image, np.random.default_rng(n)) for n, image in enumerate(orl[20:30, 0])]
    else:
        images = list({path.parent: path for path in sorted(data.glob(kind))}.values())[:10]
    verdicts = [twenty.verify(*pair) for pair in combinations(images, 2)]
    assert np.mean([verdict.same is True for verdict in verdicts]) <= 0.05
    assert all(verdict.reason for verdict in verdicts if verdict.same is None)

    with_one = gaborflow.fit([*flat(orl[:12, :3]), images[0]], [*np.repeat(range(12), 3), "odd"])
    assert [each.label for each in with_one.identify(images[1:])] == [None] * 9


def test_two_pictures_rolled_alike_are_not_the_same_person(twenty, orl):
    images = [Image.fromarray(image).rotate(25) for image in orl[20:, 0]]
    assert np.mean([twenty.verify(*pair).same is True for pair in combinations(images, 2)]) <= 0.05


def test_two_pictures_of_someone_outside_the_gallery_are_the_same_person(twenty, orl):
    assert np.mean([twenty.verify(theirs[0], theirs[n]).same is True for theirs in orl[20:] for n in (3, 8)]) >= 0.6


def test_harsh_light_on_a_probe_alone_does_not_cost_its_name(data):
    gallery, probes = sorted(data.glob("yaleb/subset1/*/*")), sorted(data.glob("yaleb/subset4/*/*"))[::8]
    model = gaborflow.fit(gallery, [path.parent.name for path in gallery])
    found = model.identify(probes, top=1)
    within = [each for each in found if each.matches[0].distance <= model.threshold]
    named = [each for each in within if each.label == probes[each.picture].parent.name]
    assert len(named) >= 0.9 * len(within) >= 0.4 * len(probes)


def test_misfiled_photographs_and_a_second_name_barely_move_the_threshold(orl, twenty):
    labels = np.repeat(np.arange(20), 5)
    labels[np.arange(8) * 10] += 1
    labels[-2:] = 99
    model = gaborflow.fit(flat(orl[:20, :5]), labels)
    known, strangers = rates(model, orl, np.arange(20))
    assert known >= 0.75
    assert strangers <= 0.05


def test_a_video_of_one_person_does_not_cost_the_others_their_names(orl):
    random = np.random.default_rng(0)
    frames = [
        np.roll(orl[0, 0], random.integers(-2, 3, 2), (0, 1)) + random.normal(0, 2, (112, 92)) for _ in range(400)
    ]
    model = gaborflow.fit([*flat(orl[:30, :5]), *np.clip(frames, 0, 255)], [*np.repeat(range(30), 5), *[0] * 400])
    known, strangers = rates(model, orl, np.arange(30))
    assert known >= 0.9
    assert strangers <= 0.05


@pytest.mark.parametrize("people", [[2], [5], [1, 2]])
def test_the_smallest_galleries_turn_away_strangers_from_their_own_studio(people):
    model = gaborflow.fit([face(person, shot) for person in people for shot in range(4)], np.repeat(people, 4))
    assert [each.label for each in model.identify([face(people[0], 8), face(people[0], 9)])] == [str(people[0])] * 2
    assert sum(bool(each.label) for each in model.identify([face(person, 9) for person in range(10, 50)])) <= 2


def test_people_who_are_enrolled_get_their_names_even_when_they_outnumber_the_fitted(orl):
    model = gaborflow.fit(flat(orl[:12, :5]), np.repeat(range(12), 5))
    features = model.views.extract([model.look(OpenPicture(image))[0].frames for image in flat(orl[12:30, :5])])
    keys = [str(n) for n in range(len(features))]
    grown = model.enrolling(features, [str(person) for person in np.repeat(range(12, 30), 5)], keys, keys)
    found = [each.label for each in grown.identify(flat(orl[12:30, 5:]))]
    assert np.mean(np.array(found) == np.repeat(range(12, 30), 5).astype(str)) >= 0.6
    assert np.mean([bool(each.label) for each in grown.identify(flat(orl[30:]))]) <= 0.05


def test_the_gallery_holds_what_the_embedding_gives_its_images(orl):
    """With fewer components than images, its rows are put together from the reduced ones and the profile."""
    model = fitted(orl, np.arange(12), gaborflow.load_recipe("default", ["pca.components=40"]))
    assert model.gallery.rows.width > 40
    np.testing.assert_allclose(model.gallery.rows.load(), model.embed(flat(orl[:12, :5])).embeddings, atol=1e-4)


def test_one_image_of_one_person_makes_a_model():
    model = gaborflow.fit([face(1)], ["only"])
    assert [each.label for each in model.identify([face(1, 5), face(2), face(3)])] == ["only", None, None]


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        ([face(1)], ["a", "b"], "a label for each image"),
        ([], [], "at least one"),
        ([face(1), b"text"], "ab", "image 1"),
    ],
)
def test_what_cannot_be_fitted_is_named(images, labels, cause):
    with pytest.raises(InputError, match=cause):
        gaborflow.fit(images, labels)
