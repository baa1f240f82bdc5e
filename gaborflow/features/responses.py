"""The bank's inner loops: four products and a modulus for each kernel, with the factors of `lowrank`.

Complex matrices are real ones with the parts interleaved: by rows in the cores, and by vectors in `half`.
"""

import numpy as np

from gaborflow.features.lowrank import Axis
from gaborflow.numerics.simd import (
    LANES,
    add,
    block,
    compiled,
    fma,
    inlined,
    load,
    mul,
    scratch,
    splat,
    sqrt,
    store,
    sub,
)


@inlined
def _gather(image: np.ndarray, left: int, window: tuple[int, int], first: np.ndarray, second: np.ndarray) -> None:
    """Copy a window's rows twice over or, if there is room for only half, the sums and differences of mirrored rows."""
    height, width = window
    weight = np.float32(len(first) < height)
    for i in range(len(first)):
        upper, lower = image[i, left:], image[height - 1 - i, left:]
        for j in range(width):
            first[i, j], second[i, j] = upper[j] + weight * lower[j], upper[j] - weight * lower[j]


@inlined
def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a @ b, where b's rows are whole pairs of vectors and out has three rows to spare."""
    for j in range(0, b.shape[1], 2 * LANES):
        for i in range(0, len(a), 4):
            for n, (left, right) in enumerate(block(a, i, b, j)):
                store((out, i + n, j), left, LANES)
                store((out, i + n, j + LANES), right, LANES)


@inlined
def _cores(rows: np.ndarray, folded: bool, analysis: np.ndarray, core: np.ndarray, reverse: np.ndarray) -> None:
    """The complex product rows @ analysis, and the same for the wave with kx reversed."""
    for j in range(0, analysis.shape[1], 2 * LANES):
        for i in range(0, len(rows), 4):
            pairs = block(rows, i, analysis, j)
            for n in (0, 2):
                (rr, ri), (ir, ii) = (pairs[3], pairs[2]) if folded and n else (pairs[n], pairs[n + 1])
                store((core, i + n, j // 2), sub(rr, ii), LANES)
                store((core, i + n + 1, j // 2), add(ir, ri), LANES)
                store((reverse, i + n, j // 2), add(rr, ii), LANES)
                store((reverse, i + n + 1, j // 2), sub(ir, ri), LANES)


@inlined
def _widen(core: np.ndarray, synthesis: np.ndarray, half: np.ndarray) -> None:
    """half = core @ synthesis, with each vector of real parts followed by its imaginary parts."""
    for j in range(0, synthesis.shape[1], 2 * LANES):
        for i in range(0, len(core), 4):
            for n, (left, right) in enumerate(block(core, i, synthesis, j)):
                row, column = (i + n) // 2, 2 * j + n % 2 * LANES
                store((half, row, column), left, LANES)
                store((half, row, column + 2 * LANES), right, LANES)


@inlined
def _modulus(synthesis: np.ndarray, half: np.ndarray, offset: tuple, out: np.ndarray, box: tuple) -> None:
    """Write |synthesis @ half − blur · phase| into a box of out. An empty blur stands for zero."""
    (blur, y_phase, x_phase), (top, left, height, width) = offset, box
    for i in range(0, height, 4):
        for j in range(0, width, LANES):
            for n, (re, im) in enumerate(block(synthesis, i, half, 2 * j)):
                if i + n < height:
                    if len(blur):
                        value, y_cos, y_sin = (
                            load((blur, i + n, j)),
                            splat((y_phase, 0, i + n)),
                            splat((y_phase, 1, i + n)),
                        )
                        x_cos, x_sin = load((x_phase, 0, j)), load((x_phase, 1, j))
                        re = fma(value, sub(mul(y_sin, x_sin), mul(y_cos, x_cos)), re)
                        im = sub(im, mul(value, fma(y_sin, x_cos, mul(y_cos, x_sin))))
                    store((out, top + i + n, left + j), sqrt(fma(re, re, mul(im, im))), width - j)


@compiled
def respond(images: np.ndarray, y: Axis, x: Axis, dc: float, first: int, count: int, out: np.ndarray) -> None:
    """Write one scale's `count` orientations into out[:, first:], for float32 images (N, h, w).

    Orientations μ and count − μ have the same ky and opposite kx, so they share their analysis. The
    axes hold waves 0 … count // 2 for that, then the reversed ones, and last the wave 0 of the DC term.
    """
    (rank_y, terms), rank_x = y.analysis.shape[3:], x.synthesis.shape[1]
    span, outputs, columns = x.window + -x.window % (2 * LANES), x.synthesis.shape[2], x.analysis.shape[3] // 2
    tiles, rows = (scratch(terms, span), scratch(terms, span)), scratch(2 * rank_y + 6, span)
    core, reverse = scratch(2 * rank_y + 3, columns), scratch(2 * rank_y + 3, columns)
    half, blur = scratch(rank_y + 3, 2 * outputs), scratch(y.synthesis.shape[1] + 3 if dc else 0, outputs)
    tiles[0][:], tiles[1][:], folded = 0, 0, terms < y.window
    for n, ty, tx in np.ndindex(len(images), len(y.source), len(x.source)):
        box = (y.target[ty], x.target[tx], y.target[ty + 1] - y.target[ty], x.target[tx + 1] - x.target[tx])
        _gather(images[n, y.source[ty] :], x.source[tx], (y.window, x.window), tiles[0], tiles[1])
        for wave in range(-1 if dc else 0, count // 2 + 1):
            for part in range(2):
                _multiply(y.analysis[ty, wave, part], tiles[part * folded], rows[part::2])
            _cores(rows[: 2 * rank_y, : x.window], folded, x.analysis[tx, wave], core, reverse)
            if wave < 0:
                _multiply(core[: 2 * rank_y : 2, :rank_x], x.synthesis[tx], half)
                _multiply(y.synthesis[ty], half[:, :outputs], blur)
                blur *= np.float32(dc)
                continue
            for side in range(2 if 0 < 2 * wave < count else 1):
                mu, source = (count - wave, reverse) if side else (wave, core)
                _widen(source[: 2 * rank_y, :rank_x], x.synthesis[tx], half)
                _modulus(y.synthesis[ty], half, (blur, y.phase[ty, mu], x.phase[tx, mu]), out[n, first + mu], box)
