"""What a flow is asked to do. A job is a flow's only parameter, so it holds places and settings, never secrets."""

import posixpath
import shlex
from itertools import product
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gaborflow.errors import InputError
from gaborflow.evaluation.protocols import Protocol
from gaborflow.faces.selection import check_detector
from gaborflow.recipe import Recipe, load_recipe
from gaborflow.settings import Settings
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.listing import Source, check_options
from gaborflow_storage.workspace.layout import DEFAULT_WORKSPACE, Stacks

Data = Annotated[Source, BeforeValidator(lambda data: {"location": data} if isinstance(data, str) else data)]


def _detector(name: str) -> str:
    return absolute(name) if check_detector(name).lower().endswith(".onnx") else name


class Job(Settings):
    workspace: Annotated[str, AfterValidator(absolute)] = DEFAULT_WORKSPACE
    scheduler: str | None = None  # a Dask scheduler's address; without one a local cluster starts
    workers: int | None = Field(default=None, ge=1, le=100_000)  # local processes, or the fewest to wait for
    dashboard: int | None = Field(default=None, ge=0, le=65535)  # the loopback port of a local cluster's dashboard

    @model_validator(mode="after")
    def _owns_the_dashboard(self) -> Self:
        if self.scheduler and self.dashboard is not None:
            raise ValueError("--dashboard has no effect with --scheduler: that scheduler serves its own")
        return self


class DataJob(Job):
    data: Data
    overrides: tuple[str, ...] = ()  # KEY=VALUE
    detector: Annotated[str, AfterValidator(_detector)] = "auto"

    @property
    def finding(self) -> str:
        """The detector's setting. Asking for no alignment asks for crops."""
        return "none" if self.detector == "auto" and not self.data.align else self.detector

    def sources(self) -> list[Source]:
        """Everything that the job reads, with its data first."""
        return [self.data]

    def check(self) -> None:
        """Refuse what is plainly wrong before any server starts."""
        for source in self.sources():
            if not files_at(source.url).exists(source.url):
                raise InputError(f"{source.location} does not exist")
        check_options(self.sources())


class ExtractJob(DataJob):
    recipe: str = "default"
    stacks: Stacks = "float32"

    def load_recipe(self) -> Recipe:
        return load_recipe(self.recipe, self.overrides)

    def check(self) -> None:
        self.load_recipe()
        super().check()


class TrainJob(ExtractJob):
    background: Data | None = None  # other people's faces
    validation: Data | None = None
    force: bool = False  # promote a candidate that would be refused
    tidy: bool = False  # run gc afterwards, as scheduled runs do

    def sources(self) -> list[Source]:
        return [source for source in (self.data, self.background, self.validation) if source]


