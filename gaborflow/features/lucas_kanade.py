"""The inner loops of `registration`: all of a face's rounds in one compiled call."""

from typing import NamedTuple

import numpy as np

from gaborflow.numerics.simd import (
    LANES,
    add,
    compiled,
    fma,
    inlined,
    load,
    mean_of,
    mul,
    product,
    repeat,
    scratch,
    store,
    sub,
    total,
    zero,
)

MODES = 6  # the polynomials that a warp mixes, once for y and once for x. The first is the constant 1.


class Terms(NamedTuple):
    """What the search needs that is the same for every face. Cells are numbered row by row."""

    template: np.ndarray  # (h, w, padded channels)
    slopes: tuple[np.ndarray, np.ndarray]  # the same shape, along y and along x
    tensors: np.ndarray  # (2 · 2, cells) the slopes' products, summed over the channels
    modes: np.ndarray  # (MODES, cells)
    mode_products: np.ndarray  # (cells, MODES · MODES)
    blur: tuple[np.ndarray, np.ndarray]  # (h, h) and (w, w), which average over a neighbourhood
    stiffness: float
    tolerance: float
    rounds: int


class Registered(NamedTuple):
    """Faces once they are warped onto the template."""

    residuals: np.ndarray  # (N, h, w, padded channels)
    energies: np.ndarray  # (N, h, w) each residual's squared length
    trust: np.ndarray  # (N, h, w) Geman and McClure's weights, with a mean of 1 in each face
    flow: np.ndarray  # (N, 2, h, w) in y and x
    likeness: np.ndarray
    """(N,) the correlation with the template, with every channel centred.

    Faces framed like the template score about 0.6, and pictures of anything else about 0.15.
    """


