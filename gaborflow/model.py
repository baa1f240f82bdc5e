"""A trained recogniser."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from gaborflow.errors import DamageError, InputError
from gaborflow.faces.decoding import OpenPicture, Picture, about_image, as_pictures
from gaborflow.faces.detection import Box, Detection
from gaborflow.faces.finder import NO_FACE, FaceFinder
from gaborflow.faces.framing import Eyes
from gaborflow.features import outside
from gaborflow.features.kinds import Features
from gaborflow.features.views import Frames, Views, kind_of
from gaborflow.labels import canonical
from gaborflow.maps import Chain
from gaborflow.numerics.engine import Threads, spans
from gaborflow.search.distances import unit
from gaborflow.search.gallery import Gallery, Images
from gaborflow.search.norms import CLEARLY_ODD, NOT_A_CROP, ODD, UNLIKE, Norms, attracts, both_odd, leeway, reason_for
from gaborflow.search.thresholds import Calibration, HoldOut

PROBE_BATCH = 512
NO_BOX = (-1, -1, -1, -1)
STRANGER = "a stranger"
UNDECIDED = "undecided"
HUB = 0.7  # without a cohort, a match must be nearer than this share of its image's distance from the mean face


class Match(NamedTuple):
    label: str
    distance: float
    image: str | None = None  # the person's nearest gallery image


class Identity(NamedTuple):
    """Who a face is, or why it has no name, and the nearest people either way, nearest first."""

    label: str | None
    matches: list[Match]
    reason: str | None = None  # "a stranger", "no face was found", or "undecided: " and why
    box: Box | None = None  # None for a crop
    picture: int = 0  # which of the pictures it is in


class Verdict(NamedTuple):
    """Whether two pictures show one person. `same` is None where the model cannot judge."""

    same: bool | None
    distance: float | None
    threshold: float | None
    reason: str | None = None  # why not


class Embedded(NamedTuple):
    """Faces as the model compares them, a row for each."""

    embeddings: np.ndarray  # (N, k) float32, of unit length where the model's distance is a cosine
    pictures: np.ndarray  # (N,) which of the pictures each is in
    boxes: np.ndarray  # (N, 4) x, y, width and height, or NO_BOX for a crop


class Sighting(NamedTuple):
    """One face in a picture, as the model takes it in."""

    frames: Frames
    box: Box | None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A way to find and describe faces, and a gallery of known people."""

    recipe: Mapping[str, Any]  # every setting, by table
    aligned: bool  # its faces are aligned by their eyes, which the finder finds or else the caller gives
    finder: FaceFinder | None
    embedding: Chain
    gallery: Gallery
    calibration: Calibration | None  # None only in some models of format 1
    norms: Norms | None  # None in format 1, and for features that are no grid
    hold_out: HoldOut | None
    provenance: Mapping[str, Any]

    @classmethod
    def load(cls, path: str | PathLike[str], name: str | None = None, *, allow: str | Iterable[str] = ()) -> "Model":
        """Open a model file, after checking its checksums. The gallery stays memory-mapped.

        `allow` names the outside feature kinds, as module:Class, that may be imported for it.
        """
        from gaborflow.model_file import load

        outside.allow(allow)
        return load(path, name or str(path)).ready()

    def ready(self) -> "Model":
        """Itself, if it can take in pictures. One with an outside feature kind cannot until that is allowed."""
        _ = self.views
        return self

    def save(self, path: str | PathLike[str]) -> None:
        from gaborflow.model_file import save

        save(self, path)

    def __repr__(self) -> str:
        return f"<Model of {len(self.labels)} people in {len(self.gallery)} images>"

    @property
    def labels(self) -> tuple[str, ...]:
        return self.gallery.labels

    @property
    def imports(self) -> list[str]:
        """The outside feature kinds that it needs. An outside method is needed only to fit."""
        tables = filter(None, [self.recipe["features"], self.recipe.get("outside")])
        return [table["kind"] for table in tables if outside.is_outside(table["kind"])]

    @cached_property
    def views(self) -> Views:
        added = self.recipe.get("outside")
        return Views.of(_as_fitted(self.recipe["features"]), self.recipe["views"], _as_fitted(added) if added else None)

    @cached_property
    def threshold(self) -> float | None:
        """The distance beyond which a probe is a stranger, for the gallery as it now is."""
        if not self.calibration or (rate := self.recipe["match"]["false_accept"]) == 1:
            return None
        fitted, enrolled = np.split(self.gallery.people, [self.gallery.fitted])
        return self.calibration.gallery_threshold(rate, fitted, enrolled, relative=bool(self.gallery.cohort))

    @cached_property
    def pair_threshold(self) -> float | None:
        if not self.calibration or (rate := self.recipe["match"]["false_accept"]) == 1:
            return None
        return self.calibration.pair_threshold(rate)

    def identify(
        self, images: Picture | Iterable[Picture], top: int = 5, eyes: Sequence[Eyes] | None = None
    ) -> list[Identity]:
        """Name each face in one picture or many. Every picture gives at least one answer, and a crop exactly one."""
        pictures, engine = self._with_eyes(as_pictures(images), eyes), Threads()
        batches = [pictures[span] for span in probe_batches(len(pictures), engine.slots)]
        return [each for found in engine.map(partial(self._identify_batch, top), batches) for each in found]

    def _identify_batch(self, top: int, pictures: list[tuple[int, Picture, Eyes | None]]) -> list[Identity]:
        answers = self.identify_seen([self._look_at(*each) for each in pictures], top)
        return [
            each._replace(picture=number)
            for (number, _, _), found in zip(pictures, answers, strict=True)
            for each in found
        ]

    def embed(self, images: Picture | Iterable[Picture], eyes: Sequence[Eyes] | None = None) -> Embedded:
        """A row for each face in one picture or many. A photograph with no face has none."""
        pictures, engine = self._with_eyes(as_pictures(images), eyes), Threads()
        batches = [pictures[span] for span in probe_batches(len(pictures), engine.slots)] or [[]]
        return Embedded(*map(np.concatenate, zip(*engine.map(self._embed_batch, batches), strict=True)))

    def _embed_batch(self, pictures: list[tuple[int, Picture, Eyes | None]]) -> Embedded:
        return self.embed_seen({each[0]: self._look_at(*each) for each in pictures})

    def embed_seen(self, pictures: Mapping[int, Sequence[Sighting]]) -> Embedded:
        """The rows for the faces of these numbered pictures."""
        faces = [face for seen in pictures.values() for face in seen]
        rows = self.embedding(self.features_of(faces)) if faces else np.empty((0, self.gallery.rows.width))
        return Embedded(
            (unit(rows) if self.gallery.metric == "cosine" else rows).astype(np.float32),
            np.array([number for number, seen in pictures.items() for _ in seen], np.int64),
            np.array([face.box or NO_BOX for face in faces], np.int64).reshape(-1, 4),
        )

    def verify(self, first: Picture, second: Picture, eyes: Sequence[Eyes] | None = None) -> Verdict:
        """Decide whether two pictures' most prominent faces are one person, who need not be in the gallery."""
        return self.verify_seen(*(self._look_at(*each) for each in self._with_eyes([first, second], eyes)))

    def _with_eyes(
        self, pictures: list[Picture], eyes: Sequence[Eyes] | None
    ) -> list[tuple[int, Picture, Eyes | None]]:
        if eyes is not None and not self.aligned:
            raise InputError("this model takes each image as a crop, so eye centres would have no effect")
        if eyes is not None and len(eyes) != len(pictures):
            raise InputError(f"give eye centres once for each image, not {len(eyes)} times for {len(pictures)}")
        return [(n, picture, None if eyes is None else Eyes(*eyes[n])) for n, picture in enumerate(pictures)]

    def _look_at(self, number: int, picture: Picture, eyes: Eyes | None) -> list[Sighting]:
        with about_image(number):
            return self.look(OpenPicture(picture), eyes)

    def look(self, picture: OpenPicture, eyes: Eyes | None = None) -> list[Sighting]:
        """A picture's faces, the most prominent first. Given eyes take the place of the finder."""
        if not self.aligned:
            return [Sighting(frames, None) for frames in self.views.read(picture, [None])]
        if eyes:
            centres = [eyes]
        elif self.finder:
            centres = [face.eyes for face in self.finder.find(picture)]
        else:
            raise InputError("this model was trained on faces aligned by their eyes: give eye centres for each image")
        faces = zip(self.views.read(picture, centres), centres, strict=True)
        return [Sighting(frames, Detection.at(each).box(picture.size)) for frames, each in faces]

    def features_of(self, faces: Sequence[Sighting]) -> np.ndarray:
        return self.views.extract([face.frames for face in faces])

    def identify_seen(self, pictures: Sequence[Sequence[Sighting]], top: int = 5) -> list[list[Identity]]:
        """The answers for each picture's faces, or the one that says it has none."""
        found = iter(self.search(self.features_of([face for faces in pictures for face in faces]), top))
        return [
            [next(found)._replace(box=face.box) for face in faces] or [Identity(None, [], NO_FACE)]
            for faces in pictures
        ]

    def search(self, features: np.ndarray, top: int = 5) -> list[Identity]:
        """Name the faces with these (N, width) features."""
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        if not len(features):
            return []
        gallery, identities = self.gallery, []
        found = gallery.search(self.embedding.views(features), top)
        departures = self.norms.departures(features) if self.norms else np.zeros((len(features), 1))
        for rows, distances, departure in zip(found.rows.tolist(), found.distances.tolist(), departures, strict=True):
            matches = [
                Match(gallery.labels[gallery.people[row]], distance, gallery.images.name(row))
                for row, distance in zip(rows, distances, strict=True)
            ]
            reason = self._why_no_name(rows[0], distances[0], departure)
            identities.append(Identity(None if reason else matches[0].label, matches, reason))
        return identities

    def _why_no_name(self, row: int, distance: float, departure: np.ndarray) -> str | None:
        if self.threshold is None:
            return None
        near = distance <= self.threshold and not self._is_a_hub(row, distance)
        if not self.norms:
            return None if near else STRANGER
        oddness = float(departure.max())
        if near and not attracts(self.gallery.images.oddness[row], oddness) and not self.norms.is_no_face(departure):
            return None
        return f"{UNDECIDED}: {self._reason_for(departure)}" if near or oddness >= ODD else STRANGER

    def _reason_for(self, departure: np.ndarray) -> str:
        reason = reason_for(departure)
        return reason + NOT_A_CROP if reason == UNLIKE and not self.aligned else reason

    def _is_a_hub(self, row: int, distance: float) -> bool:
        """A fit can put someone beside the mean face, which is where it also puts the faces that it does not know."""
        if self.gallery.metric == "cosine" or not self.norms or len(self.labels) < 3:
            return False
        return distance > HUB * self.gallery.distance_from_mean(row)

    def verify_seen(self, first: Sequence[Sighting], second: Sequence[Sighting]) -> Verdict:
        threshold = self.pair_threshold
        if not (first and second):
            return Verdict(None, None, threshold, f"{NO_FACE} in the {'second' if first else 'first'} picture")
        features = self.features_of([first[0], second[0]])
        embedded = self.embedding.views(features)
        distance = float(self.gallery.between(embedded[:, :1], embedded[:, 1:])[0])
        if threshold is None:
            return Verdict(None, distance, None, "this model has no threshold")
        if self.norms:
            departures = self.norms.departures(features)
            oddness = departures.max(axis=1)
            if distance <= threshold:
                doubt = both_odd(*oddness) or distance > threshold * leeway(*departures)
            else:
                doubt = oddness.max() >= ODD
            if doubt or any(map(self.norms.is_no_face, departures)):
                which = ("first", "second")[oddness.argmax()]
                return Verdict(
                    None, distance, threshold, f"the {which} picture: {self._reason_for(departures[oddness.argmax()])}"
                )
        return Verdict(distance <= threshold, distance, threshold)

    def objections(self, features: np.ndarray) -> list[str | None]:
        """For each face, why it would draw others of its kind to its name if it were enrolled."""
        if not self.norms:
            return [None] * len(features)
        return [
            self._reason_for(each) if each.max() >= CLEARLY_ODD else None for each in self.norms.departures(features)
        ]

    def enrolling(
        self, features: np.ndarray, labels: Sequence[str], keys: Sequence[str], names: Sequence[str]
    ) -> "Model":
        """A copy whose gallery also holds these faces. Nothing is refitted."""
        images = Images.of(keys, names, self.norms.oddness(features) if self.norms else None)
        return replace(self, gallery=self.gallery.adding(self.embedding(features), labels, images))

    def without(self, labels: Iterable[str]) -> "Model":
        """A copy whose gallery lacks these people."""
        gone = {canonical(label) for label in labels}
        stays = np.array([canonical(label) not in gone for label in self.labels], bool)
        return replace(self, gallery=self.gallery.keeping(np.flatnonzero(stays[self.gallery.people])))

    def without_images(self, keys: Iterable[str]) -> "Model":
        """A copy whose gallery lacks these images, and anyone who has no other."""
        stays = ~np.isin(self.gallery.images.keys, np.array(list(keys), "S"))
        return replace(self, gallery=self.gallery.keeping(np.flatnonzero(stays)))


def _as_fitted(table: Mapping[str, Any]) -> Features:
    """The feature kind with these settings, if it still gives what it gave the gallery."""
    try:
        kind = kind_of(table)
        if isinstance(kind, outside.Outside) and not kind.fingerprint.responds_as(
            outside.Fingerprint(**table[outside.FINGERPRINT])
        ):
            raise InputError(f"{kind.kind} gives other values than it was trained with: restore it, or train again")
    except InputError as error:  # which is no fault of any picture
        raise DamageError(f"the model's features cannot be computed: {error}") from None
    return kind


def probe_batches(count: int, slots: int) -> list[slice]:
    """Spans that keep every slot busy, and are large enough to share a pass over the gallery."""
    return spans(count, min(PROBE_BATCH, max(16, count // slots + 1)))
