"""The outcome of an evaluation, and its tables."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.metrics import Roc, cmc, roc
from gaborflow.evaluation.protocols import Split
from gaborflow.evaluation.split_scores import Trial
from gaborflow_flows.jobs import Variant
from gaborflow_storage.workspace.stores.dataset import Dataset

CMC_DEPTH = 20
COLUMNS = ("recipe", ">dimensions", ">rank-1 %", ">sd", ">rank-5 %", ">EER %", ">TAR % at 1% FAR")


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

    def cells(self) -> list[str]:
        """For COLUMNS."""
        figures = (self.rank1, self.rank1_std, self.cmc[4] if self.cmc else None, self.eer, self.tar_at_1_far)
        return [
            self.recipe,
            f"{self.dimensions:,}",
            *("–" if figure is None else f"{figure:.1f}" for figure in figures),
        ]


@dataclass(frozen=True)
class Scored:
    variant: Variant
    trials: list[Trial]  # one for each split

    @cached_property
    def roc(self) -> Roc | None:
        """Over all splits together."""
        genuine, impostor = (
            np.concatenate([getattr(trial, kind) for trial in self.trials]) for kind in ("genuine", "impostor")
        )
        return roc(genuine[np.isfinite(genuine)], impostor) if np.isfinite(genuine).any() and len(impostor) else None

    @property
    def merit(self) -> float:
        """Higher is better: rank-1, or for pairs a lower EER."""
        return self.score.rank1 or -(self.score.eer or 0)

    @cached_property
    def score(self) -> RecipeScore:
        verification = (100 * self.roc.eer, 100 * self.roc.true_accept(0.01)) if self.roc else (None, None)
        if self.trials[0].probes.ndim == 2:
            return RecipeScore(self.variant.name, self.trials[0].sketch.shape[1], None, None, [], *verification)
        ranks = [trial.rank[np.isfinite(trial.genuine)] for trial in self.trials]
        curves = 100 * np.array([cmc(each, CMC_DEPTH) for each in ranks if len(each)])
        if not len(curves):
            raise InputError("no probe's person is in the gallery: are the two labelled the same way?")
        curve, spread = curves.mean(axis=0).tolist(), float(curves[:, 0].std(ddof=len(curves) > 1))
        return RecipeScore(self.variant.name, self.trials[0].sketch.shape[1], curve[0], spread, curve, *verification)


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
