"""The pca stage: registration, and the principal components of the features."""

from dataclasses import dataclass
from functools import cached_property

from gaborflow.archive import pack_chain, unpack_chain
from gaborflow.fitting import Reduction, fit_basis
from gaborflow.maps import Basis, Chain, MirroredBasis
from gaborflow.recipe import Recipe
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.cache import Computed, cached
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.stores.covariance import CovarianceSums
from gaborflow_storage.workspace.stores.dataset import Dataset

PCA_VERSION = 1  # raise it whenever this stage's output changes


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
        sums = CovarianceSums.take(run.workspace, dataset, recipe, sums_key)
        if update := sums.update:
            run.note(f", from the last run's sums with {len(update.came):,} added and {len(update.went):,} removed")
        return {}, pack_chain(fit_basis(recipe, dataset.rows, sums.registration, sums.moments))

    _, arrays, reused = cached(run.workspace.stage(key), compute)
    chain = unpack_chain(arrays)
    basis = chain.maps[-1]
    assert isinstance(basis, Basis | MirroredBasis)
    run.note(f"{dataset.features.width:,} to {len(basis.variances):,} dimensions{run.stages[-1].note}", reused)
    return Reduced(dataset, chain, len(basis.variances), key, sums_key)
