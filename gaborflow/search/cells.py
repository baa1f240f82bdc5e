"""Cells of similar rows, so that a row of a large set is compared with a few thousand others and not with all."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaborflow.rows import Rows
from gaborflow.search.distances import unit

CELL_ROWS = 512  # on average
VISITS = 8  # the cells in which each row looks for its neighbours
SAMPLE = 32  # rows for each cell, from which the directions are learnt
ROUNDS = 6
CROWDED = 1.5  # times the average, from which a cell is halved
NOBODY = -1


@dataclass(frozen=True)
class Comparison:
    """Rows that look for their neighbours among some other rows. Both are ascending row numbers."""

    probes: np.ndarray
    gallery: np.ndarray


@dataclass(frozen=True)
class Cells:
    """A row belongs to the direction from `mean` that is nearest its own.

    By distance, the few cells closest to the mean would take most rows of a wide set.
    """

    mean: np.ndarray  # (d,)
    directions: np.ndarray  # (cells, d) of unit length
    owners: np.ndarray  # (cells,) the one person whom the sample showed in a cell, or NOBODY


def by_cell(rows: Rows, people: np.ndarray) -> list[Comparison]:
    """For each cell, the rows that visit it and the rows that it holds. Each row is held by one cell.

    A row seeks people other than its own, so it passes over the cells that its own person fills.
    """
    cells = _clustered(rows, people)
    routes = list(rows.across(partial(_routes, cells), people))
    homes, visits = (np.concatenate(arrays) for arrays in zip(*routes, strict=True))
    visitors, members = (_rows_of_each(chosen, len(cells.directions)) for chosen in (visits, homes[:, None]))
    return [Comparison(*pair) for pair in zip(visitors, members, strict=True)]


def _clustered(rows: Rows, people: np.ndarray) -> Cells:
    """Spherical k-means on a seeded sample, with the cells kept to about one size."""
    # Past two million rows the cells grow, or choosing among them would cost more than searching them.
    count = max(1, min(len(rows) // CELL_ROWS, math.isqrt(VISITS * len(rows))))
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), SAMPLE * count), replace=False)
    sample = rows.take(chosen)
    mean = sample.mean(axis=0)
    sample = unit(sample - mean)
    cells = list(np.arange(count)[:, None])
    for _ in range(ROUNDS):
        directions = _directions(sample, _evened(sample, cells)[:count])
        homes = np.concatenate([(chunk @ directions.T).argmax(axis=1) for chunk in Rows.of(sample)])
        cells = [members for members in _rows_of_each(homes[:, None], len(directions)) if len(members)]
    seen = [np.unique(people[chosen[members]]) for members in cells]
    owners = np.array([found[0] if len(found) == 1 else NOBODY for found in seen])
    return Cells(mean, _directions(sample, cells), owners)


def _directions(sample: np.ndarray, cells: list[np.ndarray]) -> np.ndarray:
    return unit(np.stack([sample[members].sum(axis=0) for members in cells]))


def _evened(sample: np.ndarray, cells: list[np.ndarray]) -> list[np.ndarray]:
    """The cells, largest first, with the crowded ones halved: those have both the most rows and the most visitors."""
    evened = []
    for members in cells:
        if len(members) < CROWDED * SAMPLE:
            evened.append(members)
        else:
            along = sample[members] @ (sample[members[0]] - sample[members[1]])
            evened += np.array_split(members[np.argsort(along, kind="stable")], 2)
    return sorted(evened, key=len, reverse=True)


def _routes(cells: Cells, rows: Rows, span: slice, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cell that holds each row, and the (n, VISITS) cells that it visits."""
    closeness = (rows.select(span).load() - cells.mean) @ cells.directions.T
    homes = closeness.argmax(axis=1)
    closeness[people[:, None] == cells.owners] = -np.inf
    closeness[np.arange(len(homes)), homes] = np.inf
    count = min(VISITS, len(cells.directions))
    return homes, np.argpartition(closeness, -count, axis=1)[:, -count:].astype(np.int32)


def _rows_of_each(cells: np.ndarray, count: int) -> list[np.ndarray]:
    """From the (N, m) cells of each row, the ascending rows of each of `count` cells."""
    numbers = np.argsort(cells, axis=None, kind="stable") // cells.shape[1]
    return np.split(numbers, np.cumsum(np.bincount(cells.ravel(), minlength=count))[:-1])
