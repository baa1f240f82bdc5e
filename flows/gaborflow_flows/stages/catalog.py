"""The catalog stage: list a source's images, hash them and label them."""

from gaborflow.errors import InputError
from gaborflow.numerics.engine import SERIAL
from gaborflow.recipe import Recipe
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.terminal import count
from gaborflow_storage.sources.catalog import Catalog, Labels, build_catalog
from gaborflow_storage.sources.listing import Source, list_source
from gaborflow_storage.workspace.people import Roster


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
