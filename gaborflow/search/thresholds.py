"""Distances beyond which a probe is a stranger, for a chosen false-accept rate."""

import math
from dataclasses import dataclass

import numpy as np

TAIL = 50  # the smallest distances, too few to count on, are replaced by a power law
OUTLIER = 5  # times the tail's median depth: a nearer stranger is rather one person under two labels
RELATIVE_POWER = 10  # distances relative to a cohort thin out at least so fast, however a few of them are spread
FEW_PEOPLE = 30  # with so many strangers the risk counts double, since a look-alike may well have been missed


@dataclass(frozen=True)
class Tail:
    """How near strangers came, in units of the gallery's spread."""

    distances: np.ndarray  # ascending
    rivals: np.ndarray  # () how many chances each had to come near: see `Calibration.rivals`
    people: np.ndarray  # () how many strangers they were

    @classmethod
    def assumed(cls, one_percent: float, power: float, rivals: float) -> "Tail":
        """A power law under which one stranger in a hundred comes within `one_percent`."""
        shares = np.arange(1, 200) / 200
        return cls(one_percent * (100 * shares) ** (1 / power), np.array(rivals), np.array(10**6))

    def hazard(self, distance: float, least_power: float) -> float:
        """−log of the chance that a stranger is farther than `distance` from one rival."""
        count = len(self.distances)
        edge = min(TAIL, count // 2)
        if distance >= self.distances[edge]:
            share = np.interp(distance, self.distances, np.arange(1, count + 1)) / (count + 1)
        else:
            logs = np.log(np.maximum(self.distances[: edge + 1], 1e-3))
            depths = logs[-1] - logs[:-1]
            power = 1 / max(float(np.minimum(depths, OUTLIER * np.median(depths)).mean()), 1e-9)  # Hill's estimate
            share = (edge + 1) / (count + 1) * (distance / self.distances[edge]) ** max(power, least_power)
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
        risks = [
            (self.fitted, rivals(fitted, self.exponent), RELATIVE_POWER if relative else 0),
            (self.unseen, rivals(enrolled, self.exponent), 0),
        ]
        return float(self.unit) * _solve(rate, risks)

    def pair_threshold(self, rate: float) -> float:
        return float(self.unit) * _solve(rate, [(self.pairs, 1, 0)])


@dataclass(frozen=True)
class HoldOut:
    """How images of known people fared in fits that left them out. Each array has an item for each."""

    keys: np.ndarray  # the images'
    nearest: np.ndarray  # the right person was nearest
    named: np.ndarray  # and within the threshold


def rivals(people: np.ndarray, exponent: float | np.ndarray) -> float:
    """One person's images are alike, so each further one gives a stranger less of a new chance."""
    return float(np.sum(np.bincount(people) ** exponent))


def _solve(rate: float, risks: list[tuple[Tail, float, int]]) -> float:
    """By bisection. It stays just above 0, so that the very same picture never misses by rounding.

    Each risk is a tail, its number of rivals, and the least power by which it falls.
    """
    low, high = 1e-4, max(float(tail.distances[-1]) for tail, *_ in risks)
    for _ in range(50):
        middle = (low + high) / 2
        hazard = sum(count * tail.hazard(middle, power) for tail, count, power in risks if count)
        low, high = (middle, high) if hazard <= -math.log1p(-rate) else (low, middle)
    return low
