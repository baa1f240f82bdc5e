"""Ways to split a labelled set into a gallery and probes."""

import math
import re
from dataclasses import dataclass

import numpy as np

from gaborflow.errors import InputError
from gaborflow.labels import turns
from gaborflow.recipe import FEWEST_PEOPLE

MOST_WORK = 10**8  # splits times images
STRANGER_SHARE = 0.25  # of the people, in an open-set split
PAIR_FOLDS = 10
_FORMS = "first:5, random:2x50, loo, kfold:5, open:5x10, splits:DIR, probe:DATA or pairs:FILE"
_GRAMMAR = re.compile(
    r"(?P<kind>first|kfold|random|open):(?P<count>[1-9][0-9]{0,5})(?:x(?P<repeats>[1-9][0-9]{0,3}))?"
    r"|(?P<alone>loo)|(?P<named>splits|probe|pairs):(?P<path>.+)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Split:
    """Row numbers to fit on and enrol, and to probe with. Probes are (P,), or (P, 2) for a list of pairs."""

    gallery: np.ndarray
    probes: np.ndarray
    same: np.ndarray | None = None  # for pairs, (P,)
    lost_same: int = 0  # pairs of one person that lack a usable face, and so are not among the probes
    lost_different: int = 0

    def renumbered(self, numbers: np.ndarray) -> "Split":
        """The same split with row r called numbers[r], less the rows that are called −1."""
        gallery, probes = np.sort(numbers[self.gallery]), numbers[self.probes]
        if self.same is None:
            return Split(gallery[gallery >= 0], np.sort(probes[probes >= 0]))
        whole = (probes >= 0).all(axis=1)
        lost_same = self.lost_same + int(np.sum(~whole & self.same))
        lost_different = self.lost_different + int(np.sum(~whole & ~self.same))
        return Split(gallery[gallery >= 0], probes[whole], self.same[whole], lost_same, lost_different)


@dataclass(frozen=True)
class Protocol:
    kind: str
    count: int = 0
    repeats: int = 1
    path: str = ""

    @classmethod
    def parse(cls, text: str) -> "Protocol":
        found = _GRAMMAR.fullmatch(text.strip())
        if found:
            kind = (found["kind"] or found["alone"] or found["named"]).lower()
            repeats_in_vain = found["repeats"] and kind not in ("random", "open")
            one_fold = kind == "kfold" and found["count"] == "1"
            if not (repeats_in_vain or one_fold):
                return cls(kind, int(found["count"] or 0), int(found["repeats"] or 1), found["path"] or "")
        raise InputError(f"no protocol {text!r}; write {_FORMS}")

    @property
    def is_random(self) -> bool:
        """Whether its splits depend on a seed."""
        return self.kind in ("random", "kfold", "open")

    def splits(self, people: np.ndarray, seed: int = 0) -> list[Split]:
        """The splits of a protocol that needs no file.

        A person with too few images is only in the gallery, or under `open` only among the strangers.
        """
        count = {"loo": len(people), "kfold": min(self.count, len(people))}.get(self.kind, self.repeats)
        if count * len(people) > MOST_WORK:
            raise InputError(
                f"{count:,} splits of {len(people):,} images is over the limit of {MOST_WORK:,} in all: use fewer"
            )
        random = np.random.default_rng(seed)
        if self.kind == "open":
            return [self._open_split(people, random) for _ in range(self.repeats)]
        if self.kind == "first":
            held = [turns(people, np.arange(len(people))) >= self.count]
        elif self.kind == "random":
            held = [turns(people, random.permutation(len(people))) >= self.count for _ in range(self.repeats)]
        elif self.kind == "loo":
            held = [np.arange(len(people)) == row for row in range(len(people))]
        else:  # deal each person's shuffled images round the folds, going on where the last person stopped
            fold = np.argsort(np.lexsort((random.permutation(len(people)), people))) % self.count
            held = [fold == number for number in range(count)]
        alone = np.bincount(people)[people] == 1
        splits = [
            Split(np.flatnonzero(~mask | alone), np.flatnonzero(mask & ~alone))
            for mask in held
            if (mask & ~alone).any()
        ]
        if not splits:
            raise InputError(
                f"this protocol leaves no probes: nobody has more than {np.bincount(people).max()} image(s)"
            )
        return splits

    def _open_split(self, people: np.ndarray, random: np.random.Generator) -> Split:
        """Everyone with too few images to be both enrolled and probed is a stranger, and others make up the share."""
        sizes = np.bincount(people)
        most_known = len(sizes) - math.ceil(STRANGER_SHARE * len(sizes))
        known = random.permutation(np.flatnonzero(sizes > self.count))[:most_known]
        if len(known) < 2:
            raise InputError(
                f"open:{self.count} needs three people, of whom two have more than {self.count} image(s): "
                f"there are {len(sizes):,} people, and {np.sum(sizes > self.count):,} with so many"
            )
        enrolled = np.isin(people, known) & (turns(people, random.permutation(len(people))) < self.count)
        return Split(np.flatnonzero(enrolled), np.flatnonzero(~enrolled))


def pair_splits(people: np.ndarray, pairs: np.ndarray, same: np.ndarray, folds: int | None = None) -> list[Split]:
    """Cut (P, 2) pairs of images into consecutive folds, each fitted on the people who are in none of its pairs.

    That is LFW's protocol. Where it would leave some fold under half of the people, or too few to learn from, every
    fold is fitted on the images that its pairs do not use instead.
    """
    if folds is None or folds < 2:  # a fold's threshold comes from the others
        folds = PAIR_FOLDS
    parts = np.array_split(np.arange(len(pairs)), min(folds, len(pairs)))
    everyone = people.max() + 1
    fewest_left = min(everyone - len(np.unique(people[pairs[part]])) for part in parts)
    groups = people if fewest_left >= max(everyone / 2, FEWEST_PEOPLE) else np.arange(len(people))
    return [Split(np.flatnonzero(~np.isin(groups, groups[pairs[part]])), pairs[part], same[part]) for part in parts]
