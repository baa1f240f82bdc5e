"""The projection stage: the method's fit on the principal components."""

from dataclasses import replace

import numpy as np

from gaborflow.archive import pack_chain, unpack_chain
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.pca import Fitting
from gaborflow_flows.terminal import count
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.cache import Computed, cached

PROJECTION_VERSION = 3  # raise it whenever this stage's output changes


@stage("projection")
def project(run: Run, fitting: Fitting) -> Fitting:
    fit, dataset = fitting.fit, fitting.dataset
    method, balance = fit.recipe.projection, fit.recipe.balance
    grouping = dataset.grouping_key if method.labelled or balance else False
    key = "projection-" + key_of(
        PROJECTION_VERSION, fitting.stages[-1], dataset.content_key, grouping, balance, method.model_dump()
    )

    def compute() -> Computed:
        if method.searches:
            run.cluster.expect(len(dataset))
        return {}, pack_chain(fit.projection)

    _, arrays, reused = cached(run.workspace.stage(key), compute)
    fit.projection = unpack_chain(arrays)
    width = (fit.basis + fit.projection)(np.zeros((1, dataset.views.width), np.float32)).shape[1]
    run.note(f"{method.method}, {count(width, 'dimension')}" if fit.reduces else "none", reused)
    return replace(fitting, stages=[*fitting.stages, key])
