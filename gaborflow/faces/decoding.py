"""The one way in for pictures: from a file, bytes, a PIL image or an array to upright pixels."""

import errno
import io
import math
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from gaborflow.errors import InputError, about
from gaborflow.faces import formats
from gaborflow.faces.depth import eight_bits
from gaborflow.faces.formats import MAX_BYTES as MAX_BYTES
from gaborflow.faces.formats import MAX_PIXELS as MAX_PIXELS
from gaborflow.numerics.once import once

Picture = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray

BLANK = "a blank image"
_BAD_PATH = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG)
_CHANNELS = (1, 3, 4)
_NARROWEST = 5  # a narrower "image" is a row of colours
_LONGEST = 4  # times its height: a longer "image" is a table with one image in each row
_SIDEWAYS = (
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSPOSE,
    Image.Transpose.TRANSVERSE,
)


class UnusableError(InputError):
    """A picture was read, and shows nothing that can be used."""


class Pixels(NamedTuple):
    values: np.ndarray  # grey: (h, w), uint8 or float32; colour: (h, w, 3), uint8
    scale: float  # their size over the picture's own


class OpenPicture:
    """A picture whose header has been read. Its pixels are decoded on request, and the input is never changed.

    `size` is its upright (height, width). Any fault of the picture is an `InputError`.
    """

    def __init__(self, picture: Picture) -> None:
        self._data: bytes | None = None
        if not isinstance(picture, Image.Image | np.ndarray):
            self._data = formats.unpacked(_bytes_of(picture))
        with formats.decoding():
            if isinstance(picture, Image.Image):
                formats.check_pixels(picture.height, picture.width)
                picture.load()
            source = picture if self._data is None else formats.open_image(self._data)
            self._image = source if isinstance(source, Image.Image) else _from_array(np.asarray(source))
            self._turn = formats.turn_of(self._image)
        self._decoded_before = False
        self._greys: dict[int, Pixels] = {}
        width, height = self._image.size
        self.size = (width, height) if self._turn in _SIDEWAYS else (height, width)

    def grey(self, shrink: float = 1) -> Pixels:
        """The upright grey values. They may come up to `shrink` times smaller, where that saves decoding."""
        if (factor := self._reduction(shrink)) not in self._greys:  # finding, aligning and framing each ask
            with formats.decoding():
                image, scale = self._decoded(factor, "L")
                deep = image.mode[0] in "IF"  # 16-bit, 32-bit or float, which "L" would clip
                self._greys[factor] = Pixels(np.asarray(image, np.float32) if deep else _shown(image, "L"), scale)
        return self._greys[factor]

    def colour(self, shrink: float = 1) -> Pixels:
        """The upright RGB values that a viewer shows, up to `shrink` times smaller."""
        with formats.decoding():
            image, scale = self._decoded(self._reduction(shrink), "RGB")
            if image.mode[0] in "IF":
                image = Image.fromarray(eight_bits(_finite(np.asarray(image))))
            return Pixels(_shown(image, "RGB"), scale)

    def _reduction(self, shrink: float) -> int:
        """A JPEG file can be decoded straight to grey, and 1, 2, 4 or 8 times smaller. 0 is the ordinary way."""
        if shrink < 2 or self._data is None or self._image.format not in ("JPEG", "MPO"):
            return 0
        most = min(length // math.ceil(length / shrink) for length in self.size)
        return max(factor for factor in (1, 2, 4, 8) if factor <= most)

    def _decoded(self, factor: int, mode: str) -> tuple[Image.Image, float]:
        """The upright image and its scale."""
        if not factor:
            return self._whole, 1
        image = self._undecoded()
        width, wanted = image.width, (image.width // factor, image.height // factor)
        drafted = image.draft(mode if image.mode == "RGB" else None, wanted)
        return self._upright(image), drafted[1][2] / width if drafted else 1

    @once
    def _whole(self) -> Image.Image:
        loaded = formats.load_image(self._undecoded(), self._data)
        return self._upright(loaded if isinstance(loaded, Image.Image) else _image_of(loaded))

    def _undecoded(self) -> Image.Image:
        """A JPEG is decoded at one size only, so each decoding after the first opens it again."""
        if self._decoded_before and self._data and self._image.format in ("JPEG", "MPO"):
            return Image.open(io.BytesIO(self._data), formats=["JPEG"])
        self._decoded_before = True
        return self._image

    def _upright(self, image: Image.Image) -> Image.Image:
        return image if self._turn is None else image.transpose(self._turn)


def about_image(number: int) -> AbstractContextManager[None]:
    """Say which of several pictures an `InputError` is about."""
    return about(f"image {number}")


def as_pictures(images: Picture | Iterable[Picture]) -> list[Picture]:
    """One picture or many, as a list. Many are any iterable, or an (N, h, w) or (N, h, w, channels) array."""
    if isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image) or hasattr(images, "read"):
        return [images]  # type: ignore[list-item]
    if hasattr(images, "__array__"):
        array = np.asarray(images)
        if array.dtype.kind in "OUT" and array.ndim == 1:  # paths, or pictures of several sizes
            return array.tolist()
        if array.ndim == 4 or (array.ndim == 3 and array.shape[2] not in _CHANNELS):
            _check_array(array.shape[1:], array.dtype)
            return list(array)
        _check_array(array.shape, array.dtype)
        return [array]
    if not isinstance(images, Iterable):
        raise InputError(_not_a_picture(images))
    return list(images)


def _not_a_picture(value: object) -> str:
    return f"a picture is a path, bytes, a binary file, a PIL image or an array, not {type(value).__name__}"


def _bytes_of(picture: object) -> bytes:
    if isinstance(picture, bytes | bytearray | memoryview):
        return bytes(picture)
    if isinstance(picture, str | os.PathLike):
        try:
            formats.check_bytes(os.path.getsize(picture))
            with open(picture, "rb") as file:
                return file.read()
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) in (None, *_BAD_PATH):
                raise InputError(f"cannot read {os.fspath(picture)}: {getattr(error, 'strerror', error)}") from None
            raise
    if isinstance(picture, io.TextIOBase):
        raise InputError("the file is open as text: open it with mode 'rb'")
    if not hasattr(picture, "read"):
        raise InputError(_not_a_picture(picture))
    return _read_file(picture)  # type: ignore[arg-type]


