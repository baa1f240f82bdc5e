"""The manual's example of an outside feature kind, on LFW's photographs.

It needs dlib, LFW's folder of people in GABORFLOW_LFW, and the folder of dlib's weights (.dat) in DLIB_MODELS.
"""

import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import gaborflow
from gaborflow.faces.decoding import OpenPicture
from gaborflow.features.kinds import Features

from measure import setting

PEOPLE, STRANGERS = 150, 600
KIND = "resnet:ResNet"
WEIGHTS, LANDMARKS = "dlib_face_recognition_resnet_model_v1.dat", "shape_predictor_5_face_landmarks.dat"
DLIB_THRESHOLD = 0.6  # its usual one


def _split() -> tuple[list[Path], list[Path], list[Path]]:
    """Three photographs of each person for the gallery and two to probe with, and one of each stranger."""
    people = [sorted(each.iterdir()) for each in sorted(Path(setting("GABORFLOW_LFW")).iterdir()) if each.is_dir()]
    people = [people[n] for n in np.random.default_rng(1).permutation(len(people))]
    known = [photos for photos in people if len(photos) >= 5][:PEOPLE]
    strangers = [photos[0] for photos in people if len(photos) < 5][:STRANGERS]
    return [x for photos in known for x in photos[:3]], [x for photos in known for x in photos[3:5]], strangers


def _install_example(scratch: Path) -> None:
    """As the manual has it, except that a face goes through the network once for all the models."""
    manual = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    (scratch / "resnet.py").write_text(re.findall(r"^```python\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)[0])
    sys.path.append(str(scratch))
    example = import_module("resnet").ResNet
    extract = example.extract

    @cache
    def vector(weights: str, frame: bytes) -> np.ndarray:
        pixels = np.frombuffer(frame, np.uint8).reshape(1, 150, 150, 3).copy()
        return extract(example(kind=KIND, weights=weights), pixels)[0]

    def remembering(self: Features, frames: np.ndarray) -> np.ndarray:
        return np.array([vector(self.weights, frame.tobytes()) for frame in frames])

    example.extract = remembering


def _features(model: gaborflow.Model, photos: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """The features of each photograph's most prominent face, and the names of those photographs' people."""
    seen = {photo: faces[0] for photo in photos if (faces := model.look(OpenPicture(photo)))}
    return model.features_of(list(seen.values())), np.array([photo.parent.name for photo in seen])


def _show(what: str, right: np.ndarray, distances: np.ndarray, strangers: np.ndarray, threshold: float) -> None:
    """A photograph in which no face was found counts as a miss."""
    known, fair = 2 * PEOPLE, np.sort(strangers)[STRANGERS // 100]
    print(
        f"{what}: {right.sum() / known:.1%} nearest to the right person;",
        f"{np.sum(right & (distances < fair)) / known:.1%} named where 1% of strangers are;",
        f"at its own threshold {np.sum(right & (distances <= threshold)) / known:.1%} named,",
        f"and {np.sum(strangers <= threshold) / STRANGERS:.1%} of strangers",
        flush=True,
    )


def _dlib_alone(gallery: list[Path], known: list[Path], strangers: list[Path]) -> None:
    """With its own detector and landmarks, on the face nearest the middle, and by the nearest Euclidean distance."""
    import dlib

    folder, detect = Path(setting("DLIB_MODELS")), dlib.get_frontal_face_detector()
    landmarks = dlib.shape_predictor(str(folder / LANDMARKS))
    network = dlib.face_recognition_model_v1(str(folder / WEIGHTS))

    def described(photos: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        vectors = {}
        for photo in photos:
            pixels = OpenPicture(photo).colour().values.copy()
            if boxes := list(detect(pixels)) or list(detect(pixels, 1)):
                middle = dlib.point(pixels.shape[1] // 2, pixels.shape[0] // 2)
                box = min(boxes, key=lambda box: dlib.length(box.center() - middle))
                vectors[photo] = np.array(network.compute_face_descriptor(pixels, landmarks(pixels, box)))
        return np.array(list(vectors.values())), np.array([photo.parent.name for photo in vectors])

    (rows, labels), (probes, names), (others, _) = map(described, (gallery, known, strangers))
    table, nearest_to_strangers = cdist(probes, rows), cdist(others, rows).min(axis=1)
    _show("dlib alone", labels[table.argmin(axis=1)] == names, table.min(axis=1), nearest_to_strangers, DLIB_THRESHOLD)


def outside_view(scratch: Path) -> None:
    """dlib's ResNet alone, and as an outside view beside the Gabor features."""
    _install_example(scratch)
    gallery, known, strangers = _split()
    labels, weights = [photo.parent.name for photo in gallery], Path(setting("DLIB_MODELS"), WEIGHTS)
    recipes = {
        "both": [f"outside.kind={KIND}", f"outside.weights={weights}"],
        "the Gabor views alone": [],
        "the ResNet as the only features": [
            *(f"features.kind={KIND}", f"features.weights={weights}"),
            *("mirror=false", "registration=false", "views=[]"),
        ],
    }
    models = {
        what: gaborflow.fit(gallery, labels, gaborflow.load_recipe("default", each)) for what, each in recipes.items()
    }
    (probes, names), (others, _) = _features(models["both"], known), _features(models["both"], strangers)
    for what, model in models.items():
        columns = slice(0, model.views.width) if model.views.main.has_grid else slice(-model.views.width, None)
        found, unknown = (
            [answer.matches[0] for answer in model.search(np.ascontiguousarray(features[:, columns]), top=1)]
            for features in (probes, others)
        )
        distances = [np.array([match.distance for match in matches]) for matches in (found, unknown)]
        _show(what, names == [match.label for match in found], *distances, model.threshold)
    _dlib_alone(gallery, known, strangers)
