"""A trained recogniser, and its file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaborflow.archive import pack_chain, read_archive, unpack_chain, write_archive
from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import Eyes, check_content, frame, read_frame
from gaborflow.features.kinds import FEATURES, Features
from gaborflow.labels import canonical, number_people
from gaborflow.maps import Chain
from gaborflow.numerics.engine import Threads, spans
from gaborflow.rows import Rows
from gaborflow.search.distances import exact
from gaborflow.search.matching import Matching
from gaborflow.search.neighbours import nearest_people
from gaborflow.search.thresholds import (
    Calibration,
    HoldOut,
    pack_calibration,
    pack_hold_out,
    unpack_calibration,
    unpack_hold_out,
)

MODEL_FORMAT = 1
PROBE_BATCH = 512

Picture = np.ndarray | str | PathLike[str]


class Match(NamedTuple):
    label: str
    distance: float


class Identity(NamedTuple):
    """Who a probe is (None for a stranger), and the nearest people either way, nearest first."""

    label: str | None
    matches: list[Match]


class Verdict(NamedTuple):
    """Whether two images show one person. Without a threshold, `same` is None."""

    same: bool | None
    distance: float
    threshold: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Features, an embedding, and a gallery of known people."""

    recipe: Mapping[str, Any]  # every setting, by table
    aligned: bool  # it was trained on faces aligned by their eyes, so probes need eyes too
    embedding: Chain
    gallery: Rows  # (G, k)
    labels: tuple[str, ...]
    people: np.ndarray  # (G,) indices into labels
    keys: np.ndarray  # (G,) each image's content key
    fitted: int  # the gallery's first rows took part in the fit; the rest were enrolled since
    calibration: Calibration | None
    spread: float  # the calibration's unit of distance
    provenance: Mapping[str, Any]
    hold_out: HoldOut | None = None

    @classmethod
    def load(cls, path: str | PathLike[str], name: str | None = None) -> "Model":
        """Open a model file, after checking its checksums. The gallery stays memory-mapped."""
        meta, arrays = read_archive(Path(path), name)
        if meta.get("format") != MODEL_FORMAT:
            raise InputError(
                f"{name or path} has model format {meta.get('format')}, "
                f"and this gaborflow reads format {MODEL_FORMAT}: upgrade gaborflow"
            )
        return cls(
            **{key: meta[key] for key in ("recipe", "aligned", "fitted", "spread", "provenance")},
            labels=tuple(meta["labels"]),
            embedding=unpack_chain(arrays),
            gallery=Rows.of(arrays["gallery"]),
            people=arrays["people"],
            keys=arrays["keys"],
            calibration=unpack_calibration(arrays),
            hold_out=unpack_hold_out(arrays),
        )

    def save(self, path: str | PathLike[str]) -> None:
        names = ("recipe", "aligned", "fitted", "spread", "provenance", "labels")
        arrays = (
            pack_chain(self.embedding) | pack_calibration(self.calibration) | {"people": self.people, "keys": self.keys}
        )
        meta = {"format": MODEL_FORMAT} | {name: getattr(self, name) for name in names}
        write_archive(Path(path), meta, {**arrays, **pack_hold_out(self.hold_out), "gallery": self.gallery})

    def __repr__(self) -> str:
        return f"<Model of {len(self.labels)} people in {len(self.gallery)} images>"

    @cached_property
    def features(self) -> Features:
        return FEATURES[self.recipe["features"]["kind"]].parse(self.recipe["features"])

    @cached_property
    def matching(self) -> Matching:
        return Matching.of(self.recipe)

    @cached_property
    def threshold(self) -> float | None:
        """The distance beyond which a probe is a stranger, for the gallery as it now is."""
        if not self.calibration or (rate := self.recipe["match"]["false_accept"]) == 1:
            return None
        return self.spread * self.calibration.gallery_threshold(rate, self.fitted, len(self.gallery) - self.fitted)

    @cached_property
    def pair_threshold(self) -> float | None:
        if not self.calibration or (rate := self.recipe["match"]["false_accept"]) == 1:
            return None
        return self.spread * self.calibration.pair_threshold(rate)

    def identify(
        self, images: Picture | Iterable[Picture], top: int = 5, eyes: Sequence[Eyes] | None = None
    ) -> list[Identity]:
        """Name each of some grey (h, w) arrays or image files, or a single one."""
        frames, engine = self.frames(images, eyes), Threads()
        batches = [frames[span] for span in probe_batches(len(frames), engine.slots)]
        return [each for found in engine.map(partial(self.identify_frames, top=top), batches) for each in found]

    def verify(self, first: Picture, second: Picture, eyes: Sequence[Eyes] | None = None) -> Verdict:
        """Decide whether two images show the same person, who need not be in the gallery."""
        return self.verify_frames(self.frames([first, second], eyes))

    def frames(self, images: Picture | Iterable[Picture], eyes: Sequence[Eyes] | None = None) -> np.ndarray:
        """(N, h, w) frames, made as the training images' were."""
        single = isinstance(images, str | PathLike) or (isinstance(images, np.ndarray) and images.ndim == 2)
        pictures: list[Any] = [images] if single else list(images)  # type: ignore[arg-type]
        if self.aligned and (eyes is None or len(eyes) != len(pictures)):
            raise InputError("this model was trained on faces aligned by their eyes: give eye centres for each image")
        framing = self.features.framing
        frames = np.empty((len(pictures), *framing[:2]), np.float32)
        for n, picture in enumerate(pictures):
            centres = Eyes(*eyes[n]) if self.aligned and eyes is not None else None
            try:
                if isinstance(picture, str | PathLike):
                    frames[n] = check_content(read_frame(OpenPicture(Path(picture).read_bytes()), framing, centres))
                elif np.ndim(picture) == 2 and np.shape(picture)[1] <= 4:
                    raise InputError("this looks like colour: convert it to grey, or pass the file's path")
                else:
                    frames[n] = check_content(frame(np.asarray(picture), framing, centres))
            except InputError as error:
                raise InputError(f"image {n}: {error}") from None
        return frames

    def embed(self, frames: np.ndarray) -> np.ndarray:
        """(views, N, k) embeddings. The first view is the image as it is."""
        return self.matching.embed(self.embedding, self.features.extract(frames))

    def identify_frames(self, frames: np.ndarray, top: int = 5) -> list[Identity]:
        return self.search(self.embed(frames), top)

    def verify_frames(self, frames: np.ndarray) -> Verdict:
        embedded = self.embed(frames)
        distance = float(self.matching.between(embedded[:, 0], embedded[:, 1]))
        threshold = self.pair_threshold
        return Verdict(None if threshold is None else distance <= threshold, distance, threshold)

    def search(self, probes: np.ndarray, top: int = 5) -> list[Identity]:
        """Match (views, N, k) embeddings against the gallery."""
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        metric, identities = self.matching.metric, []
        index = nearest_people(probes, self.gallery, self.people, metric, min(top, len(self.labels))).index
        distances = np.array([exact(probes, self.gallery.take(column), metric).min(axis=0) for column in index.T]).T
        for people, row in zip(self.people[index].tolist(), distances.tolist(), strict=True):
            matches = [
                Match(self.labels[person], distance) for distance, person in sorted(zip(row, people, strict=True))
            ]
            known = self.threshold is None or matches[0].distance <= self.threshold
            identities.append(Identity(matches[0].label if known else None, matches))
        return identities

    def enrolling(self, labels: Sequence[str], keys: Sequence[str], frames: np.ndarray) -> "Model":
        """A copy whose gallery also holds these images. Nothing is refitted."""
        names, people = number_people([*self.labels, *labels])
        return replace(
            self,
            gallery=self.gallery + Rows.of(self.embed(frames)[0]),
            labels=names,
            people=np.concatenate([people[self.people], people[len(self.labels) :]]),
            keys=np.concatenate([self.keys, np.array(keys, "S")]),
        )

    def without(self, labels: Iterable[str]) -> "Model":
        """A copy whose gallery lacks these people."""
        gone = {canonical(label) for label in labels}
        stays = np.array([canonical(label) not in gone for label in self.labels], bool)
        return self._keeping(np.flatnonzero(stays[self.people]))

    def without_images(self, keys: Iterable[str]) -> "Model":
        """A copy whose gallery lacks these images, and anyone who has no other."""
        return self._keeping(np.flatnonzero(~np.isin(self.keys, np.array(list(keys), "S"))))

    def _keeping(self, kept: np.ndarray) -> "Model":
        stays = np.bincount(self.people[kept], minlength=len(self.labels)) > 0
        return replace(
            self,
            gallery=self.gallery.select(kept),
            labels=tuple(label for label, stay in zip(self.labels, stays, strict=True) if stay),
            people=(np.cumsum(stays) - 1)[self.people[kept]],
            keys=self.keys[kept],
            fitted=int(np.sum(kept < self.fitted)),
        )


def probe_batches(count: int, slots: int) -> list[slice]:
    """Spans that keep every slot busy, and are large enough to share a pass over the gallery."""
    return spans(count, min(PROBE_BATCH, max(16, count // slots + 1)))
