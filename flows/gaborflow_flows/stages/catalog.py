"""The catalog stage: list a source's images, hash them and label them."""

from gaborflow.errors import InputError
from gaborflow.labels import sample_of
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
    run.note(_describe(kept), not kept.hashed)
    return kept


def _describe(catalog: Catalog) -> str:
    found = count(len(catalog.faces), "image")
    if catalog.labelled:
        found += f" of {sample_of(catalog.images_per_person)}"
    parts = [found, f"labels: {catalog.rule}"]
    parts.append("aligned by the list's eye centres" if catalog.aligned else "not aligned by listed eye centres")
    if catalog.left_out:
        parts.append(f"{count(catalog.left_out, 'image')} of forgotten people left out")
    parts.append(count(catalog.hashed, "new or changed file") if catalog.hashed else "no file has changed")
    return "; ".join(parts)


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
