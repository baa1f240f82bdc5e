"""A data set's images with their content keys and labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from gaborflow.errors import InputError
from gaborflow.faces.decoding import BLANK
from gaborflow.faces.framing import Eyes
from gaborflow.labels import canonical
from gaborflow.numerics.engine import Engine
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.entries import Entry, Skipped, Unusable
from gaborflow_storage.sources.hashing import Header, headers_of
from gaborflow_storage.sources.label_rules import NO_RULE, label_by_path
from gaborflow_storage.sources.listing import Listing, Source

Labels = Literal["required", "optional"]


class Face(NamedTuple):
    entry: Entry
    key: str  # of its bytes and its alignment
    size: tuple[int, int]

    @property
    def label(self) -> str:
        """Without one, an image stands for itself."""
        return self.entry.path if self.entry.label is None else self.entry.label

    @property
    def person(self) -> str:
        return canonical(self.label)


@dataclass(frozen=True)
class Catalog:
    faces: list[Face]
    skipped: list[Skipped]
    rule: str  # where the labels came from
    hashed: int = 0  # the files that had to be read
    left_out: int = 0  # the images of forgotten people

    @property
    def labelled(self) -> bool:
        return self.faces[0].entry.label is not None

    @property
    def aligned(self) -> bool:
        return self.faces[0].entry.eyes is not None

    @property
    def labels(self) -> list[str]:
        return [face.label for face in self.faces]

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
    # A store keeps only the words of a blank image's reason.
    unreadable = [each for each in skipped if not isinstance(each, Unusable) and not each.reason.startswith(BLANK)]
    if skipped and (strict or not usable):
        others = f" (and {len(skipped) - 1} more)" * (len(skipped) > 1)
        raise InputError(f"{skipped[0].path}: {skipped[0].reason}{others}")
    if not usable:
        raise InputError("no images were found: gaborflow reads PGM, PNG, JPEG, BMP, TIFF, GIF and WebP")
    if len(unreadable) > tolerance * (total := usable + len(skipped)):
        raise InputError(
            f"{len(unreadable)} of {total} images are unreadable, more than a tenth: is the storage sound? "
            f"The first is {unreadable[0].path}: {unreadable[0].reason}"
        )


def image_key(content: str, eyes: Eyes | None) -> str:
    return key_of(content, eyes) if eyes else content


def build_catalog(
    source: Source, listing: Listing, engine: Engine, labels: Labels = "required", memo: str | None = None
) -> Catalog:
    """Hash the files that the `memo` file does not know, and label the images."""
    headers, hashed = headers_of(listing.entries, engine, memo)
    faces, skipped = [], []
    for entry, header in zip(listing.entries, headers, strict=True):
        if header.height:
            _check_eyes(source, entry, header)
            faces.append(Face(entry, image_key(header.digest, entry.eyes), header[1:]))
        elif entry.claims_to_be_an_image:
            skipped.append(Skipped(entry.path, header.digest))
    rule = listing.rule
    if rule is None and faces:
        rule, found = label_by_path(
            [face.entry.path.removeprefix(listing.prefix) for face in faces], source.label_pattern
        )
        if found:
            pairs = list(zip(faces, found, strict=True))
            faces = [Face(face.entry._replace(label=label), face.key, face.size) for face, label in pairs if label]
            skipped += [
                Unusable(face.entry.path, f"nobody's image: labels come from {rule}")
                for face, label in pairs
                if not label
            ]
    if faces and faces[0].entry.label is None:
        if labels == "required":
            raise InputError(f"{source.location}: {'it has no column or array of labels' if listing.rule else NO_RULE}")
        rule = "none: each image stands for itself"
    return Catalog(faces, skipped, rule or "none", hashed)


def _check_eyes(source: Source, entry: Entry, header: Header) -> None:
    try:
        if entry.eyes:
            entry.eyes.check(header[1:])
    except InputError as error:
        raise InputError(f"{source.location}{f' line {entry.line}' * bool(entry.line)}: {error}") from None
