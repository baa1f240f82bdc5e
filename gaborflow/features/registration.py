"""Registration: bend each face's feature grid onto the mean face's, and discount the cells that still disagree.

The warp is quadratic in x and y, which covers a crop's shift, scale and roll, and much of a turn of the head. It is
found by Lucas and Kanade's iteration, with weights that fall as a cell's residual grows. Those same weights then keep
a shadow, a scarf or dark glasses from deciding a match.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaborflow.features.filters import blur, blur_weights
from gaborflow.numerics.engine import spans
from gaborflow.numerics.simd import (
    LANES,
    add,
    compiled,
    fma,
    inlined,
    load,
    load_some,
    mean_of,
    mul,
    product,
    repeat,
    scratch,
    separable,
    store,
    sub,
    total,
    zero,
)

CACHED_CELLS = 4096  # faces are registered in groups of this many cells, which stay in cache

# The stored name "Registration" fixes these: other values would need a map of another name.
ROUNDS = 3
STIFFNESS = 0.2  # the cost of a warp, against the mean curvature of the fit
NEIGHBOURHOOD = 1.5  # the sd, in cells, over which residuals are averaged
TOLERANCE = 0.5  # a residual's energy counts little below this share of the face's mean


class _Terms(NamedTuple):
    """What the search needs that depends on the template alone."""

    template: np.ndarray  # (h, w, channels)
    slopes: tuple[np.ndarray, ...]  # the same shape, along y and along x
    modes: np.ndarray  # (6, cells) the polynomials that a warp mixes, once for y and once for x
    curvatures: np.ndarray  # (cells, 12 · 12) each cell's part of the Hessian
    stiffness: float
    blur: tuple[np.ndarray, np.ndarray]  # over a neighbourhood


@dataclass(frozen=True)
class Registration:
    """(N, D) float32 features to their weighted residuals from `template`, once warped onto it."""

    template: np.ndarray  # (channels, h, w)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *self.template.shape), np.float32)
        for span in spans(len(rows), CACHED_CELLS // self.template[0].size):
            residuals, energies, _ = self.search(rows[span])
            _weighted(residuals, energies, self._terms, out[span])
        return out.reshape(rows.shape)

    def search(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals (N, h, w, padded channels), their energies (N, h, w), and the flow (N, 2, h, w) in y and x."""
        count, (height, width, channels) = len(rows), self._terms.template.shape
        residuals = scratch(count * height * width, channels).reshape(count, height, width, channels)
        energies, flow = np.empty((count, height, width), np.float32), np.zeros((count, 2, height, width), np.float32)
        grids = np.require(rows, np.float32, ["C", "W"]).reshape(count, *self.template.shape)
        _search(grids, self._terms, ROUNDS, residuals, energies, flow)
        return residuals, energies, flow

    def likeness(self, residuals: np.ndarray) -> np.ndarray:
        """Each registered face's correlation with the template, from `search`'s residuals, with every channel centred.

        Faces framed like the template score about 0.6, and pictures of anything else about 0.15.
        """
        return _correlations(residuals, self._terms.template)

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
        return _Terms(
            template=_channels_last(np.array(self.template, np.float32, order="C")),
            slopes=tuple(_channels_last(np.array(each, np.float32, order="C")) for each in sharp),
            modes=modes,
            curvatures=np.ascontiguousarray(curvatures.reshape(len(x), -1), np.float32),
            stiffness=stiffness if stiffness > 0 else 1.0,
            blur=blur_weights(height, width, NEIGHBOURHOOD),
        )


@compiled
def _search(
    grids: np.ndarray, terms: _Terms, rounds: int, residuals: np.ndarray, energies: np.ndarray, flow: np.ndarray
) -> None:
    """Lucas and Kanade's iteration for each (channels, h, w) grid. The flow starts at zero."""
    pulls = np.empty(flow.shape[1:], np.float32)
    for n in range(len(grids)):
        face, warp = _channels_last(grids[n]), np.zeros(2 * len(terms.modes))
        for number in range(rounds + 1):
            _compare(face, flow[n], terms, residuals[n], energies[n], pulls)
            if number < rounds:
                _improve(warp, pulls.reshape(2, -1), _trust(energies[n], terms), terms)
                _mix(warp, terms.modes, flow[n].reshape(2, -1))


@compiled
def _channels_last(grid: np.ndarray) -> np.ndarray:
    """(channels, h, w) to (h, w, channels), padded with zeros to whole vectors."""
    channels, height, width = grid.shape
    planes, out = grid.reshape(channels, -1), scratch(height * width, channels + -channels % LANES)
    for cell in range(len(out)):
        store((out, cell, out.shape[1] - LANES), zero(), LANES)
        for k in range(channels):
            out[cell, k] = planes[k, cell]
    return out.reshape(height, width, -1)


@compiled
def _trust(energies: np.ndarray, terms: _Terms) -> np.ndarray:
    """Geman and McClure's weight for each of the (h, w) cells, as one row with a mean of 1."""
    weights = separable(terms.blur[0], energies.reshape(1, *energies.shape), terms.blur[1]).ravel()
    scale = np.float32(1 / (mean_of(weights) + 1e-30))
    for cell in range(len(weights)):
        weights[cell] = np.float32(1) / (weights[cell] * scale + np.float32(TOLERANCE)) ** 2
    scale = np.float32(1 / mean_of(weights))
    for cell in range(len(weights)):
        weights[cell] *= scale
    return weights


