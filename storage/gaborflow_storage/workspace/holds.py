"""What a rollback undid, kept so that no later run brings it back unasked."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gaborflow.errors import DamageError
from gaborflow_storage.keys import digest, key_of, owner_of
from gaborflow_storage.workspace.layout import Workspace

if TYPE_CHECKING:
    from gaborflow_storage.sources.catalog import Face
    from gaborflow_storage.workspace.registry import Record

SAMPLE = 200  # of the filings that came, and of those that went


def filings(faces: Iterable["Face"]) -> set[str]:
    """For each face, a digest of its image under its name. It ends with the person's own digest."""
    return {digest(face.key.encode())[:16] + owner_of(face.label) for face in faces}


@dataclass(frozen=True)
class Hold:
    """How a rolled-back model differed from the one that took its place. It outlasts both their files."""

    model: str  # the name of the one that was rolled back
    recipe_key: str
    recipe_changed: bool
    source_key: str  # of all its filings
    came: list[str]
    went: list[str]

    @classmethod
    def between(cls, workspace: Workspace, restored: "Record", undone: "Record") -> "Hold":
        from gaborflow_storage.workspace.catalogs import load_catalog, source_faces  # slow to import, for status

        before: set[str] = set()
        after: set[str] = set()
        with suppress(DamageError):  # damage may be the very reason for the rollback
            before, after = (
                filings(source_faces(load_catalog(workspace, record.catalog))) for record in (restored, undone)
            )
        return cls(
            model=undone.name,
            recipe_key=undone.recipe_key,
            recipe_changed=undone.recipe_key != restored.recipe_key,
            source_key=key_of(sorted(after)),
            came=sorted(after - before)[:SAMPLE],
            went=sorted(before - after)[:SAMPLE],
        )

    def bars(self, recipe_key: str, filed: set[str]) -> bool:
        """Whether a candidate repeats what was undone: the new recipe, or at least half of the source's changes."""
        if self.recipe_changed:
            return recipe_key == self.recipe_key
        if not (self.came or self.went):
            return recipe_key == self.recipe_key and key_of(sorted(filed)) == self.source_key
        repeated = len(filed.intersection(self.came)) + len(set(self.went) - filed)
        return 2 * repeated >= len(self.came) + len(self.went)

    def without(self, people: Collection[str]) -> "Hold":
        """With nothing of these people."""
        owners = tuple(map(owner_of, people))
        return replace(
            self,
            came=[filing for filing in self.came if not filing.endswith(owners)],
            went=[filing for filing in self.went if not filing.endswith(owners)],
        )