def channels_last(grids: np.ndarray) -> np.ndarray:
    """(…, channels, h, w) to (…, h, w, channels) float32, padded with zeros to whole vectors."""
    *outer, channels, height, width = grids.shape
    out = scratch(grids.size // channels, channels + -channels % LANES)
    _turn(np.require(grids, np.float32, ["C", "W"]).reshape(-1, channels, height * width), out)
    return out.reshape(*outer, height, width, -1)


@compiled
def _turn(planes: np.ndarray, out: np.ndarray) -> None:
    count, channels, cells = planes.shape
    for n in range(count):
        for cell in range(cells):
            store((out, n * cells + cell, out.shape[1] - LANES), zero(), LANES)
            for k in range(channels):
                out[n * cells + cell, k] = planes[n, k, cell]


def search(grids: np.ndarray, terms: Terms) -> Registered:
    """Register (N, channels, h, w) grids."""
    faces = channels_last(grids)
    count, height, width, channels = faces.shape
    residuals = scratch(count * height * width, channels).reshape(faces.shape)
    energies, trust = np.empty((2, count, height, width), np.float32)
    flow, likeness = np.zeros((count, 2, height * width), np.float32), np.empty(count, np.float32)
    _iterate(faces, terms, (residuals, energies, trust, flow, likeness))
    return Registered(residuals, energies, trust, flow.reshape(count, 2, height, width), likeness)


@compiled
def _iterate(faces: np.ndarray, terms: Terms, out: tuple) -> None:
    (residuals, energies, trust, flow, likeness), (count, height, width, _) = out, faces.shape
    warp, pulls = np.empty((2, MODES), np.float32), np.empty((2, height * width), np.float32)
    half_blurred, weighted = np.empty((height, width), np.float32), np.empty((6, height * width), np.float32)
    sums, system = np.empty((6, MODES**2), np.float32), np.empty((2 * MODES, 2 * MODES + 1))
    for n in range(count):
        warp[:] = 0
        for number in range(terms.rounds + 1):
            _compare(faces[n], flow[n], terms, residuals[n], energies[n], pulls)
            product(terms.blur[0], energies[n], half_blurred)
            product(half_blurred, terms.blur[1], trust[n])
            _trust_of_energies(trust[n], terms.tolerance)
            if number < terms.rounds:
                _weigh(terms.tensors, pulls, trust[n], weighted)
                product(weighted, terms.mode_products, sums)
                _step(warp, sums, terms.stiffness, system)
                product(warp, terms.modes, flow[n])
        likeness[n] = _correlation(residuals[n], terms.template)


@inlined
def _compare(
    face: np.ndarray, flow: np.ndarray, terms: Terms, residuals: np.ndarray, energies: np.ndarray, pulls: np.ndarray
) -> None:
    """Resample a face and subtract the template. `pulls` gets each residual's products with the two slopes."""
    height, width, channels = face.shape
    for y in range(height):
        for x in range(width):
            cell = y * width + x
            rows, down = _taps(y + flow[0, cell], height)
            columns, across = _taps(x + flow[1, cell], width)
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
            energies[y, x], pulls[0, cell], pulls[1, cell] = total(energy), total(along_y), total(along_x)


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


@inlined
def _trust_of_energies(cells: np.ndarray, tolerance: float) -> None:
    """In place: (energy / its mean + tolerance)⁻², scaled to a mean of 1."""
    scale = np.float32(1 / (_mean(cells) + 1e-30))
    for y in range(len(cells)):
        for x in range(cells.shape[1]):
            cells[y, x] = np.float32(1) / (cells[y, x] * scale + np.float32(tolerance)) ** 2
    scale = np.float32(1 / _mean(cells))
    for y in range(len(cells)):
        for x in range(cells.shape[1]):
            cells[y, x] *= scale


@inlined
def _mean(cells: np.ndarray) -> float:
    mean = 0.0
    for y in range(len(cells)):
        mean += mean_of(cells[y]) / len(cells)
    return mean


@inlined
def _weigh(tensors: np.ndarray, pulls: np.ndarray, trust: np.ndarray, out: np.ndarray) -> None:
    """The four rows of tensors and then the two of pulls, each times the trust."""
    height, width = trust.shape
    for row in range(len(out)):
        values = tensors[row] if row < len(tensors) else pulls[row - len(tensors)]
        for y in range(height):
            for x in range(width):
                out[row, y * width + x] = values[y * width + x] * trust[y, x]


@inlined
def _step(warp: np.ndarray, sums: np.ndarray, stiffness: float, system: np.ndarray) -> None:
    """Gauss and Newton's step, from the sums of `_weigh`'s rows times each product of two modes.

    `system` gets the Hessian with the gradient beside it. The stiffness keeps its diagonal large enough to divide by.
    """
    size = len(system)
    for i in range(size):
        axis, mode = divmod(i, MODES)
        for j in range(size):
            system[i, j] = sums[2 * axis + j // MODES, mode * MODES + j % MODES] + stiffness * (i == j)
        system[i, size] = sums[4 + axis, mode] + stiffness * warp[axis, mode]
    for i in range(size):
        for other in range(size):
            share = system[other, i] / system[i, i] if other != i else 0
            for j in range(i, size + 1):
                system[other, j] -= share * system[i, j]
    for i in range(size):
        warp[i // MODES, i % MODES] -= system[i, size] / system[i, i]


@inlined
def _correlation(residuals: np.ndarray, template: np.ndarray) -> float:
    height, width, channels = template.shape
    share = repeat(np.float32(1 / (height * width)))
    shared = own = theirs = zero()
    for k in range(0, channels, LANES):
        residual_sum = template_sum = zero()
        for y in range(height):
            for x in range(width):
                residual_sum = add(residual_sum, load((residuals, y, x, k)))
                template_sum = add(template_sum, load((template, y, x, k)))
        for y in range(height):
            for x in range(width):
                pattern = sub(load((template, y, x, k)), mul(template_sum, share))
                face = add(pattern, sub(load((residuals, y, x, k)), mul(residual_sum, share)))
                shared, own, theirs = fma(face, pattern, shared), fma(face, face, own), fma(pattern, pattern, theirs)
    return total(shared) / (np.sqrt(total(own) * total(theirs)) + 1e-30)
