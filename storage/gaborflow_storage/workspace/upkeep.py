"""Checking a workspace, freeing what nothing needs, and erasing people. Changes need the workspace's lock."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from gaborflow.errors import DamageError
from gaborflow.labels import canonical
from gaborflow.numerics.engine import Engine
from gaborflow_storage.keys import owner_of
from gaborflow_storage.sources.hashing import read_headers
from gaborflow_storage.workspace.cache import recall
from gaborflow_storage.workspace.catalogs import load_catalog
from gaborflow_storage.workspace.documents import read_json
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry
from gaborflow_storage.workspace.stores.segments import Family, mend

KEPT_MODELS = 3


def families(workspace: Workspace) -> dict[str, Family]:
    """Every family of features and stacks, by its name."""
    urls = [url for kind in ("features", "stacks") for url in _children(workspace, f"cache/{kind}")]
    return {url.removeprefix(workspace.family("")): Family.scan(url) for url in urls}


def _children(workspace: Workspace, folder: str) -> list[str]:
    if not workspace.files.exists(workspace / folder):
        return []
    files, folders = workspace.files.children(workspace / folder)
    return [file.url for file in files] + folders


def size_of(workspace: Workspace) -> int:
    return sum(file.size for file in workspace.files.walk(workspace.url))


def check(workspace: Workspace, engine: Engine) -> Iterator[str]:
    """Read everything against its checksum, and name each fault. Damaged cache is dropped, to be computed again."""

    def faults(action: Callable[[], object]) -> Iterator[str]:
        try:
            action()
        except DamageError as error:
            yield str(error)

    def check_people() -> None:
        roster = Roster.read(workspace)
        for face in roster.faces(aligned=False):
            if read_headers([face.entry])[0].digest != face.key:
                raise DamageError(f"the enrolled copy of {face.entry.path} is damaged: enroll it again")
        if roster.unerased:
            raise DamageError(f"{roster.unerased[0]} is forgotten but not yet erased: run forget again")

    def check_model(record: Record) -> None:
        Registry.read(workspace).load(record)
        load_catalog(workspace, record.catalog)

    records: list[Record] = []
    yield from faults(lambda: records.extend(Registry.read(workspace).records))
    yield from faults(check_people)
    for record in records:
        yield from faults(partial(check_model, record))
    for name in ("last-run.json", "last-extraction.json"):
        yield from faults(partial(read_json, workspace / name))
    for url in _children(workspace, "cache/stages") + _children(workspace, "cache/memos"):
        if url.endswith(".npz") and not recall(url):
            workspace.files.remove(url)
            yield f"{url} was damaged, and will be computed again"
    for family in families(workspace).values():
        for url in family.orphans:
            if url.endswith(".json"):
                workspace.files.remove(url)
                yield f"{url} was damaged, and its images will be extracted again"
        for segment, sound in zip(family.segments, engine.map(mend, family.segments), strict=True):
            if not sound:
                yield f"{segment.store} was damaged, and its {len(segment.keys)} images will be extracted again"


def collect(workspace: Workspace, keep: int = KEPT_MODELS) -> None:
    """Keep the last `keep` promoted models, any newer candidate, and the cache that they and the last run used."""
    registry = Registry.read(workspace)
    wanted = [*registry.promoted[-keep:], *registry.records[-1:]]
    if registry.records:
        registry.rewrite([record for record in registry.records if record in wanted])
    last = read_json(workspace / "last-extraction.json", {})
    users = [(record.catalog, record.cache) for record in registry.records]
    users += [(last["catalog"], [last["features"], last["stacks"]])] if last else []
    keys = {catalog: {face.key for face in load_catalog(workspace, catalog).faces} for catalog in dict(users)}
    for name, family in families(workspace).items():
        needed = set().union(*(keys[catalog] for catalog, cache in users if name in cache))
        if not needed:
            workspace.files.remove(workspace.family(name))
            continue
        for url in family.orphans:
            workspace.files.remove(url)
        for segment in family.segments:
            rows = [row for row, key in enumerate(segment.keys) if key in needed]
            needed.difference_update(segment.keys)  # a retried batch may have been written twice
            if 2 * len(rows) < len(segment.keys):
                segment.keep_only(rows)
    _remove_unlisted(registry, set(keys))
    _remove_except(workspace, "cache/memos", {workspace.memo(record.source["url"]) for record in registry.records})


def _remove_unlisted(registry: Registry, catalogs: set[str]) -> None:
    workspace = registry.workspace
    _remove_except(workspace, "models", {workspace.model(record.name) for record in registry.records})
    _remove_except(
        workspace, "cache/stages", {workspace.stage(name) for record in registry.records for name in record.cache}
    )
    _remove_except(workspace, "catalogs", set(map(workspace.catalog, catalogs)))


def _remove_except(workspace: Workspace, folder: str, wanted: set[str]) -> None:
    for url in _children(workspace, folder):
        if url not in wanted:
            workspace.files.remove(url)


def traces(workspace: Workspace, people: set[str]) -> set[str]:
    """The keys of every image that the workspace has ever known under these canonical labels."""
    keys = {each.digest for each in Roster.read(workspace).enrolled if canonical(each.label) in people}
    for url in _children(workspace, "catalogs"):
        with suppress(DamageError):
            catalog = load_catalog(workspace, url.rpartition("/")[2].removesuffix(".json"))
            keys |= {face.key for face in catalog.faces if face.person in people}
    owners = set(map(owner_of, people))
    for family in families(workspace).values():
        keys |= {
            key
            for each in family.segments
            for key, owner in zip(each.keys, each.owners, strict=True)
            if owner in owners
        }
    return keys


def erase_forgotten(workspace: Workspace) -> None:
    """Remove all that came from newly forgotten people, once the current model was fitted without them."""
    roster, registry = Roster.read(workspace), Registry.read(workspace)
    current = registry.require_current()
    gone = traces(workspace, set(roster.unerased)) - {
        face.key for face in load_catalog(workspace, current.catalog).faces
    }
    registry.rewrite([current])
    for family in families(workspace).values():
        for url in family.orphans:
            workspace.files.remove(url)
        for segment in family.segments:
            if not gone.isdisjoint(segment.keys):
                segment.keep_only([row for row, key in enumerate(segment.keys) if key not in gone])
    _remove_unlisted(registry, {current.catalog})
    for url in (workspace / "cache/memos", workspace / "last-run.json"):
        workspace.files.remove(url)
    roster.enrolled = [each for each in roster.enrolled if canonical(each.label) not in roster.forgotten]
    _remove_except(workspace, "people/images", {roster.image(each.digest) for each in roster.enrolled})
    roster.unerased = []
    roster.save()
