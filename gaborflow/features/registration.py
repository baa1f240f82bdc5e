"""Registration: bend each face's feature grid onto the mean face's, and discount the cells that still disagree.

The warp is quadratic in x and y, which covers a crop's shift, scale and roll, and much of a turn of the head. It is
found by Lucas and Kanade's iteration, with weights that fall as a cell's residual grows. Those same weights then keep
a shadow, a scarf or dark glasses from deciding a match.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaborflow.features.filters import blur, blur_weights
from gaborflow.features.lucas_kanade import MODES, Registered, Terms, channels_last, search
from gaborflow.numerics.engine import spans
from gaborflow.numerics.simd import compiled

CACHED_CELLS = 4096  # faces are registered in groups of this many cells, which stay in cache

# The stored name "Registration" fixes these: other values would need a map of another name.
ROUNDS = 3
STIFFNESS = 0.2  # the cost of a warp, against the mean curvature of the fit
NEIGHBOURHOOD = 1.5  # the sd, in cells, over which residuals are averaged
TOLERANCE = 0.5  # a residual's energy counts little below this share of the face's mean


@dataclass(frozen=True)
class Registration:
    """(N, D) float32 features to their weighted residuals from `template`, once warped onto it."""

    template: np.ndarray  # (channels, h, w)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *self.template.shape), np.float32)
        for span in spans(len(rows), CACHED_CELLS // self.template[0].size):
            found = self.search(rows[span])
            _weighted(found.residuals, found.trust, out[span])
        return out.reshape(rows.shape)

    def search(self, rows: np.ndarray) -> Registered:
        return search(rows.reshape(len(rows), *self.template.shape), self._terms)

    @cached_property
    def _terms(self) -> Terms:
        """The slopes are high-passed, since lighting disturbs a residual's smooth part most."""
        channels, height, width = self.template.shape
        padded = np.pad(self.template, ((0, 0), (1, 1), (1, 1)), "reflect", reflect_type="odd")  # one cell will do
        slopes = np.stack(np.gradient(padded, axis=(1, 2)))[..., 1:-1, 1:-1]
        sharp = slopes - blur(slopes.reshape(-1, height, width), NEIGHBOURHOOD).reshape(slopes.shape)
        y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1).astype(np.float32)
        modes = np.stack([np.ones_like(x), y, x, x * y, x**2 - np.mean(x**2), y**2 - np.mean(y**2)])
        tensors = np.einsum("dkc,ekc->dec", sharp.reshape(2, channels, -1), slopes.reshape(2, channels, -1))
        curvature = float(np.trace(tensors) @ np.square(modes).sum(axis=0)) / (2 * MODES)
        return Terms(
            template=channels_last(self.template),
            slopes=(channels_last(sharp[0]), channels_last(sharp[1])),
            tensors=np.ascontiguousarray(tensors.reshape(4, -1), np.float32),
            modes=modes,
            mode_products=np.ascontiguousarray((modes[:, None] * modes).reshape(MODES**2, -1).T),
            blur=blur_weights(height, width, NEIGHBOURHOOD),
            stiffness=STIFFNESS * curvature if curvature > 0 else 1.0,
            tolerance=TOLERANCE,
            rounds=ROUNDS,
        )


@compiled
def _weighted(residuals: np.ndarray, trust: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        for y in range(out.shape[2]):
            for k in range(out.shape[1]):
                for x in range(out.shape[3]):
                    out[n, k, y, x] = residuals[n, y, x, k] * trust[n, y, x]
