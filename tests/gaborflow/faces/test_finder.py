"""Finding and aligning faces, on real photographs."""

import csv
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import skimage.data
import skimage.feature
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaborflow.faces import alignment
from gaborflow.faces.alignment import template_of
from gaborflow.faces.cascade import Cascade
from gaborflow.faces.choosing import own_faces
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import Detection
from gaborflow.faces.finder import FaceFinder
from gaborflow.faces.framing import Eyes
from gaborflow.faces.selection import are_photographs, mean_face_samples

from drawn import encoded


@pytest.fixture(scope="module")
def portraits(data):
    return sorted(data.glob("photos/strangers/*/*"))


@pytest.fixture(scope="module")
def finder(portraits):
    return FaceFinder(Cascade(), template_of(mean_face_samples(Cascade(), map(OpenPicture, portraits[:40]))[1]))


def test_the_cascade_finds_the_face_that_scikit_image_does():
    grey = np.asarray(Image.fromarray(skimage.data.astronaut()).convert("L"))
    theirs = skimage.feature.Cascade(skimage.data.lbp_frontal_face_cascade_filename())
    (box,) = theirs.detect_multi_scale(grey, 1.2, 1, (60, 60), (123, 123))
    ours = max(next(Cascade().looks(OpenPicture(grey))), key=lambda face: face.confidence)
    assert abs(ours.centre - complex(box["c"] + box["width"] / 2, box["r"] + box["height"] / 2)) < 0.15 * box["width"]


def test_most_faces_of_real_groups_are_found_and_little_else(finder, data):
    with open(data / "photos/groups-boxes.csv") as file:
        boxes = list(csv.DictReader(file))
    found = {path.name: finder.find(OpenPicture(path)) for path in (data / "photos/groups").iterdir()}
    hits = 0
    for box in boxes:
        x, y, side = (int(box[name]) for name in ("x", "y", "width"))
        hits += any(abs(face.centre - complex(x + side / 2, y + side / 2)) < 0.4 * side for face in found[box["path"]])
    assert hits >= 36
    assert sum(map(len, found.values())) - hits <= 4


@pytest.mark.parametrize("name", ["brick", "coffee", "grass", "page", "rocket", "logo"])
def test_a_picture_of_something_else_has_no_face(finder, name):
    assert finder.find(OpenPicture(getattr(skimage.data, name)())) == []


def test_a_crop_from_brow_to_lip_is_a_face_and_noise_of_its_size_is_not(finder, data):
    crops = [min(person.iterdir()) for person in sorted(data.glob("yaleb/subset1/*"))[:20]]
    assert all(len(finder.find(OpenPicture(crop))) == 1 for crop in crops)
    assert not any(finder.find(OpenPicture(noise)) for noise in np.random.default_rng(0).random((10, 96, 84)))


def test_faces_of_many_sizes_are_found_in_six_megapixels(finder, portraits):
    canvas, places = (
        Image.new("RGB", (3000, 2000), "grey"),
        [(50, 50, 150), (400, 900, 300), (900, 100, 700), (1650, 600, 1300)],
    )
    for path, (x, y, side) in zip(portraits[50:], places, strict=False):
        canvas.paste(Image.open(path).resize((side, side), Image.Resampling.BICUBIC), (x, y))
    found = finder.find(OpenPicture(encoded(canvas, "JPEG")))
    for x, y, side in places:
        assert any(abs(face.centre - complex(x + side / 2, y + side / 2)) < 0.1 * side for face in found)


def test_alignment_follows_a_turned_and_scaled_picture(finder, portraits):
    errors, turn = [], 1.5 * np.exp(-1j * np.radians(12))
    for path in portraits[60:72]:
        before = finder.find(OpenPicture(path))[0]
        after = finder.find(OpenPicture(Image.open(path).resize((375, 375)).rotate(12, Image.Resampling.BICUBIC)))[0]
        expected = (before.middle - (125 + 125j)) * turn + (187.5 + 187.5j)
        errors.append((abs(after.middle - expected) / abs(after.span), abs(after.span / before.span / turn - 1)))
    assert (np.median(errors, axis=0) < 0.06).all()  # left as the detector gives it, the turn alone would be 0.21


def test_a_box_on_a_plain_face_that_is_already_found_is_not_aligned(finder, portraits):
    picture = OpenPicture(portraits[60])
    (face,) = finder.find(picture)
    boxes = [face._replace(middle=face.middle + 9, confidence=0.5), face._replace(confidence=1)]
    twice = FaceFinder(SimpleNamespace(looks=lambda _: iter([boxes]), least_likeness=0.3), finder.template)
    with patch.object(alignment, "features_at", wraps=alignment.features_at) as cropping:
        (found,) = twice.find(picture)
    assert [call.args[1] for call in cropping.call_args_list] == [[boxes[1]]]  # once, since it starts aligned
    assert abs(found.middle - face.middle) < 0.03 * abs(face.span)


def test_the_face_like_the_other_photographs_is_chosen_over_a_larger_bystander(finder, data, portraits):
    right = []
    for number, folder in enumerate(sorted((data / "photos/known").iterdir())[:10]):
        *alone, last = sorted(folder.iterdir())[:5]
        canvas = Image.new("RGB", (560, 310))
        canvas.paste(Image.open(last), (0, 30))
        canvas.paste(Image.open(portraits[80 + number]).resize((310, 310)), (250, 0))
        photographs = [(partial(OpenPicture, each), finder.find(OpenPicture(each))) for each in [*alone, canvas]]
        photographs = [each for each in photographs if each[1]]
        right.append(photographs[-1][1][own_faces(finder, photographs)[-1]].centre.real < 250)
    assert sum(right) >= 9


@pytest.mark.parametrize(
    ("pattern", "zoom", "expected"),
    [
        ("photos/known/*/*", 1, True),
        ("photos/groups/*", 1, True),
        ("orl/*/*", 1, False),
        ("orl/*/*", 4, False),
        ("lfw/A*/*", 4, False),
        ("umist/*/*", 1, False),
    ],
)
def test_crops_are_told_from_photographs_at_any_size(data, pattern, zoom, expected):
    paths = sorted(data.glob(pattern))
    images = [Image.open(path) for path in paths[:: len(paths) // 9]]
    assert (
        are_photographs(OpenPicture(each.resize((zoom * each.width, zoom * each.height))) for each in images)
        == expected
    )


@given(st.tuples(*[st.integers(0, 500)] * 4))
def test_eyes_survive_the_way_through_a_detection(values):
    assert Detection.at(Eyes(*values)).eyes == values
