"""A data set's images with their content keys and labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gaborflow.errors import InputError, about
from gaborflow.faces.decoding import BLANK
from gaborflow.faces.formats import FORMAT_NAMES
from gaborflow.numerics.engine import Engine
from gaborflow_storage.coded import Coded
from gaborflow_storage.sources.entries import Skipped, Unusable
from gaborflow_storage.sources.face_table import Face, FaceTable, image_key
from gaborflow_storage.sources.hashing import headers_of
from gaborflow_storage.sources.label_rules import NO_RULE, Clue, label_by_path
from gaborflow_storage.sources.listing import Listing, Source

Labels = Literal["required", "optional"]


@dataclass(frozen=True)
class Catalog:
    faces: FaceTable
    skipped: list[Skipped]
    rule: str  # where the labels came from
    hashed: int = 0  # the files that had to be read
    left_out: int = 0  # the images of forgotten people
    alignment: str = ""  # names the finder that gave its faces their eyes, if one did

    @property
    def labelled(self) -> bool:
        return self.faces.entries.labels.values[0] is not None

    @property
    def aligned(self) -> bool:
        return self.faces[0].entry.eyes is not None

    @property
    def labels(self) -> list[str]:
        return list(self.faces.labels)

    @property
    def images_per_person(self) -> dict[str, int]:
        if not self.labelled:
            return {}
        people, numbers = self.faces.named
        return dict(zip(people, np.bincount(numbers).tolist(), strict=True))

    def without(self, people: Collection[str]) -> "Catalog":
        """Less the people with these canonical labels."""
        if not people:
            return self
        faces = self.faces.where(self.faces.people.where(lambda person: person not in people))
        return replace(self, faces=faces, left_out=len(self.faces) - len(faces))

    def checked(self, strict: bool) -> "Catalog":
        """Refuse a set that has no images, or so many unreadable ones that its storage must be at fault."""
        check_skipped(self.skipped, len(self.faces), strict)
        return self


def check_skipped(skipped: Sequence[Skipped], usable: int, strict: bool, tolerance: float = 0.1) -> None:
    """Refuse what `Catalog.checked` does. Images that are `Unusable` do not count as unreadable."""
    # A store keeps only the words of a blank image's reason.
    unreadable = [each for each in skipped if not isinstance(each, Unusable) and not each.reason.startswith(BLANK)]
    if skipped and (strict or not usable):
        others = f" (and {len(skipped) - 1} more)" if len(skipped) > 1 else ""
        raise InputError(f"{skipped[0].path}: {skipped[0].reason}{others}")
    if not usable:
        raise InputError(f"no images were found: gaborflow reads {FORMAT_NAMES}")
    if len(unreadable) > tolerance * (total := usable + len(skipped)):
        raise InputError(
            f"{len(unreadable)} of {total} images are unreadable, more than a tenth. "
            f"The first is {unreadable[0].path}: {unreadable[0].reason}"
        )


def build_catalog(
    source: Source, listing: Listing, engine: Engine, labels: Labels = "required", memo: str | None = None
) -> Catalog:
    """Hash the files that the `memo` file does not know, and label the images."""
    if listing.doubt:
        raise InputError(f"{source.location}: {listing.doubt}")
    if source.only and not listing.entries:
        raise InputError(f"--only {source.only!r} matches no path in {source.location}")
    headers, skipped, hashed = headers_of(listing.entries, listing.versions, engine, memo)
    faces = FaceTable(listing.entries, headers.digests, headers.sizes).where(headers.readable)
    catalog = Catalog(faces, skipped, listing.rule or "none", hashed)
    if faces and catalog.aligned:
        keys = np.array([_key_with_eyes(source, face) for face in faces], "S32")
        catalog = replace(catalog, faces=replace(faces, keys=keys))
    if faces and listing.rule is None:
        catalog = _labelled_by_path(catalog, source, listing.clues.select(headers.readable), listing.prefix)
    if not faces or catalog.labelled:
        return catalog
    if labels == "required":
        raise InputError(f"{source.location}: {listing.rule or NO_RULE}")
    return replace(catalog, rule="none: each image stands for itself" + (f"; {listing.rule}" if listing.rule else ""))


def _labelled_by_path(catalog: Catalog, source: Source, clues: Coded[Clue], prefix: str) -> Catalog:
    paths = (entry.path.removeprefix(prefix) for entry in catalog.faces.entries)
    with about(source.location):
        rule, labels = label_by_path(clues, paths, source.label_pattern, catalog.faces[0].entry.member is not None)
    if labels is None:
        return catalog
    faces, labelled = catalog.faces.with_labels(labels), labels.where(bool)
    strays = [Unusable(face.entry.path, f"nobody's image: labels come from {rule}") for face in faces.where(~labelled)]
    return replace(catalog, faces=faces.where(labelled), skipped=[*catalog.skipped, *strays], rule=rule)


def _key_with_eyes(source: Source, face: Face) -> str:
    try:
        if face.entry.eyes:
            face.entry.eyes.check(face.size)
    except InputError as error:
        raise InputError(f"{source.location} line {face.entry.line}: {error}") from None
    return image_key(face.key, face.entry.eyes)
