"""Aligning a face that a detector placed roughly, by the registration that the features use.

The face is cropped, its feature grid is registered to the mean face's, and the similarity that best fits the
flow moves the crop. No landmarks are needed, and the result is steadier than a detector's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import Detection
from gaborflow.faces.resampling import LINEAR, reduced, warped, with_margins
from gaborflow.features.kinds import Robust
from gaborflow.features.registration import Registration

# Model format 2 fixes these: a stored template was made with them.
VIEW = Robust(
    size=(48, 48), eye_level=0.3, eye_span=0.45, inner_sd=0, outer_sd=1.2, scales=4,
    floor=0.4, stride=3, pooling_sd=1.3, sharpen=0.6,
)  # fmt: skip
ROUNDS = 4  # in which a set is aligned to its own mean
FOCUS, FOCUS_SD = 0.45j, 1.0  # the flow counts most about the nose: in eye spans from between the eyes
PATCH_SPANS = 3.5  # the reach of a patch from between the eyes, which leaves the crop room to move
PATCH_DETAIL = 1.5 * VIEW.eye_span * VIEW.size[1]  # the pixels to an eye span that are worth keeping


@dataclass(frozen=True)
class Patch:
    """The pixels around a rough face, at little more detail than alignment needs."""

    values: np.ndarray  # with margins
    corner: complex  # in the picture
    scale: float
    rough: Detection

    def crop(self, face: Detection) -> np.ndarray:
        """The face's frame, as VIEW sees it."""
        height, width = VIEW.size
        step = face.span * self.scale / (VIEW.eye_span * width)
        origin = (face.middle - self.corner) * self.scale - step * complex(width / 2, VIEW.eye_level * height)
        zoom = max(1, math.ceil(abs(step)))
        return reduced(warped(self.values, origin, step / zoom, zoom * height, zoom * width, LINEAR), zoom)


def patches(picture: OpenPicture, faces: Sequence[Detection]) -> list[Patch]:
    if not faces:
        return []
    grey, scale = picture.grey(shrink=min(abs(face.span) for face in faces) / PATCH_DETAIL)
    found = []
    for face in faces:
        middle, span = face.middle * scale, abs(face.span) * scale
        left, top = (max(0, int(value - PATCH_SPANS * span)) for value in (middle.real, middle.imag))
        around = grey[top : int(middle.imag + PATCH_SPANS * span) + 1, left : int(middle.real + PATCH_SPANS * span) + 1]
        factor = max(1, min(int(span / PATCH_DETAIL), *around.shape))
        found.append(Patch(with_margins(reduced(around, factor)), complex(left, top) / scale, scale / factor, face))
    return found


def features_at(around: Sequence[Patch], faces: Sequence[Detection]) -> np.ndarray:
    return VIEW.extract(np.stack([patch.crop(face) for patch, face in zip(around, faces, strict=True)]))


def moved(
    registration: Registration, features: np.ndarray, faces: Sequence[Detection]
) -> tuple[list[Detection], list[float]]:
    """One round: each face where its registration says that it really is, and its likeness to the mean face."""
    found = registration.search(features)
    flow = (found.flow[:, 1] + 1j * found.flow[:, 0]).reshape(len(faces), -1)
    shifts, stretches = _similarity_fit() @ flow.T * (VIEW.stride / (VIEW.eye_span * VIEW.size[1]))
    return [
        face._replace(middle=complex(face.middle + face.span * shift), span=complex(face.span * (1 + stretch)))
        for face, shift, stretch in zip(faces, shifts, stretches, strict=True)
    ], found.likeness.tolist()


def congealed(around: Sequence[Patch]) -> tuple[list[Detection], np.ndarray]:
    """Align faces to their own mean, which sharpens as they move. Gives them, and their features there."""
    faces = [patch.rough for patch in around]
    for _ in range(ROUNDS):
        features = features_at(around, faces)
        faces, _ = moved(Registration(template_of(features)), features, faces)
        faces = _without_drift(faces, [patch.rough for patch in around])
    return faces, features_at(around, faces)


def template_of(features: np.ndarray) -> np.ndarray:
    """The mean of some aligned faces and their mirror images, as a grid."""
    mean = features.mean(axis=0, dtype=np.float32)
    return ((mean + mean[VIEW.mirror()]) / 2).reshape(VIEW.shape)


def _without_drift(faces: list[Detection], rough: list[Detection]) -> list[Detection]:
    """A set can grow or slide as a whole, so it is held to where the detector puts the eyes on average."""
    pairs = list(zip(faces, rough, strict=True))
    growth = float(np.median([abs(face.span / start.span) for face, start in pairs]))
    drop = float(np.median([((face.middle - start.middle) / start.span).imag for face, start in pairs]))
    return [
        face._replace(middle=face.middle - 1j * drop * face.span / growth, span=face.span / growth) for face in faces
    ]


@cache
def _similarity_fit() -> np.ndarray:
    """(2, cells): weighted least squares for the b and a of flow ≈ b + a·z, with z in eye spans from the eyes."""
    height, width = VIEW.size
    y, x = (np.array(VIEW.centres(length)) + 0.5 for length in VIEW.size)
    places = ((x - width / 2) + 1j * (y[:, None] - VIEW.eye_level * height)).ravel() / (VIEW.eye_span * width)
    roots = np.exp(-(np.abs(places - FOCUS) ** 2) / (4 * FOCUS_SD**2))
    return np.linalg.pinv(np.column_stack([roots, roots * places])) * roots
