"""Several views of one face, whose features are stored side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import Eyes, check_content, read_frames
from gaborflow.features.kinds import FEATURES, Features, Gabor
from gaborflow.features.outside import Outside, is_outside
from gaborflow.synthetic import synthetic_face

Frames = tuple[np.ndarray, ...]
"""One face's frame for each view."""


class OutsideKind(Outside):
    """A feature kind from outside, whose every answer is checked before it can be stored."""

    _base, _key = Features, "kind"

    def extract(self: Any, frames: np.ndarray, *stacks: np.ndarray | None) -> np.ndarray:
        values = np.ascontiguousarray(super().extract(frames, *stacks), np.float32)  # type: ignore[misc]
        if values.shape != (wanted := (len(frames), self.width)):
            raise InputError(f"{self.kind} must give an array of shape {wanted}, and gave {values.shape}")
        if not np.isfinite(values).all():
            raise InputError(f"{self.kind} gave NaN or infinite values")
        return values

    def trial(self: Any) -> np.ndarray:
        if self.size is None:
            return np.empty(0)
        views = Views((self,))
        pictures = [OpenPicture((synthetic_face(n, 0)[..., None] * [1, 0.8, 0.7]).astype(np.uint8)) for n in (1, 2)]
        return views.extract([views.read(picture, [None])[0] for picture in pictures])


def kind_of(table: Mapping[str, Any]) -> Features:
    """From its settings in a model's recipe."""
    name = table["kind"]
    return (OutsideKind.named(name) if is_outside(name) else FEATURES[name]).parse(table)  # type: ignore[return-value]


@dataclass(frozen=True)
class Views:
    """The first is the recipe's own `features`, whose stacks are the ones stored."""

    kinds: tuple[Features, ...]
    outside: Features | None = None  # a view of another kind, stored last, which takes no part in the others' fit

    @classmethod
    def of(cls, main: Features, others: Iterable[Mapping[str, Any]] = (), outside: Features | None = None) -> "Views":
        """Each of the `others` is the settings in which it differs from the main one."""
        return cls((main, *(main.parse(main.model_dump() | dict(changes)) for changes in others)), outside)

    @property
    def main(self) -> Features:
        return self.kinds[0]

    @property
    def every(self) -> tuple[Features, ...]:
        return (*self.kinds, self.outside) if self.outside else self.kinds

    @property
    def bounds(self) -> np.ndarray:
        """The column at which each of `kinds` starts, and then where the last ends."""
        return np.cumsum([0, *(kind.width for kind in self.kinds)])

    @property
    def width(self) -> int:
        return sum(kind.width for kind in self.every)

    @property
    def settings(self) -> list[dict[str, Any]]:
        return [kind.model_dump() for kind in self.every]

    def mirror(self) -> np.ndarray:
        """The permutation that takes a face's features to its mirror image's."""
        return np.concatenate([start + kind.mirror() for start, kind in zip(self.bounds, self.kinds, strict=False)])

    def read(self, picture: OpenPicture, eyes: Sequence[Eyes | None]) -> list[Frames]:
        """The frames of the faces with these eyes, where None is the whole picture. A blank face is refused."""
        faces = read_frames(picture, [kind.framing for kind in self.kinds], eyes, self.main.colour)
        if self.outside:
            added = read_frames(picture, [self.outside.framing], eyes, self.outside.colour)
            faces = [frames + more for frames, more in zip(faces, added, strict=True)]
        for frames in faces:
            check_content(frames[0])
        return faces

    def extract(self, faces: Sequence[Frames], stacks: np.ndarray | None = None) -> np.ndarray:
        """(N, width) float32. Also writes the main view's magnitudes into `stacks`, if given."""
        parts = []
        for n, kind in enumerate(self.every if faces else ()):
            frames = np.stack([frames[n] for frames in faces])
            parts.append(kind.extract(frames, stacks) if n == 0 and isinstance(kind, Gabor) else kind.extract(frames))
        return parts[0] if len(parts) == 1 else np.hstack(parts or [np.empty((0, self.width), np.float32)])
