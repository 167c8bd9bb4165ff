"""A generated picture of a farm: sky, hills, woods, a barn, a fence and rows of a crop."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from framedrift.estimators.arrays import Array, Size

Colour = tuple[float, float, float]
_CROPS = ((40, 125, 60), (70, 170, 190), (45, 105, 110), (225, 220, 215))


def noise(rng: Generator, size: Size, grain_px: float) -> Array:
    """Smooth noise of about unit spread."""
    coarse = rng.standard_normal((max(2, round(size[1] / grain_px)), max(2, round(size[0] / grain_px))), np.float32)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


class _Painter:
    """Draws in fractions of the picture's width and height."""

    def __init__(self, size: Size, rng: Generator) -> None:
        self.size, self.rng = size, rng
        heights = np.linspace(0, 2.6, size[1]).clip(0, 1)[:, None, None]
        sky = np.array([215, 160, 110]) * (1 - heights) + np.array([235, 225, 215]) * heights
        clouds = np.clip(noise(rng, size, size[0] / 7) + 0.4 * noise(rng, size, size[0] / 30) - 0.4, 0, 1)[..., None]
        self.picture = (sky + clouds * 0.8 * (250 - sky)).astype(np.uint8)

    def shade(self, colour: Colour, spread: float = 0.12) -> list[float]:
        return list((np.array(colour) * self.rng.normal(1, spread) + self.rng.normal(0, 4, 3)).clip(0, 255))

    def shape(self, points: Array | list[tuple[float, float]], colour: Colour, spread: float = 0.0) -> None:
        outline = (np.array(points) * self.size * 16).astype(np.int32)
        cv2.fillPoly(self.picture, [outline], self.shade(colour, spread), cv2.LINE_AA, 4)

    def box(self, x: float, y: float, width: float, height: float, colour: Colour, spread: float = 0.0) -> None:
        self.shape([(x, y), (x + width, y), (x + width, y - height), (x, y - height)], colour, spread)

    def bush(self, x: float, y: float, radius: float, colour: Colour, leaves: int) -> None:
        for dx, dy in self.rng.normal(0, 0.45 * radius * self.size[0], (leaves, 2)).tolist():
            centre = round(16 * (x * self.size[0] + dx)), round(16 * (y * self.size[1] + dy))
            reach = round(16 * radius * self.size[0] * self.rng.uniform(0.12, 0.35))
            cv2.circle(self.picture, centre, reach, self.shade(colour, 0.22), -1, cv2.LINE_AA, 4)

    def hills(self, level: float, relief: float, colour: Colour) -> None:
        across = np.linspace(0, 1, 200)
        ridge = level + relief * (noise(self.rng, (200, 2), 45)[0] + 0.12 * noise(self.rng, (200, 2), 4)[0])
        self.shape(np.r_[np.c_[across, ridge], [[1, 1], [0, 1]]], colour)

    def barn(self, x: float, y: float) -> None:
        for board in range(22):
            self.box(x + board * 0.005, y, 0.005, 0.085, (45, 50, 150), 0.1)
        self.shape(
            [(x - 0.008, y - 0.085), (x + 0.02, y - 0.14), (x + 0.09, y - 0.14), (x + 0.118, y - 0.085)], (85, 80, 80)
        )
        self.box(x + 0.04, y, 0.03, 0.06, (30, 30, 40))
        for window in (0.012, 0.086):
            self.box(x + window, y - 0.04, 0.012, 0.022, (215, 215, 205))
        for ring in range(9):
            self.box(x + 0.125, y - ring * 0.018, 0.028, 0.018, (175, 175, 170), 0.06)


def farm(size: Size, seed: int = 0, season: int = 0) -> Array:
    """BGR. Another `season` replaces the crop and the foliage, and leaves the land and the buildings."""
    land, growth = np.random.default_rng(seed), np.random.default_rng([seed, season + 1])
    painter = _Painter(size, land)
    painter.hills(0.27, 0.025, (165, 140, 120))
    painter.hills(0.33, 0.02, (100, 130, 95))
    painter.hills(0.41, 0.004, (70, 145, 105))
    trees = [(land.random(), land.uniform(0.35, 0.43), land.uniform(0.008, 0.02)) for _ in range(45)]
    for x, y, radius in trees:
        painter.box(x - radius / 10, y + 2.2 * radius, radius / 5, 2 * radius, (35, 45, 60))
    painter.rng = growth
    for x, y, radius in trees:
        painter.bush(x, y, radius, (45, 90, 50) if season % 4 < 2 else (40, 90, 135), 40)
    painter.rng = land
    painter.barn(land.uniform(0.2, 0.65), 0.49)
    painter.box(0, 1, 1, 0.47, (70, 95, 125))
    for rail in (0.505, 0.52):
        painter.box(0, rail, 1, 0.004, (170, 190, 200))
    for post in np.arange(0, 1, 0.025):
        painter.box(post + land.normal(0, 0.001), 0.535, 0.003, land.uniform(0.038, 0.046), (150, 175, 190), 0.1)
    painter.rng = growth
    for depth in np.geomspace(0.12, 0.62, 26):
        for x in 0.5 + np.arange(-30, 31) * depth * 0.16:
            if -0.05 < x < 1.05:
                spot = growth.normal((x, 0.42 + depth), depth * 0.006)
                painter.bush(spot[0], spot[1], depth * growth.uniform(0.02, 0.042), _CROPS[season % 4], 12)
    ground = np.linspace(-2.5, 7.5, size[1], dtype=np.float32).clip(0, 1)[:, None]
    texture = 0.06 * noise(growth, size, 3) + 0.05 * noise(growth, size, 9) + 0.05 * noise(land, size, 70)
    return np.asarray((painter.picture * (1 + ground * texture)[..., None]).clip(0, 255), np.uint8)
