"""From a photograph to its aligned faces: detect, align, and keep what then looks like a face."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces import alignment
from gaborflow.faces.cascade import Cascade
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import LARGEST_CROP, Detection, Detector
from gaborflow.faces.yunet import YuNet
from gaborflow.features.registration import Registration

NO_FACE = "no face was found"
DOUBTFUL_LIKENESS = 0.43  # to the mean face, that a detection of no confidence must reach
PLAIN_LIKENESS = 0.42  # without a face that reaches it, a picture gets a second look
ALLOWANCES = (0.17, 0.08, 0)  # after each round of alignment, what the later ones can still add to that likeness
SETTLED = 0.04  # after a move of fewer eye spans, the next would be under a hundredth of one
MOST_DOUBTFUL = 12
# Where the eyes usually are when one face is the subject: their level, and their span over the shorter side.
USUAL_EYES = (
    (0.27, 0.52),  # a tight crop
    (0.33, 0.42),  # a face
    (0.44, 0.38),  # a head
    (0.42, 0.26),  # a passport's portrait
    (0.44, 0.18),  # head and shoulders
)

Found = tuple[Detection, float]
"""An aligned face, and its likeness to the mean face."""


@dataclass(frozen=True)
class FaceFinder:
    detector: Detector
    template: np.ndarray  # the mean face, in the alignment's features

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """All that a file needs to hold of it, beside the detector's name."""
        weights = self.detector.weights if isinstance(self.detector, YuNet) else b""
        return {"finder/template": self.template, "finder/weights": np.frombuffer(weights, np.uint8)}

    @classmethod
    def stored(cls, detector: str, arrays: Mapping[str, np.ndarray]) -> "FaceFinder":
        template = arrays["finder/template"].reshape(alignment.VIEW.shape)
        return cls({"cascade": Cascade(), "yunet": YuNet(arrays["finder/weights"].tobytes())}[detector], template)  # type: ignore[arg-type]

    @cached_property
    def registration(self) -> Registration:
        return Registration(self.template)

    def find(self, picture: OpenPicture) -> list[Detection]:
        """Every face, the most prominent first. A group, or a picture with no plain face, gets a closer look."""
        looks = self.detector.looks(picture)
        likely = sorted(next(looks), key=lambda face: -face.confidence)
        surest = [face for n, face in enumerate(likely) if not any(map(face.overlaps, likely[:n]))]
        faces = self._added(picture, [], surest)  # most other boxes lie on these, and then need no aligning
        faces = self._added(picture, faces, [face for face in likely if face not in surest])
        if len(faces) > 1 or not any(likeness >= PLAIN_LIKENESS for _, likeness in faces):
            doubtful = sorted(next(looks), key=lambda face: -face.confidence * face.side**2)
            del doubtful[MOST_DOUBTFUL * max(1, len(faces)) :]
            faces = self._added(picture, faces, doubtful + _usual_places(picture.size))
        return sorted((face for face, _ in faces), key=lambda face: -face.prominence(picture.size))

    def _added(self, picture: OpenPicture, faces: list[Found], rough: Sequence[Detection]) -> list[Found]:
        """With those of `rough` that are faces too. None is tried where there is a plain face already."""
        plain = [face for face, likeness in faces if likeness >= PLAIN_LIKENESS]
        new = [face for face in rough if not any(map(face.overlaps, plain)) and _fits(face, picture.size)]
        return _distinct(faces + self._confirmed(picture, new))

    def _confirmed(self, picture: OpenPicture, rough: Sequence[Detection]) -> list[Found]:
        """Those that are faces, aligned."""
        around, faces, found = alignment.patches(picture, rough), list(rough), []
        for allowance in ALLOWANCES:
            if not faces:
                break
            moved, likeness = alignment.moved(self.registration, alignment.features_at(around, faces), faces)
            going = []
            for n, face in enumerate(moved):
                margin = likeness[n] - self._least_likeness(face)
                if margin >= 0 and (not allowance or _has_settled(faces[n], face)):
                    found.append((face, likeness[n]))
                elif margin + allowance >= 0:
                    going.append(n)
            around, faces = [around[n] for n in going], [moved[n] for n in going]
        return [(face, like) for face, like in found if _fits(face, picture.size)]

    def _least_likeness(self, face: Detection) -> float:
        return DOUBTFUL_LIKENESS + face.confidence * (self.detector.least_likeness - DOUBTFUL_LIKENESS)


def _has_settled(before: Detection, after: Detection) -> bool:
    return abs(after.middle - before.middle) + abs(after.span - before.span) < SETTLED * abs(before.span)


def _distinct(faces: list[Found]) -> list[Found]:
    """Of those that overlap, the one that is most like a face."""
    kept: list[Found] = []
    for face, likeness in sorted(faces, key=lambda found: -found[1]):
        if not any(face.overlaps(other) for other, _ in kept):
            kept.append((face, likeness))
    return kept


def _usual_places(size: tuple[int, int]) -> list[Detection]:
    """Worth trying whatever the detector says: it cannot see a face that fills its picture."""
    height, width = size
    confidence = float(max(size) <= LARGEST_CROP)
    return [Detection(complex(width / 2, level * height), span * min(size), confidence) for level, span in USUAL_EYES]


def _fits(face: Detection, size: tuple[int, int]) -> bool:
    try:
        face.eyes.check(size)
    except InputError:
        return False
    return True
