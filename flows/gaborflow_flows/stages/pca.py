"""The pca stage: registration, and the principal components of the features."""

from dataclasses import dataclass

from gaborflow.archive import pack, pack_chain, unpack_chain
from gaborflow.evaluation.hold_out import set_aside
from gaborflow.fitting import Faces, Fit
from gaborflow.maps import Basis, MirroredBasis
from gaborflow.recipe import Recipe
from gaborflow.rows import Rows
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.cache import Computed, cached
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.stores.covariance import CovarianceSums
from gaborflow_storage.workspace.stores.dataset import Dataset

PCA_VERSION = 2  # raise it whenever this stage's output changes


@dataclass(frozen=True)
class Fitting:
    """A fit as the stages pass it on. Each gives it one more step, from the cache or by computing it."""

    fit: Fit
    dataset: Dataset
    background: Dataset | None
    outsiders: Faces | None  # the background's people who are kept out of the fit, to be strangers
    stages: list[str]  # the cache's names for the steps so far. The last stands for all that they depend on


@stage("pca")
def reduce(run: Run, recipe: Recipe, dataset: Dataset, background: Dataset | None) -> Fitting:
    teachers, outsiders = set_aside(background.faces) if background else (None, None)
    fit = Fit.of(recipe, dataset.faces, teachers)
    # Sums and their template outlast the images that made them, so none are kept across the forgetting of a person.
    lineage = key_of(PCA_VERSION, recipe.mirror, recipe.registration, Roster.read(run.workspace).forgotten)
    sums_key, teaching = "moments-" + key_of(lineage, dataset.family), dataset.keys[fit.teaching]
    own = (
        None
        if fit.background_leads
        else [sorted(teaching.astype(str).tolist()), bool(recipe.views) and dataset.grouping_key]
    )
    others = background and [background.content_key, background.label_key]
    key = "pca-" + key_of(lineage, dataset.family, own, others, recipe.pca.model_dump(), fit.reduces)
    if not fit.reduces:
        run.note("not in this recipe" if fit.learns else "one or two people are compared without learning")
        return Fitting(fit, dataset, background, outsiders, [key])

    def compute() -> Computed:
        if background or recipe.views:
            return {}, pack_chain(fit.basis) | pack(
                "background", fit.reduced_background if fit.background_leads else None
            )
        sums = CovarianceSums.take(run.workspace, dataset.family, teaching, fit, sums_key)
        if update := sums.update:
            run.note(f", from the last run's sums with {len(update.came):,} added and {len(update.went):,} removed")
        fit.registration = sums.registration
        return {}, pack_chain(fit.fit_basis(sums.moments))

    _, arrays, reused = cached(run.workspace.stage(key), compute)
    fit.basis = unpack_chain(arrays)
    if reused and "background" in arrays:
        rows = Rows.of(arrays["background"])
        fit.reduced_background = rows if dataset.small else rows.kept(run.cluster)
    basis = fit.basis.maps[-1]
    assert isinstance(basis, Basis | MirroredBasis)
    run.note(f"{dataset.views.width:,} to {len(basis.variances):,} dimensions{run.stages[-1].note}", reused)
    return Fitting(fit, dataset, background, outsiders, [sums_key, key])
