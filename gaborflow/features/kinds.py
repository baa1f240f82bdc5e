"""Feature vectors from frames."""

import math
from dataclasses import fields
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from gaborflow.errors import InputError
from gaborflow.faces.framing import Framing
from gaborflow.features.bank import GaborBank, Grid
from gaborflow.features.filters import blur, tan_triggs, windows, z_score
from gaborflow.numerics.engine import spans
from gaborflow.numerics.simd import compiled, mean_of, scratch, separable
from gaborflow.settings import Settings

MAX_WIDTH = 2**18  # values in one feature vector
CACHE_BYTES = 2**20  # stacks are pooled in groups of about this size, while they are still in cache
SHARPENING_SD = 1.5  # in cells

Side = Annotated[int, Field(ge=4, le=1024)]
Size = Annotated[tuple[Side, Side], BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size)]


class Features(Settings):
    """How a frame becomes a vector. `size` is the frame's height and width."""

    kind: str
    size: Size | None
    eye_level: float = Field(default=0.33, ge=0, le=1)
    eye_span: float = Field(default=0.42, ge=0.05, le=1)

    symmetric: ClassVar[bool] = True  # mirroring an image permutes its features exactly
    colour: ClassVar[bool] = False  # `extract` takes (N, h, w, 3) uint8 RGB frames in place of grey ones

    @property
    def framing(self) -> Framing:
        if self.size is None:
            raise InputError("features.size is not set")
        return Framing(*self.size, self.eye_level, self.eye_span)

    @property
    def shape(self) -> tuple[int, ...]:
        """The feature vector as a grid, whose last two axes are y and x."""
        return self.framing[:2]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def has_grid(self) -> bool:
        """Without one, features cannot be mirrored, registered or compared with the mean face's."""
        return self.size is None or len(self.shape) > 1

    @model_validator(mode="after")
    def _is_not_too_wide(self) -> Self:
        if self.size and not 1 <= self.width <= MAX_WIDTH:
            raise ValueError(f"these settings give {self.width:,} values an image, and the range is 1 to {MAX_WIDTH:,}")
        return self

    def prepare(self, frames: np.ndarray) -> np.ndarray:
        """The (N, h, w) float32 frames as the features see them."""
        return z_score(frames)

    def extract(self, frames: np.ndarray) -> np.ndarray:
        """(N, h, w) float32 frames to (N, width) float32."""
        return self.prepare(frames).reshape(len(frames), self.width)

    def mirror(self) -> np.ndarray:
        """The permutation that takes an image's features to its mirror image's."""
        return np.arange(self.width).reshape(self.shape)[..., ::-1].ravel()


class Vector(Features):
    """The base for a kind whose values have no places in the frame, such as a neural network's."""

    length: ClassVar[int] = 0  # how many values `extract` gives for a face

    symmetric = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)


class Grey(Features):
    """Z-scored grey values."""

    kind: Literal["grey"] = "grey"
    size: Size = (64, 64)


