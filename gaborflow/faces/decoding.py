"""From an image file or array to the grey frame that features are taken from."""

import bz2
import io
import math
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gaborflow.errors import InputError

MAX_PIXELS = 100_000_000
MAX_BYTES = 512 * 2**20
FORMATS = ("JPEG", "PNG", "PPM", "GIF", "BMP", "TIFF", "WEBP")
BLANK, DAMAGED = "a blank image", "a damaged image"
NOT_AN_IMAGE = "not an image in a format that gaborflow reads"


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


def open_image(data: bytes) -> Image.Image:
    """Read a file's header, by content. No pixel is decoded yet."""
    if not data:
        raise InputError("an empty file")
    try:
        if data.startswith(b"BZh"):  # FERET's .ppm.bz2
            data = bz2.BZ2File(io.BytesIO(data)).read(MAX_BYTES // 4)
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception:  # Pillow's parsers raise many kinds on damaged files
        raise InputError(NOT_AN_IMAGE) from None
    if image.width * image.height > MAX_PIXELS:
        raise InputError(f"{image.width} × {image.height} is over the limit of {MAX_PIXELS:,} pixels")
    return image


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(height, width) once the EXIF orientation is applied."""
    turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return image.size if turned else image.size[::-1]


def read_frame(data: bytes, framing: Framing, eyes: Eyes | None = None) -> np.ndarray:
    """Decode a file to its float32 frame. A large JPEG is decoded at no more size than the frame needs."""
    image = open_image(data)
    if eyes:
        eyes.check(upright_size(image))
    detail = eyes.distance / (framing.eye_span * framing.width) if eyes else min(image.size) / max(framing[:2])
    try:
        width, wanted = image.width, (math.ceil(2 * image.width / detail), math.ceil(2 * image.height / detail))
        drafted = image.draft("L" if image.mode == "RGB" else None, wanted) if detail >= 4 else None
        ImageOps.exif_transpose(image, in_place=True)
        grey = _grey(image)
    except Exception as error:
        raise InputError(f"{DAMAGED} ({error})") from None
    shrink = drafted[1][2] / width if drafted else 1
    return frame(grey, framing, eyes and Eyes(*(max((value + 0.5) * shrink - 0.5, 0) for value in eyes)))


def _grey(image: Image.Image) -> np.ndarray:
    if image.mode[0] in "IF":  # 16-bit, 32-bit or float, which convert("L") would clip. No features depend on scale.
        return np.asarray(image, np.float32)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def frame(grey: np.ndarray, framing: Framing, eyes: Eyes | None = None) -> np.ndarray:
    """Resize a grey (h, w) array to the frame, or with eyes align and crop it by a similarity transform."""
    if grey.ndim != 2 or not grey.size or grey.dtype.kind not in "buif":
        raise InputError(f"an image must be a grey (h, w) array of real numbers, not {grey.dtype} {grey.shape}")
    grey = np.ascontiguousarray(grey, np.float32)
    if (darkest := grey.min()) < 0:  # centred data: lighting normalisation needs black at zero
        grey = grey - darkest
    image = Image.fromarray(grey)
    if eyes:
        eyes.check(grey.shape)
        image = _aligned(image, framing, eyes, float(grey.mean()))
    return np.asarray(image.resize((framing.width, framing.height), Image.Resampling.BICUBIC))


def _aligned(image: Image.Image, framing: Framing, eyes: Eyes, fill: float) -> Image.Image:
    """The crop at a whole multiple of the frame's size, so that the resize after it does the filtering."""
    zoom = max(1, math.ceil(eyes.distance / (framing.eye_span * framing.width)))
    width, height = zoom * framing.width, zoom * framing.height
    if width * height > MAX_PIXELS:
        raise InputError("the eyes are too far apart for this frame: raise features.eye_span")
    left, right = (complex(eyes.left_x + 0.5, eyes.left_y + 0.5), complex(eyes.right_x + 0.5, eyes.right_y + 0.5))
    step = (right - left) / (framing.eye_span * width)
    corner = left - step * complex((1 - framing.eye_span) / 2 * width, framing.eye_level * height)
    matrix = (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag)
    return image.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=fill)


def check_content(pixels: np.ndarray) -> np.ndarray:
    """Refuse a frame that holds no face at all, and pass any other through."""
    low, high = pixels.min(), pixels.max()
    if not np.isfinite(high - low):
        raise InputError(f"{BLANK}: it has NaN or infinite pixels")
    if high - low <= 1e-5 * abs(high):
        raise InputError(f"{BLANK}: every pixel is the same")
    return pixels
