"""Uploaded images, which stay in memory."""

from collections.abc import Sequence
from typing import NamedTuple

from fastapi import UploadFile

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import Eyes
from gaborflow.model import Model, Sighting
from gaborflow_storage.sources.lists import parse_eyes

LONGEST_NAME = 255


class Upload(NamedTuple):
    name: str  # as the client gave it. It is only ever shown, and never opened
    data: bytes
    eyes: Eyes | None

    def faces(self, model: Model) -> list[Sighting]:
        if self.eyes and not model.aligned:
            raise InputError("this model takes each image as a crop, so eyes would have no effect")
        try:
            return model.look(OpenPicture(self.data), self.eyes)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


async def read_uploads(files: Sequence[UploadFile], eyes: Sequence[str] = ()) -> list[Upload]:
    """`eyes` is empty, or has LX,LY,RX,RY for each file."""
    if eyes and len(eyes) != len(files):
        raise InputError(f"give eyes once for each image, not {len(eyes)} times for {len(files)}")
    uploads = []
    for number, file in enumerate(files):
        centres = parse_eyes(eyes[number].split(",")) if eyes else None
        uploads.append(Upload((file.filename or "image")[:LONGEST_NAME], await file.read(), centres))
        await file.close()
    return uploads
