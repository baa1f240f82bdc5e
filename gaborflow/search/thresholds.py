"""Distances beyond which a probe is a stranger, for a chosen false-accept rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

TAIL = 50  # the smallest distances, too few to count on, are replaced by a power law
OUTLIER = 5  # times the tail's median depth: a nearer stranger is rather one person under two labels
FEW_PEOPLE = 30  # with so many strangers the risk counts double, since a look-alike may well have been missed

# Distances relative to a cohort have much the same tail in any gallery, which steadies what a few strangers show.
LEAST_POWERS = (9, 12)  # with no strangers, and from FEW_PEOPLE on
POWER_A_PERSON = 2  # by which each stranger lets the power be steeper than that
USUAL_RATE = 0.01  # a rate below it is aimed lower still, since look-alikes make the tail's far end heavier


@dataclass(frozen=True)
class Tail:
    """How near strangers came, in units of the gallery's spread."""

    distances: np.ndarray  # ascending
    rivals: np.ndarray  # () how many chances each had to come near: see `rivals`
    people: np.ndarray  # () how many strangers they were

    @classmethod
    def assumed(cls, one_percent: float, power: float, rivals: float) -> "Tail":
        """A power law under which one stranger in a hundred comes within `one_percent`."""
        shares = np.arange(1, 200) / 200
        return cls(one_percent * (100 * shares) ** (1 / power), np.array(rivals), np.array(10**6))

    def hazard(self, distance: float, relative: bool) -> float:
        """−log of the chance that a stranger is farther than `distance` from one rival."""
        count = len(self.distances)
        edge = min(TAIL, count // 2)
        if distance >= self.distances[edge]:
            share = np.interp(distance, self.distances, np.arange(1, count + 1)) / (count + 1)
        else:
            logs = np.log(np.maximum(self.distances[: edge + 1], 1e-3))
            depths = logs[-1] - logs[:-1]
            power = 1 / max(float(np.minimum(depths, OUTLIER * np.median(depths)).mean()), 1e-9)  # Hill's estimate
            if relative:
                least = float(np.interp(self.people, (0, FEW_PEOPLE), LEAST_POWERS))
                power = min(max(power, least), least + POWER_A_PERSON * float(self.people))
            share = (edge + 1) / (count + 1) * (distance / self.distances[edge]) ** power
        return -math.log1p(-share) / float(self.rivals) * (1 + FEW_PEOPLE / float(self.people))


@dataclass(frozen=True)
class Calibration:
    """Strangers' distances to the people of a fit, to people outside it, and in single pairs."""

    fitted: Tail
    unseen: Tail
    pairs: Tail
    exponent: np.ndarray  # () a person with n images counts as n ** exponent rivals
    unit: np.ndarray  # () the gallery's spread when it was fitted

    def gallery_threshold(self, rate: float, fitted: np.ndarray, enrolled: np.ndarray, relative: bool = False) -> float:
        """The distance within which `rate` of strangers find someone, given each fitted and enrolled image's person.

        Distances are `relative` if they are to a cohort.
        """
        known, added = rivals(fitted, self.exponent), rivals(enrolled, self.exponent)
        if relative and rate < USUAL_RATE:
            rate *= math.sqrt(rate / USUAL_RATE)

        def hazard(distance: float) -> float:
            seen, unseen = self.fitted.hazard(distance, relative), self.unseen.hazard(distance, relative)
            # Relative distances put the enrolled on the fitted people's scale, so they are no safer than those.
            return known * seen + added * (max(seen, unseen) if relative else unseen)

        return float(self.unit) * _solve(rate, hazard, max(self.fitted.distances[-1], self.unseen.distances[-1]))

    def pair_threshold(self, rate: float) -> float:
        return float(self.unit) * _solve(rate, partial(self.pairs.hazard, relative=False), self.pairs.distances[-1])


@dataclass(frozen=True)
class HoldOut:
    """How images of known people fared in fits that left them out. Each array has an item for each."""

    keys: np.ndarray  # the images'
    nearest: np.ndarray  # the right person was nearest
    named: np.ndarray  # and within the threshold


def rivals(people: np.ndarray, exponent: float | np.ndarray) -> float:
    """One person's images are alike, so each further one gives a stranger less of a new chance."""
    return float(np.sum(np.bincount(people) ** exponent))


def _solve(rate: float, hazard: Callable[[float], float], farthest: float) -> float:
    """By bisection. It stays just above 0, so that the very same picture never misses by rounding."""
    low, high = 1e-4, float(farthest)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if hazard(middle) <= -math.log1p(-rate) else (low, middle)
    return low
