"""Registration: bend each face's feature grid onto the mean face's, and discount the cells that still disagree.

The warp is quadratic in x and y, which covers a crop's shift, scale and roll, and much of a turn of the head. It is
found by Lucas and Kanade's iteration, with weights that fall as a cell's residual grows. Those same weights then keep
a shadow, a scarf or dark glasses from deciding a match.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaborflow.features.filters import blur
from gaborflow.numerics.engine import spans
from gaborflow.numerics.simd import LANES, compiled, fma, inlined, load, repeat, scratch, store, sub, total, zero

CACHED_CELLS = 4096  # faces are registered in groups of this many cells, which stay in cache

# The stored name "Registration" fixes these: other values would need a map of another name.
ROUNDS = 3
STIFFNESS = 0.2  # the cost of a warp, against the mean curvature of the fit
NEIGHBOURHOOD = 1.5  # the sd, in cells, over which residuals are averaged
TOLERANCE = 0.5  # a residual's energy counts little below this share of the face's mean


class _Terms(NamedTuple):
    """What the search needs that depends on the template alone."""

    template: np.ndarray  # (h, w, channels)
    slopes: np.ndarray  # (2, h, w, channels) along y and x
    modes: np.ndarray  # (6, cells) the polynomials that a warp mixes, once for y and once for x
    curvatures: np.ndarray  # (cells, 12 · 12) each cell's part of the Hessian
    stiffness: float


@dataclass(frozen=True)
class Registration:
    """(N, D) float32 features to their weighted residuals from `template`, once warped onto it."""

    template: np.ndarray  # (channels, h, w)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *self.template.shape), np.float32)
        for span in spans(len(rows), CACHED_CELLS // self.template[0].size):
            residuals, energies, _ = self.search(rows[span])
            _weighted(residuals, _trust(energies), out[span])
        return out.reshape(rows.shape)

    def search(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals (N, h, w, padded channels), their energies (N, h, w), and the flow (N, 2, h, w) in y and x."""
        count, (_, height, width) = len(rows), self.template.shape
        template, slopes, modes, curvatures, stiffness = self._terms
        faces = _channels_last(rows.reshape(count, *self.template.shape))
        residuals, sums = _aligned(faces.shape), np.empty((count, 3, height, width), np.float32)
        warp, flow = np.zeros((count, 2 * len(modes)), np.float32), np.zeros((count, 2, height, width), np.float32)
        _compare(faces, flow, template, slopes, residuals, sums)
        for _ in range(ROUNDS):
            trust = _trust(sums[:, 0]).reshape(count, 1, -1)
            gradient = ((sums[:, 1:].reshape(count, 2, -1) * trust) @ modes.T).reshape(warp.shape) + stiffness * warp
            hessian = (trust[:, 0] @ curvatures).reshape(*warp.shape, -1) + stiffness * np.eye(warp.shape[1])
            warp -= np.linalg.solve(hessian, gradient[..., None])[..., 0]
            flow = (warp.reshape(count, 2, -1) @ modes).reshape(flow.shape)
            _compare(faces, flow, template, slopes, residuals, sums)
        return residuals, sums[:, 0], flow

    def likeness(self, residuals: np.ndarray) -> np.ndarray:
        """Each registered face's correlation with the template, from `search`'s residuals, with every channel centred.

        Faces framed like the template score about 0.6, and pictures of anything else about 0.15.
        """
        template = self._terms.template.reshape(-1, residuals.shape[-1])
        faces = residuals.reshape(len(residuals), *template.shape) + template
        cells = np.full(len(template), 1 / len(template), np.float32)
        faces -= (cells @ faces)[:, None]
        pattern, flat = (template - cells @ template).ravel(), faces.reshape(len(faces), -1)
        return flat @ pattern / (np.sqrt(np.einsum("nd,nd->n", flat, flat) * (pattern @ pattern)) + 1e-30)

    @cached_property
    def _terms(self) -> _Terms:
        """The slopes are high-passed, since lighting disturbs a residual's smooth part most."""
        channels, height, width = self.template.shape
        padded = np.pad(self.template, ((0, 0), (1, 1), (1, 1)), "reflect", reflect_type="odd")  # one cell will do
        slopes = np.stack(np.gradient(padded, axis=(1, 2)))[..., 1:-1, 1:-1]
        sharp = slopes - blur(slopes.reshape(-1, height, width), NEIGHBOURHOOD).reshape(slopes.shape)
        y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1).astype(np.float32)
        modes = np.stack([np.ones_like(x), y, x, x * y, x**2 - np.mean(x**2), y**2 - np.mean(y**2)])
        tensor = np.einsum("dkc,ekc->cde", sharp.reshape(2, channels, -1), slopes.reshape(2, channels, -1))
        curvatures = np.einsum("cde,ac,bc->cdaeb", tensor, modes, modes).reshape(height * width, 12, 12)
        stiffness = STIFFNESS * float(np.trace(curvatures.sum(axis=0))) / 12
        template, sharp = _channels_last(self.template), _channels_last(sharp)
        return _Terms(template, sharp, modes, curvatures.reshape(len(x), -1), stiffness if stiffness > 0 else 1.0)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    return scratch(math.prod(shape[:-1]), shape[-1]).reshape(shape)


