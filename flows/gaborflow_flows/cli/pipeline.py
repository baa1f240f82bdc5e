"""Commands that fill a workspace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.terminal import count, say, warn

if TYPE_CHECKING:
    from gaborflow_flows.jobs import DataJob, TrainJob
    from gaborflow_flows.runtime.prefect_server import PrefectServer
    from gaborflow_flows.training import TrainResult

Cron = Annotated[str | None, Option(metavar="EXPRESSION", help='Such as "0 3 * * *".')]
Interval = Annotated[str | None, Option(metavar="TIME", help="Such as 30m, 6h or 1d, in place of --cron.")]
Zone = Annotated[str | None, Option(metavar="ZONE", help="Such as Europe/Istanbul. [default: this machine's]")]
Port = Annotated[int, Option(min=0, max=65535, help="Of the Prefect server, if one is started; 0 takes a free one.")]


@contextmanager
def _server_starting(no_prefect: bool) -> Iterator["PrefectServer | None"]:
    """Start the embedded server before anything is imported, so that its seconds and this process's overlap."""
    from gaborflow_flows.runtime.prefect_server import PrefectServer

    with PrefectServer() as server:
        if not no_prefect and not os.environ.get("PREFECT_API_URL"):
            server.start()
        yield None if no_prefect else server


def through_prefect(flow: str, job: "DataJob") -> Any:
    with _server_starting(no_prefect=False) as server:
        return _run_flow(flow, job, server)


def _run_flow(flow: str, job: "DataJob", server: "PrefectServer | None") -> Any:
    from gaborflow_flows import flows

    for module in ("zarr", "scipy.linalg", "gaborflow.features.responses"):  # the stages would load them after the wait
        import_module(module)
    with flows.connected(server):
        return getattr(flows, flow)(job)


def _train(job: "TrainJob", server: "PrefectServer | None") -> "TrainResult":
    from gaborflow_flows import training
    from gaborflow_flows.runtime.run import recording_failure

    with recording_failure(job.workspace):
        job.check()
    return _run_flow("train", job, server) if server else training.train(job)


def _train_job(
    read: o.Reader, data: str, background: str | None, validation: str | None, **settings: Any
) -> "TrainJob":
    from gaborflow_flows.jobs import TrainJob

    source = read(data)
    others = {
        "background": background and source.for_background(background),
        "validation": validation and source.at(validation),
    }
    return TrainJob.parse({"data": source, **others, **settings})


@o.taking(read=o.reader, place=o.watched_placement)
def train(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    recipe: o.Recipe = "default",
    overrides: o.Set = None,
    detector: o.Detector = "auto",
    stacks: o.Stacks = "float32",
    background: o.Background = None,
    validation: o.Validation = None,
    force: Annotated[bool, Option("--force", help="Promote the model even if it would be refused.")] = False,
    no_prefect: o.NoPrefect = False,
    as_json: o.Json = False,
) -> None:
    """Train a model, and make it the current one if it passes."""
    show = output.show_json if as_json else output.show_training
    with _server_starting(no_prefect) as server:
        from gaborflow_flows.training import Refused

        job = _train_job(
            read,
            data,
            background,
            validation,
            recipe=recipe,
            detector=detector,
            overrides=overrides or (),
            stacks=stacks,
            force=force,
            **place,
        )
        try:
            show(_train(job, server))
        except Refused as refusal:
            show(refusal.result)
            raise


@o.taking(read=o.reader, place=o.watched_placement)
def extract(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    recipe: o.Recipe = "default",
    overrides: o.Set = None,
    detector: o.Detector = "auto",
    stacks: o.Stacks = "float32",
    no_prefect: o.NoPrefect = False,
    as_json: o.Json = False,
) -> None:
    """Store stacks and features only. Labels are optional."""
    from gaborflow_flows.jobs import ExtractJob
    from gaborflow_flows.operations.extract import extract_only

    job = ExtractJob.parse(
        {
            "data": read(data),
            "recipe": recipe,
            "overrides": overrides or (),
            "stacks": stacks,
            "detector": detector,
            **place,
        }
    )
    job.check()
    result = extract_only(job) if no_prefect else through_prefect("extract", job)
    if as_json:
        output.show_json(result)
        return
    output.show_stages(result.stages)
    output.show_faults(result.skipped)
    if result.stacks:
        say(
            f"The stacks are in {count(len(result.stacks), 'Zarr store')}: "
            f"gaborflow_storage.open_stacks({place['workspace']!r}) opens them as one."
        )


@o.taking(read=o.reader, place=o.watched_placement)
def schedule(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    cron: Cron = None,
    interval: Interval = None,
    timezone: Zone = None,
    port: Port = 0,
    recipe: o.Recipe = "default",
    overrides: o.Set = None,
    detector: o.Detector = "auto",
    stacks: o.Stacks = "float32",
    background: o.Background = None,
    validation: o.Validation = None,
) -> None:
    """Re-train on a schedule, until stopped."""
    from gaborflow_flows.runtime.timetable import Timetable
    from gaborflow_storage.locations import absolute
    from gaborflow_storage.workspace.layout import Workspace

    timetable = Timetable.parse(cron, interval, timezone)
    recipe = absolute(recipe) if recipe.lower().endswith(".toml") else recipe
    job = _train_job(
        read,
        absolute(data),
        background and absolute(background),
        validation and absolute(validation),
        detector=detector,
        recipe=recipe,
        overrides=overrides or (),
        stacks=stacks,
        tidy=True,
        **place,
    )
    job.check()
    Workspace.open(job.workspace, create=True)
    os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", "7")  # about four minutes, for a server that is restarting

    from gaborflow_flows.runtime.scheduling import serve

    serve(job, timetable, port, warn)


def demo(
    workspace: Annotated[
        str | None, Option(metavar="DIR", help="Keep the demo's workspace here. [default: a temporary one]")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Local worker processes.")] = None,
    no_prefect: o.NoPrefect = False,
    as_json: o.Json = False,
) -> None:
    """Run the whole pipeline on synthetic faces."""
    from tempfile import TemporaryDirectory

    with _server_starting(no_prefect) as server, TemporaryDirectory(prefix="gaborflow-demo-") as folder:
        from gaborflow_flows.jobs import TrainJob
        from gaborflow_flows.operations.demo import PEOPLE, SHOTS, ask, draw_gallery

        draw_gallery(faces := Path(folder) / "synthetic-faces", workspace)
        warn(f"Training on {PEOPLE * SHOTS} synthetic faces: drawings of {PEOPLE} people who do not exist.")
        result = _train(
            TrainJob.parse({"data": str(faces), "workspace": workspace or f"{folder}/workspace", "workers": workers}),
            server,
        )
        answers = ask(result.model)
    if as_json:
        output.show_json({"synthetic": True, "train": result, **answers._asdict()})
        return
    output.show_stages(result.stages)
    say(f"New synthetic pictures of those people: {answers.right} of {answers.known} given the right name.")
    say(f"Synthetic strangers: {answers.rejected} of {answers.strangers} given no name.")
    say("Drawings are far easier than photographs. For your own faces, with a folder for each person:")
    say()
    say("  gaborflow train path/to/faces")
    say("  gaborflow identify path/to/photo.jpg")


COMMANDS = (demo, train, extract, schedule)
