"""Feature kinds and methods as a user would write them."""

from pathlib import Path
from typing import Literal

import numpy as np

from gaborflow.features.filters import blur
from gaborflow.features.kinds import Size, Vector
from gaborflow.maps import Linear
from gaborflow.methods import Method


class Colours(Vector):
    """Each colour's share of a face, times the gain in a file that stands for a network's weights."""

    size: Size = (16, 16)
    weights: str = ""

    colour = True
    length = 3

    def extract(self, frames):
        sums = frames.sum(axis=(1, 2))
        return sums / sums.sum(axis=1, keepdims=True) * float(Path(self.weights).read_text() if self.weights else 1)


class Thumbnail(Vector):
    size: Size = (24, 24)

    length = 576

    def extract(self, frames):
        return self.prepare(frames - blur(frames, 2)).reshape(len(frames), -1)


class TooShort(Thumbnail):
    length = 577


class NotANumber(Thumbnail):
    def extract(self, frames):
        return super().extract(frames) * np.nan


class ClassMeans(Method):
    """It reads labels without saying so, and fits in float64."""

    method: Literal["means"] = "means"

    def fit(self, rows, people):
        values = rows.load().astype(float)
        means = np.stack([values[people == person].mean(axis=0) for person in range(people.max() + 1)])
        return Linear(np.zeros(rows.width), np.linalg.svd(means, full_matrices=False)[2].T)


class Closure(Method):
    def fit(self, rows, people):
        return lambda values: values[:, :2]
