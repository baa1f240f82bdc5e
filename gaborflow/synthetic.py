"""Synthetic faces, drawn from seeds, for the demo, the tests and the docs. They show no real person."""

from collections.abc import Sequence

import numpy as np
from PIL import Image


def synthetic_face(person: int, shot: int, size: int = 96) -> np.ndarray:
    """A uint8 (size, size) drawing. The person sets its shapes and skin; the shot its pose, light and noise."""
    who, how = np.random.default_rng([0, person]), np.random.default_rng([1, person, shot])
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    posed = (x + 1j * y) * np.exp(complex(*how.normal(0, [0.02, 0.04]))) + complex(*how.normal(0, 0.02, 2))
    u, v = posed.real, posed.imag

    def oval(across: float, down: float, width: float, height: float, tilt: float = 0) -> np.ndarray:
        """1 inside and 0 outside, on both sides of the face."""
        du = np.abs(u) - across
        radius = np.hypot(du / width, (v - down - tilt * du) / height)
        return (1 - np.tanh((radius - 1) * min(width, height) * 50)) / 2

    gap, level, mouth = who.uniform([0.24, -0.3, 0.42], [0.38, -0.12, 0.6])
    waves = who.normal(0, 9, (24, 2, 1, 1))
    skin = who.uniform(0.55, 0.8) + 0.012 * np.cos(
        waves[:, 0] * u + waves[:, 1] * v + who.uniform(0, 7, (24, 1, 1))
    ).sum(axis=0)
    hair = who.uniform(0.05, 0.45)
    layers = [
        (oval(0, -0.15, who.uniform(0.8, 0.92), 0.85), hair),
        (oval(0, 0.12, *who.uniform([0.62, 0.72], [0.78, 0.88])), skin),
        (oval(gap, level - who.uniform(0.13, 0.22), *who.uniform([0.11, 0.02, -0.3], [0.19, 0.05, 0.3])), hair),
        (oval(gap, level, *who.uniform([0.1, 0.045], [0.15, 0.075])), 0.92),
        (oval(gap, level, 0.045, 0.05), 0.1),
        (oval(0, level + 0.25, who.uniform(0.04, 0.07), 0.2), skin + 0.08),
        (oval(who.uniform(0.05, 0.11), who.uniform(0.18, 0.3), 0.04, 0.025), 0.3),
        (oval(0, mouth, who.uniform(0.16, 0.32), who.uniform(0.035, 0.07), how.normal(-0.1, 0.12)), 0.28),
    ]
    picture = np.full((size, size), 0.5)
    for mask, tone in layers:
        picture += mask * (tone - picture)
    lit = picture * np.exp(how.normal(0, 0.25) * x + how.normal(0, 0.12) * y) + how.normal(0, 0.015, picture.shape)
    return (255 * np.clip(lit, 0, 1)).astype(np.uint8)


def synthetic_faces(people: int = 12, each: int = 6, size: int = 96) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images (people · each, size, size) and their labels, "synthetic-01" and so on."""
    pairs = [(person, shot) for person in range(1, people + 1) for shot in range(each)]
    return np.stack([synthetic_face(*pair, size) for pair in pairs]), np.array([f"synthetic-{p:02}" for p, _ in pairs])


def synthetic_photograph(people: Sequence[int], shot: int) -> np.ndarray:
    """A uint8 drawing of these people side by side, each at a size and place of its own, before a random backdrop."""
    how, (height, width) = np.random.default_rng([2, shot, *people]), (240, 120 + 160 * len(people))
    backdrop = Image.fromarray(how.uniform(70, 200, (4, 3 + 2 * len(people))).astype(np.uint8))
    picture = np.array(backdrop.resize((width, height), Image.Resampling.BICUBIC), float)
    for place, person in enumerate(people):
        size = int(how.integers(90, 130))
        top, left = int(how.integers(25, 70)), 60 + 160 * place + int(how.integers(0, 160 - size))
        y, x = np.mgrid[:height, :width] - np.array([top + size / 2, left + size / 2])[:, None, None]
        picture[np.hypot(x / 0.75, y - 1.35 * size) < 0.95 * size] = how.uniform(30, 110)  # the shoulders
        around = np.s_[top : top + size, left : left + size]
        head = np.clip((0.49 * size - np.hypot(x / 0.86, y)[around]) / 2, 0, 1)
        picture[around] += head * (synthetic_face(person, shot, size) - picture[around])
    return picture.astype(np.uint8)
