"""The outcome of an evaluation, and its tables."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.metrics import Roc, cmc, pair_accuracies, roc
from gaborflow.evaluation.protocols import Split
from gaborflow.evaluation.split_scores import Trial
from gaborflow_flows.jobs import Variant
from gaborflow_storage.workspace.stores.dataset import Dataset

CMC_DEPTH = 20
_TITLES = {
    "rank1": "rank-1 %",
    "rank1_std": "sd",
    "rank5": "rank-5 %",
    "named": "named % at 1% of strangers",
    "accuracy": "pairs right %",
    "accuracy_sem": "se",
    "eer": "EER %",
    "tar_at_1_far": "TAR % at 1% FAR",
}


@dataclass(frozen=True)
class RecipeScore:
    """In percent. Rank-1 is the mean over the splits, with their standard deviation; pairs have no ranks."""

    recipe: str
    dimensions: int
    rank1: float | None
    rank1_std: float | None
    cmc: list[float]
    eer: float | None
    tar_at_1_far: float | None
    named: float | None = None  # known probes given the right name, at the threshold that names 1% of strangers
    accuracy: float | None = None  # of pairs, with each fold's threshold from the others
    accuracy_sem: float | None = None

    @property
    def rank5(self) -> float | None:
        return self.cmc[4] if self.cmc else None


def table_of(scores: Sequence[RecipeScore]) -> tuple[list[str], list[list[str]]]:
    """The titles and the rows, with the measures that this protocol has. A title that starts with ">" is of numbers."""
    measures = [name for name in _TITLES if any(getattr(score, name) is not None for score in scores)]
    rows = []
    for score in scores:
        figures = (getattr(score, name) for name in measures)
        rows.append(
            [score.recipe, f"{score.dimensions:,}", *("–" if each is None else f"{each:.1f}" for each in figures)]
        )
    return ["recipe", ">dimensions", *(f">{_TITLES[name]}" for name in measures)], rows


@dataclass(frozen=True)
class Scored:
    variant: Variant
    trials: list[Trial]  # one for each split
    splits: list[Split]

    @cached_property
    def roc(self) -> Roc | None:
        """Over all splits together."""
        genuine, impostor = (
            np.concatenate([getattr(trial, kind) for trial in self.trials]) for kind in ("genuine", "impostor")
        )
        return roc(genuine[np.isfinite(genuine)], impostor) if np.isfinite(genuine).any() and len(impostor) else None

    @cached_property
    def open_set(self) -> Roc | None:
        """Strangers who are given a name, against known probes who are given the right one, as the threshold rises."""
        if self.splits[0].same is not None:
            return None
        distance, rank, genuine = (
            np.concatenate([getattr(trial, name) for trial in self.trials]) for name in ("distance", "rank", "genuine")
        )
        known = np.isfinite(genuine)
        if known.all() or not (known & (rank == 1)).any():
            return None
        curve = roc(distance[known & (rank == 1)], distance[~known])
        return curve._replace(true_accepts=curve.true_accepts * np.mean(rank[known] == 1))

    @property
    def merit(self) -> float:
        """Higher is better."""
        return self.score.rank1 or self.score.accuracy or 0

    @cached_property
    def score(self) -> RecipeScore:
        eer, tar = (100 * self.roc.eer, 100 * self.roc.true_accept(0.01)) if self.roc else (None, None)
        score = RecipeScore(self.variant.name, self.trials[0].sketch.shape[1], None, None, [], eer, tar)
        if self.splits[0].same is not None:
            folds = [  # a pair that lacks a face is answered "different people"
                (
                    np.append(trial.genuine, [np.inf] * split.lost[1]),
                    np.append(trial.impostor, [np.inf] * split.lost[0]),
                )
                for trial, split in zip(self.trials, self.splits, strict=True)
            ]
            accuracies = 100 * pair_accuracies(folds)
            return replace(
                score, accuracy=float(accuracies.mean()), accuracy_sem=_deviation(accuracies) / len(folds) ** 0.5
            )
        ranks = [trial.rank[np.isfinite(trial.genuine)] for trial in self.trials]
        curves = 100 * np.array([cmc(each, CMC_DEPTH) for each in ranks if len(each)])
        if not len(curves):
            raise InputError("no probe's person is in the gallery: are the two labelled the same way?")
        curve, named = curves.mean(axis=0).tolist(), 100 * self.open_set.true_accept(0.01) if self.open_set else None
        return replace(score, rank1=curve[0], rank1_std=_deviation(curves[:, 0]), cmc=curve, named=named)


def _deviation(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


@dataclass(frozen=True)
class Comparison:
    """Splits and trials number the images by their position in the data set's catalog."""

    dataset: Dataset
    splits: list[Split]
    scored: list[Scored]
    protocol: str
    source: str

    @property
    def pairs(self) -> bool:
        return self.splits[0].same is not None

    def probes_sharing(self, values: np.ndarray) -> int:
        """How many probes, over all splits, have a value that their gallery has too."""
        return sum(int(np.isin(values[split.probes], values[split.gallery]).sum()) for split in self.splits)

    def as_csv(self) -> str:
        """A row for each probe or pair, of each split and recipe."""
        text = io.StringIO()
        csv.writer(text).writerows([_inert(cell) for cell in row] for row in self._rows())
        return text.getvalue()

    def _rows(self) -> Iterator[Sequence[object]]:
        paths, labels = [face.entry.path for face in self.dataset.catalog.faces], self.dataset.catalog.labels
        yield (
            ("recipe", "split", "path1", "path2", "same", "distance")
            if self.pairs
            else ("recipe", "split", "path", "label", "predicted", "match", "distance", "rank", "genuine_distance")
        )
        for scored in self.scored:
            for number, (split, trial) in enumerate(zip(self.splits, scored.trials, strict=True), 1):
                for n in np.argsort(trial.probes) if split.same is None else range(len(trial.probes)):
                    probe, distance = trial.probes[n], trial.distance[n]
                    if split.same is not None:
                        yield (
                            scored.variant.name,
                            number,
                            paths[probe[0]],
                            paths[probe[1]],
                            int(split.same[n]),
                            distance,
                        )
                    else:
                        own = (trial.rank[n], trial.genuine[n]) if np.isfinite(trial.genuine[n]) else ("", "")
                        yield (
                            scored.variant.name,
                            number,
                            paths[probe],
                            labels[probe],
                            labels[trial.match[n]],
                            paths[trial.match[n]],
                            distance,
                            *own,
                        )


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