class EvaluateJob(DataJob):
    recipes: tuple[str, ...] = Field(default=("default",), min_length=1)
    background: Data | None = None
    protocol: str = "kfold:5"
    more_protocols: tuple[str, ...] = ()  # each adds its columns to the table
    sweeps: tuple[str, ...] = ()  # KEY=A,B,C
    seed: int | None = Field(default=None, ge=0)  # of the random protocols, which take 0 without one
    report: str | None = None
    scores: str | None = None
    tables: tuple[str, ...] = ()  # .csv or .tex
    figures: str | None = None  # a folder

    @property
    def protocols(self) -> dict[str, Protocol]:
        """By the text that names each."""
        return {text: Protocol.parse(text) for text in (self.protocol, *self.more_protocols)}

    @property
    def is_random(self) -> bool:
        return any(protocol.is_random for protocol in self.protocols.values())

    @property
    def outputs(self) -> list[str]:
        return [place for place in (self.report, self.scores, *self.tables, self.figures) if place]

    def command(self) -> str:
        """The command line that gives the same scores. Where they are computed and written is left out."""
        words = ["gaborflow", "evaluate", self.data.location, "--recipe", ",".join(self.recipes)]
        for option, values in (("--protocol", self.protocols), ("--set", self.overrides), ("--sweep", self.sweeps)):
            for value in values:
                words += [option, value]
        if self.is_random:
            words += ["--seed", str(self.seed or 0)]
        if self.detector != "auto":
            words += ["--detector", self.detector]
        if self.background:
            words += ["--background", self.background.location]
        for name, value in self.data.model_dump(exclude_defaults=True, exclude={"location", "align", "strict"}).items():
            words += [f"--{name.replace('_', '-')}", value]
        if not self.data.align:
            words.append("--no-align")
        if self.data.strict:
            words.append("--strict")
        return shlex.join(words)

    def variants(self) -> list["Variant"]:
        """Each recipe, with each combination of the swept values."""
        axes, keys = [], {override.partition("=")[0].strip() for override in self.overrides}
        for sweep in self.sweeps:
            key, _, values = sweep.partition("=")
            if not all(value.strip() for value in values.split(",")):
                raise InputError(f"a sweep is written KEY=A,B,C, such as projection.components=10,20,40, not {sweep!r}")
            if key.strip() in keys:
                raise InputError(f"{key.strip()} is swept, so it cannot also be in --set or in another --sweep")
            keys.add(key.strip())
            axes.append([f"{key.strip()}={value.strip()}" for value in values.split(",")])
        return [
            Variant(name, swept, load_recipe(name, [*self.overrides, *swept]))
            for name in dict.fromkeys(self.recipes)
            for swept in product(*axes)
        ]

    def sources(self) -> list[Source]:
        named = [self.data.at(protocol.path) for protocol in self.protocols.values() if protocol.path]
        return [source for source in (self.data, self.background, *named) if source]

    def check(self) -> None:
        self.variants()
        if self.seed is not None and not self.is_random:
            raise InputError(f"--seed has no effect on {', '.join(self.protocols)}: leave it out")
        super().check()
        self._check_outputs()

    def _check_outputs(self) -> None:
        if self.report:
            check_output("--report", self.report, (".html", ".htm"), *self.sources())
        if self.scores:
            check_output("--scores", self.scores, (".csv", ".txt"), *self.sources())
        for table in self.tables:
            if not table.lower().endswith((".csv", ".tex")):
                raise InputError(f"--table writes a .csv or a .tex file, so it cannot be called {table}")
            check_output("--table", table, (".csv", ".tex"), *self.sources())
        if self.figures:
            files = files_at(url := absolute(self.figures))
            if url.lower().endswith((".svg", ".pdf")) or (files.exists(url) and not files.is_folder(url)):
                raise InputError(f"--figures names a folder, which gets each figure as SVG and PDF, not {self.figures}")
        urls = [absolute(place) for place in self.outputs]
        for place, url in zip(self.outputs, urls, strict=True):
            if urls.count(url) > 1:
                raise InputError(f"two outputs would be written to {place}: give each its own name")


class SurveyJob(DataJob):
    overrides: tuple[()] = ()  # the bars for likeness hold for the default recipe alone
    background: Data | None = None  # other people's faces

    def sources(self) -> list[Source]:
        return [source for source in (self.data, self.background) if source]


class ReviewJob(SurveyJob):
    report: str | None = None

    def check(self) -> None:
        super().check()
        if self.report:
            check_output("--report", self.report, (".html", ".htm"), *self.sources())


class GroupJob(SurveyJob):
    out: str | None = None

    def check(self) -> None:
        super().check()
        if not self.out:
            return
        check_output("--out", self.out, (".csv",), *self.sources())
        if self.data.kind in ("archive", "arrays") and not files_at(self.data.url).is_folder(self.data.url):
            raise InputError(f"a list cannot name the images inside {self.data.location}: unpack it, or use --json")


class Variant(NamedTuple):
    family: str  # the recipe's name
    swept: tuple[str, ...]
    recipe: Recipe

    @property
    def name(self) -> str:
        return " ".join([self.family, *self.swept])


def check_output(option: str, location: str, suffixes: tuple[str, ...], *sources: Source) -> None:
    """Refuse to write over a folder or a source, or to a name that promises another format."""
    url = absolute(location)
    if files_at(url).is_folder(url) or any(url == source.url for source in sources):
        raise InputError(f"cannot write to {location}: it is a folder, or the data itself")
    if posixpath.splitext(url)[1].lower() not in ("", *suffixes):
        raise InputError(f"{option} writes a {suffixes[0]} file, so it cannot be called {location}")
