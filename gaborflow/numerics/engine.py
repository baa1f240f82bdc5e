"""Where per-chunk work runs. The mathematics maps pure functions over chunks and knows no more than this."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from gaborflow.numerics.resources import cores, one_blas_thread

T = TypeVar("T")
R = TypeVar("R")

ALL = slice(None)


class Block(Protocol):
    """A reference to an array, cheap to send to a worker. What it loads must not be written to."""

    def load(self, index: slice | np.ndarray = ALL) -> np.ndarray:
        """The rows at `index`."""


@dataclass(frozen=True)
class Held:
    """A block in this process's memory."""

    array: np.ndarray

    def load(self, index: slice | np.ndarray = ALL) -> np.ndarray:
        return self.array[index]


class Engine:
    """Runs chunks one after another, in memory, and leaves the cores to BLAS."""

    slots = 1
    """How many chunks run at once."""

    @property
    def memory(self) -> int:
        """The bytes that one task can count on."""
        return 2**32

    keep: Callable[[np.ndarray], Block] = Held
    """Puts an array where every task of this run can load it. Tasks may call it too."""

    def expect(self, images: int) -> None:
        """Say that so many images are about to be worked through, so that the engine can choose how."""

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """function(item) for each item, in order."""
        return map(function, items)


class Threads(Engine):
    """Runs a chunk on each core, for work that BLAS cannot spread: decoding, the bank, distance scans."""

    def __init__(self, slots: int | None = None) -> None:
        self.slots = slots or cores()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if len(items) < 2:
            yield from map(function, items)
            return
        running: deque[Future[R]] = deque()
        with one_blas_thread(), ThreadPoolExecutor(self.slots) as pool:
            try:
                for item in items:
                    running.append(pool.submit(function, item))
                    if len(running) > 4 * self.slots:  # so that results cannot pile up
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)


SERIAL = Engine()


def spread_over(length: int, count: int) -> np.ndarray:
    """Up to `count` ascending indices into `length` items, evenly spaced from the first to the last."""
    return np.unique(np.linspace(0, length - 1, count).astype(int))


def spans(count: int, size: int) -> list[slice]:
    """Cut range(count) into the fewest near-equal spans of at most `size`."""
    pieces = -(-count // max(size, 1))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]
