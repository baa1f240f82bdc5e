"""The one way in for pictures: from a file's bytes to upright pixels."""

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


class Pixels(NamedTuple):
    values: np.ndarray  # (h, w), uint8 or float32
    scale: float  # their size over the picture's own


class OpenPicture:
    """A picture whose header has been read. Its pixels are decoded on request."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = upright_size(open_image(data))

    def grey(self, shrink: float = 1) -> Pixels:
        """The upright grey values. They may come up to `shrink` times smaller, where that saves decoding."""
        image = open_image(self._data)
        try:
            width, wanted = image.width, (math.ceil(image.width / shrink), math.ceil(image.height / shrink))
            drafted = image.draft("L" if image.mode == "RGB" else None, wanted) if shrink >= 2 else None
            ImageOps.exif_transpose(image, in_place=True)
            return Pixels(_grey(image), drafted[1][2] / width if drafted else 1)
        except Exception as error:
            raise InputError(f"{DAMAGED} ({error})") from None


def _grey(image: Image.Image) -> np.ndarray:
    if image.mode[0] in "IF":  # 16-bit, 32-bit or float, which convert("L") would clip. No features depend on scale.
        return np.asarray(image, np.float32)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "L" else image.convert("L"))
