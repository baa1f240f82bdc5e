"""Freeing what no kept model needs. This needs the workspace's lock."""

import errno
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from gaborflow_storage.files import PARTIAL
from gaborflow_storage.workspace.catalogs import load_catalog
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.migration import migrate
from gaborflow_storage.workspace.people import ROSTER, Roster
from gaborflow_storage.workspace.registry import Record, Registry
from gaborflow_storage.workspace.runs import LastExtraction
from gaborflow_storage.workspace.stores.segments import Segment, families, summary_name

log = logging.getLogger("gaborflow")

KEPT_FITS = 3
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Needs:
    """All that some models, and the last extraction, still use."""

    records: list[Record]
    catalogs: set[str]
    cache: dict[str, set[str]]  # the names of families and stages, each with the keys of the images that it serves

    @classmethod
    def of(cls, workspace: Workspace, records: list[Record], last: LastExtraction | None = None) -> "Needs":
        uses = [(catalog, record.cache) for record in records for catalog in record.catalogs]
        if last:
            uses.append((last.catalog, [last.features, *filter(None, [last.stacks])]))
        keys = {name: set(load_catalog(workspace, name).faces.keys.astype(str).tolist()) for name in dict(uses)}
        cache: dict[str, set[str]] = defaultdict(set)
        for catalog, names in uses:
            for name in names:
                cache[name] = cache[name] | keys[catalog] if cache[name] else keys[catalog]
        return cls(records, set(keys), dict(cache))

    def remove_other_stages(self, workspace: Workspace) -> None:
        workspace.remove_except("cache/stages", set(map(workspace.stage, self.cache)))
        workspace.remove_except("cache/summaries", set(map(workspace.summaries, self.cache)))

    def remove_other_models(self, workspace: Workspace) -> None:
        workspace.remove_except("models", {workspace.model(record.name) for record in self.records})
        workspace.remove_except("catalogs", set(map(workspace.catalog, self.catalogs)))


def size_of(workspace: Workspace) -> int:
    return sum(file.size for file in workspace.files.walk(workspace.url))


def collect(workspace: Workspace, confirm_lock: Callable[[], None], keep: int = KEPT_FITS) -> None:
    """Keep the last `keep` promoted fits, any newer candidate, and the cache that they and the last run used.

    Cache is deleted before anything is written, so this works on a full disk.
    """
    registry = Registry.read(workspace)
    wanted = [*registry.fits[-keep:], *registry.records[-1:]]
    needs = Needs.of(workspace, [each for each in registry.records if each in wanted], LastExtraction.read(workspace))

    confirm_lock()
    remove_partial_files(workspace)
    needs.remove_other_stages(workspace)
    workspace.remove_except("cache/memos", {workspace.memo(record.source["url"]) for record in needs.records})
    sparse = _remove_unused_segments(workspace, needs)

    confirm_lock()
    if workspace.files.exists(workspace / ROSTER):  # without it, the copies may be all that is left to restore
        Roster.read(workspace).remove_other_images()
    try:
        _list_only(workspace, needs.records)
        needs.remove_other_models(workspace)
        for segment, rows in sparse:
            segment.keep_only(rows)
        _remove_stale_summaries(workspace)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        log.warning("There was no room to finish (%s), so gc can free more once there is", error.strerror)


def remove_partial_files(workspace: Workspace) -> None:
    """Those that a killed command was writing, in the folders that nothing else sweeps."""
    for url in workspace.children("") + workspace.children("people"):
        if PARTIAL.search(url):
            workspace.files.remove(url)


def _remove_stale_summaries(workspace: Workspace) -> None:
    """Those whose segment is gone, and any that a killed run was writing."""
    records = (url for family in workspace.folders_in("cache/features") for url in workspace.children(family))
    wanted = {summary_name(url.removesuffix(".json")) for url in records}
    for folder in workspace.folders_in("cache/summaries"):
        workspace.remove_except(folder, {workspace / f"{folder}/{name}" for name in wanted})


def _remove_unused_segments(workspace: Workspace, needs: Needs) -> list[tuple[Segment, list[int]]]:
    """Returns the segments of which less than half is needed, each with the rows that are."""
    sparse = []
    for name, family in families(workspace).items():
        needed = set(needs.cache.get(name, ()))
        for url in family.orphans:
            workspace.files.remove(url)
        for segment in family.segments:
            rows = [row for row, key in enumerate(segment.keys) if key in needed]
            needed.difference_update(segment.keys)  # a retried batch may have been written twice
            if name not in needs.cache or (segment.keys and not rows):
                segment.discard()
            elif 2 * len(rows) < len(segment.keys):
                sparse.append((segment, rows))
        if name not in needs.cache:
            workspace.files.remove(workspace.family(name))
    return sparse


def _list_only(workspace: Workspace, records: list[Record]) -> None:
    """Take the other models off the registry. Their files go first only if that is the one way to make room."""

    def save() -> None:
        migrate(workspace)
        replace(Registry.read(workspace), records=records).save()

    if Registry.read(workspace).records == records:
        return
    try:
        save()
    except OSError as error:
        if error.errno != errno.EDQUOT and workspace.files.free_bytes(workspace.url) > 2**20:
            raise
        workspace.remove_except("models", {workspace.model(record.name) for record in records})
        save()
