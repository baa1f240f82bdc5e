"""Commands that clean a labelled set, and sort an unlabelled one."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.cli.pipeline import through_prefect
from gaborflow_flows.terminal import count, say

if TYPE_CHECKING:
    from gaborflow_flows.operations.group import GroupResult
    from gaborflow_flows.operations.review import ReviewResult

Background = Annotated[
    str | None, Option(metavar="DATA", help="Other people's labelled faces, which teach how one person's images vary.")
]


@o.taking(read=o.reader, place=o.watched_placement)
def review(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Show each finding beside its evidence.")] = None,
    detector: o.Detector = "auto",
    background: Background = None,
    no_prefect: o.NoPrefect = False,
    as_json: o.Json = False,
) -> None:
    """Find wrong labels, people under several names, copies and unusable images in a labelled set."""
    from gaborflow_flows.jobs import ReviewJob
    from gaborflow_flows.operations.review import review_set

    others = background and read(data).for_background(background)
    job = ReviewJob.parse({"data": read(data), "background": others, "detector": detector, "report": report, **place})
    job.check()
    result = review_set(job) if no_prefect else through_prefect("review", job)
    (output.show_json if as_json else _show_review)(result)


@o.taking(read=o.reader, place=o.watched_placement)
def group(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    out: Annotated[str | None, Option(metavar="FILE.csv", help="Write the groups as a list that train reads.")] = None,
    detector: o.Detector = "auto",
    background: Background = None,
    no_prefect: o.NoPrefect = False,
    as_json: o.Json = False,
) -> None:
    """Sort unlabelled images by person."""
    from gaborflow_flows.jobs import GroupJob
    from gaborflow_flows.operations.group import group_pile

    others = background and read(data).for_background(background)
    job = GroupJob.parse({"data": read(data), "background": others, "detector": detector, "out": out, **place})
    job.check()
    result = group_pile(job) if no_prefect else through_prefect("group", job)
    if as_json:
        output.show_json(result)
    else:
        _show_groups(result, out)


def _show_review(result: "ReviewResult") -> None:
    lists = {
        "Likely wrong labels": [
            f"{each.path} is labelled {each.label}, but looks like {each.suggested or 'nobody in the set'}"
            for each in result.mislabelled
        ],
        "One person under several names": [" = ".join(labels) for labels in result.same_person],
        "Copies of one picture": [" = ".join(paths) for paths in result.duplicates],
        "Not usable as faces": [f"{path}: {reason}" for path, reason in result.reasons.items()],
    }
    say(f"Reviewed {count(result.images, 'image')} of {count(result.people, 'person', 'people')}.")
    for title, lines in lists.items():
        output.show_list(title, lines)
    if not any(lists.values()):
        say("Nothing looks wrong.")


def _show_groups(result: "GroupResult", out: str | None) -> None:
    from gaborflow_flows.operations.group import labels_for

    labelled = list(zip(labels_for(len(result.groups)), result.groups, strict=True))
    output.show_list(
        "People with several images",
        [f"{label}: {len(paths):,} images, such as {paths[0]}" for label, paths in labelled if len(paths) > 1],
    )
    output.show_list(
        "Images that match no other", [f"{label}: {paths[0]}" for label, paths in labelled if len(paths) == 1]
    )
    if result.bystanders:
        say(f"Left out: {count(result.bystanders, 'face')} seen only once, beside another in a photograph.")
    output.show_faults(result.skipped)
    say(f"The list is in {out}." if out else "Give --out FILE.csv for a list that train reads.")


COMMANDS = (review, group)
