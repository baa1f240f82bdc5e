"""What a data set holds, and what training on it would take. It needs no workspace, and writes none."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gaborflow.faces.framing import Framing, hash_of_frame
from gaborflow.faces.selection import detector_named
from gaborflow.numerics.engine import spread_over
from gaborflow.numerics.pca import COVARIANCE_WIDTH, route
from gaborflow.recipe import Recipe
from gaborflow_flows.report.mosaic import mosaic_png
from gaborflow_flows.runtime.cluster import Cluster
from gaborflow_flows.stages.catalog import recipe_for
from gaborflow_flows.stages.faces import align, holds_photographs, start_finding
from gaborflow_flows.terminal import count
from gaborflow_storage.sources.catalog import build_catalog, check_skipped
from gaborflow_storage.sources.entries import Skipped, frames_from, frames_of
from gaborflow_storage.sources.face_table import FaceTable
from gaborflow_storage.sources.listing import Source, check_options, list_source
from gaborflow_storage.workspace.stores.dataset import conflicts_among, duplicates_among, paths_of
from gaborflow_storage.workspace.stores.inventory import stack_bytes

SHEET_FACES = 400


@dataclass(frozen=True)
class Inspection:
    images: int
    people: int
    labels: str  # the rule
    aligned: bool
    faces: str  # how they are found and aligned
    images_per_person: dict[str, int]
    sizes: dict[str, int]  # how many images of each WIDTHxHEIGHT
    duplicates: list[list[str]]  # groups with the same pixels
    conflicts: list[list[str]]  # those among them under several labels
    skipped: list[Skipped]
    disk_bytes: dict[str, int]  # for each choice of --stacks
    memory_bytes: int  # an estimate, for the driver and the workers together


def inspect_source(
    source: Source, recipe: Recipe, detector: str, cluster: Cluster, sheet: bool = False
) -> tuple[Inspection, bytes | None]:
    """Also gives a PNG contact sheet on request: an even sample of the faces, as the bank will see them."""
    check_options([source])
    listing = list_source(source)
    cluster.expect(len(listing.entries))
    catalog = build_catalog(source, listing, cluster, "optional")
    check_skipped(catalog.skipped, len(catalog.faces), source.strict, tolerance=1)
    faces_are = "aligned by the given eye centres" if catalog.aligned else "each image is taken as a crop of one face"
    if detector != "none" and (detector != "auto" or (source.align and holds_photographs(catalog))):
        found = start_finding(detector_named(detector), catalog.faces)
        (catalog,) = align(found, [catalog], "own", cluster)
        several = sum(len(each) > 1 for each in found.faces.values())
        faces_are = (
            f"found by the {found.detector.name} detector, and aligned; {count(several, 'photograph')} with several"
        )
        check_skipped(catalog.skipped, len(catalog.faces), source.strict, tolerance=1)
    recipe = recipe_for(recipe, catalog)
    features, views = recipe.features, recipe.stored_views
    batches = catalog.faces.pieces(256)
    pictures = [picture for batch in cluster.map(partial(_pictures, features.framing), batches) for picture in batch]
    skipped = catalog.skipped + [picture for picture in pictures if isinstance(picture, Skipped)]
    usable = [n for n, picture in enumerate(pictures) if isinstance(picture, int)]
    check_skipped(skipped, len(usable), source.strict, tolerance=1)
    faces = catalog.faces.select(np.array(usable))
    labels = faces.named[0]
    duplicates = duplicates_among(np.array([pictures[n] for n in usable], np.uint64))
    distinct, kept = len(np.unique(faces.keys)), min(recipe.pca.components, len(faces))
    fitted = 4 * kept * (2 * views.width + 2 * len(faces))  # the basis twice, the reduced rows and the gallery
    inspection = Inspection(
        images=len(faces),
        people=len(labels) if catalog.labelled else 0,
        labels=catalog.rule,
        aligned=catalog.aligned,
        faces=faces_are,
        images_per_person=replace(catalog, faces=faces).images_per_person,
        sizes=dict(Counter(f"{width}x{height}" for height, width in faces.sizes.tolist()).most_common()),
        duplicates=paths_of(faces, duplicates),
        conflicts=conflicts_among(faces, duplicates),
        skipped=skipped,
        disk_bytes={
            kind: distinct * (4 * views.width + stack_bytes(features, kind)) + fitted
            for kind in ("float32", "float16", "none")
        },
        memory_bytes=_memory(len(faces), views.width, recipe, cluster.slots),
    )
    if not sheet:
        return inspection, None
    sample = faces.select(spread_over(len(faces), SHEET_FACES))
    frames = features.prepare(frames_of(list(sample.entries), features.framing))
    return inspection, mosaic_png(frames, int(np.ceil(np.sqrt(1.5 * len(frames)))))


def _pictures(framing: Framing, faces: FaceTable) -> list[int | Skipped]:
    frames = frames_from(list(faces.entries), framing)
    return [frame if isinstance(frame, Skipped) else int(hash_of_frame(frame), 16) for frame in frames]


def _memory(images: int, width: int, recipe: Recipe, slots: int) -> int:
    """The processes themselves, the catalog, and the largest arrays of PCA's route."""
    halves = 1 + recipe.mirror
    if route(images, width, recipe.pca.components, halves) == "gram":
        return (
            500 * 10**6 + 4 * (2 + 2 * slots) * images * width + 8 * slots * width * min(images, recipe.pca.components)
        )
    return (1 + slots) * (450 * 10**6 + 4 * min(width**2 // halves, COVARIANCE_WIDTH**2)) + 3000 * images
