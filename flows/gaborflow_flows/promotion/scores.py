"""Comparing models probe by probe, and remembering the best that a line of models has done."""

import math
from dataclasses import dataclass

import numpy as np

from gaborflow_storage.workspace.cache import recall, remember


@dataclass(frozen=True)
class Fall:
    """A share of probes under two models, in percent, and the standard error of the difference."""

    before: float
    after: float
    error: float

    @classmethod
    def paired(cls, before: np.ndarray, after: np.ndarray) -> "Fall":
        """On the same probes, only those on which the models differ are uncertain (McNemar's test)."""
        error = 100 * math.sqrt(np.count_nonzero(before != after)) / len(before)
        return cls(100 * float(before.mean()), 100 * float(after.mean()), error)

    @classmethod
    def unpaired(cls, before: list[int], after: list[int]) -> "Fall":
        """Each score is the probes that were right, and all of them."""
        old, new = (100 * right / probes for right, probes in (before, after))
        return cls(old, new, math.sqrt(old * (100 - old) / before[1] + new * (100 - new) / after[1]))

    def shrinks_the_odds_by(self, factor: float) -> bool:
        return self.before * (100 - self.after) > factor * self.after * (100 - self.before)


@dataclass(frozen=True)
class Outcomes:
    """How each probe fared. The first three arrays have an item for each."""

    keys: np.ndarray  # S32, ascending
    nearest: np.ndarray  # bool: the right person was nearest
    named: np.ndarray  # bool: and within the threshold
    people: np.ndarray  # (): among how many

    @classmethod
    def of(cls, keys: object, nearest: object, named: object, people: int) -> "Outcomes":
        unique, first = np.unique(np.asarray(keys, "S32"), return_index=True)
        return cls(unique, np.asarray(nearest, bool)[first], np.asarray(named, bool)[first], np.array(people))

    @classmethod
    def recall(cls, url: str) -> "Outcomes | None":
        found = recall(url)
        return cls(**found[1]) if found else None

    def remember(self, url: str) -> None:
        remember(url, {}, vars(self))

    def shared(self, other: "Outcomes") -> tuple[np.ndarray, np.ndarray]:
        """The positions, here and there, of the probes that both have."""
        _, mine, theirs = np.intersect1d(self.keys, other.keys, assume_unique=True, return_indices=True)
        return mine, theirs

    def or_better(self, best: "Outcomes") -> "Outcomes":
        """These outcomes, or on the probes that both have `best`'s, if it did better on them taken together."""
        mine, theirs = self.shared(best)
        nearest, named, people = self.nearest.copy(), self.named.copy(), self.people
        for new, old in ((nearest, best.nearest), (named, best.named)):
            if old[theirs].sum() > new[mine].sum():
                new[mine], people = old[theirs], best.people
        return Outcomes(self.keys, nearest, named, people)
