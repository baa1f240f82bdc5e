"""What a rollback undid, kept so that no later run brings it back unasked."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from gaborflow.errors import DamageError
from gaborflow_storage.keys import digest, key_of, owner_of
from gaborflow_storage.sources.face_table import Face
from gaborflow_storage.workspace.catalogs import load_catalog, source_faces
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.registry import Hold, Record

SAMPLE = 200  # of the filings that came, and of those that went


def filings(faces: Iterable[Face]) -> set[str]:
    """For each face, a digest of its image followed by a digest of its person."""
    return {digest(face.key.encode())[:16] + owner_of(face.label) for face in faces}


def filings_of(workspace: Workspace, record: Record) -> set[str]:
    return filings(source_faces(load_catalog(workspace, record.catalog)))


def hold_against(workspace: Workspace, undone: Record, restored: Record) -> Hold:
    before: set[str] = set()
    after: set[str] = set()
    with suppress(DamageError):  # damage may be the very reason for the rollback
        before, after = filings_of(workspace, restored), filings_of(workspace, undone)
    return Hold(
        model=undone.name,
        recipe_key=undone.recipe_key,
        recipe_changed=undone.recipe_key != restored.recipe_key,
        source_key=key_of(sorted(after)),
        came=sorted(after - before)[:SAMPLE],
        went=sorted(before - after)[:SAMPLE],
    )


def repeats(hold: Hold, recipe_key: str, filed: set[str]) -> bool:
    """Whether a model repeats what was undone: the new recipe, or else at least half of the source's changes."""
    if hold.recipe_changed:
        return recipe_key == hold.recipe_key
    if not (hold.came or hold.went):
        return recipe_key == hold.recipe_key and key_of(sorted(filed)) == hold.source_key
    repeated = len(filed.intersection(hold.came)) + len(set(hold.went) - filed)
    return 2 * repeated >= len(hold.came) + len(hold.went)


def without_people(hold: Hold, people: Collection[str]) -> Hold:
    owners = tuple(map(owner_of, people))
    return replace(
        hold,
        came=[filing for filing in hold.came if not filing.endswith(owners)],
        went=[filing for filing in hold.went if not filing.endswith(owners)],
    )
