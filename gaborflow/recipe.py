"""Recipes: everything that decides a model, as validated TOML."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from gaborflow.archive import check_storable
from gaborflow.errors import GaborflowError, InputError
from gaborflow.features.kinds import FEATURES, Features, Size
from gaborflow.features.outside import FINGERPRINT, Outside, allow, is_outside
from gaborflow.features.views import OutsideKind, Views
from gaborflow.maps import Map
from gaborflow.methods import METHODS, Method
from gaborflow.rows import Rows
from gaborflow.search.distances import Metric
from gaborflow.settings import Settings, suggestion

FEWEST_PEOPLE = 3


class OutsideMethod(Outside):
    """A method from outside, whose fit is checked to be one that a model file can hold."""

    _base, _key = Method, "method"

    @classmethod
    def _assumptions(cls, found: type) -> dict[str, Any]:
        """Unless it says otherwise it may read labels, and each number of components needs a fit of its own."""
        said = {name for each in found.__mro__ if each is not Method for name in vars(each)}
        return {name: value for name, value in {"labelled": True, "nested": False}.items() if name not in said}

    def fit(self: Any, rows: Rows, people: np.ndarray) -> Map:
        check_storable(fitted := super().fit(rows, people), self.method)  # type: ignore[misc]
        return fitted

    def trial(self: Any) -> np.ndarray:
        people = np.arange(120) // 5
        rows = np.random.default_rng(0).normal(size=(120, 16)).astype(np.float32)
        rows += rows[people]
        try:
            fitted = super().fit(Rows.of(rows - rows.mean(axis=0)), people)  # type: ignore[misc]
        except (ValueError, IndexError):  # its settings may need a larger set, and the real fit is checked too
            return np.empty(0)
        check_storable(fitted, self.method)
        return fitted(rows)


class _Choice(NamedTuple):
    """A table whose other settings depend on one of them."""

    key: str
    shipped: Mapping[str, type[Settings]]
    outside: type[Outside]


_KINDS = {
    "features": _Choice("kind", FEATURES, OutsideKind),
    "outside": _Choice("kind", FEATURES, OutsideKind),
    "projection": _Choice("method", METHODS, OutsideMethod),
}


class Pca(Settings):
    components: int = Field(default=1024, ge=2, le=8192)


class View(Settings):
    """Another window on an aligned face, with the same kind of features. They join the main ones before PCA."""

    size: Size
    eye_level: float = Field(ge=0, le=1)
    eye_span: float = Field(ge=0.05, le=1)


class MatchSettings(Settings):
    distance: Literal["l1", "l2", "cosine", "mahalanobis-cosine"] = "cosine"
    false_accept: float = Field(default=0.01, gt=0, le=1)
    cohort: bool = False  # cosine distances are to people, and relative to other faces
    profile: float = Field(
        default=0.0, ge=0, le=10
    )  # with a cohort, the most weight of the view that bears a turned head
    outside: float = Field(default=1.0, gt=0, le=100)  # the weight of the `outside` view, where `features` have 1

    @property
    def metric(self) -> Metric:
        return "cosine" if self.distance == "mahalanobis-cosine" else self.distance


class Recipe(Settings):
    """Features, PCA, a projection and a distance."""

    mirror: bool = False  # every image also counts as its mirror image
    registration: bool = False  # features are warped onto the mean face's before PCA
    balance: bool = False  # someone with very many images does not outweigh the others in the fit
    views: tuple[View, ...] = Field(default=(), max_length=8)
    features: SerializeAsAny[Features]
    outside: SerializeAsAny[Features | None] = None  # a view of another kind, whose score is added by a weight
    pca: Pca = Field(default_factory=Pca)
    projection: SerializeAsAny[Method]
    match: MatchSettings = Field(default_factory=MatchSettings)

    @field_validator("features", "outside", "projection", mode="before")
    @classmethod
    def _of_its_kind(cls, table: Any, info: ValidationInfo) -> Any:
        if isinstance(table, Settings | None):
            return table
        key, kinds, outside = _KINDS[str(info.field_name)]
        name = table.get(key) if isinstance(table, Mapping) else None
        if is_outside(name):
            found = outside.named(str(name)).model_validate(table)
            _ = found.fingerprint  # its trial refuses it before any work
            return found
        if not isinstance(name, str) or name not in kinds:
            raise ValueError(f"no {key} {name!r}; {suggestion(name, kinds)}")
        return kinds[name].model_validate(table)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if not self.features.has_grid and (self.mirror or self.registration or self.views):
            raise ValueError(
                f"{self.features.kind} features are no grid: set mirror=false, registration=false and views=[], "
                "or name them as outside.kind to keep the Gabor features too"
            )
        if self.outside and not (self.outside.size and self.reduces and self.match.distance == "cosine"):
            raise ValueError("an outside view needs a size of its own, a projection, and match.distance=cosine")
        if not self.outside and self.match.outside != 1:
            raise ValueError("match.outside has no effect without an outside view: set outside.kind")
        if self.mirror and not self.features.symmetric:
            raise ValueError(
                f"mirror needs centred pooling, which {self.features.kind} features lack: set mirror=false"
            )
        if not self.reduces and (self.mirror or self.registration):
            raise ValueError("mirror and registration need a projection: set mirror=false and registration=false")
        if (self.projection.components or 0) > self.pca.components:
            raise ValueError(f"projection.components must be from 1 to pca.components, which is {self.pca.components}")
        return self

    def sized(self, first: tuple[int, int]) -> "Recipe":
        """Features with no size of their own take the first image's (height, width)."""
        if self.features.size:
            return self
        try:
            return self.model_copy(
                update={"features": self.features.parse(self.features.model_dump() | {"size": first})}
            )
        except InputError:
            raise InputError(
                f"the first image is {first[1]} × {first[0]}, too small or large: set features.size"
            ) from None

    def learns_from(self, people: int) -> bool:
        """One or two people show nothing of what tells people apart, so a recipe with a cohort learns nothing."""
        return people >= FEWEST_PEOPLE or not self.normalises

    def for_faces(self, aligned: bool) -> "Recipe":
        """A crop is one window, so the other views need eyes."""
        return self if aligned else self.model_copy(update={"views": ()})

    @property
    def stored_views(self) -> Views:
        return Views.of(self.features, (view.model_dump() for view in self.views), self.outside)

    @property
    def permutation(self) -> np.ndarray | None:
        """With `mirror`, what takes an image's features to its mirror image's."""
        return self.stored_views.mirror() if self.mirror else None

    @property
    def normalises(self) -> bool:
        """Whether distances are relative to a cohort."""
        return self.match.cohort and self.match.distance == "cosine" and self.reduces

    @property
    def reduces(self) -> bool:
        """Whether PCA runs."""
        return self.projection.method != "none"


