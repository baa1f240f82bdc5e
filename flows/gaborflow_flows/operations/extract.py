"""Storing a source's stacks and features, with no fit."""

from dataclasses import dataclass

from gaborflow_flows.jobs import ExtractJob
from gaborflow_flows.runtime.run import Runner, StageReport, directly, running
from gaborflow_flows.stages.catalog import list_images, recipe_for
from gaborflow_flows.stages.extract import extract, publish
from gaborflow_flows.stages.faces import choose_detector, find_faces
from gaborflow_storage.sources.entries import Skipped


@dataclass(frozen=True)
class ExtractResult:
    images: int
    extracted: int
    reused: int
    skipped: list[Skipped]
    stacks: list[str]  # Zarr stores
    labels: str  # the rule
    stages: list[StageReport]


def extract_only(job: ExtractJob, runner: Runner = directly) -> ExtractResult:
    """Store a source's stacks and features, and fit nothing."""
    with running(job, "extract", runner, [job.data.url]) as run:
        catalog = list_images(run, job.data, "optional")
        detector = choose_detector(run, job.finding, job.data.url, [catalog])
        (catalog,) = find_faces(run, detector, job.data.url, [catalog]).catalogs
        views = recipe_for(job.load_recipe(), catalog.checked(job.data.strict)).stored_views
        dataset = extract(run, catalog, views, job.stacks, job.data.strict)
        publish(run, dataset)
        counts = len(dataset), dataset.extracted, len(dataset) - dataset.extracted
        return ExtractResult(*counts, dataset.catalog.skipped, dataset.stack_stores, catalog.rule, run.stages)
