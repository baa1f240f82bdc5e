"""The workspace's models, and which one is current."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal

from gaborflow.errors import DamageError, GaborflowError, InputError, NoModelError
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.workspace.documents import now, read_json, write_together
from gaborflow_storage.workspace.layout import DEFAULT_WORKSPACE, Workspace
from gaborflow_storage.workspace.people import ROSTER, Roster

if TYPE_CHECKING:
    from gaborflow.model import Model

Status = Literal["promoted", "refused", "rolled back"]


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
    request: str = ""  # the recipe as the user asked for it, which an upgrade of gaborflow does not change
    named: list[int] | None = None  # the probes that got their right name, within the threshold, and all probes
    most_images: int = 0  # that the source had for these people, under this model or one that led to it
    detector: str = ""  # "none", "cascade" or "yunet"; format 1 did not choose
    background: str = ""  # the catalog of other people's faces that it was fitted with

    @property
    def number(self) -> int:
        return int(self.name.partition("-")[0])

    @property
    def catalogs(self) -> list[str]:
        return [self.catalog, self.background] if self.background else [self.catalog]


@dataclass(frozen=True)
class Hold:
    """How a rolled-back model differed from the one that took its place. It outlasts both their files."""

    model: str  # the name of the one that was rolled back
    recipe_key: str
    recipe_changed: bool
    source_key: str  # of all its filings: which image stood under which name
    came: list[str]  # a sample of the filings that only it had
    went: list[str]  # and of those that only the other had


@dataclass
class Registry:
    """One small file, swapped atomically after the model that it names is whole. Readers take no lock."""

    workspace: Workspace
    records: list[Record]  # oldest first; the last promoted one is current
    made: int  # how many models there have ever been, so that no name comes twice
    holds: list[Hold]  # the rollbacks that nobody has overridden

    @classmethod
    def read(cls, workspace: Workspace) -> "Registry":
        document = read_json(workspace / "registry.json")
        if document is None and workspace.children("models"):  # a first run may just have written both
            document = read_json(workspace / "registry.json")
            if document is None:
                raise DamageError(f"{workspace / 'registry.json'} is missing: move models/ aside, and train again")
        document = document or {"models": [], "made": 0}
        records = [Record(**record) for record in document["models"]]
        return cls(workspace, records, document["made"], [Hold(**hold) for hold in document.get("holds", [])])

    @property
    def promoted(self) -> list[Record]:
        return [record for record in self.records if record.status == "promoted"]

    @property
    def fits(self) -> list[Record]:
        """The latest model of each promoted fit, oldest first."""
        latest = {record.fit: record for record in self.promoted}
        return [record for record in self.promoted if latest[record.fit] is record]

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
            self.save()  # so that model files without a registry always mean damage
        record = replace(record, name=f"{self.made + 1:04}-{record.key[:8]}", created=now())
        with self.workspace.files.creating(self.workspace.model(record.name)) as path:
            model.save(path)
        return record

    def load(self, record: Record, whole: bool = True) -> "Model":
        """This imports no outside class that is not allowed, so checks and rollbacks need no permission.

        Unless `whole`, damage in a large gallery shows only when a search meets it.
        """
        try:
            return _read_model(self.workspace.model(record.name), whole)
        except (FileNotFoundError, NoModelError):
            raise DamageError(f"{self.workspace.model(record.name)} is missing: train again, or roll back") from None

    def put(self, record: Record, roster: Roster | None = None) -> None:
        """List a record last, together with the roster that it honours. A fit keeps one model, so any other goes."""
        replaced = [other.name for other in self.records if other.fit == record.fit and other.name != record.name]
        self.made = max(self.made, record.number)
        self.records = [*(other for other in self.records if other.fit != record.fit), record]
        self.save(roster)
        for name in replaced:
            with suppress(OSError, GaborflowError):  # the change is made, and gc will try again
                self.workspace.files.remove(self.workspace.model(name))

    def save(self, roster: Roster | None = None) -> None:
        documents = {self.workspace / ROSTER: roster.document()} if roster else {}
        documents[self.workspace / "registry.json"] = {
            "made": self.made,
            "models": [asdict(record) for record in self.records],
            "holds": [asdict(hold) for hold in self.holds],
        }
        write_together(documents)


def open_model(workspace: str | PathLike[str] = DEFAULT_WORKSPACE, *, allow: str | Iterable[str] = ()) -> "Model":
    """A workspace's current model, or the model in a file, by its path or URL.

    `allow` names the outside feature kinds, as module:Class, that may be imported for it.
    """
    from gaborflow.features import outside

    outside.allow(allow)
    url = absolute(fspath(workspace))
    if files_at(url).exists(url) and not files_at(url).is_folder(url):
        return _read_model(url, whole=False).ready()
    return current_model(Workspace.open(fspath(workspace)))[1]


def _read_model(url: str, whole: bool) -> "Model":
    from gaborflow.model_file import load

    with files_at(url).fetched(url) as path:
        return load(path, url, whole)


def current_model(workspace: Workspace) -> tuple[str, "Model"]:
    """The current model's file and the model, for a reader that holds no lock."""
    while True:
        registry = Registry.read(workspace)
        record = registry.require_current()
        try:
            return workspace.model(record.name), _without_forgotten(
                workspace, registry.load(record, whole=False)
            ).ready()
        except DamageError:
            if Registry.read(workspace).require_current().name == record.name:  # else it was just replaced and erased
                raise


def _without_forgotten(workspace: Workspace, model: "Model") -> "Model":
    """A forget that failed may not have got as far as the model's file."""
    with suppress(DamageError):  # check reports a damaged roster, and the model can still answer
        if unerased := Roster.read(workspace).unerased:
            return model.without(unerased)
    return model
