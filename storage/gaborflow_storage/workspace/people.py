"""Who was enrolled and who was forgotten. This is not cache: gc never touches it, and every model honours it."""

from dataclasses import asdict, dataclass, field

from gaborflow.errors import InputError
from gaborflow.faces.framing import Eyes
from gaborflow.labels import canonical
from gaborflow_storage.files import Stat
from gaborflow_storage.keys import digest
from gaborflow_storage.sources.catalog import Face, image_key
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.workspace.documents import read_json, write_json
from gaborflow_storage.workspace.layout import Workspace


@dataclass(frozen=True)
class Enrolment:
    label: str
    digest: str  # of its bytes
    path: str  # where the image came from; the workspace has its own copy
    size: list[int]
    eyes: list[float] | None


@dataclass
class Roster:
    workspace: Workspace
    enrolled: list[Enrolment] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)  # canonical labels
    unerased: list[str] = field(default_factory=list)  # the forgotten whose traces are still to be erased

    @classmethod
    def read(cls, workspace: Workspace) -> "Roster":
        document = read_json(workspace / "people/roster.json", {})
        return cls(workspace, [Enrolment(**each) for each in document.pop("enrolled", [])], **document)

    def save(self) -> None:
        document = {
            "enrolled": [asdict(each) for each in self.enrolled],
            "forgotten": self.forgotten,
            "unerased": self.unerased,
        }
        write_json(self.workspace / "people/roster.json", document)

    def forget(self, person: str) -> None:
        self.forgotten, self.unerased = sorted({*self.forgotten, person}), sorted({*self.unerased, person})
        self.save()

    def readmit(self, person: str) -> None:
        self.forgotten, self.unerased = sorted(set(self.forgotten) - {person}), sorted(set(self.unerased) - {person})
        self.save()

    def image(self, content: str) -> str:
        return self.workspace / f"people/images/{content}"

    def faces(self, aligned: bool) -> list[Face]:
        """The enrolled images of everyone who is not forgotten, for a model with or without alignment."""
        faces = []
        for each in self.enrolled:
            if canonical(each.label) in self.forgotten:
                continue
            if aligned and not each.eyes:
                raise InputError(
                    f"{each.label} was enrolled without eye centres, and cannot join an aligned model: "
                    "give --no-align, or forget them"
                )
            eyes = Eyes(*each.eyes) if aligned and each.eyes else None
            entry = Entry(each.path, Stat(self.image(each.digest), 0, "", False), label=each.label, eyes=eyes)
            faces.append(Face(entry, image_key(each.digest, eyes), (each.size[0], each.size[1])))
        return faces

    def enrol(self, label: str, face: Face, data: bytes) -> None:
        """Copy an image in. It counts once the roster is saved."""
        new = Enrolment(
            label, digest(data), face.entry.path, list(face.size), list(face.entry.eyes) if face.entry.eyes else None
        )
        self.workspace.files.write(self.image(new.digest), data)
        self.enrolled = [
            each for each in self.enrolled if (each.digest, canonical(each.label)) != (new.digest, canonical(label))
        ] + [new]