def shipped() -> dict[str, str]:
    """The TOML text of each recipe that comes with gaborflow. Its first line describes it."""
    files = sorted((resources.files("gaborflow") / "recipes").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in files}


def load_recipe(name: str = "default", overrides: Iterable[str] = ()) -> Recipe:
    """A shipped recipe or a .toml file, with KEY=VALUE overrides such as "projection.alpha=4".

    The classes that it names as module:Class are imported.
    """
    try:
        text = Path(name).read_text("utf-8-sig") if name.lower().endswith(".toml") else shipped()[name]
        tables = tomllib.loads(text)
    except KeyError:
        raise InputError(f"no recipe {name!r}; {suggestion(name, shipped())}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the recipe {name}: {error}") from None
    settings = [_parse_override(override) for override in overrides]
    for path, value in settings:  # another kind has other settings, so it starts afresh
        if path[0] in _KINDS and path[1:] == [key := _KINDS[path[0]].key]:
            old = tables.get(path[0])
            tables[path[0]] = old if isinstance(old, dict) and old.get(key) == value else {}
    for path, value in settings:
        if path[0] not in Recipe.model_fields and (home := _table_with(path[-1], tables)):
            raise InputError(f"no setting {'.'.join(path)!r}; did you mean '{home}.{path[-1]}'?")
        table = tables.setdefault(path[0], {}) if len(path) == 2 else tables
        if not isinstance(table, dict):
            raise InputError(f"{path[0]} is a single setting, not a table")
        table[path[-1]] = value
    for name, choice in _KINDS.items():
        if isinstance(table := tables.get(name), dict) and is_outside(table.get(choice.key)):
            allow(table[choice.key])
    return Recipe.parse(tables)


def _table_with(key: str, tables: Mapping[str, Any]) -> str | None:
    with suppress(GaborflowError):
        return next((name for name, table in Recipe.parse(tables) if key in getattr(table, "__dict__", ())), None)
    return None


def _parse_override(override: str) -> tuple[list[str], Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not all(key.split(".")) or key.count(".") > 1:
        raise InputError(f"a setting is written TABLE.KEY=VALUE, such as pca.components=300, not {override!r}")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text  # a bare word
    return key.split("."), value


def as_toml(recipe: Recipe) -> str:
    """Every setting, in a form that `load_recipe` reads back. One left to the method's choice is a comment."""
    lines = []
    for name, value in recipe.model_dump(exclude=None if recipe.outside else {"outside"}).items():
        lines += ["", f"[{name}]"] if isinstance(value, dict) else []
        for key, each in value.items() if isinstance(value, dict) else [(name, value)]:
            if key != FINGERPRINT:
                lines.append(f"# {key} is chosen to suit the data" if each is None else f"{key} = {_toml(each)}")
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, tuple) else json.dumps(value)
