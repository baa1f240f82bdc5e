"""Where the faces in a source's photographs are, kept from run to run with the finder that found them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gaborflow.faces.alignment import template_of
from gaborflow.faces.detection import Detection, Detector
from gaborflow.faces.finder import FaceFinder
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.face_table import face_key
from gaborflow_storage.workspace.cache import recall, remember

VERSION = 1  # of detection and alignment: raise it whenever their output changes


def stage_name(source_url: str, detector: str) -> str:
    return "faces-" + key_of(VERSION, source_url, detector)


@dataclass
class FoundFaces:
    """The dictionaries are by the digest of a photograph's bytes."""

    detector: Detector
    samples: dict[str, np.ndarray]  # the features whose mean is the template
    alignment: str  # names the finder as it first was. Features of faces that it aligned are stored under it
    offered: int  # how many photographs there were to take samples from
    faces: dict[str, list[Detection]] = field(default_factory=dict)
    choices: dict[str, list[int]] = field(
        default_factory=dict
    )  # by a key of one person's photographs: their face in each

    @classmethod
    def start(cls, detector: Detector, samples: dict[str, np.ndarray], offered: int) -> "FoundFaces":
        finder = FaceFinder(detector, template_of(np.stack(list(samples.values()))))
        return cls(detector, samples, key_of(VERSION, detector.name, finder.arrays), offered)

    @cached_property
    def finder(self) -> FaceFinder:
        return FaceFinder(self.detector, template_of(np.stack(list(self.samples.values()))))

    @classmethod
    def recall(cls, url: str) -> "FoundFaces | None":
        if not (stored := recall(url)):
            return None
        meta, arrays = stored
        faces = defaultdict(list, {digest: [] for digest in arrays["searched"].astype(str).tolist()})
        columns = (arrays[name].tolist() for name in ("middle", "span", "confidence"))
        for digest, *detection in zip(arrays["digest"].astype(str).tolist(), *columns, strict=True):
            faces[digest].append(Detection(*detection))
        samples = dict(zip(meta["samples"], arrays["samples"], strict=True))
        detector = FaceFinder.stored(meta["detector"], arrays).detector
        return cls(detector, samples, meta["alignment"], meta["offered"], dict(faces), meta["choices"])

    def remember(self, url: str) -> None:
        meta = {
            "detector": self.detector.name,
            "samples": list(self.samples),
            "alignment": self.alignment,
            "offered": self.offered,
            "choices": self.choices,
        }
        found = [face for faces in self.faces.values() for face in faces]
        arrays = {
            "samples": np.stack(list(self.samples.values())),
            "searched": np.array(list(self.faces), "S32"),
            "digest": np.array([digest for digest, faces in self.faces.items() for _ in faces], "S32"),
            "middle": np.array([face.middle for face in found], complex),
            "span": np.array([face.span for face in found], complex),
            "confidence": np.array([face.confidence for face in found], float),
        }
        remember(url, meta, arrays | self.finder.arrays)

    def keeping(self, keys: Collection[str]) -> "FoundFaces | None":
        """With nothing of any photograph but those that these faces are in, unless that leaves no template."""
        faces = {
            digest: found
            for digest, found in self.faces.items()
            if any(face_key(digest, number) in keys for number in range(len(found)))
        }
        samples = {digest: sample for digest, sample in self.samples.items() if digest in faces}
        return FoundFaces(self.detector, samples, self.alignment, self.offered, faces) if samples else None
