"""The first two stages: the catalog of a source, and its stacks and features."""

from dataclasses import dataclass, replace
from functools import partial

from gaborflow.engine import SERIAL
from gaborflow.errors import InputError
from gaborflow.features import Features, Gabor
from gaborflow.recipe import Recipe
from gaborflow_flows.batches import extract_batch
from gaborflow_flows.dataset import Dataset
from gaborflow_flows.jobs import ExtractJob, Stacks
from gaborflow_flows.run import Run, Runner, StageReport, directly, running, stage
from gaborflow_flows.stock import Stock
from gaborflow_flows.terminal import count
from gaborflow_storage.catalog import Catalog, Labels, build_catalog
from gaborflow_storage.entries import Skipped
from gaborflow_storage.files import write_json
from gaborflow_storage.manifests import save_catalog
from gaborflow_storage.roster import Roster
from gaborflow_storage.sources import Source, list_source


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
        dataset = extract(run, catalog, sized(job.load_recipe(), catalog).features, job.stacks, job.data.strict)
        publish(run, dataset)
        extracted = dataset.count_among(run.extracted)
        counts = len(dataset), extracted, len(dataset) - extracted
        return ExtractResult(*counts, dataset.catalog.skipped, dataset.stack_stores, catalog.rule, run.stages)


@stage("catalog")
def list_images(run: Run, source: Source, labels: Labels = "required") -> Catalog:
    """The source's images, less those of forgotten people."""
    listing = list_source(source, run.cluster if run.cluster.scheduler else SERIAL)
    run.cluster.images += len(listing.entries)
    catalog = build_catalog(source, listing, run.cluster, labels, run.workspace.memo(source.url))
    kept = catalog.checked(source.strict).without(set(Roster.read(run.workspace).forgotten))
    if not kept.faces:
        raise InputError(f"everyone in {source.location} has been forgotten")
    left_out = f", {kept.left_out:,} of forgotten people left out" if kept.left_out else ""
    run.note(
        f"{count(len(kept.faces), 'image')}{left_out}, {catalog.hashed:,} read; labels: {catalog.rule}",
        not catalog.hashed,
    )
    return kept


@stage("extract")
def extract(run: Run, catalog: Catalog, features: Features, stacks: Stacks, strict: bool = False) -> Dataset:
    """Compute whichever stacks and features the workspace lacks."""
    stock = Stock.take(run, features, stacks)
    for written in run.cluster.map(partial(extract_batch, features, stacks), stock.batches_for(catalog.faces)):
        run.extracted.update(stock.add(written))

    usable = [face for face in catalog.faces if face.key not in stock.unusable]
    dropped = [
        Skipped(face.entry.path, stock.unusable[face.key]) for face in catalog.faces if face.key in stock.unusable
    ]
    dataset = stock.dataset(replace(catalog, faces=usable, skipped=catalog.skipped + dropped).checked(strict))
    extracted = dataset.count_among(run.extracted)
    run.note(f"{extracted:,} extracted, {len(dataset) - extracted:,} reused", not extracted)
    return dataset


def publish(run: Run, dataset: Dataset) -> str:
    """Make this the data set that `open_stacks` shows. Returns the name of its catalog."""
    name, features = save_catalog(run.workspace, dataset.catalog), dataset.features
    bank = [features.scales, features.orientations] if isinstance(features, Gabor) else None
    write_json(
        run.workspace / "last-extraction.json",
        {"catalog": name, "features": dataset.family, "stacks": dataset.stack_family, "bank": bank},
    )
    return name


def sized(recipe: Recipe, catalog: Catalog) -> Recipe:
    """Features with no size of their own take the first image's."""
    if recipe.features.size:
        return recipe
    first = catalog.faces[0]
    height, width = first.size
    try:
        features = recipe.features.parse(recipe.features.model_dump() | {"size": (height, width)})
    except InputError:
        raise InputError(f"{first.entry.path} is {width} × {height}, too small or large: set features.size") from None
    return recipe.model_copy(update={"features": features})
