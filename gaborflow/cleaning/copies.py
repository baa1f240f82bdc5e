"""Copies of one picture that were resized, compressed again or brightened. Their thumbnails are nearly the same."""

import numpy as np

from gaborflow.cleaning.links import linked_sets
from gaborflow.faces.framing import Framing
from gaborflow.features.filters import blur
from gaborflow.rows import Rows
from gaborflow.search.distances import unit
from gaborflow.search.neighbours import neighbours

THUMBNAIL = Framing(24, 24, eye_level=0, eye_span=0)  # of the whole picture
SHADING_SD = 1.5  # in a thumbnail's pixels
CANDIDATES = 4
# Correlations. Two shots from one camera can be very alike, but they also have one size, so resizing gets a lower bar.
SAME, RESIZED = 0.985, 0.9
NEAR_THE_BEST = 0.015


def fingerprints(thumbnails: np.ndarray) -> np.ndarray:
    """(N, h · w) at unit length from (N, h, w), without the broad shading that pictures of one scene share."""
    return unit((thumbnails - blur(thumbnails, SHADING_SD)).reshape(len(thumbnails), -1))


def copies(prints: np.ndarray, sizes: np.ndarray) -> list[list[int]]:
    """Sets of row numbers that show one picture, the most alike first. `sizes` is the pictures' (N, 2)."""
    if len(prints) < 2:
        return []
    nearest = neighbours(Rows.of(prints), CANDIDATES)
    correlation = 1 - nearest.distance / 2
    first, second = np.broadcast_arrays(np.arange(len(prints))[:, None], nearest.index)
    best = correlation[:, 0]
    # A copy is also like the shot that was taken just after its original, but less so than the original itself.
    closest = correlation > np.maximum(best[first], best[second]) - NEAR_THE_BEST
    resized = (sizes[first] != sizes[second]).any(axis=2) & (correlation > RESIZED) & closest
    linked = resized | (correlation > SAME)
    return linked_sets(np.column_stack([first[linked], second[linked]]), correlation[linked], len(prints))
