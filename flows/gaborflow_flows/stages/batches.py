"""What a worker does with one batch of images: read, decode, filter, and write its own segments."""

from functools import partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import check_content, read_frame
from gaborflow.features.kinds import Features, Gabor
from gaborflow_storage.keys import digest, owner_of, picture_of
from gaborflow_storage.sources.catalog import Face, image_key
from gaborflow_storage.sources.entries import fetch
from gaborflow_storage.workspace.stores import schema
from gaborflow_storage.workspace.stores.chunks import fill_store
from gaborflow_storage.workspace.stores.inventory import Batch, Written
from gaborflow_storage.workspace.stores.segments import Segment


def extract_batch(features: Features, stack_dtype: str, batch: Batch) -> Written:
    frames = np.empty((len(batch.faces), *features.framing[:2]), np.float32)
    faces: list[Face] = []
    bad: dict[str, str] = {}  # faults of the content, which are recorded
    unread: dict[str, str] = {}  # failures to read, which are tried again next time
    for face, read in zip(batch.faces, fetch(face.entry for face in batch.faces), strict=True):
        data = None
        try:
            data = _as_listed(face, read())
            frames[len(faces)] = check_content(read_frame(OpenPicture(data), features.framing, face.entry.eyes))
            faces.append(face)
        except InputError as error:
            (unread if data is None else bad)[face.key] = str(error)
    frames = frames[: len(faces)]
    new = partial(
        Segment.new,
        keys=[face.key for face in faces],
        pictures=[picture_of(frame) for frame in frames],
        owners=[owner_of(face.entry.label or "") for face in faces],
    )
    stacks = None
    if batch.stacks and faces and isinstance(features, Gabor):
        stacks = new(batch.stacks, skipped={})
        values = _write_stacks(stacks, features, frames, stack_dtype)
        stacks = stacks.commit()
    else:
        values = features.extract(frames)
    if not batch.features or not (faces or bad):
        return Written(None, stacks, bad | unread)
    segment = new(batch.features, skipped=bad)
    if faces:
        for span, chunk in fill_store(
            segment.store, schema.FEATURES, values.shape, "float32", {schema.KEY: segment.keys}
        ):
            chunk[:] = values[span]
    return Written(segment.commit(), stacks, bad | unread)


def _as_listed(face: Face, data: bytes) -> bytes:
    if image_key(digest(data), face.entry.eyes) != face.key:
        raise InputError("it changed after it was listed")
    return data


def _write_stacks(segment: Segment, features: Gabor, frames: np.ndarray, dtype: str) -> np.ndarray:
    """Stream the stacks out a chunk at a time, computing each while the last is written. Returns the features."""
    shape = (len(frames), len(features.bank), *features.size)
    coordinates = {schema.KEY: segment.keys} | schema.kernel_coordinates(features.scales, features.orientations)
    values = np.empty((len(frames), features.width), np.float32)
    for span, stacks in fill_store(segment.store, schema.MAGNITUDE, shape, dtype, coordinates):
        values[span] = features.extract(frames[span], stacks)
    return values
