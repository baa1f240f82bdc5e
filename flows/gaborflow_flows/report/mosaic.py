"""Grey planes side by side in one picture."""

import io

import numpy as np
from PIL import Image


def mosaic_png(planes: np.ndarray, columns: int, signed: bool = False) -> bytes:
    """A PNG of (n, h, w) planes in rows of `columns`, each stretched to its own range. If signed, 0 is mid-grey."""
    low, high = np.percentile(planes, [0.5, 99.5], axis=(1, 2), keepdims=True)
    if signed:
        low = -(high := np.abs(planes).max(axis=(1, 2), keepdims=True))
    tiles = np.clip((planes - low) / np.maximum(high - low, 1e-30), 0, 1)
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (1, 1), (1, 1)), constant_values=1)
    picture = np.block([list(row) for row in tiles.reshape(-1, columns, *tiles.shape[1:])])
    Image.fromarray((255 * picture).astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