@compiled
def _improve(warp: np.ndarray, pulls: np.ndarray, trust: np.ndarray, terms: _Terms) -> None:
    """Take one step of Gauss and Newton's method, given the (2, cells) products of the residuals with the slopes."""
    size, cells = len(warp), len(trust)
    hessian = np.empty((1, size * size), np.float32)
    product(trust.reshape(1, cells), terms.curvatures, hessian)
    system = np.empty((size, size + 1))  # the Hessian, and beside it the gradient
    for i in range(size):
        for j in range(size):
            system[i, j] = hessian[0, i * size + j] + terms.stiffness * (i == j)
        pull, mode, gradient = pulls[i // len(terms.modes)], terms.modes[i % len(terms.modes)], zero()
        for cell in range(0, cells, LANES):
            weighted = mul(load_some((trust, cell), cells - cell), load_some((pull, cell), cells - cell))
            gradient = fma(weighted, load_some((mode, cell), cells - cell), gradient)
        system[i, size] = total(gradient) + terms.stiffness * warp[i]
    _eliminate(system)
    for i in range(size):
        warp[i] -= system[i, size] / system[i, i]


@inlined
def _eliminate(system: np.ndarray) -> None:
    """Make n equations, (n, n + 1), diagonal. The stiffness keeps the diagonal large, so none need be swapped."""
    for i in range(len(system)):
        for other in range(len(system)):
            if other != i:
                share = system[other, i] / system[i, i]
                for j in range(i, system.shape[1]):
                    system[other, j] -= share * system[i, j]


@inlined
def _mix(warp: np.ndarray, modes: np.ndarray, flow: np.ndarray) -> None:
    """The (2, cells) flow of a warp."""
    for axis in range(2):
        for cell in range(0, flow.shape[1], LANES):
            count, value = flow.shape[1] - cell, zero()
            for k in range(len(modes)):
                share = repeat(np.float32(warp[axis * len(modes) + k]))
                value = fma(share, load_some((modes, k, cell), count), value)
            store((flow, axis, cell), value, count)


@inlined
def _compare(
    face: np.ndarray, flow: np.ndarray, terms: _Terms, residuals: np.ndarray, energies: np.ndarray, pulls: np.ndarray
) -> None:
    """Resample a face and subtract the template. Also gives each residual's products with itself and the slopes."""
    height, width, channels = face.shape
    for y in range(height):
        for x in range(width):
            rows, down = _taps(y + flow[0, y, x], height)
            columns, across = _taps(x + flow[1, y, x], width)
            energy = along_y = along_x = zero()
            for k in range(0, channels, LANES):
                value = zero()
                for i in range(4):
                    line = zero()
                    for j in range(4):
                        line = fma(repeat(across[j]), load((face, rows[i], columns[j], k)), line)
                    value = fma(repeat(down[i]), line, value)
                value = sub(value, load((terms.template, y, x, k)))
                store((residuals, y, x, k), value, LANES)
                energy = fma(value, value, energy)
                along_y = fma(value, load((terms.slopes[0], y, x, k)), along_y)
                along_x = fma(value, load((terms.slopes[1], y, x, k)), along_x)
            energies[y, x], pulls[0, y, x], pulls[1, y, x] = total(energy), total(along_y), total(along_x)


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
def _weighted(residuals: np.ndarray, energies: np.ndarray, terms: _Terms, out: np.ndarray) -> None:
    for n in range(len(out)):
        trust = _trust(energies[n], terms)
        cells, planes = residuals[n].reshape(len(trust), -1), out[n].reshape(-1, len(trust))
        for k in range(len(planes)):
            for cell in range(len(trust)):
                planes[k, cell] = cells[cell, k] * trust[cell]


@compiled
def _correlations(residuals: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Of each residual plus the template with the template, where all are (h, w, channels) and centred by channel."""
    usual, out = template.reshape(-1, template.shape[2]), np.empty(len(residuals), np.float32)
    share = repeat(np.float32(1 / len(usual)))
    for n in range(len(out)):
        cells, shared, own, theirs = residuals[n].reshape(usual.shape), zero(), zero(), zero()
        for k in range(0, usual.shape[1], LANES):
            residual_sum = usual_sum = zero()
            for cell in range(len(usual)):
                residual_sum, usual_sum = (
                    add(residual_sum, load((cells, cell, k))),
                    add(usual_sum, load((usual, cell, k))),
                )
            for cell in range(len(usual)):
                pattern = sub(load((usual, cell, k)), mul(usual_sum, share))
                face = add(pattern, sub(load((cells, cell, k)), mul(residual_sum, share)))
                shared, own, theirs = fma(face, pattern, shared), fma(face, face, own), fma(pattern, pattern, theirs)
        out[n] = total(shared) / (np.sqrt(total(own) * total(theirs)) + 1e-30)
    return out
