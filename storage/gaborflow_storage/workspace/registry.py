"""The workspace's models, and which one is current."""

from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from gaborflow.errors import DamageError, InputError
from gaborflow_storage.files import files_at
from gaborflow_storage.workspace.documents import read_json, write_json
from gaborflow_storage.workspace.layout import Workspace

if TYPE_CHECKING:
    from gaborflow.model import Model

Status = Literal["promoted", "refused", "rolled back"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Record:
    """What a model was made from, and how it scored."""

    key: str  # of everything that decides its answers
    fit: str  # the key of the model that it was trained as, before anyone was enrolled or dropped
    recipe: str  # its name
    recipe_key: str
    source: dict[str, Any]  # the data set's URL, and the options that choose and label its images
    source_images: int
    images: int
    people: int
    catalog: str
    stacks: Literal["float32", "float16", "none"]
    cache: list[str]  # the families and stages that it was computed from
    hold_out: list[int] | None  # right, and probes
    validation: list[int] | None
    calibrated: bool
    versions: dict[str, str]
    name: str = ""
    created: str = field(default_factory=now)
    status: Status = "promoted"
    note: str = ""


@dataclass
class Registry:
    """One small file, swapped atomically after the model that it names is whole. Readers take no lock."""

    workspace: Workspace
    records: list[Record]  # oldest first; the last promoted one is current
    made: int  # how many models there have ever been, so that no name comes twice

    @classmethod
    def read(cls, workspace: Workspace) -> "Registry":
        document = read_json(workspace / "registry.json")
        if document is None and workspace.files.exists(workspace / "models"):  # a first run may just have written both
            document = read_json(workspace / "registry.json")
            if document is None:
                raise DamageError(f"{workspace / 'registry.json'} is missing: move models/ aside, and train again")
        document = document or {"models": [], "made": 0}
        return cls(workspace, [Record(**record) for record in document["models"]], document["made"])

    @property
    def promoted(self) -> list[Record]:
        return [record for record in self.records if record.status == "promoted"]

    @property
    def current(self) -> Record | None:
        return self.promoted[-1] if self.promoted else None

    def require_current(self) -> Record:
        if not self.current:
            raise InputError(f"{self.workspace.url} has no model yet: run gaborflow train")
        return self.current

    def store(self, model: "Model", record: Record) -> Record:
        """Write a model's file under a new name. It is not listed until `put`."""
        if not self.made:
            self.rewrite([])  # so that model files without a registry always mean damage
        record = replace(record, name=f"{self.made + 1:04}-{record.key[:8]}", created=now())
        with self.workspace.files.creating(self.workspace.model(record.name)) as path:
            model.save(path)
        return record

    def load(self, record: Record) -> "Model":
        try:
            return open_model(self.workspace.model(record.name))
        except FileNotFoundError:
            raise DamageError(f"{self.workspace.model(record.name)} is missing: train again, or roll back") from None

    def put(self, record: Record) -> None:
        """List a record last, in place of any with its key: itself, or a damaged model that it replaces."""
        self.made = max(self.made, int(record.name.partition("-")[0]))
        self.rewrite([*(other for other in self.records if other.key != record.key), record])

    def rewrite(self, records: list[Record]) -> None:
        write_json(
            self.workspace / "registry.json", {"made": self.made, "models": [asdict(record) for record in records]}
        )
        self.records = records


def open_model(url: str) -> "Model":
    from gaborflow.model import Model

    with files_at(url).fetched(url) as path:
        return Model.load(path, url)


def current_model(workspace: Workspace) -> tuple[str, "Model"]:
    """The current model's file and the model, for a reader that holds no lock."""
    while True:
        registry = Registry.read(workspace)
        record = registry.require_current()
        try:
            return workspace.model(record.name), registry.load(record)
        except DamageError:
            if Registry.read(workspace).require_current().name == record.name:  # else it was just replaced and erased
                raise
