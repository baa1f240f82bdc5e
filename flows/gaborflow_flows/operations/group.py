"""An unlabelled pile, sorted by person."""

import csv
import io
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from inspect import unwrap

from gaborflow.cleaning.grouping import group
from gaborflow.faces.framing import Eyes
from gaborflow_flows.jobs import GroupJob
from gaborflow_flows.runtime.run import Run, Runner, StageReport, directly, running, stage
from gaborflow_flows.stages.catalog import list_images
from gaborflow_flows.stages.pca import Fitting
from gaborflow_flows.stages.survey import extract_and_reduce, find_all_faces
from gaborflow_flows.terminal import count
from gaborflow_storage.coded import Coded
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Entry, Skipped
from gaborflow_storage.sources.label_rules import natural
from gaborflow_storage.sources.listing import Source

# The folder that holds an image, or else its name. It fits any pile, and a forgotten person's folder is still left out.
ANY_LABEL = r"(?s)([^/]+)(?:/[^/]+)?$"


@dataclass(frozen=True)
class GroupResult:
    groups: list[list[str]]  # paths, the largest group first. A photograph of several people may be in several
    bystanders: int  # faces that match no other and are left out, since their photograph is listed for another face
    skipped: list[Skipped]
    stages: list[StageReport]


def group_pile(job: GroupJob, runner: Runner = directly) -> GroupResult:
    with running(job, "group", runner, [source.url for source in job.sources()]) as run:

        def stages() -> GroupResult:
            pile, *background = find_all_faces(run, job, _list_pile(run, job.data), "every")
            # The labels that the source gave are dropped. Copies of one file start as one group.
            faces = pile.faces.with_labels(Coded.of(pile.faces.keys.astype(str).tolist()))
            fitting = extract_and_reduce(run, job, replace(pile, faces=faces), *background)
            groups = sort_by_person(run, fitting)
            if job.out:
                url = absolute(job.out)
                files_at(url).write(url, as_csv(groups).encode("utf-8", "surrogateescape"))
            paths = [list(dict.fromkeys(entry.path for entry in each)) for each in groups]
            bystanders = len(fitting.dataset) - sum(map(len, groups))
            return GroupResult(paths, bystanders, fitting.dataset.catalog.skipped, run.stages)

        return run.healing(stages)


@stage("catalog")
def _list_pile(run: Run, source: Source) -> Catalog:
    """The usual stage, with no word about labels."""
    catalog = unwrap(list_images)(
        run, source.model_copy(update={"label_pattern": source.label_pattern or ANY_LABEL}), "optional"
    )
    run.note(count(len(catalog.faces), "image"), run.stages[-1].reused)
    return catalog


@stage("group")
def sort_by_person(run: Run, fitting: Fitting) -> list[list[Entry]]:
    """The largest group first."""
    dataset, members = fitting.dataset, defaultdict(list)
    numbers = group(fitting.fit)[dataset.order.argsort()]
    for entry, number in zip(dataset.catalog.faces.entries, numbers.tolist(), strict=True):
        members[number].append(entry)
    groups = without_bystanders(list(members.values()))
    run.note(f"{count(len(dataset), 'face')} compared")
    return sorted(groups, key=lambda each: (-len(each), natural(each[0].path)))


def without_bystanders(groups: list[list[Entry]]) -> list[list[Entry]]:
    """A found face that matches no other stays only if it is the main face of a photograph that is in no group."""
    matched = {entry.path for each in groups if len(each) > 1 for entry in each}

    def is_bystander(entry: Entry) -> bool:
        return entry.face is not None and (entry.face > 0 or entry.path in matched)

    return [each for each in groups if len(each) > 1 or not is_bystander(each[0])]


def as_csv(groups: list[list[Entry]]) -> str:
    """A list that `train` reads. It has eye centres if the source had, or if a photograph is listed for two people."""
    entries = [entry for each in groups for entry in each]
    shared = max(Counter(entry.place for entry in entries).values()) > 1
    with_eyes = entries[0].eyes is not None and (shared or entries[0].face is None)
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["path", "label", *(Eyes._fields if with_eyes else ())])
    for label, each in zip(labels_for(len(groups)), groups, strict=True):
        writer.writerows([entry.place, label, *(entry.eyes or () if with_eyes else ())] for entry in each)
    return text.getvalue()


def labels_for(groups: int) -> list[str]:
    """
    >>> labels_for(10)[::9]
    ['person-01', 'person-10']
    """
    return [f"person-{number:0{len(str(groups))}}" for number in range(1, groups + 1)]
