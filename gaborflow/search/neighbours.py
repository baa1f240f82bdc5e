"""Exact nearest-neighbour searches that stream the gallery."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from gaborflow.numerics.simd import compiled
from gaborflow.rows import Rows
from gaborflow.search.distances import Metric, tiles


class Among(IntEnum):
    """Which gallery rows may be a probe's neighbours."""

    PEOPLE = 0  # any row, but only the nearest of each person
    OTHERS = 1  # any row but the probe itself
    SAME_PERSON = 2  # the other rows of the probe's person
    OTHER_PEOPLE = 3  # the rows of other people


@dataclass(frozen=True)
class Nearest:
    """Each probe's k nearest rows, nearest first. Where there are fewer, the index is −1 and the distance inf."""

    index: np.ndarray  # (P, k)
    distance: np.ndarray  # (P, k), squared for L2

    @classmethod
    def empty(cls, probes: int, k: int) -> "Nearest":
        return cls(np.full((probes, k), -1), np.full((probes, k), np.inf))


def nearest_people(
    probes: np.ndarray, gallery: Iterable[np.ndarray], people: np.ndarray, metric: Metric, k: int
) -> Nearest:
    """The nearest gallery row of each of the k nearest people. `people` numbers the gallery's rows."""
    found, people = Nearest.empty(probes.shape[-2], k), np.array(people, np.int64)
    for rows, columns, tile in tiles(probes, gallery, metric):
        _scan(tile, columns.start, 0, people, Among.PEOPLE.value, found.index[rows], found.distance[rows])
    return found


def nearest_in_rows(probes: np.ndarray, gallery: Rows, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Each probe's nearest gallery row and its distance, with the gallery's chunks spread over its engine."""
    starts = np.cumsum([0, *map(len, gallery.chunks())])
    index, distance = np.zeros(probes.shape[-2], int), np.full(probes.shape[-2], np.inf)
    for start, found in zip(starts, gallery.map(partial(_nearest_in_chunk, probes, metric)), strict=False):
        nearer = found.distance[:, 0] < distance
        index[nearer], distance[nearer] = start + found.index[nearer, 0], found.distance[nearer, 0]
    return index, np.sqrt(distance) if metric == "l2" else distance


def _nearest_in_chunk(probes: np.ndarray, metric: Metric, chunk: np.ndarray) -> Nearest:
    return nearest_people(probes, [chunk], np.arange(len(chunk)), metric, 1)


def nearest_rows(rows: Rows, span: slice, people: np.ndarray, wanted: dict[Among, int]) -> list[Nearest]:
    """For the rows in `span`, the nearest of each wanted kind by L2, all in one pass over the rows."""
    probes, people = rows.select(span).load(), np.array(people, np.int64)
    results = [Nearest.empty(len(probes), k) for k in wanted.values()]
    for some, columns, tile in tiles(probes, rows, "l2"):
        for among, found in zip(wanted, results, strict=True):
            _scan(
                tile,
                columns.start,
                span.start + some.start,
                people,
                among.value,
                found.index[some],
                found.distance[some],
            )
    return results


def neighbours(rows: Rows, k: int, among: Among = Among.OTHERS, people: np.ndarray | None = None) -> Nearest:
    """Every row's k nearest rows, searched on the rows' engine."""
    people = np.zeros(len(rows), np.int64) if people is None else people
    found = [each for (each,) in rows.across(nearest_rows, len(rows), people, {among: min(k, len(rows) - 1)})]
    return Nearest(np.concatenate([each.index for each in found]), np.concatenate([each.distance for each in found]))


def distances_to_people(
    probes: np.ndarray, gallery: Iterable[np.ndarray], people: np.ndarray, metric: Metric, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each probe's distance to each of `count` people's nearest row (inf if none), and its nearest row of all."""
    table, nearest = (np.full((probes.shape[-2], count), np.inf, np.float32), Nearest.empty(probes.shape[-2], 1))
    people = np.array(people, np.int64)
    for rows, columns, tile in tiles(probes, gallery, metric):
        _least_by_person(tile, people[columns], table[rows])
        _scan(tile, columns.start, 0, people, Among.PEOPLE.value, nearest.index[rows], nearest.distance[rows])
    return np.sqrt(table) if metric == "l2" else table, nearest.index[:, 0]


@compiled
def _least_by_person(tile: np.ndarray, people: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            out[i, people[j]] = min(out[i, people[j]], tile[i, j])


@compiled
def _scan(
    tile: np.ndarray, column: int, row: int, people: np.ndarray, among: int, index: np.ndarray, best: np.ndarray
) -> None:
    """Merge a tile, whose corner is at (row, column), into sorted lists of the best so far."""
    last = best.shape[1] - 1
    for i in range(len(tile)):
        worst, hits = best[i, last], 0
        for j in range(tile.shape[1]):  # most rows of most tiles have nothing nearer, and this loop is vectorised
            hits += tile[i, j] < worst
        for j in range(tile.shape[1] if hits else 0):
            if tile[i, j] >= worst:
                continue
            candidate, slot = column + j, last
            if among == Among.PEOPLE.value:
                for n in range(last):
                    if index[i, n] < 0 or people[index[i, n]] == people[candidate]:
                        slot = n
                        break
                if tile[i, j] >= best[i, slot]:
                    continue
            elif candidate == row + i or (
                among != Among.OTHERS.value
                and (people[candidate] == people[row + i]) != (among == Among.SAME_PERSON.value)
            ):
                continue
            while slot and best[i, slot - 1] > tile[i, j]:
                index[i, slot], best[i, slot] = index[i, slot - 1], best[i, slot - 1]
                slot -= 1
            index[i, slot], best[i, slot] = candidate, tile[i, j]
            worst = best[i, last]
