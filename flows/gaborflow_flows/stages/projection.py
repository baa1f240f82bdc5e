"""The projection stage: the method's fit on the principal components."""

from dataclasses import dataclass

import numpy as np

from gaborflow.archive import pack_chain, unpack_chain
from gaborflow.fitting import fit_projection
from gaborflow.maps import Chain
from gaborflow.recipe import Recipe
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.pca import Reduced
from gaborflow_flows.terminal import count
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.cache import Computed, cached

PROJECTION_VERSION = 1  # raise it whenever this stage's output changes


@dataclass(frozen=True)
class Projected:
    chain: Chain
    key: str


@stage("projection")
def project(run: Run, reduced: Reduced, recipe: Recipe) -> Projected:
    method, dataset = recipe.projection, reduced.dataset
    grouping = dataset.grouping_key if method.labelled else False
    key = "projection-" + key_of(PROJECTION_VERSION, reduced.key, method.model_dump(), grouping)

    def compute() -> Computed:
        return {}, pack_chain(fit_projection(recipe, reduced.reduction, dataset.people))

    _, arrays, reused = cached(run.workspace.stage(key), compute)
    chain = unpack_chain(arrays)
    width = chain(np.zeros((1, reduced.width), np.float32)).shape[1]
    run.note(f"{method.method}, {count(width, 'dimension')}", reused)
    return Projected(chain, key)
