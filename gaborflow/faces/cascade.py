"""The frontal-face cascade of local binary patterns that comes with scikit-image (Liao and others, 2007).

The stages are scikit-image's file. The scan is done here, since it must also say how far each window got:
that ranks the faces, and gives a second chance to one that narrowly failed.
"""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.depth import eight_bits
from gaborflow.faces.detection import Detection, smallest_face
from gaborflow.numerics.simd import compiled, inlined

WINDOW = 24  # pixels a side
SCALES_AN_OCTAVE = 6
STAGES, NEAR_MISS, PROMISING = 20, 12, 7  # the stages that a window may pass, and that make it worth a look
EYE_LEVEL, EYE_SPAN = -0.114, 0.386  # where the eyes lie from a window's centre, in its sides
CLEAR, LIKELY, DOUBTFUL = 12.0, 2.0, 0.06  # a face's votes, in whole passes
ROLL = 22  # degrees, by which a second look turns the picture each way
MOST_FACES = 200


@dataclass(frozen=True)
class Cascade:
    """It needs no download, and finds faces that look towards the camera."""

    name = "cascade"
    least_likeness = 0.3

    def detect(self, picture: OpenPicture, thorough: bool = False) -> list[Detection]:
        smallest = smallest_face(picture.size)
        values, scale = picture.grey(shrink=smallest / WINDOW)
        grey, found = Image.fromarray(eight_bits(np.nan_to_num(values))), []
        middle = complex(*grey.size) / 2
        for degrees in (0, ROLL, -ROLL) if thorough else (0,):
            turn = np.exp(1j * np.radians(degrees))
            windows = _windows(grey.rotate(degrees, Image.Resampling.BILINEAR), max(smallest * scale, WINDOW))
            for centre, side, votes in _grouped(windows, fewest=DOUBTFUL if thorough else LIKELY):
                eyes = middle + (centre + 1j * EYE_LEVEL * side - middle) * turn
                found.append(Detection(eyes / scale, EYE_SPAN * side * turn / scale, min(votes / CLEAR, 1)))
        return found


class _Stages(NamedTuple):
    ends: np.ndarray  # (stages,) where each stage's tests end
    thresholds: np.ndarray  # (stages,)
    cells: np.ndarray  # (tests, 4) x, y, width and height of the first of a test's 3 × 3 cells
    votes: np.ndarray  # (tests, 256) for each pattern


