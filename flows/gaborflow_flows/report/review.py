"""A review as one self-contained HTML page, with each finding beside its evidence."""

import base64
import io
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np
from PIL import Image

import gaborflow
from gaborflow.errors import InputError
from gaborflow.faces.framing import Framing, read_frame
from gaborflow.labels import canonical
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Entry, open_entry
from gaborflow_storage.sources.face_table import Face

if TYPE_CHECKING:
    from gaborflow_flows.operations.review import ReviewResult

FINDINGS = 100  # of each kind
EXAMPLES = 3  # of a label's faces
MEMBERS = 8  # of one set of copies or of names
HEAD = Framing(112, 112, eye_level=0.42, eye_span=0.3)


class Shown(NamedTuple):
    path: str
    caption: str
    picture: str  # a data URL, or empty if the image cannot be read


@dataclass
class Pictures:
    """What the page asks for as it is filled in, so that only the images on it are read."""

    listed: Catalog
    found: Catalog  # those with a face, and its eyes

    @cached_property
    def _by_path(self) -> dict[str, Face]:
        return {face.entry.path: face for face in self.listed.faces}

    @cached_property
    def _by_person(self) -> dict[str, list[Entry]]:
        entries = defaultdict(list)
        for face in self.found.faces:
            entries[face.person].append(face.entry)
        return entries

    def whole(self, path: str) -> Shown:
        if not (face := self._by_path.get(path)):
            return Shown(path, "", "")
        height, width = face.size
        return Shown(path, f"{face.label}, {width} × {height}", _picture(face.entry._replace(eyes=None)))

    def face(self, path: str, label: str) -> Shown:
        return _shown(next(entry for entry in self._by_person[canonical(label)] if entry.path == path))

    def examples(self, label: str, but: str = "") -> list[Shown]:
        entries = [entry for entry in self._by_person[canonical(label)] if entry.path != but]
        return [_shown(entry) for entry in entries[:: max(1, len(entries) // EXAMPLES)][:EXAMPLES]]


def render_review(source: str, result: "ReviewResult", listed: Catalog, found: Catalog) -> str:
    template = (resources.files(__package__) / "review.html.jinja").read_text("utf-8")
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            source=source,
            result=result,
            pictures=Pictures(listed, found),
            findings=FINDINGS,
            members=MEMBERS,
            version=gaborflow.__version__,
        )
    )


def _shown(entry: Entry) -> Shown:
    return Shown(entry.path, entry.path.rpartition("/")[2], _picture(entry))


def _picture(entry: Entry) -> str:
    """In grey, as it was compared: the head if the entry has eyes, or else the whole picture."""
    try:
        picture = open_entry(entry)
        height, width = (max(1, HEAD.width * side // max(picture.size)) for side in picture.size)
        grey = read_frame(picture, HEAD if entry.eyes else HEAD._replace(height=height, width=width), entry.eyes)
    except InputError:
        return ""
    grey = np.nan_to_num(grey, posinf=0, neginf=0).clip(0)
    Image.fromarray((255 * grey / (grey.max() or 1)).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
