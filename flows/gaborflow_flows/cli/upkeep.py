"""Commands that look after a workspace."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from gaborflow.errors import DamageError
from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.terminal import count, say, show_table, size
from gaborflow_storage.workspace.documents import read_json
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.registry import Record, Registry


def _rank1(record: Record) -> str:
    right, probes = record.validation or record.hold_out or (0, 0)
    kind = "validation" if record.validation else "held out"
    return f"{100 * right / probes:.1f}% of {probes:,} {kind}" if probes else "none"


@o.taking(o.without_prefect)
def status(workspace: o.Workspace = o.DEFAULT_WORKSPACE, as_json: o.Json = False) -> None:
    """Show the current model, and how the last training run ended."""
    opened = Workspace.open(workspace)
    current, last = Registry.read(opened).current, read_json(opened / "last-run.json")
    roster = read_json(opened / "people/roster.json", {"enrolled": [], "forgotten": [], "unerased": []})
    enrolled = sorted({each["label"] for each in roster["enrolled"]})
    if as_json:
        model = (
            {"model": opened.model(current.name), "current": current} if current else {"model": None, "current": None}
        )
        output.show_json({"workspace": opened.url, **model, "last_run": last, **roster, "enrolled": enrolled})
        return
    say(f"Workspace:  {opened.url}")
    say(f"Model:      {f'{current.name}, recipe {current.recipe}, made {current.created}' if current else 'none yet'}")
    if current:
        say(f"Source:     {current.source['url']}")
        say(f"Gallery:    {count(current.images, 'image')} of {count(current.people, 'person', 'people')}")
        say(f"Rank-1:     {_rank1(current)}")
        say(f"Strangers:  {'calibrated' if current.calibrated else 'too few people to calibrate a threshold'}")
    if last:
        say(f"Last run:   {last['time']}, {last['outcome']}")
    say(f"People:     {len(enrolled):,} enrolled, {len(roster['forgotten']):,} forgotten")
    output.show_list("Forgotten but not yet erased, so run forget again", roster["unerased"])


@o.taking(o.without_prefect)
def models(workspace: o.Workspace = o.DEFAULT_WORKSPACE, as_json: o.Json = False) -> None:
    """List the workspace's models."""
    registry = Registry.read(opened := Workspace.open(workspace))
    if as_json:
        listed = [
            asdict(each) | {"model": opened.model(each.name), "current": each == registry.current}
            for each in registry.records
        ]
        output.show_json({"models": listed})
        return
    rows = [
        (
            each.name,
            "current" if each == registry.current else each.status,
            each.created[:16].replace("T", " "),
            each.recipe,
            f"{each.images:,}",
            f"{each.people:,}",
            _rank1(each),
            each.note,
        )
        for each in reversed(registry.records)
    ]
    show_table(("model", "status", "made (UTC)", "recipe", ">images", ">people", ">rank-1", ""), rows)


@o.taking(o.without_prefect)
def rollback(
    name: Annotated[str | None, Argument(help="A model's name. [default: the one before the current]")] = None,
    workspace: o.Workspace = o.DEFAULT_WORKSPACE,
    as_json: o.Json = False,
) -> None:
    """Make an earlier model current again."""
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.operations import people

    change = people.rollback(Job.parse({"workspace": workspace}), name)
    output.show_json(change) if as_json else say(f"Current model: {change.model}")


@o.taking(o.without_prefect, place=o.placement)
def check(place: o.Placement, as_json: o.Json = False) -> None:
    """Verify everything in the workspace against its checksum."""
    from gaborflow.numerics.engine import Threads
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.runtime.run import running
    from gaborflow_storage.workspace import upkeep

    with running(job := Job.parse(place), "check", create=False) as run:
        faults = list(upkeep.check(run.workspace, run.cluster if job.scheduler or job.workers else Threads()))
    if as_json:
        output.show_json({"ok": not faults, "faults": faults})
    else:
        output.show_list("Faults", faults) if faults else say("The workspace is sound.")
    if faults:
        raise DamageError(f"the workspace had {count(len(faults), 'fault')}")


@o.taking(o.without_prefect)
def gc(
    keep: Annotated[int, Option(min=1, help="How many promoted models to keep.")] = 3,
    workspace: o.Workspace = o.DEFAULT_WORKSPACE,
    as_json: o.Json = False,
) -> None:
    """Free what no kept model needs."""
    from gaborflow_storage.workspace.lock import locked
    from gaborflow_storage.workspace.upkeep import collect, size_of

    with locked(opened := Workspace.open(workspace), "gaborflow gc"):
        before = size_of(opened)
        collect(opened, keep)
        after = size_of(opened)
    output.show_json({"freed": before - after, "kept": after}) if as_json else say(
        f"Freed {size(max(before - after, 0))}; {size(after)} remain."
    )
