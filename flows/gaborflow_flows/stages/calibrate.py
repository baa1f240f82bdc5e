"""The calibrate stage: fits on parts of the set give a hold-out score and the threshold for strangers."""

from dataclasses import astuple, dataclass

import numpy as np

from gaborflow.evaluation.hold_out import FEWEST_PEOPLE, Audit, Score, audit, plan_folds
from gaborflow.fitting import compacted
from gaborflow.numerics.engine import SERIAL
from gaborflow.recipe import Recipe
from gaborflow.search.thresholds import pack_calibration, pack_hold_out, unpack_calibration, unpack_hold_out
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.pca import Reduced
from gaborflow_flows.stages.projection import Projected
from gaborflow_flows.terminal import count
from gaborflow_storage.keys import key_of, owner_of
from gaborflow_storage.workspace.cache import Computed, cached

AUDIT_VERSION = 2  # raise it whenever this stage's output changes


@dataclass(frozen=True)
class Calibrated:
    audit: Audit
    key: str


@stage("calibrate")
def calibrate(run: Run, reduced: Reduced, projected: Projected, recipe: Recipe) -> Calibrated:
    dataset, labelled, match = reduced.dataset, reduced.dataset.catalog.labelled, recipe.match
    key = "audit-" + key_of(AUDIT_VERSION, projected.key, dataset.label_key, match.model_dump(), labelled)
    if not labelled:
        run.note("no labels, so no score and no threshold for strangers")
        return Calibrated(Audit(None, None), key)

    def compute() -> Computed:
        person_hash = np.array([int(owner_of(label), 16) for label in dataset.named[0]], np.uint64)[dataset.people]
        folds = plan_folds(dataset.people, person_hash, dataset.pictures[dataset.order])
        features, engine = dataset.rows, SERIAL
        if dataset.small:
            features, engine = compacted([recipe], features, len(folds)).kept(run.cluster), run.cluster
        found = audit(recipe, features, lambda: reduced.reduction, dataset.people, dataset.keys, folds, engine)
        return {"score": found.score and astuple(found.score)}, pack_calibration(found.calibration) | pack_hold_out(
            found.hold_out
        )

    meta, arrays, reused = cached(run.workspace.stage(key), compute)
    score, calibration = meta["score"] and Score(*meta["score"]), unpack_calibration(arrays)
    scored = "no hold-out is possible"
    calibrated = f"too few people to calibrate (it takes {FEWEST_PEOPLE}), so every probe gets a name"
    if score:
        scored = f"rank-1 {score.percent:.1f}% on {count(score.probes, 'held-out image')}"
    if calibration:
        calibrated = f"threshold from {count(len(calibration.fitted.distances), 'stranger image')}"
    run.note(f"{scored}; {calibrated}", reused)
    return Calibrated(Audit(score, calibration, unpack_hold_out(arrays)), key)
