"""Catalogs as the workspace keeps them: the record of which images a model or a run used."""

from gaborflow.errors import DamageError
from gaborflow.faces.framing import Eyes
from gaborflow_storage.files import Stat
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.catalog import Catalog, Face
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.workspace.documents import read_json, write_json
from gaborflow_storage.workspace.layout import Workspace


def save_catalog(workspace: Workspace, catalog: Catalog) -> str:
    """Returns the catalog's name, which comes from its content."""
    rows = [(e.path, e.file.url, e.member, e.shape, e.label, e.eyes, key, size) for e, key, size in catalog.faces]
    document = {"rule": catalog.rule, "faces": rows}
    write_json(workspace.catalog(name := key_of(document)), document)
    return name


def load_catalog(workspace: Workspace, name: str) -> Catalog:
    if not (document := read_json(workspace.catalog(name))):
        raise DamageError(f"{workspace.catalog(name)} is missing: train again")
    faces = [
        Face(Entry(path, Stat(url, 0, "", False), member, label, eyes and Eyes(*eyes), shape=shape), key, tuple(size))
        for path, url, member, shape, label, eyes, key, size in document["faces"]
    ]
    return Catalog(faces, [], document["rule"])
