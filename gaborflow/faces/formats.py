"""Image files: which formats are read, and what Pillow needs help with in them."""

import bz2
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from gaborflow.errors import InputError

MAX_PIXELS = 100_000_000
MAX_BYTES = 512 * 2**20
FORMAT_NAMES = "JPEG, PNG, PGM, BMP, TIFF, GIF, WebP, AVIF, HEIC and JPEG 2000"
# The names that promise an image, whether or not it is in a format that is read.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".pgm", ".ppm", ".pbm", ".pnm", ".pam", ".pfm",
    ".ppm.bz2", ".ppm.gz", ".pgm.bz2", ".pgm.gz", ".bmp", ".dib", ".gif", ".tif", ".tiff", ".webp", ".avif",
    ".heic", ".heif", ".hif", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".jxl", ".jxr", ".psd", ".xcf", ".tga",
    ".pcx", ".ras", ".sgi", ".qoi", ".exr", ".hdr", ".dcm", ".wsq", ".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw",
    ".orf", ".raf", ".rw2", ".pef",
)  # fmt: skip

_FORMATS = ("JPEG", "PNG", "PPM", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000")
_HEIF_SIGNATURE = rb".{4}ftyp(he[iv][cxms]|mif1|msf1)"
_UNREAD_FORMATS = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "Photoshop": rb"8BPS",
    "camera raw": rb"FUJIFILMCCD|IIRO|IIRS|MMOR|IIU\0|.{4}ftypcrx ",
    "DICOM": rb".{128}DICM",
    "OpenEXR": rb"v/1\x01",
    "QOI": rb"qoif",
    "Sun raster": rb"\x59\xa6\x6a\x95",
}
_CONVERT = "save it as JPEG or PNG"
_UNREAD_VARIANT = f"a kind of TIFF that gaborflow does not read: {_CONVERT}"
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_Tag = ExifTags.Base


class NotAnImageError(InputError):
    """Nothing in a file's content says that it is an image."""


@contextmanager
def decoding() -> Iterator[None]:
    """Blame the image for whatever a decoder raises, which is of many kinds, unless the machine is at fault."""
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        if re.search(r"(?i)out of memory|insufficient memory|decoder error -9", str(error)):
            raise MemoryError(str(error)) from error
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"a damaged image ({str(error).strip()})") from None


def check_bytes(size: int) -> None:
    """Refuse a file unread. It may as well be a video as an image."""
    if size > MAX_BYTES:
        raise NotAnImageError(f"{size:,} bytes is over the limit of {MAX_BYTES:,} for one image")


def check_pixels(height: int, width: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width} × {height} is over the limit of {MAX_PIXELS:,} pixels")
    if not width * height:
        raise InputError("an image with no pixels")


def unpacked(data: bytes) -> bytes:
    """The image inside one of FERET's .ppm.bz2 files. Any other file is returned as it is."""
    if data.startswith(b"BZh"):
        with suppress(OSError, EOFError):
            return bz2.BZ2File(io.BytesIO(data)).read(MAX_BYTES // 4)
    return data


def open_image(data: bytes) -> Image.Image | np.ndarray:
    """A file's image, by content, with only its header read. A float colour TIFF comes as its upright samples."""
    if not data:
        raise NotAnImageError("an empty file")
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except (OSError, ValueError) as error:
        if not isinstance(error, UnidentifiedImageError) and not data.startswith((b"P", b"BM")):
            raise  # only PGM and BMP have signatures that a text may start with
        if data.startswith((b"II*\0", b"MM\0*")):
            return _float_tiff(data)
        if not re.match(_HEIF_SIGNATURE, data, re.DOTALL):
            raise _refusal(data) from None
        image = _heif(data)
    check_pixels(image.height, image.width)
    if image.format == "PNG" and "exif" not in image.info and any(mark in data for mark in _PNG_METADATA):
        image.load()  # its orientation may come after its pixels
    return image


def _refusal(data: bytes) -> InputError:
    for name, signature in _UNREAD_FORMATS.items():
        if re.match(signature, data, re.DOTALL):
            return InputError(f"gaborflow does not read {name} images: {_CONVERT}")
    return NotAnImageError(f"not an image in a format that gaborflow reads: if it is one, {_CONVERT}")


def _heif(data: bytes) -> Image.Image:
    """The plug-in is not registered, since that would change the caller's Pillow."""
    from pi_heif import HeifImageFile

    return HeifImageFile(io.BytesIO(data))


def _float_tiff(data: bytes) -> np.ndarray:
    tags = Image.Exif()
    tags.load(data)
    if _Tag.ImageWidth not in tags or _Tag.ImageLength not in tags:
        raise InputError("a damaged image (a TIFF that does not give its size)")
    check_pixels(tags[_Tag.ImageLength], tags[_Tag.ImageWidth])
    return _deep_samples(data, planar=tags.get(_Tag.PlanarConfiguration) == 2)


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """What makes the image upright once it is loaded, by EXIF or XMP. Malformed metadata counts as none."""
    try:
        metadata = Image.Image.getexif(image)  # a PNG's own method would decode its pixels
        if image.format != "TIFF":
            return _TURNS.get(metadata.get(_Tag.Orientation, 1))
        # Pillow turns a TIFF as it loads, but older versions give the turned size beforehand only if a tag says so.
        tags = _tiff_tags(image)
        if _Tag.Orientation in tags or image.width != tags.get(_Tag.ImageWidth):
            return None
        return _TURNS.get(metadata.pop(_Tag.Orientation, 1))
    except MemoryError:
        raise
    except Exception:  # the metadata's parser raises many kinds
        return None


def load_image(image: Image.Image, data: bytes | None) -> Image.Image | np.ndarray:
    """Decode an image. Where Pillow would lose detail or show a negative, its samples are given instead."""
    tags, deep = _tiff_tags(image), data is not None and _is_deep_colour(image, data)
    planar = tags.get(_Tag.PlanarConfiguration) == 2
    if deep and planar and image.info["compression"] == "raw":
        raise InputError(_UNREAD_VARIANT)
    image.load()
    if image.mode[0] in "IF" and tags.get(_Tag.PhotometricInterpretation) == 0:  # white is zero
        samples = np.asarray(image)
        return ~samples if samples.dtype.kind == "u" else samples.max() - samples
    if data and deep and np.asarray(image)[..., :3].max() < 64:  # Pillow kept eight bits that are nearly unused
        return _deep_samples(data, planar)
    return image


def _tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _is_deep_colour(image: Image.Image, data: bytes) -> bool:
    """Whether an image that is not loaded yet has 16-bit colour."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in np.ravel(_tiff_tags(image).get(_Tag.BitsPerSample, 8))
    if image.format == "PNG":
        return data[24] == 16  # the bit depth, in the header
    return image.format == "PPM" and image.tile[0].args == ("RGB", 65535)  # type: ignore[attr-defined]


def _deep_samples(data: bytes, planar: bool) -> np.ndarray:
    """The RGB(A) samples of a 16-bit or float file. OpenCV would scramble those that are stored plane by plane."""
    import cv2

    samples = None if planar else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise InputError(_UNREAD_VARIANT)
    return samples if samples.ndim == 2 else samples[..., [2, 1, 0, 3][: samples.shape[2]]]
