"""Commands that ask the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gaborflow.errors import InputError
from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.terminal import count, say, warn

if TYPE_CHECKING:
    from gaborflow.model import Identity, Model
    from gaborflow.numerics.engine import Engine
    from gaborflow_flows.operations.identify import Probes

UNCALIBRATED = "This model has no threshold for strangers, so every face gets the nearest name."


def model_at(file: str | None, workspace: str) -> tuple[str, "Model"]:
    from gaborflow_storage.files import files_at
    from gaborflow_storage.locations import absolute
    from gaborflow_storage.workspace.layout import Workspace
    from gaborflow_storage.workspace.registry import current_model, open_model

    if file is None:
        return current_model(Workspace.open(workspace))
    if not files_at(url := absolute(file)).exists(url) or files_at(url).is_folder(url):
        raise InputError(f"there is no model file at {file}")
    return url, open_model(url)


def probes_of(read: o.Reader, images: list[str], eyes: list[str] | None) -> "Probes":
    from gaborflow_flows.operations.identify import Probes
    from gaborflow_storage.sources.lists import parse_eyes

    return Probes([read(image) for image in images], [parse_eyes(each.split(",")) for each in eyes or ()])


@contextmanager
def engine_for(place: o.Placement, model_url: str, probes: "Probes") -> Iterator[tuple["Engine", str | None]]:
    """Threads, or the cluster that was asked for together with the URL at which its workers open the model."""
    from gaborflow.numerics.engine import Threads

    if not (place["scheduler"] or place["workers"]):
        yield Threads(), None
        return
    from gaborflow_flows.runtime.cluster import Cluster

    with Cluster(place["scheduler"], place["workers"]) as cluster:
        cluster.check_workers([model_url, *(source.url for source in probes.sources)])
        yield cluster, model_url


@o.taking(o.without_prefect, read=o.reader, place=o.placement)
def identify(
    read: o.Reader,
    place: o.Placement,
    images: o.Images,
    top: Annotated[int, Option(min=1, metavar="K", help="How many of the nearest people to list.")] = 3,
    model: o.Model = None,
    eyes: o.Eyes = None,
    annotate: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Draw each picture here, with its boxes and names.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Name each face in some pictures."""
    from gaborflow_flows.operations.identify import answer_as_json, identify_probes

    asked = probes_of(read, images, eyes)
    url, opened = model_at(model, place["workspace"])
    with engine_for(place, url, asked) as (engine, shared_url):
        found = identify_probes(opened, asked, top, engine, shared_url)
    if annotate:
        from gaborflow_flows.report.annotation import save_annotated

        save_annotated(found.results, annotate)
        warn(f"Drew {count(len(found.results), 'picture')} in {annotate}")
    if opened.threshold is None:
        warn(UNCALIBRATED)
    if as_json:
        results = [answer_as_json(entry.path, each) for entry, answers in found.results for each in answers]
        output.show_json({"results": results, "skipped": found.skipped, "threshold": opened.threshold})
        return
    for entry, answers in found.results:
        for each in answers:
            say(_in_words(entry.path, each))
    output.show_faults(found.skipped)


def _in_words(path: str, answer: "Identity") -> str:
    place = f" at {answer.box.x},{answer.box.y} ({answer.box.width}×{answer.box.height})" if answer.box else ""
    nearest = ", ".join(f"{match.label} {match.distance:.3g}" for match in answer.matches)
    name = f"({answer.reason})" if answer.label is None else answer.label
    return f"{path}{place}: {name}" + (f"   nearest: {nearest}" if nearest else "")


@o.taking(o.without_prefect, read=o.reader)
def verify(
    read: o.Reader,
    first: Annotated[str, Argument(metavar="IMAGE")],
    second: Annotated[str, Argument(metavar="IMAGE")],
    model: o.Model = None,
    eyes: o.Eyes = None,
    workspace: o.Workspace = o.DEFAULT_WORKSPACE,
    as_json: o.Json = False,
) -> None:
    """Say whether two images show the same person."""
    from gaborflow_flows.operations.identify import verify_probes

    verdict = verify_probes(model_at(model, workspace)[1], probes_of(read, [first, second], eyes))
    if as_json:
        output.show_json(verdict)
    elif verdict.same is None:
        say(f"Undecided: {verdict.reason}")
    else:
        say(
            f"{'The same person' if verdict.same else 'Different people'}: distance {verdict.distance:.4g}, "
            f"threshold {verdict.threshold:.4g}"
        )


@o.taking(o.without_prefect, read=o.reader, place=o.placement)
def embed(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    out: Annotated[str, Option(metavar="FILE.npz", help="Where to write the embeddings, paths, labels and boxes.")],
    model: o.Model = None,
    as_json: o.Json = False,
) -> None:
    """Write the model's embedding of each face to a file."""
    from gaborflow_flows.operations.embed import embed_source

    asked = probes_of(read, [data], None)
    url, opened = model_at(model, place["workspace"])
    with engine_for(place, url, asked) as (engine, shared_url):
        result = embed_source(opened, asked.sources[0], out, engine, shared_url)
    if as_json:
        output.show_json(result)
        return
    output.show_faults(result.skipped)
    say(f"Wrote {count(result.faces, 'face')}, of {count(result.dimensions, 'value')} each, to {result.out}")


COMMANDS = (identify, verify, embed)
