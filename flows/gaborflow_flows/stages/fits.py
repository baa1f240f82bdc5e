"""The cached stages from features to a model: PCA, projection, audit and gallery."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaborflow.archive import Arrays, pack_chain, unpack_chain
from gaborflow.audit import FEWEST_PEOPLE, Audit, Score, audit, plan_folds
from gaborflow.engine import SERIAL
from gaborflow.fitting import Reduction, compacted, fit_basis, fit_projection, for_distance
from gaborflow.maps import Basis, Chain, MirroredBasis
from gaborflow.model import Model
from gaborflow.recipe import Recipe
from gaborflow.thresholds import pack_calibration, spread, unpack_calibration
from gaborflow_flows.dataset import Dataset
from gaborflow_flows.run import Run, stage
from gaborflow_flows.sums import Sums
from gaborflow_flows.terminal import count
from gaborflow_storage.cache import recall, remember
from gaborflow_storage.keys import key_of, owner_of
from gaborflow_storage.roster import Roster

# Raise a stage's version whenever its output changes.
PCA_VERSION = PROJECTION_VERSION = AUDIT_VERSION = 1

Computed = tuple[dict[str, Any], Arrays]


@dataclass
class Reduced:
    """A data set and its PCA. The rows are only reduced if a later stage has work to do."""

    dataset: Dataset
    chain: Chain
    width: int
    key: str
    sums_key: str

    @cached_property
    def reduction(self) -> Reduction:
        return Reduction.of(self.chain, self.dataset.rows)


@dataclass(frozen=True)
class Projected:
    chain: Chain
    key: str


@dataclass(frozen=True)
class Audited:
    audit: Audit
    key: str


def _cached(run: Run, key: str, compute: Callable[[], Computed]) -> tuple[dict[str, Any], Arrays, bool]:
    """A stage's JSON and arrays, and whether they were reused."""
    if found := recall(run.workspace.stage(key)):
        return *found, True
    meta, arrays = compute()
    remember(run.workspace.stage(key), meta, arrays)
    return meta, arrays, False


@stage("pca")
def reduce(run: Run, dataset: Dataset, recipe: Recipe) -> Reduced:
    # Sums and their template outlast the images that made them, so none are kept across the forgetting of a person.
    lineage = key_of(PCA_VERSION, recipe.mirror, recipe.registration, Roster.read(run.workspace).forgotten)
    sums_key = "moments-" + key_of(lineage, dataset.family)
    if not recipe.reduces:
        run.note("not in this recipe")
        return Reduced(dataset, Chain(), dataset.features.width, dataset.content_key, sums_key)
    key = "pca-" + key_of(lineage, dataset.content_key, recipe.pca.model_dump())

    def compute() -> Computed:
        sums = Sums.take(run, dataset, recipe, sums_key)
        return {}, pack_chain(fit_basis(recipe, dataset.rows, sums.registration, sums.moments))

    _, arrays, reused = _cached(run, key, compute)
    chain = unpack_chain(arrays)
    basis = chain.maps[-1]
    assert isinstance(basis, Basis | MirroredBasis)
    run.note(f"{dataset.features.width:,} to {len(basis.variances):,} dimensions{run.stages[-1].note}", reused)
    return Reduced(dataset, chain, len(basis.variances), key, sums_key)


@stage("projection")
def project(run: Run, reduced: Reduced, recipe: Recipe) -> Projected:
    method, dataset = recipe.projection, reduced.dataset
    grouping = dataset.grouping_key if method.labelled else False
    key = "projection-" + key_of(PROJECTION_VERSION, reduced.key, method.model_dump(), grouping)

    def compute() -> Computed:
        return {}, pack_chain(fit_projection(recipe, reduced.reduction, dataset.people))

    _, arrays, reused = _cached(run, key, compute)
    chain = unpack_chain(arrays)
    width = chain(np.zeros((1, reduced.width), np.float32)).shape[1]
    run.note(f"{method.method}, {count(width, 'dimension')}", reused)
    return Projected(chain, key)


@stage("audit")
def validate_and_calibrate(run: Run, reduced: Reduced, projected: Projected, recipe: Recipe) -> Audited:
    dataset, labelled, match = reduced.dataset, reduced.dataset.catalog.labelled, recipe.match
    key = "audit-" + key_of(AUDIT_VERSION, projected.key, dataset.label_key, match.distance, labelled)
    if not labelled:
        run.note("no labels, so no score and no threshold for strangers")
        return Audited(Audit(None, None), key)

    def compute() -> Computed:
        person_hash = np.array([int(owner_of(label), 16) for label in dataset.named[0]], np.uint64)[dataset.people]
        folds = plan_folds(dataset.people, person_hash, dataset.pictures[dataset.order])
        features, engine = dataset.rows, SERIAL
        if dataset.small:
            features, engine = compacted([recipe], features, len(folds)).kept(run.cluster), run.cluster
        found = audit(recipe, features, lambda: reduced.reduction, dataset.people, folds, engine)
        return {"score": found.score and astuple(found.score)}, pack_calibration(found.calibration)

    meta, arrays, reused = _cached(run, key, compute)
    score, calibration = meta["score"] and Score(*meta["score"]), unpack_calibration(arrays)
    scored = "no hold-out is possible"
    calibrated = f"too few people to calibrate (it takes {FEWEST_PEOPLE}), so every probe gets a name"
    if score:
        scored = f"rank-1 {score.percent:.1f}% on {count(score.probes, 'held-out image')}"
    if calibration:
        calibrated = f"threshold from {count(len(calibration.fitted.distances), 'stranger image')}"
    run.note(f"{scored}; {calibrated}", reused)
    return Audited(Audit(score, calibration), key)


def assemble(
    reduced: Reduced, projected: Projected, audited: Audited, recipe: Recipe, provenance: dict[str, Any]
) -> Model:
    """The model, with every image's embedding as its gallery."""
    dataset, reduction = reduced.dataset, reduced.reduction
    projection = for_distance(recipe, projected.chain, reduction.rows)
    gallery = reduction.rows.apply(projection) if projection.maps else reduction.rows
    return Model(
        recipe=recipe.model_dump(),
        aligned=dataset.catalog.aligned,
        embedding=(reduction.chain + projection).fused(),
        gallery=gallery,
        labels=dataset.named[0],
        people=dataset.people,
        keys=dataset.keys,
        fitted=len(dataset),
        calibration=audited.audit.calibration,
        spread=spread(gallery, dataset.people, recipe.matching.metric),
        provenance=provenance,
    )
