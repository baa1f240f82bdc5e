"""What a flow is asked to do. A job is a flow's only parameter, so it holds places and settings, never secrets."""

from itertools import product
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from gaborflow.errors import InputError
from gaborflow.evaluation.protocols import Protocol
from gaborflow.recipe import Recipe, load_recipe
from gaborflow.settings import Settings
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.listing import Source
from gaborflow_storage.workspace.layout import DEFAULT_WORKSPACE, Stacks

Data = Annotated[Source, BeforeValidator(lambda data: {"location": data} if isinstance(data, str) else data)]


class Job(Settings):
    workspace: Annotated[str, AfterValidator(absolute)] = DEFAULT_WORKSPACE
    scheduler: str | None = None  # a Dask scheduler's address; without one a local cluster starts
    workers: int | None = Field(default=None, ge=1, le=100_000)  # local processes, or the fewest to wait for


class DataJob(Job):
    data: Data
    overrides: tuple[str, ...] = ()  # KEY=VALUE

    def check(self) -> None:
        """Refuse what is plainly wrong before any server starts."""
        _require(self.data)


class ExtractJob(DataJob):
    recipe: str = "default"
    stacks: Stacks = "float32"

    def load_recipe(self) -> Recipe:
        return load_recipe(self.recipe, self.overrides)

    def check(self) -> None:
        self.load_recipe()
        super().check()


class TrainJob(ExtractJob):
    validation: Data | None = None
    force: bool = False  # promote a candidate that would be refused
    tidy: bool = False  # run gc afterwards, as scheduled runs do

    def check(self) -> None:
        super().check()
        if self.validation:
            _require(self.validation)


class EvaluateJob(DataJob):
    recipes: tuple[str, ...] = Field(default=("default",), min_length=1)
    protocol: str = "kfold:5"
    sweeps: tuple[str, ...] = ()  # KEY=A,B,C
    seed: int = Field(default=0, ge=0)
    report: str | None = None
    scores: str | None = None

    def variants(self) -> list["Variant"]:
        """Each recipe, with each combination of the swept values."""
        axes = []
        for sweep in self.sweeps:
            key, _, values = sweep.partition("=")
            if not all(value.strip() for value in values.split(",")):
                raise InputError(f"a sweep is written KEY=A,B,C, such as projection.components=10,20,40, not {sweep!r}")
            axes.append([f"{key.strip()}={value.strip()}" for value in values.split(",")])
        return [
            Variant(name, swept, load_recipe(name, [*self.overrides, *swept]))
            for name in dict.fromkeys(self.recipes)
            for swept in product(*axes)
        ]

    def check(self) -> None:
        self.variants()
        super().check()
        if path := Protocol.parse(self.protocol).path:
            _require(self.data.at(path))
        for output in filter(None, (self.report, self.scores)):
            if files_at(url := absolute(output)).is_folder(url) or url == self.data.url:
                raise InputError(f"cannot write to {output}: it is a folder, or the data itself")


class Variant(NamedTuple):
    family: str  # the recipe's name
    swept: tuple[str, ...]
    recipe: Recipe

    @property
    def name(self) -> str:
        return " ".join([self.family, *self.swept])


def _require(source: Source) -> None:
    if not files_at(source.url).exists(source.url):
        raise InputError(f"{source.location} does not exist")
