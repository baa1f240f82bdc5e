"""Distances beyond which a probe is a stranger, for a chosen false-accept rate."""

import math
from dataclasses import dataclass, fields

import numpy as np

from gaborflow.archive import Arrays, pack, unpack
from gaborflow.rows import Rows
from gaborflow.search.distances import Metric, unit
from gaborflow.search.neighbours import distances_to_people

TAIL = 50  # the smallest distances, too few to count on, are replaced by a power law
OUTLIER = 5  # times the tail's median depth: a nearer stranger is rather one person under two labels
FEW_PEOPLE = 30  # with so many strangers the risk counts double, since a look-alike may well have been missed


@dataclass(frozen=True)
class Tail:
    """How near strangers came, in units of the gallery's spread."""

    distances: np.ndarray  # ascending
    rivals: np.ndarray  # () how many images each distance was the least over
    people: np.ndarray  # () how many strangers they were

    def hazard(self, distance: float) -> float:
        """−log of the chance that a stranger is farther than `distance` from one image."""
        count = len(self.distances)
        edge = min(TAIL, count // 2)
        if distance >= self.distances[edge]:
            share = np.interp(distance, self.distances, np.arange(1, count + 1)) / (count + 1)
        else:
            logs = np.log(np.maximum(self.distances[: edge + 1], 1e-3))
            depths = logs[-1] - logs[:-1]
            power = 1 / max(float(np.minimum(depths, OUTLIER * np.median(depths)).mean()), 1e-9)  # Hill's estimate
            share = (edge + 1) / (count + 1) * (distance / self.distances[edge]) ** power
        return -math.log1p(-share) / float(self.rivals) * (1 + FEW_PEOPLE / float(self.people))


@dataclass(frozen=True)
class Calibration:
    """Strangers' distances to the people of a fit, to people outside it, and in single pairs."""

    fitted: Tail
    unseen: Tail
    pairs: Tail

    def gallery_threshold(self, rate: float, fitted: int, enrolled: int) -> float:
        """The distance within which `rate` of strangers find one of so many fitted and enrolled images."""
        return _solve(rate, [(self.fitted, fitted), (self.unseen, enrolled)])

    def pair_threshold(self, rate: float) -> float:
        return _solve(rate, [(self.pairs, 1)])


@dataclass(frozen=True)
class HoldOut:
    """How images of known people fared in fits that left them out. Each array has an item for each."""

    keys: np.ndarray  # the images'
    nearest: np.ndarray  # the right person was nearest
    named: np.ndarray  # and within the threshold


def pack_hold_out(hold_out: HoldOut | None) -> dict[str, np.ndarray]:
    return pack("hold_out", hold_out) if hold_out else {}


def unpack_hold_out(arrays: Arrays) -> HoldOut | None:
    return unpack("hold_out", HoldOut, arrays) if "hold_out/keys" in arrays else None


def _solve(rate: float, risks: list[tuple[Tail, int]]) -> float:
    """By bisection. It stays just above 0, so that the very same picture never misses by rounding."""
    low, high = 1e-4, max(float(tail.distances[-1]) for tail, _ in risks)
    for _ in range(50):
        middle = (low + high) / 2
        hazard = sum(images * tail.hazard(middle) for tail, images in risks)
        low, high = (middle, high) if hazard <= -math.log1p(-rate) else (low, middle)
    return low


def spread(gallery: Rows, people: np.ndarray, metric: Metric) -> float:
    """The median distance between different people: the unit in which separate fits can be compared."""
    index = np.unique(np.linspace(0, len(gallery) - 1, 256).astype(int))
    sample = unit(gallery.take(index)) if metric == "cosine" else gallery.take(index)
    table = distances_to_people(sample, [sample], np.arange(len(index)), metric, len(index))[0]
    apart = table[people[index][:, None] != people[index]]
    return (float(np.median(apart)) if len(apart) else 0) or 1.0


def pack_calibration(calibration: Calibration | None) -> dict[str, np.ndarray]:
    tails = vars(calibration) if calibration else {}
    return {key: array for name, tail in tails.items() for key, array in pack(f"calibration/{name}", tail).items()}


def unpack_calibration(arrays: Arrays) -> Calibration | None:
    if "calibration/pairs/distances" not in arrays:
        return None
    return Calibration(*(unpack(f"calibration/{field.name}", Tail, arrays) for field in fields(Calibration)))
