"""The Gabor bank."""

import math
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, Literal

import numpy as np

from gaborflow.errors import GaborflowError, InputError

CHUNK_BYTES = 2**27  # of magnitudes in one chunk of a lazy array

Grid = tuple[tuple[int, ...], tuple[int, ...]]
"""The rows and the columns to compute, each ascending."""

Scale = Callable[[np.ndarray, np.ndarray], None]
"""Given (N, h, w) images, writes one scale's magnitudes into their places among all the kernels'."""


@dataclass(frozen=True)
class GaborBank:
    """Gabor wavelets at several scales and orientations (Liu and Wechsler, 2002).

    For scale ν and orientation μ, with k = k_max / spacing^ν and the wave vector at angle πμ / orientations,

        ψ(z) = (k²/σ²) · exp(−k²|z|² / 2σ²) · (exp(i k·z) − exp(−σ²/2))

    Beyond its border an image is zero, or its own reflection. No kernel is cut off.

    >>> GaborBank().magnitudes(np.zeros((3, 112, 92))).shape
    (3, 40, 112, 92)
    """

    scales: int = 5
    orientations: int = 8
    sigma: float = 2 * math.pi
    k_max: float = math.pi / 2
    spacing: float = math.sqrt(2)
    boundary: Literal["zero", "reflect"] = "zero"

    def __post_init__(self) -> None:
        limits = {
            "scales": (1, 16),
            "orientations": (1, 64),
            "sigma": (0.5, 32),
            "k_max": (0.01, math.pi),
            "spacing": (1, 8),
        }
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must be from {low} to {high:g}, not {getattr(self, name)}")
        if not (isinstance(self.scales, Integral) and isinstance(self.orientations, Integral)):
            raise InputError("scales and orientations must be whole numbers")
        if self.boundary not in ("zero", "reflect"):
            raise InputError(f"boundary must be 'zero' or 'reflect', not {self.boundary!r}")
        if (widest := self.sigma / self.frequencies[-1]) > 256:
            raise InputError(
                f"the widest kernel has an sd of {widest:.0f} pixels, over the limit of 256: lower scales or spacing"
            )

    def __len__(self) -> int:
        return self.scales * self.orientations

    @property
    def angles(self) -> np.ndarray:
        """Each orientation's wave vector, in radians from the x axis towards the y axis."""
        return np.pi * np.arange(self.orientations) / self.orientations

    @property
    def frequencies(self) -> np.ndarray:
        """Each scale's k, in radians a pixel."""
        return self.k_max / self.spacing ** np.arange(self.scales, dtype=float)

    def kernels(self, size: int) -> np.ndarray:
        """The middle (kernels, size, size) of each complex wavelet, to look at. No filtering uses these."""
        y, x = np.mgrid[:size, :size] - (size - 1) / 2
        k, angle = (each.reshape(-1, 1, 1) for each in np.meshgrid(self.frequencies, self.angles, indexing="ij"))
        wave = np.exp(1j * k * (x * np.cos(angle) + y * np.sin(angle))) - math.exp(-(self.sigma**2) / 2)
        return (k / self.sigma) ** 2 * np.exp(-((k / self.sigma) ** 2) * (x**2 + y**2) / 2) * wave

    def magnitudes(self, images: Any, *, grid: Grid | None = None, out: np.ndarray | None = None) -> Any:
        """|image ∗ ψ| as float32: (N, h, w) gives (N, kernels, h, w), and (h, w) gives (kernels, h, w).

        Kernel ν · orientations + μ has scale ν and orientation μ. A `grid` limits the work to some rows
        and columns, and gives the very same values there.

        A Dask array gives a lazy one. An xarray DataArray keeps its coordinates, and gains the dimension `kernel`
        with the coordinates `scale` and `orientation`.
        """
        labelled, lazy = hasattr(images, "coords"), hasattr(images, "map_blocks")
        images = images if labelled or lazy else np.asarray(images)
        if images.ndim not in (2, 3) or 0 in images.shape[-2:] or images.dtype.kind not in "buif":
            raise InputError(f"images must be real, shaped (N, h, w) or (h, w), not {images.dtype} {images.shape}")
        if labelled or lazy:
            if grid or out is not None:
                raise InputError("grid and out are for NumPy arrays: select from the result")
            return self._labelled(images) if labelled else self._lazy(images)
        height, width = images.shape[-2:]
        batch = np.require(images.reshape(-1, height, width), np.float32, ["C", "W"])
        if not np.isfinite(batch).all():
            raise InputError("images have NaN or infinite pixels")
        # The low-rank error grows with the image's level, so drop that where no kernel responds to a constant.
        if self.boundary == "reflect" and (2 * math.pi / self.k_max - 1) * self.sigma >= 6:
            batch = batch - batch.mean(axis=(1, 2), keepdims=True)
        grid = grid or _whole(height, width)
        shape = (*images.shape[:-2], len(self), len(grid[0]), len(grid[1]))
        if out is None:
            out = np.empty(shape, np.float32)
        elif out.shape != shape or out.dtype != np.float32 or not out.flags.carray:
            raise InputError(f"out must be writable, C-ordered float32 of shape {shape}")
        _check_kernel()
        _filter(self, batch, grid, out.reshape(-1, *shape[-3:]))
        return out

    def _labelled(self, images: Any) -> Any:
        if taken := {"kernel", "scale", "orientation"} & {*images.dims, *images.coords}:
            raise InputError(f"the images already have {min(taken)!r}, which the bank adds: rename it")
        scales, orientations = np.divmod(np.arange(len(self)), self.orientations)
        coordinates = {**images.coords, "scale": ("kernel", scales), "orientation": ("kernel", orientations)}
        dimensions = (*images.dims[:-2], "kernel", *images.dims[-2:])
        return type(images)(self.magnitudes(images.data), coordinates, dimensions, "magnitude", images.attrs)

    def _lazy(self, images: Any) -> Any:
        """A chunk must hold whole images, and few enough, since their magnitudes are many times their size."""
        most = max(1, CHUNK_BYTES // (4 * len(self) * math.prod(images.shape[-2:])))
        whole = images.rechunk((*(min(size, most) for size in images.chunksize[:-2]), -1, -1))
        chunks = (*whole.chunks[:-2], (len(self),), *whole.chunks[-2:])
        empty = np.empty((0,) * len(chunks), np.float32)
        return whole.map_blocks(self.magnitudes, new_axis=images.ndim - 2, chunks=chunks, meta=empty)


def _whole(height: int, width: int) -> Grid:
    return tuple(range(height)), tuple(range(width))


def _filter(bank: GaborBank, images: np.ndarray, grid: Grid, out: np.ndarray) -> None:
    for write_scale in _scales(bank, images.shape[1], images.shape[2], grid):
        write_scale(images, out)


@cache
def _check_kernel() -> None:
    """Once in each process, compare the compiled code with the definition: wrong features would be stored as sound."""
    bank, height, width = (
        GaborBank(scales=2, orientations=4, sigma=3, spacing=3),
        7,
        37,
    )  # a narrow scale and a wide one
    image, found = np.zeros((1, height, width), np.float32), np.empty((1, len(bank), height, width), np.float32)
    wavelets, expected = bank.kernels(2 * width + 1), np.zeros(found.shape, complex)
    for y, x, value in ((0, 2, 1), (3, 13, -2), (6, 24, 3), (2, 35, -1)):  # each bright point adds a shifted wavelet
        image[0, y, x] = value
        expected += value * wavelets[:, width - y :, width - x :][:, :height, :width]
    _filter(bank, image, _whole(height, width), found)
    if not np.allclose(found, np.abs(expected), rtol=0, atol=1e-4):
        raise GaborflowError(
            f"the compiled Gabor kernel gives wrong answers on {platform.node()}: "
            "set NUMBA_CACHE_DIR to an empty folder, so that it is compiled again"
        )


@lru_cache(maxsize=8)
def _scales(bank: GaborBank, height: int, width: int, grid: Grid) -> list[Scale]:
    from gaborflow.features.narrow import WIDEST

    if not all(0 <= min(lines) <= max(lines) < size for lines, size in zip(grid, (height, width), strict=True)):
        raise InputError(f"the grid reaches outside images of {width} × {height}")
    ways = (_narrow_scale if bank.sigma / k <= WIDEST else _wide_scale for k in bank.frequencies)
    return [way(bank, scale, (height, width), grid) for scale, way in enumerate(ways)]


def _narrow_scale(bank: GaborBank, scale: int, size: tuple[int, int], grid: Grid) -> Scale:
    from gaborflow.features.narrow import convolve, taps_of

    k, count = bank.frequencies[scale], bank.orientations
    taps = taps_of(size, bank.sigma / k, k, bank.angles, _dc(bank), bank.boundary == "reflect")

    def write_some(images: np.ndarray, out: np.ndarray) -> None:
        whole = np.empty((1, count, *size), np.float32)
        for n in range(len(images)):
            convolve(images[n : n + 1], taps, 0, count, whole)
            out[n, scale * count : (scale + 1) * count] = whole[0].take(grid[0], axis=1).take(grid[1], axis=2)

    if grid != _whole(*size):
        return write_some
    return lambda images, out: convolve(images, taps, scale * count, count, out)


def _wide_scale(bank: GaborBank, scale: int, size: tuple[int, int], grid: Grid) -> Scale:
    from gaborflow.features.lowrank import across, down, factor
    from gaborflow.features.responses import respond

    k, count, reflect, dc = bank.frequencies[scale], bank.orientations, bank.boundary == "reflect", _dc(bank)
    y = down(factor(size[0], bank.sigma / k, np.append(k * np.sin(bank.angles), 0), reflect, np.array(grid[0])))
    x = across(factor(size[1], bank.sigma / k, np.append(k * np.cos(bank.angles), 0), reflect, np.array(grid[1])))
    return lambda images, out: respond(images, y, x, dc, scale * count, count, out)


def _dc(bank: GaborBank) -> float:
    dc = math.exp(-(bank.sigma**2) / 2)
    return dc if dc > 1e-8 else 0.0  # too small to change a float32
