"""The frontal-face cascade of local binary patterns that comes with scikit-image (Liao and others, 2007).

The stages are scikit-image's file. The scan is done here, since it must also say how far each window got:
that ranks the faces, and gives a second chance to one that narrowly failed.
"""

import cmath
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.depth import eight_bits
from gaborflow.faces.detection import Detection, smallest_face
from gaborflow.faces.resampling import LINEAR, fill_outside, resized, triangle, warped, with_margins
from gaborflow.numerics.once import once
from gaborflow.numerics.simd import (
    WORDS,
    add_words,
    and_words,
    any_word,
    at_least,
    compiled,
    in_set,
    inlined,
    load_words,
    or_words,
    repeat_word,
    store_words,
    sub_words,
    word_numbers,
)

WINDOW = 24  # pixels a side
SCALES_AN_OCTAVE, SMALLEST_SCALES = 6, 3
PORTRAIT = 0.3  # of a picture's longer side, that a face must span for the picture to be of it
STAGES, NEAR_MISS, PROMISING = 20, 12, 7  # the stages that a window may pass, and that make it worth a look
EYE_LEVEL, EYE_SPAN = -0.114, 0.386  # where the eyes lie from a window's centre, in its sides
CLEAR, LIKELY, DOUBTFUL = 12.0, 2.0, 0.06  # a face's votes, in whole passes
ROLL = 22  # degrees, by which a second look turns the picture each way
MOST_FACES = 200
VOTE = 1500  # a test's vote of 1 as an integer: a stage's ten tests, each from −1 to 1, must fit in 16 bits

_Group = tuple[complex, float, float]
"""The centre, side and votes of a cluster of windows."""


@dataclass(frozen=True)
class Cascade:
    """It needs no download, and finds faces that look towards the camera."""

    name = "cascade"
    least_likeness = 0.3

    def looks(self, picture: OpenPicture) -> Iterator[list[Detection]]:
        """The closer look also tries the picture turned each way."""
        smallest = smallest_face(picture.size)
        values, scale = picture.grey(shrink=smallest / WINDOW)
        grey = eight_bits(np.nan_to_num(values))
        middle, sides = complex(*grey.shape[::-1]) / 2, _sides(max(smallest * scale, WINDOW), min(grey.shape))
        upright = _Scan(grey, sides)

        def placed(groups: list[_Group], turn: complex = 1) -> list[Detection]:
            found = []
            for centre, side, votes in groups:
                eyes = middle + (centre + 1j * EYE_LEVEL * side - middle) * turn
                found.append(Detection(eyes / scale, EYE_SPAN * side * turn / scale, min(votes / CLEAR, 1)))
            return found

        yield placed(upright.likely())
        doubtful = placed(upright.doubtful())
        for degrees in (ROLL, -ROLL):
            turn = cmath.rect(1, math.radians(degrees))
            doubtful += placed(_Scan(_turned(grey, middle, turn), sides).doubtful(), turn)
        yield doubtful


@dataclass(frozen=True)
class _Scan:
    """One picture's windows, of which none is tried twice."""

    grey: np.ndarray
    sides: list[float]

    def likely(self) -> list[_Group]:
        """The smallest windows are half of the work, so a portrait does without them."""
        faces = _grouped(self._larger, LIKELY)
        if any(votes >= CLEAR and side >= PORTRAIT * max(self.grey.shape) for _, side, votes in faces):
            return faces
        return _grouped(self._all, LIKELY)

    def doubtful(self) -> list[_Group]:
        return _grouped(self._all, DOUBTFUL)

    @once
    def _larger(self) -> np.ndarray:
        return _windows(self.grey, self.sides[SMALLEST_SCALES:])

    @once
    def _all(self) -> np.ndarray:
        return np.vstack([_windows(self.grey, self.sides[:SMALLEST_SCALES]), self._larger])


def _turned(grey: np.ndarray, middle: complex, turn: complex) -> np.ndarray:
    """The picture in which point z shows middle + (z − middle) · turn, with black corners."""
    turned = warped(with_margins(grey), middle - middle * turn, turn, *grey.shape, LINEAR)
    fill_outside(turned, middle - middle * turn, turn, *grey.shape, 0.0)
    return turned


class _Stages(NamedTuple):
    ends: np.ndarray  # (stages,) where each stage's tests end
    thresholds: np.ndarray  # (stages,) for the sum of the gains
    cells: np.ndarray  # (tests, 4) x, y, width and height of the first of a test's 3 × 3 cells
    subsets: np.ndarray  # (tests, WORDS) a bit for each of the 256 patterns
    gains: np.ndarray  # (tests,) what a pattern in the subset adds to the vote


