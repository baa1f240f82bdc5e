"""From a picture to the frame that features are taken from."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gaborflow.errors import InputError
from gaborflow.faces.decoding import BLANK, MAX_PIXELS, OpenPicture, UnusableError
from gaborflow.numerics.once import once


class Eyes(NamedTuple):
    """Eye centres in pixels of the upright picture. Left is the picture's left."""

    left_x: float
    left_y: float
    right_x: float
    right_y: float

    def check(self, size: tuple[float, float] = (math.inf, math.inf)) -> None:
        """Refuse eyes that cannot be right in a picture of this (height, width)."""
        if not all(0 <= value < limit for value, limit in zip(self, size[::-1] * 2, strict=True)):
            raise InputError(f"the eyes at {','.join(f'{value:g}' for value in self)} are outside the image")
        if self.distance < 1:
            raise InputError("both eyes are at the same point")
        if self.left_x >= self.right_x:
            raise InputError("the eyes are swapped: left is the picture's left")

    @property
    def distance(self) -> float:
        return math.hypot(self.right_x - self.left_x, self.right_y - self.left_y)


class Framing(NamedTuple):
    """The frame's size, and where aligned eyes go in it, as shares of its height and width."""

    height: int
    width: int
    eye_level: float
    eye_span: float


def read_frames(
    picture: OpenPicture, framings: Sequence[Framing], faces: Sequence[Eyes | None], colour: bool = False
) -> list[tuple[np.ndarray, ...]]:
    """The frames of each face, where None is the whole picture: grey (h, w) float32, or RGB (h, w, 3) uint8.

    It is decoded once, and a large JPEG at no more size than the finest frame needs.
    """
    details = []
    for eyes in faces:
        if eyes:
            eyes.check(picture.size)
        for framing in framings:
            details.append(
                eyes.distance / (framing.eye_span * framing.width) if eyes else min(picture.size) / max(framing[:2])
            )
    if not details:
        return []
    values, scale = (picture.colour if colour else picture.grey)(shrink=min(details) / 2)
    source = _Source(values)
    scaled = [eyes and Eyes(*(max((value + 0.5) * scale - 0.5, 0) for value in eyes)) for eyes in faces]
    return [tuple(source.frame(framing, eyes) for framing in framings) for eyes in scaled]


def read_frame(picture: OpenPicture, framing: Framing, eyes: Eyes | None = None) -> np.ndarray:
    return read_frames(picture, [framing], [eyes])[0][0]


def frame(grey: np.ndarray, framing: Framing, eyes: Eyes | None = None) -> np.ndarray:
    """Resize a grey (h, w) array to the frame, or with eyes align and crop it by a similarity transform."""
    if grey.ndim != 2 or not grey.size or grey.dtype.kind not in "buif":
        raise InputError(f"an image must be a grey (h, w) array of real numbers, not {grey.dtype} {grey.shape}")
    if eyes:
        eyes.check(grey.shape)
    return _Source(grey).frame(framing, eyes)


class _Source:
    """Grey (h, w) or RGB (h, w, 3) pixels, made ready once for all the frames that are cut from them."""

    def __init__(self, values: np.ndarray) -> None:
        self.colour = values.ndim == 3
        if not self.colour:
            values = np.ascontiguousarray(values, np.float32)
            if (darkest := values.min()) < 0:  # centred data: lighting normalisation needs black at zero
                values = values - darkest
        self.values = values

    def frame(self, framing: Framing, eyes: Eyes | None) -> np.ndarray:
        if not eyes:
            image = Image.fromarray(self.values)
            return np.asarray(image.resize((framing.width, framing.height), Image.Resampling.BICUBIC))
        planes = [self._aligned(plane, framing, eyes) for plane in self._planes]
        return np.dstack(planes).round().clip(0, 255).astype(np.uint8) if self.colour else planes[0]

    @once
    def _planes(self) -> list[np.ndarray]:
        from gaborflow.faces.resampling import with_margins  # Numba is slow to import, and listing needs only `Eyes`

        return [with_margins(plane) for plane in np.atleast_3d(self.values).transpose(2, 0, 1)]

    @once
    def _fill(self) -> float:
        """What a crop shows where it reaches outside the picture."""
        return 0.0 if self.colour else float(self.values.mean())

    def _aligned(self, plane: np.ndarray, framing: Framing, eyes: Eyes) -> np.ndarray:
        """The crop is taken at a whole multiple of the frame's size, so that the resize after it does the filtering."""
        from gaborflow.faces.resampling import CUBIC, bicubic, fill_outside, resized, warped

        zoom = max(1, math.ceil(eyes.distance / (framing.eye_span * framing.width)))
        width, height = zoom * framing.width, zoom * framing.height
        if width * height > MAX_PIXELS:
            raise InputError("the eyes are too far apart for this frame: raise features.eye_span")
        left, right = complex(eyes.left_x + 0.5, eyes.left_y + 0.5), complex(eyes.right_x + 0.5, eyes.right_y + 0.5)
        step = (right - left) / (framing.eye_span * width)
        corner = left - step * complex((1 - framing.eye_span) / 2 * width, framing.eye_level * height)
        crop = warped(plane, corner, step, height, width, CUBIC)
        fill_outside(crop, corner, step, *self.values.shape[:2], self._fill)
        return resized(crop, framing.height, framing.width, bicubic)


def check_content(pixels: np.ndarray) -> np.ndarray:
    """Refuse a frame that holds no face at all, and pass any other through."""
    grey = pixels.mean(axis=2) if pixels.ndim == 3 else pixels
    low, high = grey.min(), grey.max()
    if not np.isfinite(high - low):
        raise UnusableError(f"{BLANK}: it has NaN or infinite pixels")
    if high - low <= 1e-5 * abs(high):
        raise UnusableError(f"{BLANK}: every pixel is the same")
    return pixels


def hash_of_frame(pixels: np.ndarray) -> str:
    """64 bits in hex, which are the same for two files of one picture whose bytes differ."""
    return hashlib.sha256(pixels.data).hexdigest()[:16]
