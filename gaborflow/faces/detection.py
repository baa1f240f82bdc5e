"""What a detector is, and what it gives."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import Eyes

SMALLEST_FACE = 30  # pixels a side
FACES_ACROSS = 72  # in a large picture, the smallest face is this many to its longer side
LARGEST_CROP = 128  # pixels on the longer side, up to which a picture is a crop without a look
BOX_SIDE, BOX_DROP = 2.4, 0.4  # a box's side, and its centre below the eyes, in eye spans


class Box(NamedTuple):
    """In pixels of the upright picture."""

    x: int
    y: int
    width: int
    height: int


class Detection(NamedTuple):
    """Where a face is. A point is x + iy, from the corner of the upright picture."""

    middle: complex  # between the eyes
    span: complex  # from the left eye to the right
    confidence: float  # from 0 to 1, which is beyond doubt

    @classmethod
    def at(cls, eyes: Eyes) -> "Detection":
        left, right = complex(eyes.left_x, eyes.left_y), complex(eyes.right_x, eyes.right_y)
        return cls((left + right) / 2 + (0.5 + 0.5j), right - left, 1)

    @property
    def eyes(self) -> Eyes:
        """To a hundredth of a pixel, since they are part of the face's key."""
        left, right = (self.middle + side * self.span / 2 - (0.5 + 0.5j) for side in (-1, 1))
        return Eyes(*(round(float(value), 2) for value in (left.real, left.imag, right.real, right.imag)))

    @property
    def centre(self) -> complex:
        return self.middle + 1j * BOX_DROP * self.span

    @property
    def side(self) -> float:
        return BOX_SIDE * abs(self.span)

    def box(self, size: tuple[int, int]) -> Box:
        """The face's square, cut to a picture of this (height, width)."""
        centre = np.array([self.centre.real, self.centre.imag])
        low, high = (np.clip(centre + sign * self.side / 2, 0, size[::-1]).round().astype(int) for sign in (-1, 1))
        return Box(*low.tolist(), *(high - low).tolist())

    def overlaps(self, other: "Detection") -> bool:
        """Whether one's centre lies well inside the other, as two faces' never do."""
        return abs(self.centre - other.centre) < 0.5 * max(self.side, other.side)

    def prominence(self, size: tuple[int, int]) -> float:
        """Higher for a larger, surer face nearer the middle: the one that the picture is probably of."""
        offset = abs(self.centre - complex(*size[::-1]) / 2) / max(size)
        return float(np.log(self.side) - 3 * offset + self.confidence / 2)


class Detector(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def least_likeness(self) -> float:
        """To the mean face, that even its surest detection must reach once it is aligned."""

    def looks(self, picture: OpenPicture) -> Iterator[list[Detection]]:
        """Two lists: the likely faces, and then those of a closer look, which gives doubtful ones too.

        The closer look is taken only if it is asked for, and builds on the first.
        """


def smallest_face(size: tuple[int, int]) -> float:
    return max(SMALLEST_FACE, max(size) / FACES_ACROSS)