def _read_file(file: BinaryIO) -> bytes:
    """All of an open file, as Pillow would read it. One that can seek is left where it was."""
    try:
        position = file.tell() if hasattr(file, "seekable") and file.seekable() else None
        if position is not None:
            file.seek(0)
        data = file.read(MAX_BYTES + 1)
        if position is not None:
            file.seek(position)
    except ValueError as error:  # it is closed, or open only for writing
        raise InputError(f"cannot read the file: {error}") from None
    formats.check_bytes(len(data))
    return data


def _check_array(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuse an array that is not plainly one image."""
    shaped = len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNELS)
    if dtype.kind not in "buif" or not shaped or min(shape[:2]) < _NARROWEST:
        raise InputError(
            f"an image is a grey (h, w) or colour (h, w, 3) array of real numbers, at least {_NARROWEST} pixels "
            f"each way, not {dtype} {shape}"
        )
    if len(shape) == 2 and max(shape) > _LONGEST * min(shape):
        raise InputError(
            f"an array of shape {shape} looks like flattened images: reshape it to (N, height, width), "
            "or to (height, width, 1) if it is one image"
        )


def _from_array(array: np.ndarray) -> Image.Image:
    _check_array(array.shape, array.dtype)
    formats.check_pixels(*array.shape[:2])
    return _image_of(array[..., 0] if array.shape[2:] == (1,) else array)


def _image_of(samples: np.ndarray) -> Image.Image:
    """Grey samples keep their values, and colour ones become eight bits."""
    if samples.ndim == 2:
        return Image.fromarray(np.ascontiguousarray(samples, np.uint8 if samples.dtype == np.uint8 else np.float32))
    if samples.dtype != np.uint8:
        colour, opacity = _finite(samples)[..., :3], samples[..., 3:]  # each has a range of its own
        samples = np.dstack([eight_bits(part) for part in (colour, opacity) if part.size])
    return Image.fromarray(np.ascontiguousarray(samples))


def _finite(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise UnusableError(f"{BLANK}: it has NaN or infinite pixels")
    return samples


def _shown(image: Image.Image, mode: str) -> np.ndarray:
    """An eight-bit image in this mode, with white behind any transparent pixels."""
    if image.mode == "LAB":  # Pillow converts it to RGB only
        image = image.convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == mode else image.convert(mode))
