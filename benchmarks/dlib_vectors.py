"""dlib's detector and ResNet on the pictures that a JSON list names. Run it with a Python that has dlib.

--upsample doubles each picture for the detector, as face_recognition does. --crops takes each picture as one face.
"""

import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import dlib
import numpy as np
from PIL import Image

models = Path(find_spec("face_recognition_models").origin).with_name("models")
detect = dlib.get_frontal_face_detector()
landmarks = dlib.shape_predictor(str(models / "shape_predictor_5_face_landmarks.dat"))
network = dlib.face_recognition_model_v1(str(models / "dlib_face_recognition_resnet_model_v1.dat"))

vectors, seconds = [], []
for path in json.loads(Path(sys.argv[1]).read_text()):
    start = time.perf_counter()
    image = np.asarray(Image.open(path).convert("RGB"))
    whole = dlib.rectangle(0, 0, image.shape[1] - 1, image.shape[0] - 1)
    boxes = [whole] if "--crops" in sys.argv else detect(image, int("--upsample" in sys.argv))
    box = min(boxes, key=lambda box: dlib.length(box.center() - whole.center()), default=None)
    vectors.append(
        [np.nan] * 128 if box is None else list(network.compute_face_descriptor(image, landmarks(image, box)))
    )
    seconds.append(time.perf_counter() - start)
print(json.dumps({"vectors": vectors, "seconds": seconds}))
