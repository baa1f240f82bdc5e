"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from gaborflow_storage.workspace.layout import DEFAULT_WORKSPACE

if TYPE_CHECKING:
    from gaborflow_storage.sources.listing import Source

Data = Annotated[str, Argument(metavar="DATA", help="A folder, list, .zip, tar, .mat or .npz, as a path or a URL.")]
Images = Annotated[list[str], Argument(metavar="IMAGE|DATA...", help="Images, or data sets of them.")]
Workspace = Annotated[
    str, Option(metavar="DIR|URL", envvar="GABORFLOW_WORKSPACE", help="Where the cache and the models are kept.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler to use, in place of a local cluster.")
]
Workers = Annotated[
    int | None, Option(min=1, help="Local worker processes, or the fewest of the scheduler's to wait for.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
NoPrefect = Annotated[bool, Option("--no-prefect", help="Run the same stages without Prefect.")]
Recipe = Annotated[str, Option(metavar="NAME|FILE.toml", help="See gaborflow recipes.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting of the recipe. Repeatable.")
]
Stacks = Annotated[
    Literal["float32", "float16", "none"], Option(help="How to store the magnitudes. It never changes a model.")
]
Validation = Annotated[
    str | None, Option(metavar="DATA", help="Judge the candidate on these images, not on a hold-out.")
]
Detector = Annotated[
    str,
    Option(metavar="auto|none|yunet|cascade|FILE.onnx", help="How faces are found. none takes each image as a crop."),
]
Background = Annotated[
    str | None,
    Option(metavar="DATA", help="Other people's faces, which teach the fit and the threshold, and get no name."),
]
Model = Annotated[
    str | None, Option(metavar="FILE", help="A model file to use, in place of the workspace's current one.")
]
Eyes = Annotated[
    list[str] | None, Option(metavar="LX,LY,RX,RY", help="Eye centres, once for each image, for an aligned model.")
]

Reader = Callable[[str], "Source"]
Placement = dict[str, Any]


def reader(
    label_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Take each label from the file's name: the first group.")
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="NAME|NUMBER", help="The column of a list that holds the labels.")
    ] = None,
    only: Annotated[str | None, Option(metavar="REGEX", help="Use only the images whose path matches.")] = None,
    encoding: Annotated[str, Option(help="Of a list, or of the names in an archive.")] = "utf-8",
    shape: Annotated[str, Option(metavar="HEIGHTxWIDTH", help="Of the images in a .mat, if they are not square.")] = "",
    no_align: Annotated[bool, Option("--no-align", help="Ignore a list's eye centres.")] = False,
    strict: Annotated[bool, Option("--strict", help="Stop at an unreadable image.")] = False,
) -> Reader:
    from gaborflow_storage.sources.listing import Source

    settings = {
        "label_pattern": label_pattern,
        "label_column": label_column,
        "only": only,
        "encoding": encoding,
        "shape": shape,
        "align": not no_align,
        "strict": strict,
    }
    return lambda location: Source.parse({"location": location, **settings})


def placement(
    workspace: Workspace = DEFAULT_WORKSPACE, scheduler: Scheduler = None, workers: Workers = None
) -> Placement:
    return {"workspace": workspace, "scheduler": scheduler, "workers": workers}


def watched_placement(
    workspace: Workspace = DEFAULT_WORKSPACE,
    scheduler: Scheduler = None,
    workers: Workers = None,
    dashboard: Annotated[
        int | None, Option(metavar="PORT", help="Serve the local cluster's Dask dashboard on this loopback port.")
    ] = None,
) -> Placement:
    return placement(workspace, scheduler, workers) | {"dashboard": dashboard}


def without_prefect(
    no_prefect: Annotated[bool, Option("--no-prefect", help="Accepted; this command never uses Prefect.")] = False,
) -> None:
    """So that a script can give every command the same options."""


def taking(
    *extras: Callable[..., None], **groups: Callable[..., Any]
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command each group's options. The parameter named after a group gets what the group returns."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_groups(**options: Any) -> None:
            values = {
                name: group(**{key: options.pop(key) for key in inspect.signature(group).parameters})
                for name, group in groups.items()
            }
            command(**{name: value for name, value in options.items() if name in own}, **values)

        own = {
            name: parameter for name, parameter in inspect.signature(command).parameters.items() if name not in groups
        }
        shared = [
            parameter
            for group in (*groups.values(), *extras)
            for parameter in inspect.signature(group).parameters.values()
        ]
        with_groups.__signature__ = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
        with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own.values(), *shared)}
        return with_groups

    return decorate