@cache
def _stages() -> _Stages:
    path = Path(find_spec("skimage").origin).with_name("data")  # type: ignore[union-attr, arg-type]
    root = ElementTree.parse(path / "lbpcascade_frontalface_opencv.xml")  # importing skimage.data would take longer

    def numbers(tag: str) -> np.ndarray:
        return np.array([(node.text or "").split() for node in root.iter(tag)], float)

    nodes, leaves = numbers("internalNodes").astype(np.int64), numbers("leafValues")
    ends = np.cumsum([len(stage) for stage in root.iter("weakClassifiers")])
    patterns, subsets = np.arange(256), np.zeros((len(nodes), WORDS), np.int16)
    in_subset = nodes[:, 3 + patterns // 32] >> patterns % 32 & 1
    subsets[:, :16] = np.packbits(in_subset.ravel()).view(">i2").reshape(-1, 16)
    least_votes = np.add.reduceat(leaves[:, 1], [0, *ends[:-1]])
    rounding = np.diff(ends, prepend=0) / 2  # a threshold is a sum that faces reach exactly, so they get the doubt
    return _Stages(
        ends=ends,
        thresholds=np.floor(VOTE * (numbers("stageThreshold")[:, 0] - least_votes) - rounding).astype(np.int64),
        cells=numbers("rect").astype(np.int64)[nodes[:, 2]],
        subsets=subsets,
        gains=np.rint(VOTE * (leaves[:, 0] - leaves[:, 1])).astype(np.int64),
    )


def _sides(smallest: float, largest: int) -> list[float]:
    """Of the windows to try, ascending."""
    steps = math.floor(SCALES_AN_OCTAVE * math.log2(largest / smallest)) + 1
    return [smallest * 2 ** (step / SCALES_AN_OCTAVE) for step in range(steps)]


def _windows(grey: np.ndarray, sides: list[float]) -> np.ndarray:
    """(n, 4): the centre's x and y, the side, and the stages passed, of each window that came near to a face."""
    (height, width), found, larger = grey.shape, [], np.asarray(grey, np.float32)
    for step, side in enumerate(sides):
        level = resized(larger, round(height * WINDOW / side), round(width * WINDOW / side), triangle)
        if step % SCALES_AN_OCTAVE == 0:
            larger = level
        passed = _scan(level, _corners(level.shape[1]), _stages())
        found += _near_misses(passed, level.shape, grey.shape, side)
    return np.array(found).reshape(-1, 4)


@compiled
def _near_misses(passed: np.ndarray, level: tuple[int, int], picture: tuple[int, int], side: float) -> list[tuple]:
    """One level's rows for `_windows`."""
    found = []
    for y in range(len(passed)):
        for odd in (0, 1):
            for first in range(0, passed.shape[2] - WORDS, WORDS):
                if not any_word(at_least(load_words((passed, y, odd, first)), repeat_word(NEAR_MISS))):
                    continue
                for n in range(first, first + WORDS):
                    if passed[y, odd, n] >= NEAR_MISS:
                        x = (2 * n + odd + WINDOW / 2) * picture[1] / level[1]
                        found.append((x, (y + WINDOW / 2) * picture[0] / level[0], side, float(passed[y, odd, n])))
    return found


def _grouped(windows: np.ndarray, fewest: float) -> list[_Group]:
    """The clusters of windows that have enough votes. Each stage that a window missed halves its vote."""
    centres, sides, votes = windows[:, 0] + 1j * windows[:, 1], windows[:, 2], 2 ** (windows[:, 3] - STAGES)
    groups, free = [], np.ones(len(windows), bool)
    for seed in np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= fewest / 8)].tolist():
        if free[seed] and (group := _cluster(centres, sides, votes, free, seed))[2] >= fewest:
            groups.append(group)
    return sorted(groups, key=lambda group: -group[2])[:MOST_FACES]


@compiled
def _cluster(centres: np.ndarray, sides: np.ndarray, votes: np.ndarray, free: np.ndarray, seed: int) -> _Group:
    """The free windows around a seed, which are then no longer free."""
    centre, side = centres[seed], sides[seed]
    for last in (False, True):  # the first round moves to the middle of the cluster
        centre_sum, side_sum, vote_sum = 0j, 0.0, 0.0
        for n in range(len(free)):
            offset = (centres[n] - centre) * (1 / side)
            if free[n] and offset.real**2 + offset.imag**2 < 0.25**2 and abs(np.log(sides[n] / side)) < 0.4:
                centre_sum += votes[n] * centres[n]
                side_sum += votes[n] * sides[n]
                vote_sum += votes[n]
                free[n] = not last
        centre, side = centre_sum * (1 / vote_sum), side_sum / vote_sum
    return centre, side, vote_sum


