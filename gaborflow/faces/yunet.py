"""YuNet (Wu, Peng and Yu, 2023), a small neural detector, on OpenCV's runtime. Its weights are MIT-licensed."""

import hashlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from gaborflow.errors import GaborflowError, InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import Detection, smallest_face

HUB_PATH = "opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
MAX_BYTES = 64 * 2**20
SMALLEST, LARGEST = 19, 280  # the faces that the network sees well, in pixels a side
LIKELY, DOUBTFUL, CLEAR = 0.6, 0.3, 0.85  # its scores
SCORE = 14  # where one is in its row

_opened = threading.local()  # a network holds its input, so each thread has its own
_opening = threading.Lock()  # OpenCV's log level is the whole process's


@dataclass(frozen=True)
class YuNet:
    """It also finds faces that are turned, tilted or partly hidden."""

    weights: bytes  # an ONNX file

    name = "yunet"
    least_likeness = 0.1  # a profile is a face too

    @classmethod
    def from_file(cls, path: str) -> "YuNet":
        try:
            with open(path, "rb") as file:
                detector = cls(file.read(MAX_BYTES))
            detector.run(np.zeros((32, 32, 3), np.uint8))
        except (OSError, InputError) as error:
            raise InputError(f"cannot use the detector {path}: {getattr(error, 'strerror', error)}") from None
        return detector

    @classmethod
    def from_hub(cls) -> "YuNet":
        """From its makers' page on Hugging Face, whose HF_ENDPOINT and HF_HUB_OFFLINE settings apply."""
        import httpx

        url = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co').rstrip('/')}/{HUB_PATH}"
        advice = "give its file as --detector FILE.onnx, or use --detector cascade"
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
            raise GaborflowError(f"YuNet is not fetched while HF_HUB_OFFLINE is set: {advice}")
        try:
            weights = httpx.get(url, follow_redirects=True, timeout=5).raise_for_status().content
        except httpx.HTTPError as error:
            raise GaborflowError(f"cannot fetch YuNet ({str(error).splitlines()[:1]}): {advice}") from None
        if hashlib.sha256(weights).hexdigest() != SHA256:
            raise GaborflowError(f"the hub's YuNet does not have the expected checksum: {advice}")
        return cls(weights)

    def looks(self, picture: OpenPicture) -> Iterator[list[Detection]]:
        found = list(self._at_each_scale(picture))
        yield [detection_of(row, scale) for row, scale in found if row[SCORE] >= LIKELY]
        yield [detection_of(row, scale) for row, scale in found]

    def _at_each_scale(self, picture: OpenPicture) -> Iterator[tuple[np.ndarray, float]]:
        """The network's rows, each with the scale of the picture that it was found in."""
        scale = SMALLEST / smallest_face(picture.size)
        image = Image.fromarray(picture.colour(shrink=1 / scale).values)
        while True:
            size = tuple(max(1, round(length * scale)) for length in picture.size[::-1])
            image = image.resize(size, Image.Resampling.BILINEAR)  # type: ignore[arg-type]
            yield from ((row, scale) for row in self.run(np.asarray(image)))
            if min(size) <= LARGEST:
                return
            scale /= 6

    def run(self, rgb: np.ndarray) -> np.ndarray:
        """A row for each face: its box, five points (the eyes, the nose, the mouth's corners), and its score."""
        import cv2

        try:
            network = self._network()
            network.setInputSize(rgb.shape[1::-1])
            rows = network.detect(np.ascontiguousarray(rgb[..., ::-1]))[1]
        except cv2.error:
            raise InputError("it is not a YuNet model that OpenCV can run") from None
        return np.empty((0, 15)) if rows is None else rows

    def _network(self) -> Any:
        import cv2

        if getattr(_opened, "weights", None) != self.weights:
            logging = cv2.utils.logging  # type: ignore[attr-defined]
            buffers = np.frombuffer(self.weights, np.uint8), np.empty(0, np.uint8)
            with _opening:
                level = logging.setLogLevel(logging.LOG_LEVEL_SILENT)  # it would print advice meant for its developers
                try:
                    _opened.network = cv2.FaceDetectorYN.create("onnx", *buffers, (32, 32), DOUBTFUL)
                finally:
                    logging.setLogLevel(level)
            _opened.weights = self.weights
        return _opened.network


def detection_of(row: np.ndarray, scale: float) -> Detection:
    """The eyes' span shrinks as a head turns, so the way from the eyes to the mouth has a say in it too."""
    left, right, _, *corners = (row[4:14:2] + 1j * row[5:14:2]).astype(complex) / scale
    middle, mouth = (left + right) / 2, sum(corners) / 2
    span = (right - left + 2 * (mouth - middle) / 1j) / 3
    confidence = np.clip((row[SCORE] - LIKELY) / (CLEAR - LIKELY), 0, 1)
    return Detection(complex(middle), complex(span), float(confidence))
