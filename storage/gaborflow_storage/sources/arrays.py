"""Data sets kept as arrays: a .mat with `fea` and `gnd`, or an .npz with `images` and `labels`."""

import io
import math
import zipfile
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow_storage.files import Stat, files_at

MAX_ARRAY_BYTES = 4 * 2**30
_CHANNELS = (1, 3, 4)
_MATLAB_WIDTHS = {"int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "single": 4}


class ImageArray(NamedTuple):
    images: np.ndarray  # upright, (N, h, w) or (N, h, w, channels)
    labels: list[str] | None

    def as_tiff(self, row: int) -> bytes:
        """One image as a file, so that it takes the same path as any other."""
        image, buffer = self.images[row], io.BytesIO()
        if image.ndim == 3 and image.dtype != np.uint8:
            image = OpenPicture(image).colour().values
        pixels = np.ascontiguousarray(image, np.uint8 if image.dtype == np.uint8 else np.float32)
        Image.fromarray(pixels).save(buffer, "TIFF")
        return buffer.getvalue()


def array_names(url: str) -> tuple[str, str]:
    """What the images and the labels are called."""
    return ("fea", "gnd") if _is_matlab(url) else ("images", "labels")


def _is_matlab(url: str) -> bool:
    return url.lower().endswith(".mat")


@lru_cache(maxsize=2)
def open_arrays(file: Stat, shape: str) -> ImageArray:
    images_name, labels_name = array_names(file.url)
    with files_at(file.url).fetched(file.url) as path:
        arrays = read_arrays(path, (images_name, labels_name), file.url)
    if images_name not in arrays:
        raise InputError(f"{file.url} has no array named {images_name}: save {images_name} and {labels_name} in it")
    images, labels = _upright(arrays[images_name], shape, file.url), arrays.get(labels_name)
    if labels is None:
        return ImageArray(images, None)
    if labels.size != len(images):
        raise InputError(f"{file.url} has {len(images)} images and {labels.size} labels")
    texts = [_text(label) for label in labels.ravel().tolist()]
    if "" in texts:
        raise InputError(f"{file.url}: image {texts.index('') + 1} has no label")
    return ImageArray(images, texts)


def _upright(images: np.ndarray, shape: str, url: str) -> np.ndarray:
    if images.ndim == 2:
        height, width = _image_shape(images.shape[1], shape, url)
        images = (
            images.reshape(-1, width, height).swapaxes(1, 2) if _is_matlab(url) else images.reshape(-1, height, width)
        )
    if images.ndim == 4 and images.shape[3] not in _CHANNELS and images.shape[1] in _CHANNELS:
        images = np.moveaxis(images, 1, 3)
    if images.shape[3:] == (1,):
        images = images[..., 0]
    grey = images.ndim == 3 and images.shape[2] not in _CHANNELS
    colour = images.ndim == 4 and images.shape[3] in _CHANNELS
    if images.dtype.kind not in "buif" or not (grey or colour) or not images.size:
        raise InputError(
            f"{url}: {array_names(url)[0]} must be numbers of shape (N, h, w) or (N, h, w, 3), "
            f"not {images.dtype} {images.shape}"
        )
    if shape and images.shape[1:3] != _parse_shape(shape):
        raise InputError(f"{url} has images of {images.shape[1]}x{images.shape[2]}: leave out --shape {shape}")
    return images


def read_arrays(path: str, names: tuple[str, ...], url: str) -> dict[str, np.ndarray]:
    """The named arrays that a local copy of a .mat or .npz has, once their sizes are known to be within the limit."""
    try:
        return _read_matlab(path, names) if _is_matlab(url) else _read_npz(path, names)
    except MemoryError:
        raise
    except Exception as error:  # both readers raise many kinds on damaged files
        raise InputError(f"cannot read {url}: {error}") from None


def _read_matlab(path: str, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    import scipy.io

    try:
        listed = scipy.io.whosmat(path)
    except NotImplementedError:
        raise InputError("it is in MATLAB's v7.3 format; save it again with save(..., '-v7')") from None
    _check_size(sum(math.prod(shape) * _MATLAB_WIDTHS.get(kind, 8) for name, shape, kind in listed if name in names))
    found = scipy.io.loadmat(path, variable_names=names)
    return {name: np.asarray(found[name]) for name in names if name in found}


def _read_npz(path: str, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(info.file_size for info in archive.infolist() if info.filename.removesuffix(".npy") in names))
    with np.load(path) as found:
        try:
            return {name: np.asarray(found[name]) for name in names if name in found}
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise InputError(
        "it holds Python objects, and loading those could run code; "
        "save the labels as labels.astype(str), and the images as one array of numbers"
    )


def _check_size(size: int) -> None:
    if size > MAX_ARRAY_BYTES:
        raise InputError(f"{size:,} bytes of arrays is over the limit of {MAX_ARRAY_BYTES:,}: save the images as files")


def _parse_shape(shape: str) -> tuple[int, ...]:
    return tuple(map(int, shape.split("x")))


def _image_shape(values: int, shape: str, url: str) -> tuple[int, int]:
    height, width = _parse_shape(shape) if shape else (math.isqrt(values),) * 2
    if height * width != values or not values:
        raise InputError(
            f"{url} has {values} values an image, which is not {shape or 'a square'}: give --shape HEIGHTxWIDTH"
        )
    return height, width


def _text(label: object) -> str:
    """A label as text, or "" for a missing one."""
    if isinstance(label, np.ndarray):  # a MATLAB cell
        return _text(label.item()) if label.size == 1 else ""
    if isinstance(label, float) and math.isnan(label):
        return ""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return label.decode(errors="surrogateescape") if isinstance(label, bytes) else str(label).rstrip()
