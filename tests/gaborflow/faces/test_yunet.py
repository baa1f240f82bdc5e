"""YuNet's loading and decoding. The network itself runs only where its file is given, or the hub can be reached."""

import hashlib
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import skimage.data

import gaborflow
from gaborflow import GaborflowError, InputError
from gaborflow.faces import yunet
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.selection import detector_named


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub on loopback. Gives the path at which it serves the weights."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    (file := tmp_path / yunet.HUB_PATH).parent.mkdir(parents=True)
    yield file
    server.shutdown()
    server.server_close()


def test_the_hubs_file_is_taken_only_with_the_pinned_checksum(hub, monkeypatch):
    hub.write_bytes(b"other weights")
    with pytest.raises(GaborflowError, match="checksum"):
        detector_named("yunet")
    assert detector_named("auto").name == "cascade"
    monkeypatch.setattr(yunet, "SHA256", hashlib.sha256(b"other weights").hexdigest())
    assert detector_named("auto").weights == b"other weights"


def test_without_the_hub_auto_takes_the_cascade_and_yunet_says_what_to_do(hub):
    assert detector_named("auto").name == "cascade"
    with pytest.raises(GaborflowError, match=r"--detector FILE\.onnx"):
        detector_named("yunet")


def test_a_file_that_is_no_network_is_refused(tmp_path):
    (file := tmp_path / "notes.onnx").write_text("not a network")
    with pytest.raises(InputError, match="not a YuNet model"):
        detector_named(str(file))


def test_a_row_of_the_network_becomes_eyes_in_the_pictures_own_pixels():
    row = np.array([5, 5, 30, 40, 10, 20, 20, 20, 15, 25, 11, 30, 19, 30, 0.9], np.float32)
    face = yunet.detection_of(row, scale=0.5)
    assert (face.eyes, face.confidence) == ((19.5, 39.5, 39.5, 39.5), 1)


def test_the_real_network_finds_faces_and_travels_in_the_model(data, tmp_path):
    if not (file := os.environ.get("GABORFLOW_TEST_YUNET")):
        pytest.skip("GABORFLOW_TEST_YUNET is not set: see docs/development.md")
    (face,) = next(detector_named(file).looks(OpenPicture(skimage.data.astronaut())))[:1]
    assert abs(face.middle - (225 + 102j)) < 10
    paths = sorted(data.glob("photos/known/A*/*_000[1-4].jpg"))
    gaborflow.fit(paths, [path.parent.name for path in paths], detector=file).save(tmp_path / "model")
    model = gaborflow.Model.load(tmp_path / "model")
    assert model.finder.detector.name == "yunet"
    assert len(model.identify(data / "photos/groups/2008_002470.jpg")) >= 6
