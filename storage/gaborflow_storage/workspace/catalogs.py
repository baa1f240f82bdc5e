"""Catalogs as the workspace keeps them: the record of which images a model or a run used."""

import re

import numpy as np

from gaborflow.errors import DamageError, InputError
from gaborflow.faces.framing import Eyes
from gaborflow.labels import canonical
from gaborflow_storage.files import Stat
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.sources.face_table import Face, FaceTable, image_key
from gaborflow_storage.workspace.documents import read_json, write_json
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import Roster

_ENROLLED_COPY = re.compile(r"/people/images/[0-9a-f]{32}$")  # in this workspace, wherever it was at the time


def save_catalog(workspace: Workspace, catalog: Catalog) -> str:
    """Returns the catalog's name, which comes from its content."""
    rows = [(e.path, e.file.url, e.member, e.shape, e.label, e.eyes, key, size) for e, key, size in catalog.faces]
    document: dict[str, object] = {"rule": catalog.rule, "faces": rows}
    if catalog.alignment:
        document |= {"alignment": catalog.alignment, "found": [entry.face for entry in catalog.faces.entries]}
    write_json(workspace.catalog(name := key_of(document)), document)
    return name


def load_catalog(workspace: Workspace, name: str) -> Catalog:
    if not (document := read_json(workspace.catalog(name))):
        raise DamageError(f"{workspace.catalog(name)} is missing: train again")
    faces = [
        Face(Entry(path, Stat(url, 0, "", False), member, label, eyes and Eyes(*eyes), shape=shape), key, tuple(size))
        for path, url, member, shape, label, eyes, key, size in document["faces"]
    ]
    if "found" in document:
        faces = [
            face._replace(entry=face.entry._replace(face=n)) for face, n in zip(faces, document["found"], strict=True)
        ]
    return Catalog(FaceTable.of(faces), [], document["rule"], alignment=document.get("alignment", ""))


def source_faces(catalog: Catalog) -> FaceTable:
    """The faces that came from the source, and were not enrolled."""
    enrolled = [bool(_ENROLLED_COPY.search(entry.file.url)) for entry in catalog.faces.entries]
    return catalog.faces.where(~np.array(enrolled, bool))


def name_of(entry: Entry) -> str:
    """What an answer calls a gallery's image: its place, or the path that it was enrolled from."""
    return entry.path if _ENROLLED_COPY.search(entry.file.url) else entry.place


def enrolled_faces(roster: Roster, aligned: bool, finds: bool = False) -> list[Face]:
    """The enrolled images of everyone who is not forgotten, for a model with or without alignment.

    One that `finds` faces needs no eye centres.
    """
    faces = []
    for each in roster.enrolled:
        if canonical(each.label) in roster.forgotten:
            continue
        if aligned and not finds and not each.eyes:
            raise InputError(
                f"{each.label} was enrolled without eye centres, and cannot join an aligned model: "
                f"enroll {each.path} again with --eyes, take it back with enroll --undo, or give --no-align"
            )
        eyes = Eyes(*each.eyes) if aligned and each.eyes else None
        entry = Entry(each.path, Stat(roster.image(each.digest), 0, "", False), label=each.label, eyes=eyes)
        faces.append(Face(entry, image_key(each.digest, eyes), (each.size[0], each.size[1])))
    return faces