class Pixels(Features):
    """Grey values scaled to unit length, as in the published baselines. Unless set, the size is the first image's."""

    kind: Literal["pixels"] = "pixels"
    size: Size | None = None

    def prepare(self, frames: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(frames.reshape(len(frames), self.width), axis=1)
        return frames / np.where(lengths > 0, lengths, 1)[:, None, None]


class Gabor(Features):
    """Gaussian-pooled Gabor magnitudes."""

    size: Size
    lighting: Literal["none", "tan-triggs"] = "none"
    inner_sd: float = Field(default=1.0, ge=0, le=32)  # of Tan-Triggs' difference of Gaussians
    outer_sd: float = Field(default=2.0, ge=0.5, le=64)
    scales: int = GaborBank.scales
    orientations: int = GaborBank.orientations
    sigma: float = GaborBank.sigma
    k_max: float = GaborBank.k_max
    spacing: float = GaborBank.spacing
    boundary: Literal["zero", "reflect"] = GaborBank.boundary
    stride: int = Field(default=8, ge=1)
    pooling_sd: float = Field(default=1.0, ge=0.5, le=64)

    @model_validator(mode="after")
    def _passes_a_band(self) -> Self:
        if self.inner_sd >= self.outer_sd:
            raise ValueError(f"inner_sd must be below outer_sd, which is {self.outer_sd}")
        return self

    @property
    def bank(self) -> GaborBank:
        return GaborBank(**{field.name: getattr(self, field.name) for field in fields(GaborBank)})

    @property
    def stack_settings(self) -> dict[str, Any]:
        """The settings that the stacks depend on."""
        return self.model_dump(exclude={"kind", "stride", "pooling_sd", "floor", "sharpen"})

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.bank), *(len(self.centres(length)) for length in self.size)

    def centres(self, length: int) -> tuple[float, ...]:
        """Where the pooling windows lie along an axis."""
        raise NotImplementedError

    def window(self, length: int) -> np.ndarray:
        """The pooling weights along an axis, (cells, length)."""
        raise NotImplementedError

    def pool(self, stacks: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(n, kernels, h, w) magnitudes to (n · kernels, p, q), by the windows (p, h) and (w, q)."""
        raise NotImplementedError

    def prepare(self, frames: np.ndarray) -> np.ndarray:
        return z_score(tan_triggs(frames, self.inner_sd, self.outer_sd) if self.lighting == "tan-triggs" else frames)

    def extract(self, frames: np.ndarray, stacks: np.ndarray | None = None) -> np.ndarray:
        """Also writes the magnitudes into `stacks`, if given. The features are the same to the last bit."""
        bank, grid, rows, columns = _plan(self, whole=stacks is not None)
        shape = (len(bank), len(grid[0]), len(grid[1]))
        group = max(1, min(len(frames), CACHE_BYTES // (4 * math.prod(shape))))
        buffer = scratch(group, math.prod(shape)).reshape(group, *shape)
        out = np.empty((len(frames), len(bank) * len(rows) * columns.shape[1]), np.float32)
        for batch in spans(len(frames), 16):
            images = self.prepare(frames[batch])
            for some in spans(len(images), group):
                target = buffer[: some.stop - some.start] if stacks is None else stacks[batch][some]
                bank.magnitudes(images[some], grid=grid, out=target)
                out[batch][some] = self.pool(target, rows, columns).reshape(len(target), -1)
        return out

    def mirror(self) -> np.ndarray:
        cells = super().mirror().reshape(self.scales, self.orientations, -1)
        return cells[:, -np.arange(self.orientations)].ravel()


@lru_cache(maxsize=8)
def _plan(features: Gabor, whole: bool) -> tuple[GaborBank, Grid, np.ndarray, np.ndarray]:
    """The bank, the rows and columns to compute (all, or those that a window reads), and the windows over them."""
    rows, columns = (features.window(length) for length in features.size)
    y, x = (np.flatnonzero(weights.any(axis=0) | whole) for weights in (rows, columns))
    return features.bank, (tuple(y.tolist()), tuple(x.tolist())), rows.take(y, axis=1), columns.T.take(x, axis=0)


class Thesis(Gabor):
    """Kırtaç's features: a 5 × 5 Gaussian at every 8th pixel, and each channel z-scored."""

    kind: Literal["thesis"] = "thesis"
    size: Size = (128, 128)

    symmetric = False

    def centres(self, length: int) -> tuple[float, ...]:
        return tuple(range(self.stride // 2, length, self.stride))

    def window(self, length: int) -> np.ndarray:
        return windows(length, self.centres(length), self.pooling_sd, 2 * self.pooling_sd)

    def pool(self, stacks: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return z_score(separable(rows, stacks.reshape(-1, *stacks.shape[2:]), columns))


class Robust(Gabor):
    """Features that resist lighting: each pixel's magnitudes are scaled by their root mean square."""

    kind: Literal["robust"] = "robust"
    size: Size = (80, 80)
    lighting: Literal["none", "tan-triggs"] = "tan-triggs"
    sigma: float = math.pi
    boundary: Literal["zero", "reflect"] = "reflect"
    stride: int = Field(default=5, ge=1)
    pooling_sd: float = Field(default=2.5, ge=0.5, le=64)
    floor: float = Field(default=1e-3, ge=0)
    sharpen: float = Field(default=0.0, ge=0, le=1)  # the share of the cells' own blur that is taken from them

    def centres(self, length: int) -> tuple[float, ...]:
        cells = length // self.stride
        return tuple((length - 1) / 2 + self.stride * (i - (cells - 1) / 2) for i in range(cells))

    def window(self, length: int) -> np.ndarray:
        return windows(length, self.centres(length), self.pooling_sd, max(4 * self.pooling_sd, self.stride / 2))

    def pool(self, stacks: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        jets = _unit_jets(stacks.reshape(*stacks.shape[:2], -1), self.floor)
        cells = np.sqrt(separable(rows, jets.reshape(-1, *stacks.shape[2:]), columns))
        return cells - self.sharpen * blur(cells, SHARPENING_SD) if self.sharpen else cells


@compiled
def _unit_jets(jets: np.ndarray, floor: float) -> np.ndarray:
    """Divide each pixel's magnitudes by their root mean square, plus `floor` times its mean over the image."""
    count, kernels, pixels = jets.shape
    out, level = np.empty(jets.shape, np.float32), np.empty(pixels, np.float32)
    for n in range(count):
        level[:] = 0
        for k in range(kernels):
            for p in range(pixels):
                level[p] += jets[n, k, p] ** 2
        for p in range(pixels):
            level[p] = np.sqrt(level[p] / np.float32(kernels))
        least = np.float32(floor * mean_of(level) + 1e-30)
        for p in range(pixels):
            level[p] = np.float32(1) / (level[p] + least)
        for k in range(kernels):
            for p in range(pixels):
                out[n, k, p] = jets[n, k, p] * level[p]
    return out


FEATURES: dict[str, type[Features]] = {
    kind.model_fields["kind"].default: kind for kind in (Thesis, Robust, Grey, Pixels)
}
