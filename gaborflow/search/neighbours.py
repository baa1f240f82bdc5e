"""Nearest-neighbour searches: of probes in a gallery, which is streamed, and of a set's rows among themselves."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import product

import numpy as np

from gaborflow.numerics.engine import SERIAL, spans
from gaborflow.numerics.simd import compiled
from gaborflow.rows import CHUNK_BYTES, Rows
from gaborflow.search.cells import Comparison, by_cell
from gaborflow.search.distances import Metric, tiles

EXACT_UP_TO = 20_000  # rows; at 0, every search of a set among itself goes through cells
GROUP_ROWS = 256  # people with few images are searched together, about so many rows at a time
RESERVE_ROWS = 4096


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

    def merge(self, probes: np.ndarray, other: "Nearest") -> None:
        """Take in what these probes found among further rows."""
        distance = np.hstack([self.distance[probes], other.distance])
        order = np.argsort(distance, axis=1, kind="stable")[:, : self.index.shape[1]]
        self.index[probes] = np.take_along_axis(np.hstack([self.index[probes], other.index]), order, axis=1)
        self.distance[probes] = np.take_along_axis(distance, order, axis=1)


def nearest_people(
    probes: np.ndarray, gallery: Iterable[np.ndarray], people: np.ndarray, metric: Metric, k: int
) -> Nearest:
    """The nearest gallery row of each of the k nearest people. `people` numbers the gallery's rows."""
    found, people = Nearest.empty(probes.shape[-2], k), np.array(people, np.int64)
    for rows, columns, tile in tiles(probes, gallery, metric):
        _scan_people(tile, columns, people, found.index[rows], found.distance[rows])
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


def neighbours(rows: Rows, k: int, among: Among = Among.OTHERS, people: np.ndarray | None = None) -> Nearest:
    """Every row's k nearest rows by L2, searched on the rows' engine.

    Past EXACT_UP_TO rows, each looks only in the cells nearest it, and may miss a neighbour for a slightly farther row.
    The search within a person's own rows is always exact.
    """
    everyone, k = np.arange(len(rows)), min(k, len(rows) - 1)
    people = everyone if people is None or among == Among.OTHERS else np.array(people, np.int64)
    search = partial(_search, rows, k, among, people)
    if among == Among.SAME_PERSON:
        return search(_by_person(people))
    if len(rows) <= EXACT_UP_TO:
        return search([Comparison(everyone, everyone)])
    found = search(by_cell(rows, people))
    if len(short := np.flatnonzero(found.index[:, -1] < 0)):  # their cells held too few rows of other people
        again = search([Comparison(short, _reserve(people))])
        found.index[short], found.distance[short] = again.index[short], again.distance[short]
    return found


def _by_person(people: np.ndarray) -> list[Comparison]:
    """Groups of whole people, each compared with itself."""
    sizes = np.bincount(people)
    groups = ((np.cumsum(sizes) - sizes) // GROUP_ROWS)[people]
    order = np.argsort(groups, kind="stable")
    return [Comparison(group, group) for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)]


def _reserve(people: np.ndarray) -> np.ndarray:
    """Some rows, taken from each person in turn, so that nobody can fill them."""
    order = np.argsort(people, kind="stable")
    turns = np.arange(len(people)) - np.searchsorted(people[order], people[order])
    return np.sort(order[np.argsort(turns, kind="stable")[:RESERVE_ROWS]])


