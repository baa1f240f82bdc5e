"""Commands that change who the model knows."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gaborflow.errors import InputError
from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.cli.recognition import probes_of
from gaborflow_flows.terminal import count, say, warn

if TYPE_CHECKING:
    from gaborflow_flows.operations.people import Erasure


@o.taking(o.without_prefect, read=o.reader, place=o.placement)
def enroll(
    read: o.Reader, place: o.Placement, label: str, images: o.Images, eyes: o.Eyes = None, as_json: o.Json = False
) -> None:
    """Add a person, or more images of one, without re-training."""
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.operations import people

    change = people.enroll(Job.parse({"workspace": place["workspace"]}), label, probes_of(read, images, eyes))
    if as_json:
        output.show_json(change)
    else:
        say(
            f"Enrolled {label}. The gallery has {count(change.images, 'image')} of "
            f"{count(change.people, 'person', 'people')}."
        )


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
        (
            output.show_json({"label": label, "forgotten": False})
            if as_json
            else say(f"The next training run includes {label} again.")
        )
        return
    erasure, result = people.forget(Job.parse(place), label, agree)
    if as_json:
        output.show_json({"label": label, "forgotten": True, "erased": erasure, "model": result.model})
        return
    output.show_training(result)
    say(f"{label} is forgotten.")