def _channels_last(grids: np.ndarray) -> np.ndarray:
    """(…, channels, h, w) to (…, h, w, channels), padded with zeros to whole vectors."""
    *outer, channels, height, width = grids.shape
    out = _aligned((*outer, height, width, channels + -channels % LANES))
    out[..., :channels], out[..., channels:] = np.moveaxis(grids, -3, -1), 0
    return out


def _trust(energies: np.ndarray) -> np.ndarray:
    """Geman and McClure's weights for (N, h, w) cells, with a mean of 1 in each face."""
    local = blur(np.ascontiguousarray(energies), NEIGHBOURHOOD)
    weights = (local / (local.mean(axis=(1, 2), keepdims=True) + 1e-30) + TOLERANCE) ** -2
    return weights / weights.mean(axis=(1, 2), keepdims=True)


@compiled
def _compare(
    faces: np.ndarray,
    flow: np.ndarray,
    template: np.ndarray,
    slopes: np.ndarray,
    residuals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Resample the faces and subtract the template. `sums` gets each residual's product with itself and the slopes."""
    count, height, width, channels = faces.shape
    for n in range(count):
        for y in range(height):
            for x in range(width):
                rows, down = _taps(y + flow[n, 0, y, x], height)
                columns, across = _taps(x + flow[n, 1, y, x], width)
                energy = along_y = along_x = zero()
                for k in range(0, channels, LANES):
                    value = zero()
                    for i in range(4):
                        line = zero()
                        for j in range(4):
                            line = fma(repeat(across[j]), load((faces, n, rows[i], columns[j], k)), line)
                        value = fma(repeat(down[i]), line, value)
                    value = sub(value, load((template, y, x, k)))
                    store((residuals, n, y, x, k), value, LANES)
                    energy = fma(value, value, energy)
                    along_y = fma(value, load((slopes, 0, y, x, k)), along_y)
                    along_x = fma(value, load((slopes, 1, y, x, k)), along_x)
                sums[n, 0, y, x], sums[n, 1, y, x], sums[n, 2, y, x] = total(energy), total(along_y), total(along_x)


@inlined
def _taps(position: float, size: int) -> tuple[tuple[int, ...], tuple[np.float32, ...]]:
    """The four cells around a position, and their weights in Keys' cubic convolution. The edge repeats."""
    i = min(max(int(position), 0), size - 1)
    t = min(max(position, 0), size - 1) - i
    return (max(i - 1, 0), i, min(i + 1, size - 1), min(i + 2, size - 1)), (
        np.float32(t * (t * (1 - t / 2) - 0.5)),
        np.float32(t * t * (1.5 * t - 2.5) + 1),
        np.float32(t * (t * (2 - 1.5 * t) + 0.5)),
        np.float32(t * t * (t - 1) / 2),
    )


@compiled
def _weighted(residuals: np.ndarray, trust: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        for y in range(out.shape[2]):
            for k in range(out.shape[1]):
                for x in range(out.shape[3]):
                    out[n, k, y, x] = residuals[n, y, x, k] * trust[n, y, x]
