"""Several views of one face, whose features are stored side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import Eyes, check_content, read_frames
from gaborflow.features.kinds import Features, Gabor

Frames = tuple[np.ndarray, ...]
"""One face's frame for each view."""


@dataclass(frozen=True)
class Views:
    """The first is the recipe's own `features`, whose stacks are the ones stored."""

    kinds: tuple[Features, ...]

    @classmethod
    def of(cls, main: Features, others: Iterable[Mapping[str, Any]] = ()) -> "Views":
        """Each of the `others` is the settings in which it differs from the main one."""
        return cls((main, *(main.parse(main.model_dump() | dict(changes)) for changes in others)))

    @property
    def main(self) -> Features:
        return self.kinds[0]

    @property
    def bounds(self) -> np.ndarray:
        """The column at which each view starts, and then the width."""
        return np.cumsum([0, *(kind.width for kind in self.kinds)])

    @property
    def width(self) -> int:
        return int(self.bounds[-1])

    @property
    def settings(self) -> list[dict[str, Any]]:
        return [kind.model_dump() for kind in self.kinds]

    def mirror(self) -> np.ndarray:
        """The permutation that takes a face's features to its mirror image's."""
        return np.concatenate([start + kind.mirror() for start, kind in zip(self.bounds, self.kinds, strict=False)])

    def read(self, picture: OpenPicture, eyes: Sequence[Eyes | None]) -> list[Frames]:
        """The frames of the faces with these eyes, where None is the whole picture. A blank face is refused."""
        faces = read_frames(picture, [kind.framing for kind in self.kinds], eyes)
        for frames in faces:
            check_content(frames[0])
        return faces

    def extract(self, faces: Sequence[Frames], stacks: np.ndarray | None = None) -> np.ndarray:
        """(N, width) float32. Also writes the main view's magnitudes into `stacks`, if given."""
        parts = []
        for n, kind in enumerate(self.kinds if faces else ()):
            frames = np.stack([frames[n] for frames in faces])
            parts.append(kind.extract(frames, stacks) if n == 0 and isinstance(kind, Gabor) else kind.extract(frames))
        return parts[0] if len(parts) == 1 else np.hstack(parts or [np.empty((0, self.width), np.float32)])
