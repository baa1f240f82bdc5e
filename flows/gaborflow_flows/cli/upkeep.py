"""Commands that look after a workspace."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from gaborflow.errors import DamageError, GaborflowError
from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.terminal import count, say, show_table, size
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry
from gaborflow_storage.workspace.runs import LastRun

_NOT_CURRENT = {"promoted": "replaced", "refused": "refused", "rolled back": "rolled back"}


def _share(score: list[int] | None) -> str:
    return f"{100 * score[0] / score[1]:.1f}%" if score and score[1] else "-"


def _accuracy(record: Record) -> str:
    if not (score := record.validation or record.hold_out):
        return "not measured, since no image could be set aside to test with"
    kind = "of the validation set" if record.validation else "set aside from training"
    named = f", and {_share(record.named)} were given their name" if record.named else ""
    return f"of {count(score[1], 'image')} {kind}, {_share(score)} were nearest to the right person (rank-1){named}"


@o.taking(o.without_prefect)
def status(workspace: o.Workspace = o.DEFAULT_WORKSPACE, as_json: o.Json = False) -> None:
    """Show the current model, and how the last training run ended. Exits with 1 if that failed."""
    opened = Workspace.open(workspace)
    registry, roster, last = Registry.read(opened), Roster.read(opened), LastRun.read(opened)
    current, enrolled = registry.current, sorted({each.label for each in roster.enrolled})
    held = [hold.model for hold in registry.holds]
    if as_json:
        output.show_json(
            {
                "workspace": opened.url,
                "model": opened.model(current.name) if current else None,
                "current": current,
                "last_run": last,
                "enrolled": enrolled,
                "forgotten": roster.forgotten,
                "unerased": roster.unerased,
                "rolled_back": held,
            }
        )
    else:
        say(f"Workspace:  {opened.url}")
        _show_model(current)
        if held:
            say(f"Rollback:   runs that repeat {', '.join(held)} are refused, until one is given --force")
        if last:
            say(f"Last run:   {last.time}, {last.outcome}")
        say(f"People:     {len(enrolled):,} enrolled, {len(roster.forgotten):,} forgotten")
    if roster.unerased:
        raise GaborflowError(f"{', '.join(roster.unerased)} is forgotten but not yet erased: run forget again")
    if last and last.failed:
        raise GaborflowError("the last training run did not succeed")


def _show_model(record: Record | None) -> None:
    if not record:
        say("Model:      none yet")
        return
    say(f"Model:      {record.name}, recipe {record.recipe}, made {record.created}")
    say(f"Source:     {record.source['url']}")
    say(f"Gallery:    {count(record.images, 'image')} of {count(record.people, 'person', 'people')}")
    say(f"Accuracy:   {_accuracy(record)}")
    say(f"Strangers:  {'a threshold leaves them unnamed' if record.calibrated else 'no threshold could be set'}")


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
            "current" if each == registry.current else _NOT_CURRENT[each.status],
            each.created[:16].replace("T", " "),
            each.recipe,
            f"{each.images:,}",
            f"{each.people:,}",
            _share(each.validation or each.hold_out),
            _share(each.named),
            each.note,
        )
        for each in reversed(registry.records)
    ]
    show_table(("model", "status", "made (UTC)", "recipe", ">images", ">people", ">rank-1", ">named", ""), rows)
    say()
    say("On test images of known people, rank-1 is the share nearest to the right person,")
    say("and named is the share that were also near enough to be given the name.")


@o.taking(o.without_prefect)
def rollback(
    name: Annotated[str | None, Argument(help="A model's name. [default: the one before the current]")] = None,
    workspace: o.Workspace = o.DEFAULT_WORKSPACE,
    as_json: o.Json = False,
) -> None:
    """Make an earlier model current again, and keep what was undone from coming back."""
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.operations.rollback import rollback

    change = rollback(Job.parse({"workspace": workspace}), name)
    if as_json:
        output.show_json(change)
    else:
        say(f"Current model: {change.model}")


@o.taking(o.without_prefect, place=o.placement)
def check(place: o.Placement, as_json: o.Json = False) -> None:
    """Verify everything in the workspace against its checksum."""
    from gaborflow.numerics.engine import Threads
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.runtime.run import running
    from gaborflow_storage.workspace.check import check

    with running(job := Job.parse(place), "check", create=False) as run:
        faults = list(check(run.workspace, run.cluster if job.scheduler or job.workers else Threads()))
    if as_json:
        output.show_json({"ok": not faults, "faults": faults})
    elif faults:
        output.show_list("Faults", faults)
    else:
        say("The workspace is sound.")
    if faults:
        raise DamageError(f"the workspace had {count(len(faults), 'fault')}")


@o.taking(o.without_prefect)
def gc(
    keep: Annotated[int, Option(min=1, help="How many promoted fits to keep.")] = 3,
    workspace: o.Workspace = o.DEFAULT_WORKSPACE,
    as_json: o.Json = False,
) -> None:
    """Free what no kept model needs."""
    from gaborflow_storage.workspace.gc import collect, size_of
    from gaborflow_storage.workspace.lock import locked

    with locked(opened := Workspace.open(workspace), "gaborflow gc") as confirm:
        before = size_of(opened)
        collect(opened, confirm, keep)
        after = size_of(opened)
    if as_json:
        output.show_json({"freed": before - after, "kept": after})
    else:
        say(f"Freed {size(max(before - after, 0))}; {size(after)} remain.")


COMMANDS = (status, models, rollback, check, gc)
