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


def open_set_curve(distances: np.ndarray, known: np.ndarray, right: np.ndarray) -> Roc:
    """Strangers who are given a name, against known probes who are given the right one, as the threshold rises.

    For each probe: the distance to the nearest person, whether its own is in the gallery, and whether that is they.
    """
    if not right.any():
        return Roc(np.array([0.0, 1.0]), np.zeros(2))
    curve = roc(distances[right], distances[~known])
    return Roc(curve.false_accepts, curve.true_accepts * right.sum() / known.sum())


def cmc(ranks: np.ndarray, depth: int) -> np.ndarray:
    """The share of probes whose person is within rank 1, 2, … `depth`."""
    return np.cumsum(np.bincount(np.minimum(ranks, depth + 1), minlength=depth + 2))[1 : depth + 1] / len(ranks)


def pair_accuracies(folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each fold's share of pairs judged rightly, at the threshold that is best for the other folds.

    A fold is the distances of its same-person and of its different-person pairs. An infinite one is never accepted.
    """
    accuracies = []
    for number, (genuine, impostor) in enumerate(folds):
        others = [fold for other, fold in enumerate(folds) if other != number]
        best = _best_threshold(*(np.concatenate(kind) for kind in zip(*others, strict=True)))
        accuracies.append((np.sum(genuine <= best) + np.sum(impostor > best)) / (len(genuine) + len(impostor)))
    return np.array(accuracies)


def _best_threshold(genuine: np.ndarray, impostor: np.ndarray) -> float:
    """The lowest that judges the most pairs rightly, halfway between two of their distances."""
    distances = np.unique(np.concatenate([[0], genuine, impostor]))
    distances = distances[np.isfinite(distances)]
    thresholds = np.append((distances[:-1] + distances[1:]) / 2, distances[-1])
    rightly_accepted = np.searchsorted(np.sort(genuine), thresholds, "right")
    wrongly_accepted = np.searchsorted(np.sort(impostor), thresholds, "right")
    return float(thresholds[np.argmax(rightly_accepted - wrongly_accepted)])
