"""The outcome of an evaluation: each recipe's scores under a protocol, and what they were measured on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.metrics import Roc, cmc, open_set_curve, pair_accuracies, roc
from gaborflow.evaluation.protocols import Split
from gaborflow.evaluation.split_scores import Trial
from gaborflow_flows.jobs import Variant
from gaborflow_flows.report.table import RecipeScore, Table
from gaborflow_flows.terminal import count
from gaborflow_storage.workspace.stores.dataset import Dataset

CMC_DEPTH = 20
FALSE_ACCEPT = 0.01  # where the curves are read


def table_of(scores: Sequence[RecipeScore]) -> tuple[list[str], list[list[str]]]:
    """The table as plain titles and rows. A title that starts with ">" is of numbers."""
    table = Table.of(scores)
    titles = [f">{column.protocol} {column.title}" if table.groups else f">{column.title}" for column in table.columns]
    return ["recipe", *titles], [[recipe, *(cell.text for cell in cells)] for recipe, cells in table.rows.items()]


@dataclass(frozen=True)
class Scored:
    """One recipe under one protocol."""

    variant: Variant
    protocol: str
    trials: list[Trial]  # one for each split
    splits: list[Split]

    @property
    def pairs(self) -> bool:
        return self.splits[0].same is not None

    def _distances(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each split's genuine and impostor distances. A pair that lacks a face is infinitely far apart."""
        return [
            (
                np.pad(trial.genuine[np.isfinite(trial.genuine)], (0, split.lost_same), constant_values=np.inf),
                np.pad(trial.impostor, (0, split.lost_different), constant_values=np.inf),
            )
            for trial, split in zip(self.trials, self.splits, strict=True)
        ]

    @cached_property
    def roc(self) -> Roc | None:
        """Over all splits together."""
        genuine, impostor = (np.concatenate(kind) for kind in zip(*self._distances(), strict=True))
        return roc(genuine, impostor) if len(genuine) and len(impostor) else None

    @cached_property
    def open_set(self) -> Roc | None:
        """Over all splits together, if some probes are strangers."""
        known = np.concatenate([np.isfinite(trial.genuine) for trial in self.trials])
        if self.pairs or known.all():
            return None
        first = np.concatenate([trial.rank == 1 for trial in self.trials])
        return open_set_curve(np.concatenate([trial.distance for trial in self.trials]), known, known & first)

    @property
    def merit(self) -> float:
        """Higher is better."""
        return self.score.rank1 or self.score.accuracy or 0

    @cached_property
    def score(self) -> RecipeScore:
        score = RecipeScore(
            recipe=self.variant.name,
            protocol=self.protocol,
            splits=len(self.splits),
            probes=sum(len(split.probes) for split in self.splits),
            dimensions=max(trial.sketch.shape[1] for trial in self.trials),
            components=self.variant.recipe.projection.components,
        )
        if self.roc:
            score = replace(score, eer=100 * self.roc.eer, tar_at_1_far=100 * self.roc.true_accept(FALSE_ACCEPT))
        if self.pairs:
            accuracies = 100 * pair_accuracies(self._distances())
            standard_error = _deviation(accuracies) / len(accuracies) ** 0.5
            return replace(score, accuracy=float(accuracies.mean()), accuracy_sem=standard_error)
        ranks = [trial.rank[np.isfinite(trial.genuine)] for trial in self.trials]
        curves = 100 * np.array([cmc(each, CMC_DEPTH) for each in ranks if len(each)])
        if not len(curves):
            raise InputError("no probe's person is in the gallery: are the two labelled the same way?")
        if self.open_set:
            score = replace(score, named=100 * self.open_set.true_accept(FALSE_ACCEPT))
        curve = curves.mean(axis=0).tolist()
        return replace(score, rank1=curve[0], rank1_std=_deviation(curves[:, 0]), cmc=curve)


def _deviation(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


@dataclass(frozen=True)
class Summary:
    """What one protocol's scores were measured on. Probes and pairs are counted over all splits."""

    protocol: str
    images: int
    people: int
    splits: int
    probes: int  # or pairs
    twins: int  # probes that are copies of an image in their gallery
    strangers: int  # probes whose person is not in their gallery
    pairs: bool
    lost_pairs: int  # beside `probes`: those that lack a usable face
    people_in_fit: bool  # some pair's person is among those that its fold was fitted on

    @property
    def description(self) -> str:
        tested = count(self.probes + self.lost_pairs, "pair" if self.pairs else "probe")
        sentences = [
            f"{self.protocol}: {tested} in {count(self.splits, 'fold' if self.pairs else 'split')}, "
            f"from {count(self.images, 'image')} of {count(self.people, 'person', 'people')}."
        ]
        if self.strangers:
            sentences.append(f"Probes of strangers, who are not in the gallery: {self.strangers:,}.")
        if self.lost_pairs:
            sentences.append(f'Pairs that lack a usable face, and are answered "different": {self.lost_pairs:,}.')
        if self.people_in_fit:
            sentences.append("With so few people, each fold was fitted on other images of its own people too.")
        if self.twins:
            sentences.append(f"Probes that are copies of a gallery image, which flatters the scores: {self.twins:,}.")
        return " ".join(sentences)


@dataclass(frozen=True)
class Comparison:
    """Every recipe under one protocol. Splits and trials number the images by their place in the data set's catalog."""

    protocol: str
    dataset: Dataset
    splits: list[Split]
    scored: list[Scored]

    @property
    def pairs(self) -> bool:
        return self.scored[0].pairs

    @property
    def best(self) -> Scored:
        return max(self.scored, key=lambda each: each.merit)

    @cached_property
    def summary(self) -> Summary:
        labels, people = self.dataset.named
        probes, known = sum(len(split.probes) for split in self.splits), self._probes_sharing(people)
        return Summary(
            protocol=self.protocol,
            images=len(self.dataset),
            people=len(labels),
            splits=len(self.splits),
            probes=probes,
            twins=self._probes_sharing(self.dataset.pictures),
            strangers=0 if self.pairs else probes - known,
            pairs=self.pairs,
            lost_pairs=sum(split.lost_same + split.lost_different for split in self.splits),
            people_in_fit=self.pairs and known > 0,
        )

    def _probes_sharing(self, values: np.ndarray) -> int:
        """How many probes, over all splits, have a value that their gallery has too."""
        return sum(int(np.isin(values[split.probes], values[split.gallery]).sum()) for split in self.splits)