@cache
def _stages() -> _Stages:
    path = Path(find_spec("skimage").origin).with_name("data")  # type: ignore[union-attr, arg-type]
    root = ElementTree.parse(path / "lbpcascade_frontalface_opencv.xml")  # importing skimage.data would take longer

    def numbers(tag: str) -> np.ndarray:
        return np.array([(node.text or "").split() for node in root.iter(tag)], float)

    nodes, leaves = numbers("internalNodes").astype(np.int64), numbers("leafValues")
    patterns = np.arange(256)
    in_subset = nodes[:, 3 + patterns // 32] >> patterns % 32 & 1
    return _Stages(
        ends=np.cumsum([len(stage) for stage in root.iter("weakClassifiers")]),
        thresholds=numbers("stageThreshold")[:, 0].astype(np.float32),
        cells=numbers("rect").astype(np.int64)[nodes[:, 2]],
        votes=np.where(in_subset, leaves[:, :1], leaves[:, 1:]).astype(np.float32),
    )


def _windows(grey: Image.Image, smallest: float) -> np.ndarray:
    """(n, 4): the centre's x and y, the side, and the stages passed, of each window that came near to a face."""
    found, larger = [np.empty((0, 4))], grey
    for step in count():
        side = smallest * 2 ** (step / SCALES_AN_OCTAVE)
        if side > min(grey.size):
            break
        size = (round(grey.width * WINDOW / side), round(grey.height * WINDOW / side))
        level = larger.resize(size, Image.Resampling.BILINEAR)
        if step % SCALES_AN_OCTAVE == 0:
            larger = level
        passed = _scan(np.array(level), _stages())
        y, x = np.divmod(np.flatnonzero(passed >= NEAR_MISS), passed.shape[1])
        centres = (np.column_stack([x, y]) + WINDOW / 2) * np.divide(grey.size, size)
        found.append(np.column_stack([centres, np.full(len(x), side), passed[y, x]]))
    return np.concatenate(found)


def _grouped(windows: np.ndarray, fewest: float) -> list[tuple[complex, float, float]]:
    """The centre, side and votes of each cluster of windows. Each stage that a window missed halves its vote."""
    centres, sides, votes = windows[:, 0] + 1j * windows[:, 1], windows[:, 2], 2 ** (windows[:, 3] - STAGES)
    groups, free = [], np.ones(len(windows), bool)
    for seed in np.argsort(-votes, kind="stable"):
        if votes[seed] < fewest / 8:
            break
        if not free[seed]:
            continue
        centre, side = centres[seed], sides[seed]
        for _ in range(2):  # move to the middle of the cluster
            near = free & (np.abs(centres - centre) < 0.25 * side) & (np.abs(np.log(sides / side)) < 0.4)
            weights = votes[near] / votes[near].sum()
            centre, side = weights @ centres[near], weights @ sides[near]
        free &= ~near
        if votes[near].sum() >= fewest:
            groups.append((complex(centre), float(side), float(votes[near].sum())))
    return sorted(groups, key=lambda group: -group[2])[:MOST_FACES]


@compiled
def _scan(image: np.ndarray, stages: _Stages) -> np.ndarray:
    """The stages that each window passes. Every other row and column is tried, and all around a promising window."""
    height, width = image.shape
    sums = np.zeros((height + 1) * (width + 1), np.int32)  # the integral image
    for y in range(height):
        row = 0
        for x in range(width):
            row += image[y, x]
            sums[(y + 1) * (width + 1) + x + 1] = sums[y * (width + 1) + x + 1] + row
    corners = np.empty((len(stages.cells), 16), np.uint32)
    for test, (x, y, across, down) in enumerate(stages.cells):
        for n in range(16):
            corners[test, n] = (y + n // 4 * down) * (width + 1) + x + n % 4 * across
    passed = np.full((height - WINDOW + 1, width - WINDOW + 1), -1, np.int8)
    cascade = (corners, stages.ends, stages.thresholds, stages.votes)
    for y in range(0, passed.shape[0], 2):
        for x in range(0, passed.shape[1], 2):
            passed[y, x] = _passes(sums, np.uint32(y * (width + 1) + x), cascade)
            if passed[y, x] < PROMISING:
                continue
            for v in range(max(y - 1, 0), min(y + 2, passed.shape[0])):
                for u in range(max(x - 1, 0), min(x + 2, passed.shape[1])):
                    if passed[v, u] < 0:
                        passed[v, u] = _passes(sums, np.uint32(v * (width + 1) + u), cascade)
    return passed


@inlined
def _passes(sums: np.ndarray, at: np.uint32, cascade: tuple) -> int:
    """How many stages the window passes whose corner is `at` in the integral image."""
    (corners, ends, thresholds, votes), first = cascade, 0
    for stage in range(len(ends)):
        total = np.float32(0)
        for test in range(first, ends[stage]):
            centre, pattern = _cell(sums, at, corners, test, 5), 0
            for corner in (0, 1, 2, 6, 10, 9, 8, 4):  # clockwise from the top left
                pattern = 2 * pattern + (_cell(sums, at, corners, test, corner) >= centre)
            total += votes[np.uint32(test), np.uint32(pattern)]
        if total < thresholds[stage]:
            return stage
        first = ends[stage]
    return len(ends)


@inlined
def _cell(sums: np.ndarray, at: np.uint32, corners: np.ndarray, test: int, corner: int) -> int:
    """The sum of the pixels in the cell whose top left is one of the test's 4 × 4 corners."""
    row = np.uint32(test)
    top = sums[at + corners[row, corner + 1]] - sums[at + corners[row, corner]]
    return sums[at + corners[row, corner + 5]] - sums[at + corners[row, corner + 4]] - top
