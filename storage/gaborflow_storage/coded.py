"""A long column with few distinct values."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)
R = TypeVar("R", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Coded(Generic[T]):
    """Python works only on the values, however many rows there are."""

    values: list[T]  # each once, in the order of its first row
    codes: np.ndarray  # (N,) int32: each row's place among them

    @staticmethod
    def of(items: Iterable[R]) -> "Coded[R]":
        numbers: dict[R, int] = {}
        codes = np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int32)
        return Coded(list(numbers), codes)

    @staticmethod
    def picked(values: Sequence[R], picks: np.ndarray) -> "Coded[R]":
        """The column of values[n] for each n in `picks`. The values must be distinct."""
        first = np.full(len(values), len(picks), np.int32)
        np.minimum.at(first, picks, np.arange(len(picks), dtype=np.int32))
        used = np.flatnonzero(first < len(picks))
        used = used[np.argsort(first[used])]
        codes = np.empty(len(values), np.int32)
        codes[used] = np.arange(len(used))
        return Coded([values[n] for n in used.tolist()], codes[picks])

    @staticmethod
    def joined(columns: "Sequence[Coded[R]]") -> "Coded[R]":
        values = Coded.of(value for column in columns for value in column.values)
        starts = np.cumsum([0, *(len(column.values) for column in columns)])
        codes = [values.codes[start + column.codes] for start, column in zip(starts, columns, strict=False)]
        return Coded(values.values, np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[T]:
        return map(self.values.__getitem__, self.codes.tolist())

    @property
    def counts(self) -> np.ndarray:
        """How many rows have each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    def select(self, index: np.ndarray) -> "Coded[T]":
        return Coded.picked(self.values, self.codes[index])

    def map(self, function: Callable[[T], R]) -> "Coded[R]":
        results = Coded.of(map(function, self.values))
        return Coded(results.values, results.codes[self.codes])

    def where(self, test: Callable[[T], object]) -> np.ndarray:
        """(N,) bool: the rows whose value passes."""
        return np.array([bool(test(value)) for value in self.values], bool)[self.codes]
