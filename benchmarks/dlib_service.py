"""gaborflow's server around dlib's HOG detector and ResNet, for service.py. It runs in a Python that has dlib.

python benchmarks/dlib_service.py FOLDER UPSAMPLING
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import dlib
import numpy as np

from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import Box
from gaborflow.faces.finder import NO_FACE
from gaborflow.model import STRANGER, Identity, Match
from gaborflow_flows.jobs import Job
from gaborflow_flows.service.server import run_server


class DlibModel:
    """As much of a `Model` as POST /identify uses. Its gallery is each person's first image, to start quickly."""

    threshold = 0.6

    def __init__(self, folder: Path, upsampling: int) -> None:
        weights = Path(find_spec("face_recognition_models").origin).with_name("models")
        self.detector, self.upsampling = dlib.get_frontal_face_detector(), upsampling
        self.landmarks = dlib.shape_predictor(str(weights / "shape_predictor_5_face_landmarks.dat"))
        self.network = dlib.face_recognition_model_v1(str(weights / "dlib_face_recognition_resnet_model_v1.dat"))
        seen = {person.name: self.look(OpenPicture(min(person.iterdir()))) for person in folder.iterdir()}
        self.labels = [label for label, faces in seen.items() if faces]
        self.gallery = np.array([seen[label][0][1] for label in self.labels])

    def look(self, picture: OpenPicture, eyes: None = None) -> list[tuple[Box, np.ndarray]]:
        """Each face's box and embedding, the largest first."""
        pixels, faces = np.array(picture.colour().values), []
        for found in sorted(self.detector(pixels, self.upsampling), key=lambda found: -found.area()):
            embedding = self.network.compute_face_descriptor(pixels, self.landmarks(pixels, found))
            faces.append((Box(found.left(), found.top(), found.width(), found.height()), np.array(embedding)))
        return faces

    def identify_seen(self, pictures: list[list[tuple[Box, np.ndarray]]], top: int) -> list[list[Identity]]:
        return [[self._name(*face, top) for face in faces] or [Identity(None, [], NO_FACE)] for faces in pictures]

    def identify(self, picture: np.ndarray) -> list[Identity]:
        return self.identify_seen([self.look(OpenPicture(picture))], top=3)[0]

    def _name(self, box: Box, embedding: np.ndarray, top: int) -> Identity:
        distances = np.linalg.norm(self.gallery - embedding, axis=1)
        matches = [Match(self.labels[row], float(distances[row])) for row in distances.argsort()[:top]]
        if matches[0].distance > self.threshold:
            return Identity(None, matches, STRANGER, box)
        return Identity(matches[0].label, matches, None, box)


if __name__ == "__main__":
    served = SimpleNamespace(model=DlibModel(Path(sys.argv[1]), int(sys.argv[2])), record=SimpleNamespace(name="dlib"))
    run_server(Job(), SimpleNamespace(served=served, current=lambda since=None: served), "127.0.0.1", 0)
