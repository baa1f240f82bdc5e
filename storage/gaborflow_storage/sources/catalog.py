"""A data set's images with their content keys and labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import BLANK
from gaborflow.faces.formats import FORMAT_NAMES
from gaborflow.faces.framing import Eyes
from gaborflow.labels import canonical, number_people
from gaborflow.numerics.engine import Engine
from gaborflow_storage.keys import digest, key_of
from gaborflow_storage.sources.entries import Entry, Skipped, Unusable
from gaborflow_storage.sources.hashing import Header, NoImageHeader, headers_of
from gaborflow_storage.sources.label_rules import NO_RULE, label_by_path
from gaborflow_storage.sources.listing import Listing, Source

Labels = Literal["required", "optional"]


class Face(NamedTuple):
    entry: Entry
    key: str  # of its bytes, and of its given eyes or its number among the faces found
    size: tuple[int, int]

    @property
    def label(self) -> str:
        """Without one, an image stands for itself."""
        return self.entry.path if self.entry.label is None else self.entry.label

    @property
    def person(self) -> str:
        return canonical(self.label)

    def as_listed(self, data: bytes) -> bytes:
        """Pass the image's bytes through, if they are still those that its key was made of."""
        content, entry = digest(data), self.entry
        if self.key != (image_key(content, entry.eyes) if entry.face is None else face_key(content, entry.face)):
            raise InputError("it changed after it was listed")
        return data


@dataclass(frozen=True)
class Catalog:
    faces: list[Face]
    skipped: list[Skipped]
    rule: str  # where the labels came from
    hashed: int = 0  # the files that had to be read
    left_out: int = 0  # the images of forgotten people
    alignment: str = ""  # names the finder that gave its faces their eyes, if one did

    @property
    def labelled(self) -> bool:
        return self.faces[0].entry.label is not None

    @property
    def aligned(self) -> bool:
        return self.faces[0].entry.eyes is not None

    @property
    def labels(self) -> list[str]:
        return [face.label for face in self.faces]

    @property
    def images_per_person(self) -> dict[str, int]:
        if not self.labelled:
            return {}
        people, numbers = number_people(self.labels)
        return dict(zip(people, np.bincount(numbers).tolist(), strict=True))

    def without(self, people: Collection[str]) -> "Catalog":
        """Less the people with these canonical labels."""
        if not people:
            return self
        faces = [face for face in self.faces if face.person not in people]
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


def image_key(content: str, eyes: Eyes | None) -> str:
    return key_of(content, eyes) if eyes else content


def face_key(content: str, number: int) -> str:
    """Of a face that was found. It stays when the face is aligned anew, so that people can be followed by it."""
    return key_of(content, number) if number else content


def build_catalog(
    source: Source, listing: Listing, engine: Engine, labels: Labels = "required", memo: str | None = None
) -> Catalog:
    """Hash the files that the `memo` file does not know, and label the images."""
    if listing.doubt:
        raise InputError(f"{source.location}: {listing.doubt}")
    if source.only and not listing.entries:
        raise InputError(f"--only {source.only!r} matches no path in {source.location}")
    headers, hashed = headers_of(listing.entries, engine, memo)
    faces, skipped = [], []
    for entry, header in zip(listing.entries, headers, strict=True):
        if header.height:
            _check_eyes(source, entry, header)
            faces.append(Face(entry, image_key(header.digest, entry.eyes), (header.height, header.width)))
        elif entry.claims_to_be_an_image or not isinstance(header, NoImageHeader):
            skipped.append(Skipped(entry.path, header.digest))
    catalog = Catalog(faces, skipped, listing.rule or "none", hashed)
    if faces and listing.rule is None:
        catalog = _labelled_by_path(catalog, source, listing)
    if not faces or catalog.labelled:
        return catalog
    if labels == "required":
        raise InputError(f"{source.location}: {listing.rule or NO_RULE}")
    return replace(catalog, rule="none: each image stands for itself" + (f"; {listing.rule}" if listing.rule else ""))


def _labelled_by_path(catalog: Catalog, source: Source, listing: Listing) -> Catalog:
    paths = [face.entry.path.removeprefix(listing.prefix) for face in catalog.faces]
    try:
        rule, labels = label_by_path(paths, source.label_pattern, archive=catalog.faces[0].entry.member is not None)
    except InputError as error:
        raise InputError(f"{source.location}: {error}") from None
    if labels is None:
        return catalog
    faces, skipped = [], list(catalog.skipped)
    for face, label in zip(catalog.faces, labels, strict=True):
        if label:
            faces.append(face._replace(entry=face.entry._replace(label=label)))
        else:
            skipped.append(Unusable(face.entry.path, f"nobody's image: labels come from {rule}"))
    return replace(catalog, faces=faces, skipped=skipped, rule=rule)


def _check_eyes(source: Source, entry: Entry, header: Header) -> None:
    try:
        if entry.eyes:
            entry.eyes.check((header.height, header.width))
    except InputError as error:
        raise InputError(f"{source.location} line {entry.line}: {error}") from None
