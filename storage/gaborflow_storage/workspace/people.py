"""Who was enrolled and who was forgotten. This is not cache, and every model honours it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gaborflow_storage.workspace.documents import read_json, write_json
from gaborflow_storage.workspace.layout import Workspace

ROSTER = "people/roster.json"


@dataclass(frozen=True)
class Enrolment:
    label: str
    digest: str  # of its bytes
    path: str  # where the image came from; the workspace has its own copy
    size: list[int]
    eyes: list[float] | None


@dataclass(frozen=True)
class Roster:
    workspace: Workspace
    enrolled: list[Enrolment] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)  # canonical labels
    unerased: list[str] = field(default_factory=list)  # the forgotten whose traces are still to be erased

    @classmethod
    def read(cls, workspace: Workspace) -> "Roster":
        document = read_json(workspace / ROSTER, {})
        return cls(workspace, [Enrolment(**each) for each in document.pop("enrolled", [])], **document)

    def document(self) -> dict[str, Any]:
        enrolled = [asdict(each) for each in self.enrolled]
        return {"enrolled": enrolled, "forgotten": self.forgotten, "unerased": self.unerased}

    def save(self) -> None:
        write_json(self.workspace / ROSTER, self.document())

    def forgetting(self, person: str) -> "Roster":
        return replace(self, forgotten=sorted({*self.forgotten, person}), unerased=sorted({*self.unerased, person}))

    def readmitting(self, person: str) -> "Roster":
        return replace(
            self, forgotten=sorted({*self.forgotten} - {person}), unerased=sorted({*self.unerased} - {person})
        )

    def image(self, content: str) -> str:
        return self.workspace / f"people/images/{content}"

    def remove_other_images(self) -> None:
        """Remove the copies of images that are not enrolled: those taken back, and those of a command that failed."""
        self.workspace.remove_except("people/images", {self.image(each.digest) for each in self.enrolled})
