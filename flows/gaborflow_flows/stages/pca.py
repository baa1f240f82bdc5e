"""The pca stage: registration, and the principal components of the features."""

from dataclasses import dataclass

import numpy as np

from gaborflow.archive import pack, pack_chain, unpack_chain, unpack_optional
from gaborflow.evaluation.hold_out import set_aside
from gaborflow.fitting import Faces, Fit
from gaborflow.maps import Basis, Map, MirroredBasis
from gaborflow.recipe import Recipe
from gaborflow.rows import Rows
from gaborflow.search.norms import Norms
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.terminal import count
from gaborflow_storage.key_index import ABSENT, KeyIndex
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.cache import Computed, cached, recall, remember
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.stores.dataset import Dataset
from gaborflow_storage.workspace.stores.summaries import summarise

PCA_VERSION = 3  # raise it whenever this stage's output changes
LASTING_FROM = 20_000  # components that were fitted on more faces than this serve later runs too,
DRIFT = 0.1  # until this share of those faces has come or gone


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
    fit, forgotten = Fit.of(recipe, dataset.faces, teachers), Roster.read(run.workspace).forgotten
    others = background and [background.content_key, background.label_key]
    # Components can outlast the images that made them, so none are kept across the forgetting of a person.
    settings = key_of(
        PCA_VERSION, recipe.model_dump(include={"mirror", "registration", "pca"}), dataset.family, others, forgotten
    )
    teaching = np.sort(dataset.keys[fit.teaching])
    lasting = fit.reduces and len(teaching) > LASTING_FROM and not dataset.small
    own = None if fit.background_leads and not lasting else [teaching, bool(recipe.views) and dataset.grouping_key]
    name = "pca-" + key_of(settings, own, fit.reduces, lasting)
    if not fit.reduces:
        run.note("not in this recipe" if fit.learns else "one or two people are compared without learning")
        return Fitting(fit, dataset, background, outsiders, [name])

    def compute() -> Computed:
        run.cluster.expect(len(dataset))
        arrays = pack_chain(fit.basis) | pack("norms", fit.norms if lasting else None)
        return {}, arrays | pack("background", fit.reduced_background if fit.background_leads else None)

    latest = f"latest-pca-{settings}"
    if lasting:
        name = _lasting_fit(run.workspace, latest, name, teaching)
    _, arrays, reused = cached(run.workspace.stage(name), compute)
    fit.basis = unpack_chain(arrays)
    if reused and "background" in arrays:
        rows = Rows.of(arrays["background"])
        fit.reduced_background = rows if dataset.small else rows.kept(run.cluster)
    basis = fit.basis.maps[-1]
    assert isinstance(basis, Basis | MirroredBasis)
    note = f"{dataset.views.width:,} to {len(basis.variances):,} dimensions"
    if not lasting:
        run.note(note, reused)
        return Fitting(fit, dataset, background, outsiders, [name])

    # Named by the components' own values too, since a second fit on the same faces would round differently.
    summaries = key_of(name, dict(arrays), list(fit.side_maps))
    fit.norms = unpack_optional("norms", Norms, arrays)
    computed = _take_summaries(run.workspace.summaries(summaries), dataset, fit)
    if reused and computed:
        note += f"; {count(computed, 'face')} reduced with an earlier run's components"
    run.note(note, reused and not computed)
    return Fitting(fit, dataset, background, outsiders, [latest, name, summaries])


def _lasting_fit(workspace: Workspace, latest: str, name: str, keys: np.ndarray) -> str:
    """The latest fit's name, if it is whole and its images are still nearly these. Otherwise `name` succeeds it."""
    if found := recall(workspace.stage(latest)):
        earlier, its_keys = found[0]["name"], found[1]["keys"]
        came, went = (np.sum(KeyIndex(b).find(a) == ABSENT) for a, b in ((keys, its_keys), (its_keys, keys)))
        if came + went < DRIFT * len(its_keys) and recall(workspace.stage(earlier)):
            return earlier
    remember(workspace.stage(latest), {"name": name}, {"keys": keys})
    return name


def _take_summaries(folder: str, dataset: Dataset, fit: Fit) -> int:
    """Give the fit all that it would read of the features. Returns how many faces were not in the folder yet."""
    maps: dict[str, Map] = {"reduced": fit.basis, **fit.side_maps}
    if fit.norms:
        maps["oddness"] = fit.norms.oddness
    rows, computed = summarise(folder, dataset, maps)
    fit.reduced, fit.sides = rows["reduced"], {side: rows[side] for side in fit.side_maps}
    if fit.norms:
        fit.oddness = rows["oddness"].load()[:, 0]
    return computed
