"""The splits stage: score every recipe on every split of one protocol."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.hold_out import set_aside
from gaborflow.evaluation.protocols import Split
from gaborflow.evaluation.split_scores import Trial, run_split
from gaborflow.features.views import Views
from gaborflow.fitting import Faces, compacted
from gaborflow.numerics.engine import spans
from gaborflow.recipe import Recipe
from gaborflow.training import check_trainable
from gaborflow_flows.jobs import Variant
from gaborflow_flows.operations.comparison import Comparison, Scored
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.terminal import count
from gaborflow_storage.workspace.stores.dataset import Dataset


@dataclass(frozen=True)
class Extracted:
    """The recipes to compare, and each kind of features that they need. Every kind is of the same images."""

    variants: list[Variant]
    datasets: dict[Views, Dataset]
    backgrounds: dict[Views, Dataset]  # empty without a background

    @property
    def dataset(self) -> Dataset:
        """Any one of them, for its images and their labels."""
        return next(iter(self.datasets.values()))


def check_splits(extracted: Extracted, protocol: str, splits: list[Split]) -> None:
    """Refuse splits that some recipe cannot be fitted on or scored on."""
    labels, people = extracted.dataset.named
    if len(labels) < 2:
        rule = extracted.dataset.catalog.rule
        raise InputError(f"a comparison needs at least two people, and found only {labels[0]!r} (labels: {rule})")
    # A fold of pairs may lose them all, and still counts: its pairs are answered "different".
    scored = [split for split in splits if split.same is None or len(split.probes)]
    if not scored:
        raise InputError(f"every pair of {protocol} lacks a usable face")
    for split in scored:
        if len(split.gallery) < 2 or not len(split.probes):
            raise InputError(
                f"a split of {protocol} leaves {len(split.gallery)} images to fit on and {len(split.probes)} probes, "
                "too few to score"
            )
        for variant in extracted.variants:
            check_trainable(variant.recipe, np.unique(people[split.gallery], return_inverse=True)[1])


@stage("splits")
def compare(run: Run, extracted: Extracted, protocol: str, splits: list[Split]) -> Comparison:
    trials: dict[Variant, list[Trial]] = {}
    for views, dataset in extracted.datasets.items():
        sharing = [variant for variant in extracted.variants if variant.recipe.stored_views == views]
        background = None
        if extracted.backgrounds:  # the part that training would fit on
            background, _ = set_aside(extracted.backgrounds[views].faces)
        by_split = _trials(run, [variant.recipe for variant in sharing], dataset, background, splits)
        for number, variant in enumerate(sharing):
            trials[variant] = [each[number] for each in by_split]
    run.note(f"{count(len(extracted.variants), 'recipe')} on {count(len(splits), 'split')}")
    scored = [Scored(variant, protocol, trials[variant], splits) for variant in extracted.variants]
    return Comparison(protocol, extracted.dataset, splits, scored)


def _trials(
    run: Run, recipes: list[Recipe], dataset: Dataset, background: Faces | None, splits: list[Split]
) -> list[list[Trial]]:
    """A small set's splits are tasks. A large set's run in turn, each spread over the workers."""
    numbered, faces = list(enumerate(splits)), dataset.faces
    run.cluster.expect(len(dataset))
    if not dataset.small or len(splits) == 1 or background:
        return _run_splits(recipes, faces, background, dataset.order, numbered)
    groups = [numbered[span] for span in spans(len(splits), len(splits) // (8 * run.cluster.slots) + 1)]
    faces = replace(faces, features=compacted(recipes, faces.features, len(splits)).kept(run.cluster))
    task = partial(_run_splits, recipes, faces, None, dataset.order)
    return [trials for group in run.cluster.map(task, groups) for trials in group]


def _run_splits(
    recipes: list[Recipe], faces: Faces, background: Faces | None, order: np.ndarray, splits: list[tuple[int, Split]]
) -> list[list[Trial]]:
    """Splits and trials speak of catalog positions, and the faces are in `order`."""
    row_of, results = np.argsort(order), []
    for number, split in splits:
        trials = run_split(recipes, faces, split.renumbered(row_of), background, sketch=number == 0)
        results.append([trial._replace(probes=order[trial.probes], match=order[trial.match]) for trial in trials])
    return results
