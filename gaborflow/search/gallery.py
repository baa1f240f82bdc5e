"""The known people's embeddings: searching them, adding to them and removing from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaborflow.labels import number_people
from gaborflow.numerics.engine import SERIAL, spans, spread_over
from gaborflow.rows import Rows
from gaborflow.search.cohort import Centres, Cohort, normalised
from gaborflow.search.distances import Metric, exact, unit
from gaborflow.search.index import ROWS_A_PERSON, Index
from gaborflow.search.neighbours import distances_to_people, nearest_people

SHORTLIST = 12  # the people with the nearest images, among whom a cohort may change the order
INDEX_ROWS, INDEX_WIDTH = 10_000, 128  # with fewer of either, an index saves too little


class Found(NamedTuple):
    """The nearest people to each probe, nearest first: (P, top) arrays."""

    rows: np.ndarray  # each one's nearest image
    distances: np.ndarray


@dataclass(frozen=True)
class Images:
    """What a gallery knows of each of its images, beside its embedding and its person."""

    keys: np.ndarray  # bytes: of its content
    names: np.ndarray  # bytes: where it came from, or empty
    oddness: np.ndarray  # how unlike the usual faces it is: see `Norms`
    misfiled: np.ndarray  # it plainly shows another of the gallery's people, so it does not speak for its own

    @classmethod
    def of(cls, keys: Sequence[str] | np.ndarray, names: Sequence[str], oddness: np.ndarray | None = None) -> "Images":
        encoded = np.array([name.encode(errors="surrogateescape") for name in names], "S")
        oddness = np.zeros(len(keys), np.float32) if oddness is None else oddness
        return cls(np.array(keys, "S"), encoded, oddness, np.zeros(len(keys), bool))

    def __getitem__(self, index: np.ndarray) -> "Images":
        return Images(self.keys[index], self.names[index], self.oddness[index], self.misfiled[index])

    def __add__(self, other: "Images") -> "Images":
        return Images(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def name(self, row: int) -> str | None:
        return self.names[row].decode(errors="surrogateescape") or None


@dataclass(frozen=True, eq=False, repr=False)
class Gallery:
    """Probes are (views, P, k): each embedding and its mirror image's, of which the nearer counts.

    That does the work of a gallery that holds every mirror image, in half the space.
    """

    rows: Rows  # (G, k)
    labels: tuple[str, ...]
    people: np.ndarray  # (G,) indices into labels, without gaps
    images: Images
    fitted: int  # the first rows took part in the fit; the rest were enrolled since
    metric: Metric
    cohort: Cohort | None = None  # with one, distances are cosine distances relative to it
    centres: Centres | None = None
    index: Index | None = None  # with one, `search` compares a probe with only a shortlist of the rows

    def __len__(self) -> int:
        return len(self.rows)

    def with_cohort(self, background: Cohort | None) -> "Gallery":
        """Scored against a sample of its fitted images, and these of other people.

        Enrolled images stay out of it, since they would change the scale on which the threshold was set.
        """
        trusted = ~self.images.misfiled
        trusted |= np.bincount(self.people, trusted)[self.people] == 0  # everyone needs a centre
        kept = np.flatnonzero(trusted)
        rows, people, keys = (
            self.rows if trusted.all() else self.rows.select(kept),
            self.people[kept],
            self.images.keys[kept],
        )
        fitted = np.flatnonzero(kept < self.fitted) if self.fitted else np.arange(len(kept))
        cohort = Cohort.sampled(rows.select(fitted), people[fitted], keys[fitted])
        cohort = background + cohort if background else cohort
        centres = Centres.of(rows, people, cohort)
        if self.fitted:
            centres = centres.on_the_scale_of(np.bincount(people[fitted], minlength=len(self.labels)) > 0)
        return replace(self, cohort=cohort, centres=centres)

    def with_index(self) -> "Gallery":
        """With an index, if it is large enough to gain by one."""
        if len(self) < INDEX_ROWS or self.rows.width < INDEX_WIDTH:
            return self
        return replace(self, index=Index.build(self.rows, self.metric))

    def search(self, probes: np.ndarray, top: int) -> Found:
        probes = self._scaled(probes)
        wanted = min(max(top, SHORTLIST) if self.cohort else top, len(self.labels))
        rows = self._nearest_images(probes, wanted)
        batches = spans(len(rows), 2**22 // (wanted * self.rows.width))
        distances = np.vstack([self._distances(probes[:, span], rows[span]) for span in batches] or [rows * 0.0])
        order = np.lexsort((self.people[rows], distances))[:, :top]
        return Found(np.take_along_axis(rows, order, 1), np.take_along_axis(distances, order, 1))

    def _nearest_images(self, probes: np.ndarray, wanted: int) -> np.ndarray:
        """(P, wanted): the nearest row of each of the nearest people."""
        if not self.index:
            return nearest_people(probes, self.rows, self.people, self.metric, wanted).index
        count = max(self.index.usual_count, ROWS_A_PERSON * wanted)
        rows = np.empty((probes.shape[1], wanted), np.int64)
        for n, shortlist in enumerate(self.index.candidates(probes, count, self.people)):
            found = nearest_people(
                probes[:, [n]], self.rows.select(shortlist), self.people[shortlist], self.metric, wanted
            )
            rows[n] = shortlist[found.index[0]]
        return rows

    def _distances(self, probes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(P, n) from each probe to the people of these rows, by the definition: a search's products are blurred."""
        to_image = exact(probes[:, :, None], self.rows.take(rows), self.metric).min(axis=0)
        if not (self.cohort and self.centres):
            return to_image
        people = self.people[rows]
        to_centre = exact(probes[:, :, None], self.centres.rows.take(people), self.metric).min(axis=0)
        return normalised(to_image, to_centre, self.cohort.levels(probes)[:, None] * self.centres.levels[people])

    def table(self, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(P, people) distances to everyone, and each probe's nearest image of its nearest person."""
        scaled, everyone = self._scaled(probes), len(self.labels)
        to_image, rows = distances_to_people(scaled, self.rows, self.people, self.metric, everyone)
        if not (self.cohort and self.centres):
            return to_image, rows
        to_centre = distances_to_people(scaled, self.centres.rows, np.arange(everyone), self.metric, everyone)[0]
        table = normalised(to_image, to_centre, np.outer(self.cohort.levels(scaled), self.centres.levels))
        overruled = np.flatnonzero(table.argmin(axis=1) != self.people[rows])
        rows[overruled] = replace(self, index=None).search(probes[:, overruled], top=1).rows[:, 0]
        return table, rows

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(P,) the distance within each pair of probes, with either one standing for the gallery."""
        first, second = self._scaled(first), self._scaled(second)
        distances = np.minimum(exact(first, second[0], self.metric), exact(second, first[0], self.metric)).min(axis=0)
        return distances / (self.cohort.levels(first) * self.cohort.levels(second)) if self.cohort else distances

    def among(self, probes: np.ndarray) -> np.ndarray:
        """(P, P) `between` for every pair."""
        probes, count = self._scaled(probes), probes.shape[1]
        distances = distances_to_people(probes, [probes[0]], np.arange(count), self.metric, count)[0]
        levels = self.cohort.levels(probes) if self.cohort else np.ones(count)
        return np.minimum(distances, distances.T) / np.outer(levels, levels)

    def enrolled_alone(self, embeddings: np.ndarray, people: np.ndarray) -> "Gallery":
        """A gallery of these nameless people only, to whom distances are what they would be if they were added."""
        rows, labels, blank = Rows.of(embeddings), ("",) * (people.max() + 1), [""] * len(people)
        alone = Gallery(rows, labels, people, Images.of(blank, blank), 0, self.metric, self.cohort)
        if not (self.cohort and self.centres):
            return alone
        levels = np.full(len(labels), np.median(self.centres.levels))
        return replace(alone, centres=replace(Centres.of(rows, people, self.cohort), levels=levels))

    def adding(self, embeddings: np.ndarray, labels: Sequence[str], images: Images) -> "Gallery":
        names, people = number_people([*self.labels, *labels])
        people = np.concatenate([people[self.people], people[len(self.labels) :]])
        added = Rows.of(embeddings)
        larger = self._changed(
            rows=self.rows + added,
            labels=names,
            people=people,
            images=self.images + images,
            index=self.index.adding(added) if self.index else None,
        )
        return larger.with_index() if len(self) < INDEX_ROWS and not self.index else larger

    def keeping(self, kept: np.ndarray) -> "Gallery":
        """Only the rows with these ascending numbers, and the people who still have one."""
        stay, people = np.unique(self.people[kept], return_inverse=True)
        return self._changed(
            rows=self.rows.select(kept),
            labels=tuple(self.labels[person] for person in stay),
            people=people,
            images=self.images[kept],
            fitted=int(np.sum(kept < self.fitted)),
            index=self.index.keeping(kept) if self.index else None,
        )

    def _changed(self, **changes: object) -> "Gallery":
        changed = replace(self, **changes, cohort=None, centres=None)  # type: ignore[arg-type]
        return changed.with_cohort(self.cohort.background) if self.cohort and len(changed) else changed

    def on_one_core(self) -> "Gallery":
        """For a task of its own."""
        centres = self.centres and replace(self.centres, rows=self.centres.rows.on(SERIAL))
        return replace(self, rows=self.rows.on(SERIAL), centres=centres)

    @cached_property
    def spread(self) -> float:
        """The median distance between different people: the unit in which separate fits can be compared."""
        if self.cohort:  # its distances are relative already
            return 1.0
        index = self._sample
        apart = self.among(self.rows.take(index)[None])[self.people[index][:, None] != self.people[index]]
        return (float(np.median(apart)) if len(apart) else 0) or 1.0

    def distance_from_mean(self, row: int) -> float:
        return float(exact(self.rows.take(np.array([row])), self._mean, self.metric)[0])

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.rows.take(self._sample).mean(axis=0)

    @property
    def _sample(self) -> np.ndarray:
        return spread_over(len(self), 256)

    def _scaled(self, probes: np.ndarray) -> np.ndarray:
        return unit(probes) if self.metric == "cosine" else probes
