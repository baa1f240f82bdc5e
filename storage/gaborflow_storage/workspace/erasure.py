"""Erasing forgotten people. This needs the workspace's lock.

Nobody can trace every image that ever showed a person: folders are renamed, and photographs are misfiled. So
erasure keeps what the current model needs, which was fitted without them, and removes everything else.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gaborflow.errors import DamageError
from gaborflow.labels import canonical
from gaborflow.numerics.engine import Engine
from gaborflow_storage.key_index import ABSENT, KeyIndex
from gaborflow_storage.keys import owner_of
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.hashing import Versions, headers_of
from gaborflow_storage.workspace.cache import recall, remember
from gaborflow_storage.workspace.catalogs import load_catalog
from gaborflow_storage.workspace.gc import Needs, remove_partial_files
from gaborflow_storage.workspace.holds import without_people
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Registry
from gaborflow_storage.workspace.runs import LAST_RUN, LastRun
from gaborflow_storage.workspace.stores.segments import families


def images_by_owner(workspace: Workspace) -> dict[str, set[str]]:
    """The keys of the images that the workspace has known under each name, by `owner_of` that name."""
    keys = defaultdict(set)
    for each in Roster.read(workspace).enrolled:
        keys[owner_of(each.label)].add(each.digest)
    for url in workspace.children("catalogs"):
        with suppress(DamageError):
            for face in load_catalog(workspace, url.rpartition("/")[2].removesuffix(".json")).faces:
                keys[owner_of(face.label)].add(face.key)
    for family in families(workspace).values():
        for segment in family.segments:
            for key, owner in zip(segment.keys, segment.owners, strict=True):
                keys[owner].add(key)
    return dict(keys)


def erase_forgotten(workspace: Workspace) -> None:
    """Remove all that the current model does not need, once it was fitted without the forgotten."""
    roster, registry = Roster.read(workspace), Registry.read(workspace)
    registry.records = [registry.require_current()]
    registry.holds = [without_people(hold, roster.forgotten) for hold in registry.holds]
    needs = Needs.of(workspace, registry.records)
    registry.save()

    needs.remove_other_models(workspace)
    needs.remove_other_stages(workspace)
    workspace.files.remove(workspace / "cache/memos")
    needed = set().union(*needs.cache.values())
    _erase_stages(workspace, needed)
    _erase_segments(workspace, needed)
    _erase_last_error(workspace)
    remove_partial_files(workspace)

    enrolled = [each for each in roster.enrolled if canonical(each.label) not in roster.forgotten]
    erased = replace(roster, enrolled=enrolled, unerased=[])
    erased.remove_other_images()
    erased.save()


def _erase_stages(workspace: Workspace, needed: set[str]) -> None:
    """A stage that is carried from run to run lists its images in `keys`. It goes if any of them does."""
    for url in workspace.fitted_archives():
        found = recall(url)
        if not found or not needed.issuperset(np.asarray(found[1].get("keys", []), str).tolist()):
            workspace.files.remove(url)


def _erase_segments(workspace: Workspace, needed: set[str]) -> None:
    for family in families(workspace).values():
        for url in family.orphans:
            workspace.files.remove(url)
        for segment in family.segments:
            if segment.skipped or not needed.issuperset(segment.keys):
                segment.keep_only([row for row, key in enumerate(segment.keys) if key in needed])


def _erase_last_error(workspace: Workspace) -> None:
    """Its message may hold a name or a path. That the run failed stays known."""
    try:
        last = LastRun.read(workspace)
    except DamageError:
        last = None
    workspace.files.remove(workspace / LAST_RUN)
    if last:
        replace(last, outcome="failed" if last.failed else last.outcome).save(workspace)


def trim_memo(workspace: Workspace, source_url: str, catalog: Catalog, engine: Engine) -> None:
    """Listing a source hashes forgotten people's files too. Keep only the hashes of the catalog's own images."""
    if not catalog.left_out:
        return
    url = workspace.memo(source_url)
    digests, entries = catalog.faces.keys, catalog.faces.entries
    if catalog.aligned:  # then a key is of the eyes too
        digests = headers_of(entries, Versions.of(list(entries)), engine, url)[0].digests
    if found := recall(url):
        meta, columns = found
        kept = (KeyIndex(digests).find(columns["digest"]) != ABSENT) | (columns["digest"] == b"")  # "": no image
        remember(url, meta, {name: column[kept] for name, column in columns.items()})