@lru_cache(maxsize=256)
def _corners(width: int) -> np.ndarray:
    """(2, tests, 4, 4): how far each test's corners lie from a window's in the integral image, for even and odd x."""
    left, top, across, down = _stages().cells.T[..., None, None]
    x, y = np.arange(2).reshape(2, 1, 1, 1) + left + across * np.arange(4), top + down * np.arange(4)[:, None]
    return np.ascontiguousarray((2 * y + x % 2) * _half_row.py_func(width) + x // 2, np.int32)


@inlined
def _half_row(width: int) -> int:
    """The room for an integral image's even columns, or its odd ones, with a vector to spare."""
    return width // 2 + 1 + WORDS


@compiled
def _scan(image: np.ndarray, corners: np.ndarray, stages: _Stages) -> np.ndarray:
    """The stages that each window passes. Every other row and column is tried, and all around a promising window.

    So that a vector holds every other window, column x is at [x % 2, x // 2], here and in the integral image.
    """
    sums, rows, columns = _integral(image).ravel(), len(image) - WINDOW + 1, image.shape[1] - WINDOW + 1
    passed = np.zeros((rows + 1, 2, columns // 2 + 2 * WORDS), np.int16)
    for odd_y, odd_x in ((0, 0), (0, 1), (1, 0), (1, 1)):
        for y in range(odd_y, rows, 2):
            for x in range(odd_x, columns, 2 * WORDS):
                wanted = at_least(repeat_word((columns - 1 - x) >> 1), word_numbers())
                if odd_y or odd_x:
                    above = _promising(passed, y - odd_y, x - odd_x, x + odd_x)
                    below = _promising(passed, y + odd_y, x - odd_x, x + odd_x)
                    wanted = and_words(wanted, or_words(above, below))
                start = 2 * y * _half_row(image.shape[1]) + (x >> 1)
                store_words((passed, y, odd_x, x >> 1), _passes(sums[start:], corners[odd_x], wanted, stages))
    return passed


@inlined
def _promising(passed: np.ndarray, y: int, left: int, right: int) -> Any:
    """Whether either of two vectors of windows is, which start at these even columns."""
    first, second = load_words((passed, y, 0, left >> 1)), load_words((passed, y, 0, right >> 1))
    return or_words(at_least(first, repeat_word(PROMISING)), at_least(second, repeat_word(PROMISING)))


@compiled
def _integral(image: np.ndarray) -> np.ndarray:
    """The sums of all pixels above and to the left.

    They overflow 16 bits, but no cell's sum does, so their differences still come out right.
    """
    height, width = image.shape
    sums = np.zeros((height + 1, 2, _half_row(width)), np.int16)
    for y in range(height):
        along = 0
        for x in range(1, width + 1):
            along += int(image[y, x - 1] + np.float32(0.5))
            sums[y + 1, x & 1, x >> 1] = sums[y, x & 1, x >> 1] + along
    return sums


@inlined
def _passes(sums: np.ndarray, corners: np.ndarray, wanted: Any, stages: _Stages) -> Any:
    """How many stages each wanted one of a vector of windows passes. `sums` starts at the first one's corner."""
    alive, passed, first = wanted, repeat_word(0), 0
    for stage in range(len(stages.ends)):
        if not any_word(alive):
            break
        votes = repeat_word(0)
        for test in range(first, stages.ends[stage]):
            chosen = in_set(_patterns(sums, corners[test]), load_words((stages.subsets, test, 0)))
            votes = add_words(votes, and_words(chosen, repeat_word(stages.gains[test])))
        alive = and_words(alive, at_least(votes, repeat_word(stages.thresholds[stage])))
        passed, first = sub_words(passed, alive), stages.ends[stage]
    return passed


@inlined
def _patterns(sums: np.ndarray, corners: np.ndarray) -> Any:
    """A bit for each outer one of 3 × 3 cells, clockwise from the top left: whether it is as bright as the middle."""
    upper, middle, lower = _cells(sums, corners, 0), _cells(sums, corners, 1), _cells(sums, corners, 2)
    pattern = repeat_word(0)
    for cell in (upper[0], upper[1], upper[2], middle[2], lower[2], lower[1], lower[0], middle[0]):
        pattern = sub_words(add_words(pattern, pattern), at_least(cell, middle[1]))
    return pattern


@inlined
def _cells(sums: np.ndarray, corners: np.ndarray, row: int) -> tuple[Any, Any, Any]:
    """The sums of the pixels in a row's three cells."""
    a = sub_words(load_words((sums, corners[row + 1, 0])), load_words((sums, corners[row, 0])))
    b = sub_words(load_words((sums, corners[row + 1, 1])), load_words((sums, corners[row, 1])))
    c = sub_words(load_words((sums, corners[row + 1, 2])), load_words((sums, corners[row, 2])))
    d = sub_words(load_words((sums, corners[row + 1, 3])), load_words((sums, corners[row, 3])))
    return sub_words(b, a), sub_words(c, b), sub_words(d, c)
