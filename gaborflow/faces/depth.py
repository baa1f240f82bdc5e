"""Samples of more than eight bits, as the eight that a viewer shows."""

import numpy as np


def eight_bits(samples: np.ndarray) -> np.ndarray:
    """Finite samples as uint8. Their range is judged from their values, since 12-bit cameras fill 16-bit files."""
    if samples.dtype == np.uint8:
        return samples
    black, white = min(samples.min().item(), 0), samples.max().item()
    if samples.dtype.kind in "ui" and black == 0:
        depth = max(8, white.bit_length() + white.bit_length() % 2)
        return (samples >> (depth - 8)).astype(np.uint8)
    samples = samples.astype(np.float64) - black
    for full_scale in (1, 255, 65535):  # eight-bit values that were only converted come back exactly
        scaled = samples * (255 / full_scale)
        if white - black <= full_scale and np.abs(scaled - np.rint(scaled)).max() < 0.01:
            return np.rint(scaled).astype(np.uint8)
    return np.rint(samples * (255 / (white - black))).astype(np.uint8)
