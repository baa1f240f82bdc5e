"""The cascade's scan, against its file read one window and one test at a time."""

from xml.etree import ElementTree

import numpy as np
import skimage.data
from PIL import Image

from gaborflow.faces.cascade import NEAR_MISS, PROMISING, WINDOW, _windows

ROOT = ElementTree.parse(skimage.data.lbp_frontal_face_cascade_filename())
CELLS = [[int(value) for value in rect.text.split()] for rect in ROOT.iter("rect")]
CLOCKWISE = ([0, 0, 0, 1, 2, 2, 2, 1], [0, 1, 2, 2, 2, 1, 0, 0])


def vote(test, window):
    _, _, cell, *subset = map(int, test.findtext("internalNodes").split())
    x, y, width, height = CELLS[cell]
    sums = window[y : y + 3 * height, x : x + 3 * width].reshape(3, height, 3, width).sum(axis=(1, 3))
    pattern = int(np.packbits(sums[CLOCKWISE] >= sums[1, 1]).item())
    inside, outside = map(float, test.findtext("leafValues").split())
    return inside if subset[pattern // 32] >> pattern % 32 & 1 else outside


def stages_passed(window):
    """OpenCV lowers each threshold by 1e-5."""
    stages = ROOT.findall(".//stages/_")
    for number, stage in enumerate(stages):
        if (
            sum(vote(test, window) for test in stage.find("weakClassifiers"))
            < float(stage.findtext("stageThreshold")) - 1e-5
        ):
            return number
    return len(stages)


def test_the_windows_are_those_that_pass_the_stages_on_or_beside_a_promising_even_one():
    face = Image.fromarray(skimage.data.astronaut()).convert("L").crop((160, 50, 290, 190)).resize((33, 35))
    grey = np.tile(face, (1, 4))  # wider than a vector of windows, and its sum overflows 16 bits
    windows = np.lib.stride_tricks.sliding_window_view(grey, (WINDOW, WINDOW))
    passed = np.array([[stages_passed(window) for window in row] for row in windows])
    tried = np.zeros(passed.shape, bool)
    for y, x in 2 * np.argwhere(passed[::2, ::2] >= PROMISING):
        tried[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = True
    expected = {(x + 12, y + 12, passed[y, x]) for y, x in np.argwhere(tried & (passed >= NEAR_MISS))}
    assert len(expected) > 10
    assert {(x, y, stages) for x, y, _, stages in _windows(grey, [WINDOW])} == expected
