"""Pictures for a browser, which cannot show every format that gaborflow reads."""

import io

from PIL import Image

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import Box
from gaborflow.model import Model
from gaborflow_storage.sources.entries import read_bytes
from gaborflow_storage.sources.face_table import Face

FACE_SIDE, PREVIEW_SIDE = 192, 1280  # the most pixels on the longer side


def gallery_face(model: Model, face: Face) -> bytes:
    """A JPEG of the face alone, if its file is still the one that the model was given."""
    picture = OpenPicture(face.as_listed(read_bytes(face.entry)))
    if not (seen := model.look(picture, face.entry.eyes)):
        raise InputError("no face was found in it")
    return _jpeg(picture, seen[0].box, FACE_SIDE)


def preview(data: bytes) -> tuple[bytes, tuple[int, int]]:
    """An upright JPEG of a whole picture, and the (height, width) to which its boxes refer."""
    picture = OpenPicture(data)
    return _jpeg(picture, None, PREVIEW_SIDE), picture.size


def _jpeg(picture: OpenPicture, box: Box | None, side: int) -> bytes:
    x, y, width, height = box or (0, 0, *picture.size[::-1])
    pixels = picture.colour(shrink=max(width, height) / side)
    left, top, right, bottom = (value * pixels.scale for value in (x, y, x + width, y + height))
    image = Image.fromarray(pixels.values).crop((left, top, right, bottom))
    image.thumbnail((side, side))
    image.save(encoded := io.BytesIO(), "JPEG", quality=88)
    return encoded.getvalue()
