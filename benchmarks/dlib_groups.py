"""dlib's own way to group faces: python dlib_groups.py FOLDER. It prints the groups of paths for each cut, as JSON.

It needs dlib and face_recognition_models, and nothing of gaborflow. The face nearest a picture's middle is described
by dlib's ResNet, and Chinese whispers joins the descriptors that are nearer than the cut. dlib's example uses 0.5.
"""

import json
import sys
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import dlib
import numpy as np
from PIL import Image

CUTS = (0.4, 0.45, 0.5, 0.55, 0.6)


def main(folder: Path) -> None:
    models = Path(find_spec("face_recognition_models").origin).with_name("models")
    detect = dlib.get_frontal_face_detector()
    landmarks = dlib.shape_predictor(str(models / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(str(models / "dlib_face_recognition_resnet_model_v1.dat"))
    paths, descriptors = sorted(folder.iterdir()), []
    for path in paths:
        picture = np.array(Image.open(path).convert("RGB"))
        whole = dlib.rectangle(0, 0, picture.shape[1] - 1, picture.shape[0] - 1)
        boxes = detect(picture) or detect(picture, 1) or [whole]
        box = min(boxes, key=lambda box: dlib.length(box.center() - whole.center()))
        descriptors.append(network.compute_face_descriptor(picture, landmarks(picture, box)))
    results = {}
    for cut in CUTS:
        groups = defaultdict(list)
        for path, number in zip(paths, dlib.chinese_whispers_clustering(descriptors, cut), strict=True):
            groups[number].append(str(path))
        results[cut] = list(groups.values())
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
