"""A tall matrix that need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from gaborflow.numerics.engine import SERIAL, Block, Engine, Held, spans

R = TypeVar("R")
Kept = tuple[Block, tuple[int, ...]]  # a block and its shape

CHUNK_BYTES = 2**26
CHUNK_ROWS = 4096
FEWEST_ROWS = 512  # worth a task of their own
FEWEST_TASKS = 8  # not the engine's slots, so that sums round alike with any number of workers
FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Part:
    """Some rows of a block, passed through `steps` as they are loaded."""

    block: Block
    index: range | np.ndarray
    steps: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()

    def pick(self, index: slice | np.ndarray) -> "Part":
        if isinstance(self.index, range) and isinstance(index, np.ndarray):
            return replace(self, index=index + self.index.start)
        return replace(self, index=self.index[index])  # type: ignore[index, arg-type]

    def load(self) -> np.ndarray:
        index = slice(self.index.start, self.index.stop) if isinstance(self.index, range) else self.index
        return reduce(lambda rows, step: step(rows), self.steps, self.block.load(index))


@dataclass(frozen=True)
class Rows:
    """An (N, width) matrix as a sequence of parts, and the engine that works through them."""

    parts: tuple[Part, ...]
    width: int
    engine: Engine = SERIAL
    dtype: np.dtype = FLOAT32

    @classmethod
    def of(cls, array: np.ndarray, engine: Engine = SERIAL) -> "Rows":
        return cls((Part(Held(array), range(len(array))),), array.shape[1], engine, array.dtype)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The row at which each part starts, and then N."""
        return np.cumsum([0, *(len(part.index) for part in self.parts)])

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __add__(self, other: "Rows") -> "Rows":
        return replace(self, parts=self.parts + other.parts)

    def on(self, engine: Engine) -> "Rows":
        """The same rows on another engine. A task is given its rows on SERIAL."""
        return replace(self, engine=engine)

    def kept(self, engine: Engine) -> "Rows":
        """Small rows as one cheap reference, for tasks of `engine` that each work through all of them."""
        return replace(self, parts=(Part(engine.keep(self.load()), range(len(self))),), engine=SERIAL)

    def load(self) -> np.ndarray:
        if len(self.parts) == 1:
            return self.parts[0].load()
        return self.take(np.arange(len(self)))

    def take(self, index: np.ndarray) -> np.ndarray:
        """Load the rows at `index`, in any order and shape, with one part in memory at a time."""
        if len(self.parts) == 1 and isinstance(self.parts[0].block, Held) and not self.parts[0].steps:
            return self.parts[0].pick(index.ravel()).load().reshape(*index.shape, self.width)
        order = np.argsort(index, axis=None, kind="stable")
        out, start = np.empty((index.size, self.width), self.dtype), 0
        for part in self.select(index.ravel()[order]).parts:
            values = part.load()
            out[order[start : start + len(values)]] = values
            start += len(values)
        return out.reshape(*index.shape, self.width)

    def select(self, index: slice | np.ndarray) -> "Rows":
        """A lazy view of a span, or of ascending row numbers."""
        parts = []
        if isinstance(index, slice):
            low, high = (
                np.clip(index.start, self.bounds[:-1], self.bounds[1:]),
                np.clip(index.stop, self.bounds[:-1], self.bounds[1:]),
            )
            for p in np.flatnonzero(high > low):
                parts.append(self.parts[p].pick(slice(low[p] - self.bounds[p], high[p] - self.bounds[p])))
        else:
            cuts = np.searchsorted(index, self.bounds)
            for p in np.flatnonzero(np.diff(cuts)):
                parts.append(self.parts[p].pick(index[cuts[p] : cuts[p + 1]] - self.bounds[p]))
        return replace(self, parts=tuple(parts))

    def lazily(self, step: Callable[[np.ndarray], np.ndarray], width: int) -> "Rows":
        """A view that applies `step` on every load, for rows of this width."""
        return replace(self, parts=tuple(replace(p, steps=(*p.steps, step)) for p in self.parts), width=width)

    @property
    def _chunk_rows(self) -> int:
        return max(1, min(CHUNK_ROWS, CHUNK_BYTES // (4 * self.width)))

    def spans(self, count: int | None = None) -> list[slice]:
        """Spans of these rows, or of `count` like them, small enough for one task to hold."""
        return spans(len(self) if count is None else count, self._chunk_rows)

    def chunks(self) -> list["Rows"]:
        """Consecutive views, each small enough to load. Stored parts stay whole, so each is read once."""
        limit = self._chunk_rows
        groups: list[list[Part]] = []
        size = limit
        for whole in self.parts:
            for span in self.spans(len(whole.index)):
                part = whole.pick(span)
                if size + len(part.index) > limit:
                    groups.append([])
                    size = 0
                groups[-1].append(part)
                size += len(part.index)
        return [replace(self, parts=tuple(group), engine=SERIAL) for group in groups]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (chunk.load() for chunk in self.chunks())

    def shares(self, fewest: int = 1) -> list["Rows"]:
        """One view for each slot of the engine, of about `fewest` rows or more, for sums too large to return often."""
        chunks = self.chunks()
        shares = spans(len(chunks), -(-len(chunks) // max(1, min(self.engine.slots, len(self) // fewest))))
        return [reduce(add, chunks[share]) for share in shares]

    def map(self, function: Callable[[np.ndarray], R]) -> Iterator[R]:
        """function(chunk) for each loaded chunk, in order, on the engine."""
        return self.engine.map(partial(_on_chunk, function), self.chunks())

    def mean(self) -> np.ndarray:
        """The mean row, in float64."""
        return sum(self.map(partial(np.sum, axis=0, dtype=np.float64)), np.zeros(self.width)) / len(self)

    def apply(self, step: Callable[..., np.ndarray], *others: "Rows") -> "Rows":
        """Compute step(chunk, *the same rows of the others) for every chunk now, and keep the results as new rows."""
        tasks, start = [], 0
        for chunk in self.chunks():
            span = slice(start, start + len(chunk))
            start = span.stop
            tasks.append([chunk, *(other.select(span).on(SERIAL) for other in others)])
        return self.assembled(self.engine.map(partial(_keep, step, self.engine.keep), tasks))

    def assembled(self, results: Iterable[Kept]) -> "Rows":
        """New rows on this engine, from the blocks that its tasks kept."""
        kept = list(results)
        parts = tuple(Part(block, range(shape[0])) for block, shape in kept)
        return replace(self, parts=parts, width=kept[0][1][1])

    def across(self, function: Callable[..., R], *tables: Any) -> Iterator[R]:
        """function(rows, span, *pieces) for spans of some equally long arrays or sparse matrices, on the engine.

        It is for tasks that reach into all the rows. Each is sent only its own piece of each table.
        """
        count = tables[0].shape[0]
        size = min(self._chunk_rows, max(FEWEST_ROWS, -(-count // FEWEST_TASKS)))
        tasks = [(span, *(table[span] for table in tables)) for span in spans(count, size)]
        return self.engine.map(partial(_on_pieces, function, self.on(SERIAL)), tasks)

    def sum_over(self, function: Callable[..., np.ndarray], *tables: Any) -> np.ndarray:
        """The sum of `across`, in float64."""
        return reduce(partial(np.add, dtype=np.float64), self.across(function, *tables), np.zeros(()))


def _on_chunk(function: Callable[[np.ndarray], R], chunk: Rows) -> R:
    return function(chunk.load())


def _on_pieces(function: Callable[..., R], rows: Rows, task: tuple[Any, ...]) -> R:
    return function(rows, *task)


def _keep(step: Callable[..., np.ndarray], keep: Callable[..., Block], chunks: list[Rows]) -> Kept:
    result = step(*(chunk.load() for chunk in chunks))
    return keep(result), result.shape
