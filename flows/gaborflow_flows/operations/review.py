"""What looks wrong in a labelled set."""

from dataclasses import dataclass

import numpy as np

from gaborflow.cleaning.copies import THUMBNAIL, copies, fingerprints
from gaborflow.cleaning.labels import NOBODY, misfits, second_names, standing
from gaborflow.cleaning.unusable import poor_faces
from gaborflow.numerics.engine import spans
from gaborflow_flows.jobs import ReviewJob
from gaborflow_flows.runtime.run import Run, Runner, StageReport, directly, running, stage
from gaborflow_flows.stages.catalog import list_images
from gaborflow_flows.stages.pca import Fitting
from gaborflow_flows.stages.survey import extract_and_reduce, find_all_faces
from gaborflow_flows.terminal import count
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Entry, Skipped, frames_from


@dataclass(frozen=True)
class Mislabelled:
    path: str
    label: str
    suggested: str | None  # None where the face seems to be of nobody in the set
    likeness: float  # to its label's other faces, where different people score about 0 ± 1
    other_likeness: float  # to the most alike of the other labels


@dataclass(frozen=True)
class ReviewResult:
    """Each list has the worst first."""

    images: int  # in which there is a face to compare
    people: int
    mislabelled: list[Mislabelled]
    same_person: list[list[str]]  # labels
    duplicates: list[list[str]]  # paths
    unusual: list[str]  # paths
    reasons: dict[str, str]  # for each unusual path
    stages: list[StageReport]


def review_set(job: ReviewJob, runner: Runner = directly) -> ReviewResult:
    with running(job, "review", runner, [source.url for source in job.sources()]) as run:

        def stages() -> ReviewResult:
            listed = list_images(run, job.data)
            fitting = extract_and_reduce(run, job, *find_all_faces(run, job, listed, "own"))
            result = judge(run, fitting, find_copies(run, listed))
            if job.report:
                write_report(run, job.report, job.data.location, result, listed, fitting.dataset.catalog)
            return result

        return run.healing(stages)


@stage("copies")
def find_copies(run: Run, catalog: Catalog) -> list[list[str]]:
    """Whole pictures are compared, so one that a list names for several faces counts once."""
    faces = list({face.entry.path: face for face in catalog.faces}.values())
    batches = [[face.entry._replace(eyes=None) for face in faces[span]] for span in spans(len(faces), 256)]
    run.cluster.expect(len(faces))
    prints = np.concatenate(list(run.cluster.map(_fingerprints, batches)))
    readable = np.flatnonzero(prints.any(axis=1))
    found = copies(prints[readable], np.array([face.size for face in faces])[readable])
    run.note(f"{count(len(readable), 'picture')} compared")
    return [[faces[n].entry.path for n in readable[each]] for each in found]


def _fingerprints(entries: list[Entry]) -> np.ndarray:
    """An image that cannot be read gets zeros."""
    thumbnails = np.zeros((len(entries), THUMBNAIL.height, THUMBNAIL.width), np.float32)
    for n, frame in enumerate(frames_from(entries, THUMBNAIL)):
        if not isinstance(frame, Skipped):
            thumbnails[n] = frame
    return fingerprints(thumbnails)


@stage("labels")
def judge(run: Run, fitting: Fitting, duplicates: list[list[str]]) -> ReviewResult:
    fit, dataset = fitting.fit, fitting.dataset
    labels, people = fit.faces.labels, fit.faces.people
    listed = [entry.path for entry in dataset.catalog.faces.entries]
    paths = [listed[position] for position in dataset.order.tolist()]
    found = standing(fit)
    poor = poor_faces(fit, found)
    mislabelled = [
        Mislabelled(
            path=paths[row],
            label=labels[people[row]],
            suggested=None if suggested == NOBODY else labels[suggested],
            likeness=round(float(found.own[row]), 1),
            other_likeness=round(float(found.to_rival[row]), 1),
        )
        for row, suggested in misfits(found, people, ~poor.unrecognisable)
    ]
    same_person = [[labels[person] for person in each] for each in second_names(found, people, ~poor.unrecognisable)]
    reasons = dict(dataset.catalog.skipped) | {paths[row]: reason for row, reason in poor.reasons.items()}
    run.note(f"{count(len(paths), 'face')} compared with {count(len(labels), 'label')}")
    return ReviewResult(
        len(paths), len(labels), mislabelled, same_person, duplicates, list(reasons), reasons, run.stages
    )


@stage("report")
def write_report(run: Run, location: str, source: str, result: ReviewResult, listed: Catalog, found: Catalog) -> None:
    from gaborflow_flows.report.review import render_review

    page, url = render_review(source, result, listed, found), absolute(location)
    files_at(url).write(url, page.encode("utf-8", "backslashreplace"))
    run.note(location)
