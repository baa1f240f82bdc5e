"""Verification and identification measures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Roc(NamedTuple):
    """Shares of impostor and of genuine pairs accepted, as the threshold rises."""

    false_accepts: np.ndarray
    true_accepts: np.ndarray

    @property
    def eer(self) -> float:
        """The rate at which false accepts equal false rejects."""
        return float(np.interp(0, self.false_accepts + self.true_accepts - 1, self.false_accepts))

    def true_accept(self, false_accept: float) -> float:
        """The share of genuine pairs accepted at no more than this false-accept rate."""
        return float(self.true_accepts[np.searchsorted(self.false_accepts, false_accept, side="right") - 1])


def roc(genuine: np.ndarray, impostor: np.ndarray) -> Roc:
    """The curve's corners, from the distances of same-person and different-person pairs."""
    genuine, impostor, thresholds = np.sort(genuine), np.sort(impostor), np.unique(genuine)

    def accepted(distances: np.ndarray) -> np.ndarray:
        below, up_to = (np.searchsorted(distances, thresholds, "left"), np.searchsorted(distances, thresholds, "right"))
        return np.concatenate([[0], np.column_stack([below, up_to]).ravel() / len(distances), [1]])

    return Roc(accepted(impostor), accepted(genuine))


def cmc(ranks: np.ndarray, depth: int) -> np.ndarray:
    """The share of probes whose person is within rank 1, 2, … `depth`."""
    return np.cumsum(np.bincount(np.minimum(ranks, depth + 1), minlength=depth + 2))[1 : depth + 1] / len(ranks)


def pair_accuracies(folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each fold's share of pairs judged rightly, at the threshold that is best for the other folds.

    A fold is the distances of its same-person and of its different-person pairs. An infinite one is never accepted.
    """
    accuracies = []
    for number, (genuine, impostor) in enumerate(folds):
        others = [fold for n, fold in enumerate(folds) if n != number] or folds
        same, different = (np.sort(np.concatenate(kind)) for kind in zip(*others, strict=True))
        distances = np.unique(np.concatenate([[0], same[np.isfinite(same)], different[np.isfinite(different)]]))
        thresholds = np.append((distances[:-1] + distances[1:]) / 2, distances[-1])
        gains = np.searchsorted(same, thresholds, "right") - np.searchsorted(different, thresholds, "right")
        best = thresholds[gains.argmax()]
        accuracies.append((np.sum(genuine <= best) + np.sum(impostor > best)) / (len(genuine) + len(impostor)))
    return np.array(accuracies)
