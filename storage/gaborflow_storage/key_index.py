"""Finding keys among millions of others, with no Python object for any of them."""

from functools import cached_property

import numpy as np

from gaborflow.numerics.engine import spans

ABSENT = -1
AT_ONCE = 2**18  # keys that are looked up together, which bounds the memory


class KeyIndex:
    """Keys are bytes of one length, a multiple of 8. Hashes of them are sorted, since that is ten times as quick."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys, self._hashes = keys, _hashes(keys)
        self._order = np.argsort(self._hashes, kind="stable").astype(np.int32)
        self._hashes.sort()

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: np.ndarray | list[str]) -> np.ndarray:
        """For each of these keys, the last position that has it, or ABSENT."""
        found = np.empty(len(keys), np.int32)
        for span in spans(len(keys), AT_ONCE):
            found[span] = self._find(np.asarray(keys[span], self.keys.dtype))
        return found

    @cached_property
    def last(self) -> np.ndarray:
        """For each position, the last one with the same key. That one stands for them all."""
        last = np.arange(len(self), dtype=np.int32)
        tied = self._order[:-1][self._hashes[:-1] == self._hashes[1:]]
        last[tied] = self.find(self.keys[tied])
        return last

    @property
    def distinct(self) -> np.ndarray:
        """(N,) bool: the last position of each key."""
        return self.last == np.arange(len(self), dtype=np.int32)

    def _find(self, keys: np.ndarray) -> np.ndarray:
        hashes, found = _hashes(keys), np.full(len(keys), ABSENT, np.int32)
        pending = np.argsort(hashes)  # in order, they find the processor's cache warm
        ranks = np.searchsorted(self._hashes, hashes[pending], "right") - 1
        while len(self) and len(pending):  # more than once only where different keys share a hash
            possible = (ranks >= 0) & (self._hashes[ranks] == hashes[pending])
            pending, ranks = pending[possible], ranks[possible]
            same = self.keys[self._order[ranks]] == keys[pending]
            found[pending[same]] = self._order[ranks[same]]
            pending, ranks = pending[~same], ranks[~same] - 1
        return found


def _hashes(keys: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(keys).view(np.uint64).reshape(len(keys), keys.itemsize // 8)
    return words @ np.uint64(0x9E3779B97F4A7C15) ** np.arange(words.shape[1], dtype=np.uint64)
