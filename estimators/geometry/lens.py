"""The lens: from points of a picture to rays, and back. A new lens model changes this file.

The rest of the tracker knows only that the first term is the main bend, and the last four are as they are here.
A model with other `k` is a new form of the published warp, and of the stored state.

It is the division model: a point at `offset` from the lens's centre looks along `(offset, 1 + k1 q + k2 q² + k3 q³)`,
where `q` is the offset's squared length. That is a pinhole when the `k` are zero, and reaches past 180 degrees.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, Size

_NEWTON_STEPS = 2
"""From the closed form for `k1` alone, these leave under 0.01 px at the rim of a fisheye."""
_SLIGHT, _NEGLIGIBLE = 0.01, 1e-7
"""Higher terms this small need one step, and none."""


class Lens(NamedTuple):
    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    centre_x: float = 0.0
    centre_y: float = 0.0
    squeeze: float = 1.0
    """The squared ratio of a pixel's height to its width."""
    focal_term: float = 0.25
    """One over the focal length squared. It bends nothing, but says how much perspective a turn brings."""

    @property
    def bend(self) -> float:
        """Negative for a barrel."""
        return self.k1

    def independent_terms(self) -> Array:
        """Rows that mix the terms into independent ones: in real lenses the others follow `k1`."""
        rows = np.eye(len(self))
        rows[[1, 2, 6], 0] = 0.2 * self.k1, -0.057 * self.k1**2, 2.5
        return rows

    @property
    def plausible(self) -> bool:
        """From a strong pincushion to a fisheye of over 200 degrees."""
        return -1.5 < self.k1 < 0.4 and 0.3 < self.squeeze < 3 and math.hypot(self.centre_x, self.centre_y) < 0.4

    def _parts(self, points: Array) -> tuple[Array, Array, Array, Array]:
        x, y = points[:, 0] - self.centre_x, points[:, 1] - self.centre_y
        q = x * x + self.squeeze * y * y
        return x, y, q, 1 + q * (self.k1 + q * (self.k2 + q * self.k3))

    def rays(self, points: Array) -> Array:
        """(3, N) for (N, 2). They are sheared by the centre, so that a pinhole's ray is always (x, y, 1)."""
        x, y, _, depth = self._parts(points)
        return np.array([x + self.centre_x * depth, y + self.centre_y * depth, depth])

    def points(self, rays: Array) -> Array:
        """(N, 2) for (3, N) rays of any positive length."""
        k1, k2, k3, centre_x, centre_y, squeeze, _ = self
        depth = rays[2]
        x, y = rays[0] - centre_x * depth, rays[1] - centre_y * depth
        across = x * x + squeeze * y * y
        scale = 2 / np.maximum(depth + np.sqrt(np.maximum(depth * depth - 4 * k1 * across, 0)), 1e-6)
        higher = abs(k2) + abs(k3)
        for _ in range(_NEWTON_STEPS if higher > _SLIGHT else int(higher > _NEGLIGIBLE)):
            q = np.minimum(scale * scale * across, 9)
            miss = 1 + q * (k1 + q * (k2 + q * k3)) - scale * depth
            slope = 2 * q * (k1 + q * (2 * k2 + 3 * k3 * q)) - scale * depth
            step = np.maximum(miss / np.minimum(slope, -0.1), -0.3)
            scale = scale * (1 - np.minimum(step, 0.3))
        points = np.empty((len(depth), 2))
        points[:, 0], points[:, 1] = scale * x + centre_x, scale * y + centre_y
        return points

    def derivatives(self, points: Array) -> tuple[Array, Array, Array]:
        """Each point's ray, (3, N); how that changes with the seven terms and with a zoom of the picture, (3, 8, N);
        and how a small change of the ray moves the point, (2, 3, N).
        """
        x, y, q, depth = self._parts(points)
        offsets, axis = np.array([x, y]), np.array([[self.centre_x], [self.centre_y], [1]])
        slope = self.k1 + q * (2 * self.k2 + 3 * self.k3 * q)
        along = offsets * slope * [[2], [2 * self.squeeze]]
        bulge, off_centre = (along * offsets).sum(0), axis[:2, 0].dot(along)
        rays, squared = axis * depth, q * q
        rays[:2] += offsets
        changes = axis[:, None] * np.array([q, squared, squared * q, *-along, slope * y * y, 0 * q, bulge + off_centre])
        changes[0, 3] += depth - 1
        changes[1, 4] += depth - 1
        changes[:2, 7] += points.T
        outward = np.array([*along, -1 - off_centre]) / np.maximum(depth - bulge, 0.1)
        moves = offsets[:, None] * outward + np.array([[1, 0, -self.centre_x], [0, 1, -self.centre_y]])[:, :, None]
        return rays, changes, moves

    def to_centred(self) -> Array:
        """3x3: from these rays to those of a lens with the same `k`, no centre and square pixels."""
        stretch = math.sqrt(self.squeeze)
        return np.array([[1, 0, -self.centre_x], [0, stretch, -stretch * self.centre_y], [0, 0, 1]])

    def to_camera(self) -> Array:
        """3x3: from these rays to true directions, on which a turn of the camera is a rotation."""
        inverse_focal = math.sqrt(max(self.focal_term, 1e-3))
        return np.asarray(np.diag([inverse_focal, inverse_focal, 1]) @ self.to_centred())

    @classmethod
    def fitted(cls, points: Array, directions: Array, centre: Array, squeeze: float) -> Lens:
        """The lens nearest to one under which `points` look along the (N, 3) `directions`."""
        offsets = (points - centre) * [1, math.sqrt(squeeze)]
        q, across = np.square(offsets).sum(1), np.hypot(directions[:, 0], directions[:, 1])
        columns = np.c_[across[:, None] * q[:, None] ** [1, 2, 3], -np.sqrt(q) * directions[:, 2]]
        k1, k2, k3, inverse_focal = np.linalg.lstsq(columns, -across, rcond=None)[0].tolist()
        return cls(k1, k2, k3, float(centre[0]), float(centre[1]), squeeze, inverse_focal**2)


PINHOLE = Lens()
TERMS = len(PINHOLE)
PINCUSHION = 0.02
"""A positive bend beyond this is rare."""
CALIBRATED = np.array([2e-3, 1e-3, 5e-4, 2e-3, 2e-3, 2e-3, 5e-3])
NEVER_EXACT = np.array([0.01, 0.03, 0.01, 1, 1, 1, 0.003])
"""The deviations of the terms that a chequerboard leaves, and that a known field of view leaves at the least."""


def misplacements(points: Array) -> Array:
    """(N, 2, 2, 2): how much further each point moves, for each unit that the camera turns along x and along y, and
    for each unit of error in the bend and in `focal_term`.
    """
    outward = points[:, :, None] * points[:, None]
    return np.stack([2 * outward + np.square(points).sum(1)[:, None, None] * np.eye(2), outward], 3)


def usual_lenses(size: Size) -> tuple[Array, Array]:
    """Means and deviations of the independent terms: of any lens from a fisheye to a telephoto, and of a flat one."""
    squeeze = 0.15 if max(size) < 1.55 * min(size) else 0.01  # a squarish substream may hold a 16:9 view
    deviations = [[0.3, 0.05, 0.01, 0.03, 0.03, squeeze, 0.35], [0.004, 1e-3, 3e-4, 0.01, 0.01, 0.01, 0.13]]
    return np.array([[-0.1, 0, 0, 0, 0, 1, 0.3], [0, 0, 0, 0, 0, 1, 0.2]]), np.array(deviations)
