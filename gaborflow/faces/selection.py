"""Setting a finder up for a data set: whether it needs one, which detector, and the mean face to align to."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from gaborflow.errors import GaborflowError, InputError
from gaborflow.faces.alignment import congealed, patches
from gaborflow.faces.cascade import Cascade
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import LARGEST_CROP, Detector
from gaborflow.faces.yunet import YuNet

SAMPLE = 16  # pictures that tell crops from photographs
FILLED = 0.64  # of a picture's mean side, from which a face fills it
PHOTOGRAPHS = 0.25  # the share of a set that makes it one of photographs, whose model takes crops too
SURE = 0.4  # a detection's confidence
TEMPLATE_FACES = 256
DETECTORS = "auto, none, yunet, cascade or a YuNet FILE.onnx"


def are_photographs(sample: Iterable[OpenPicture]) -> bool:
    """Whether faces are found in these pictures with much else around them. It needs no network."""
    verdicts = []
    for picture in sample:
        with suppress(InputError):
            faces = next(Cascade().looks(picture)) if max(picture.size) > LARGEST_CROP else []
            sides = [face.side for face in faces if face.confidence >= SURE]
            verdicts.append(bool(sides) and max(sides) < FILLED * np.sqrt(np.prod(picture.size)))
    return bool(verdicts) and bool(np.mean(verdicts) >= PHOTOGRAPHS)


def check_detector(name: str) -> str:
    if name not in ("auto", "none", "yunet", "cascade") and not name.lower().endswith(".onnx"):
        raise InputError(f"no detector {name!r}; choose {DETECTORS}")
    return name


def detector_named(name: str) -> Detector:
    """For "auto", YuNet if it can be had."""
    if check_detector(name) == "auto":
        with suppress(GaborflowError):
            return YuNet.from_hub()
    if name in ("auto", "cascade"):
        return Cascade()
    return YuNet.from_hub() if name == "yunet" else YuNet.from_file(name)


def mean_face_samples(detector: Detector, sample: Iterable[OpenPicture]) -> tuple[list[int], np.ndarray]:
    """Which of these pictures have a face, and the features of the surest in each, aligned to one another."""
    numbers, around = [], []
    for number, picture in enumerate(sample):
        with suppress(InputError):
            if faces := next(detector.looks(picture)):
                around += patches(picture, [max(faces, key=lambda face: (face.confidence, face.side))])
                numbers.append(number)
    if not around:
        raise InputError(
            f"the {detector.name} detector finds no face in these images: if they are crops, use detector none"
        )
    if 2 * sum(patch.rough.confidence >= SURE for patch in around) >= len(around):
        sure = [n for n, patch in enumerate(around) if patch.rough.confidence >= SURE]
        numbers, around = [numbers[n] for n in sure], [around[n] for n in sure]
    return numbers, congealed(around)[1].astype(np.float16)