def _search(rows: Rows, k: int, among: Among, people: np.ndarray, comparisons: list[Comparison]) -> Nearest:
    """Make the comparisons, of which no two may hold the same pair of rows, and keep each row's nearest."""
    pieces = [
        Comparison(whole.probes[probes], whole.gallery[gallery])
        for whole in comparisons
        for probes, gallery in product(rows.spans(len(whole.probes)), rows.spans(len(whole.gallery)))
    ]
    # A task reads from nearly every part of the rows, so it takes as many pieces as it can hold.
    loaded = sum(len(piece.probes) + len(piece.gallery) for piece in pieces)
    tasks = max(2 * rows.engine.slots, loaded * rows.width * rows.dtype.itemsize // (2 * CHUNK_BYTES))
    batches = [pieces[span] for span in spans(len(pieces), len(pieces) // tasks)]
    found = Nearest.empty(len(rows), k)
    results = rows.engine.map(partial(_compare, rows.on(SERIAL), k, among, people), batches)
    for batch, answers in zip(batches, results, strict=True):
        for piece, answer in zip(batch, answers, strict=True):
            found.merge(piece.probes, answer)
    return found


def _compare(rows: Rows, k: int, among: Among, people: np.ndarray, batch: list[Comparison]) -> list[Nearest]:
    needed = np.unique(np.concatenate([numbers for piece in batch for numbers in (piece.probes, piece.gallery)]))
    values, answers = rows.take(needed), []
    for piece in batch:
        probes, gallery = (values[np.searchsorted(needed, numbers)] for numbers in (piece.probes, piece.gallery))
        found = Nearest.empty(len(probes), k)
        for some, columns, tile in tiles(probes, [gallery], "l2"):
            numbers = piece.probes[some], piece.gallery[columns]
            _scan(tile, *numbers, people, among.value, found.index[some], found.distance[some])
        answers.append(found)
    return answers


def distances_to_people(
    probes: np.ndarray, gallery: Iterable[np.ndarray], people: np.ndarray, metric: Metric, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each probe's distance to each of `count` people's nearest row (inf if none), and its nearest row of all."""
    table, nearest = (np.full((probes.shape[-2], count), np.inf, np.float32), Nearest.empty(probes.shape[-2], 1))
    people = np.array(people, np.int64)
    for rows, columns, tile in tiles(probes, gallery, metric):
        _least_by_person(tile, people[columns], table[rows])
        _scan_people(tile, columns, people, nearest.index[rows], nearest.distance[rows])
    return np.sqrt(table) if metric == "l2" else table, nearest.index[:, 0]


@compiled
def _least_by_person(tile: np.ndarray, people: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            out[i, people[j]] = min(out[i, people[j]], tile[i, j])


def _scan_people(tile: np.ndarray, columns: slice, people: np.ndarray, index: np.ndarray, best: np.ndarray) -> None:
    probes = np.full(len(tile), -1)  # they are not rows of the gallery
    _scan(tile, probes, np.arange(columns.start, columns.stop), people, Among.PEOPLE.value, index, best)


@compiled
def _scan(
    tile: np.ndarray,
    probes: np.ndarray,
    gallery: np.ndarray,
    people: np.ndarray,
    among: int,
    index: np.ndarray,
    best: np.ndarray,
) -> None:
    """Merge a tile, between the rows numbered `probes` and `gallery`, into sorted lists of the best so far."""
    last = best.shape[1] - 1
    for i in range(len(tile)):
        worst, hits = best[i, last], 0
        for j in range(tile.shape[1]):  # most rows of most tiles have nothing nearer, and this loop is vectorised
            hits += tile[i, j] < worst
        for j in range(tile.shape[1] if hits else 0):
            if tile[i, j] >= worst:
                continue
            candidate, slot = gallery[j], last
            if among == Among.PEOPLE.value:
                for n in range(last):
                    if index[i, n] < 0 or people[index[i, n]] == people[candidate]:
                        slot = n
                        break
                if tile[i, j] >= best[i, slot]:
                    continue
            elif candidate == probes[i] or (
                among != Among.OTHERS.value
                and (people[candidate] == people[probes[i]]) != (among == Among.SAME_PERSON.value)
            ):
                continue
            while slot and best[i, slot - 1] > tile[i, j]:
                index[i, slot], best[i, slot] = index[i, slot - 1], best[i, slot - 1]
                slot -= 1
            index[i, slot], best[i, slot] = candidate, tile[i, j]
            worst = best[i, last]
