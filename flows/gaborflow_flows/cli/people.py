"""Commands that change who the model knows."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gaborflow.errors import InputError
from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.cli.recognition import probes_of
from gaborflow_flows.terminal import count, say, warn

if TYPE_CHECKING:
    from gaborflow_flows.operations.people import Erasure


@o.taking(o.without_prefect, read=o.reader, place=o.placement)
def enroll(
    read: o.Reader,
    place: o.Placement,
    label: str,
    images: Annotated[list[str] | None, Argument(metavar="IMAGE|DATA...", help="Images, or data sets of them.")] = None,
    eyes: o.Eyes = None,
    force: Annotated[bool, Option("--force", help="Enroll a face or a name that looks like someone else's.")] = False,
    undo: Annotated[bool, Option("--undo", help="Take these enrolled images back, or all of the person's.")] = False,
    as_json: o.Json = False,
) -> None:
    """Add a person, or more images of one, without re-training."""
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.operations import enroll

    job, probes = Job.parse({"workspace": place["workspace"]}), probes_of(read, images or [], eyes)
    if undo:
        change, done = enroll.take_back(job, label, probes.sources), f"Took back the enrolment of {label}."
    elif images:
        change, done = enroll.enroll(job, label, probes, force), f"Enrolled {label}."
    else:
        raise InputError(f"give the images to enroll as {label!r}")
    if as_json:
        output.show_json(change)
    else:
        say(f"{done} The gallery has {count(change.images, 'image')} of {count(change.people, 'person', 'people')}.")
        if not undo:
            say("They will be named more often once the next `gaborflow train` has learnt them.")


@o.taking(o.without_prefect, place=o.placement)
def forget(
    place: o.Placement,
    label: str,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    undo: Annotated[bool, Option("--undo", help="Let a forgotten person back into later runs.")] = False,
    as_json: o.Json = False,
) -> None:
    """Refit without a person, keep them out, and erase them from the workspace."""
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.operations import people

    def agree(erasure: "Erasure") -> None:
        warn(
            f"This refits without {label}, and then erases from the workspace the stacks, "
            "features and enrolled copies of "
            f"{count(erasure.images, 'image')}, and {count(erasure.models, 'older model')}. The source is not touched."
        )
        if not yes:
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError("nothing was changed: answer y, or give --yes")

    if undo:
        people.readmit(Job.parse(place), label)
        if as_json:
            output.show_json({"label": label, "forgotten": False})
        else:
            say(f"The next training run includes {label} again.")
        return
    erasure, result = people.forget(Job.parse(place), label, agree)
    if as_json:
        output.show_json({"label": label, "forgotten": True, "erased": erasure, "model": result.model})
        return
    output.show_training(result)
    say(f"{label} is forgotten.")


COMMANDS = (enroll, forget)
