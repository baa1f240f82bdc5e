"""What a worker does with one batch of images: read, decode, filter, and write its own segments."""

from functools import partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import hash_of_frame
from gaborflow.features.kinds import Gabor
from gaborflow.features.views import Frames, Views
from gaborflow_storage.keys import owner_of
from gaborflow_storage.sources.entries import fetch
from gaborflow_storage.sources.face_table import Face
from gaborflow_storage.workspace.stores import schema
from gaborflow_storage.workspace.stores.chunks import fill_store
from gaborflow_storage.workspace.stores.inventory import Batch, Written
from gaborflow_storage.workspace.stores.segments import Segment


def extract_batch(views: Views, stack_dtype: str, batch: Batch) -> Written:
    faces: list[Face] = []
    frames: list[Frames] = []
    bad: dict[str, str] = {}  # faults of the content, which are recorded
    unread: dict[str, str] = {}  # failures to read, which are tried again next time
    listed = list(batch.faces)
    for face, read in zip(listed, fetch(face.entry for face in listed), strict=True):
        data = None
        try:
            data = face.as_listed(read())
            frames += views.read(OpenPicture(data), [face.entry.eyes])
            faces.append(face)
        except InputError as error:
            (unread if data is None else bad)[face.key] = str(error)
    new = partial(
        Segment.new,
        keys=[face.key for face in faces],
        pictures=[hash_of_frame(each[0]) for each in frames],
        owners=[owner_of(face.entry.label or "") for face in faces],
    )
    stacks = None
    if batch.stacks and faces:
        stacks = new(batch.stacks, skipped={})
        values = _write_stacks(stacks, views, frames, stack_dtype)
        stacks = stacks.commit()
    else:
        values = views.extract(frames)
    if not batch.features or not (faces or bad):
        return Written(None, stacks, bad | unread)
    segment = new(batch.features, skipped=bad)
    if faces:
        for span, chunk in fill_store(
            segment.store, schema.FEATURES, values.shape, "float32", {schema.KEY: segment.keys}
        ):
            chunk[:] = values[span]
    return Written(segment.commit(), stacks, bad | unread)


def _write_stacks(segment: Segment, views: Views, frames: list[Frames], dtype: str) -> np.ndarray:
    """Stream the stacks out a chunk at a time, computing each while the last is written. Returns the features."""
    features = views.main
    assert isinstance(features, Gabor)
    shape = (len(frames), len(features.bank), *features.size)
    coordinates = {schema.KEY: segment.keys} | schema.kernel_coordinates(features.scales, features.orientations)
    values = np.empty((len(frames), views.width), np.float32)
    for span, stacks in fill_store(segment.store, schema.MAGNITUDE, shape, dtype, coordinates):
        values[span] = views.extract(frames[span], stacks)
    return values
