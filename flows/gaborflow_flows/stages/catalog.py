"""The catalog stage: list a source's images, hash them and label them."""

from dataclasses import replace

from gaborflow.errors import InputError
from gaborflow.labels import sample_of
from gaborflow.numerics.engine import SERIAL
from gaborflow.recipe import Recipe
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.terminal import count
from gaborflow_storage.sources.catalog import Catalog, Labels, build_catalog
from gaborflow_storage.sources.listing import Source, list_source
from gaborflow_storage.workspace.erasure import trim_memo
from gaborflow_storage.workspace.people import Roster


@stage("catalog")
def list_images(run: Run, source: Source, labels: Labels = "required") -> Catalog:
    """The source's images, less those of forgotten people."""
    listing = list_source(source, run.cluster if run.cluster.uses_dask else SERIAL)
    catalog = build_catalog(source, listing, run.cluster, labels, run.workspace.memo(source.url))
    kept = catalog.checked(source.strict).without(set(Roster.read(run.workspace).forgotten))
    if not kept.faces:
        raise InputError(f"everyone in {source.location} has been forgotten")
    trim_memo(run.workspace, source.url, kept, run.cluster)
    run.note(_describe(kept), not kept.hashed)
    return kept


def _describe(catalog: Catalog) -> str:
    found = count(len(catalog.faces), "image")
    if catalog.labelled:
        found += f" of {sample_of(catalog.images_per_person)}"
    parts = [found, f"labels: {catalog.rule}"]
    if catalog.left_out:
        parts.append(f"{count(catalog.left_out, 'image')} of forgotten people left out")
    parts.append(count(catalog.hashed, "new or changed file") if catalog.hashed else "no file has changed")
    return "; ".join(parts)


def recipe_for(recipe: Recipe, catalog: Catalog) -> Recipe:
    """With the size and the views that suit these faces."""
    return recipe.sized(catalog.faces[0].size).for_faces(catalog.aligned)


def list_background(run: Run, source: Source, gallery: Catalog) -> Catalog:
    """Other people's images. Any of the gallery's own people or images are not other people."""
    catalog = list_images(run, source.aligned_if(gallery.aligned), "optional")
    people = set(gallery.faces.people.values)
    others = catalog.faces.people.where(lambda person: person not in people)
    faces = catalog.faces.where(others & ~catalog.faces.has_key(gallery.faces.keys))
    if not faces:
        raise InputError(f"the background {source.location} has nobody but the gallery's own people")
    run.note(f"the background: {run.stages[-1].note}", run.stages[-1].reused)
    return replace(catalog, faces=faces)
