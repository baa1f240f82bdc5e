"""Reading a whole workspace against its checksums. This needs its lock."""

from collections.abc import Callable, Iterator
from functools import partial

from gaborflow.errors import DamageError
from gaborflow.numerics.engine import Engine
from gaborflow_storage.sources.hashing import read_headers
from gaborflow_storage.workspace.cache import recall
from gaborflow_storage.workspace.catalogs import enrolled_faces, load_catalog
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry
from gaborflow_storage.workspace.runs import LastExtraction, LastRun
from gaborflow_storage.workspace.stores.segments import families, mend


def check(workspace: Workspace, engine: Engine) -> Iterator[str]:
    """Name each fault. Damaged cache is dropped, to be computed again."""
    try:
        registry = Registry.read(workspace)
    except DamageError as error:
        yield str(error)
    else:
        for record in registry.records:
            yield from _fault_of(partial(_check_model, registry, record))
    for read in (_check_people, LastRun.read, LastExtraction.read):
        yield from _fault_of(partial(read, workspace))
    yield from _check_cache(workspace, engine)


def _fault_of(action: Callable[[], object]) -> Iterator[str]:
    try:
        action()
    except DamageError as error:
        yield str(error)


def _check_model(registry: Registry, record: Record) -> None:
    registry.load(record)
    for name in record.catalogs:
        load_catalog(registry.workspace, name)


def _check_people(workspace: Workspace) -> None:
    roster = Roster.read(workspace)
    for face in enrolled_faces(roster, aligned=False):
        if read_headers([face.entry])[0].digest != face.key:
            raise DamageError(f"the enrolled copy of {face.entry.path} is damaged: enroll it again")
    if roster.unerased:
        raise DamageError(f"{roster.unerased[0]} is forgotten but not yet erased: run forget again")


def _check_cache(workspace: Workspace, engine: Engine) -> Iterator[str]:
    for url in workspace.fitted_archives() + workspace.children("cache/memos"):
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
