"""The mapping between two pictures of one camera: points become rays, a 3x3 matrix moves them, and they land again."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import homography
from framedrift.estimators.geometry.homography import IDENTITY, MOTIONS, corners, lengths, moved, scaling
from framedrift.estimators.geometry.lens import PINHOLE, TERMS, Lens

LENS = slice(8, 8 + TERMS)
ZOOM = 8 + TERMS
PARAMETERS = ZOOM + 1
"""A step of a warp is eight motions, then the terms of the lens, then the target's zoom."""
_MOTION_ROWS = MOTIONS.transpose(1, 0, 2).reshape(24, 3)
_OVERHANG = 0.05
_MIDDLE = 0.6 * np.array([[-1, -0.6], [1, -0.6], [1, 0.6], [-1, 0.6]])
"""Where a guess that knew nothing of the lens is likely to be right."""


class RayWarp(NamedTuple):
    """From a source picture's units to a target's. Through a pinhole, with no zoom, `matrix` is their homography."""

    matrix: Array = IDENTITY
    lens: Lens = PINHOLE
    source_zoom: float = 1.0
    """How much the picture is magnified, against the reference."""
    target_zoom: float = 1.0

    def __call__(self, points: Array) -> Array:
        rays = self.lens.rays(points if self.source_zoom == 1 else points / self.source_zoom)
        landed = self.lens.points(self.matrix.dot(rays))
        return landed if self.target_zoom == 1 else landed * self.target_zoom

    def inverse(self) -> RayWarp:
        return RayWarp(homography.inverse(self.matrix), self.lens, self.target_zoom, self.source_zoom)

    def then(self, later: RayWarp) -> RayWarp:
        """This warp followed by another through the same lens."""
        between = later.matrix.dot(scaling(self.target_zoom / later.source_zoom))
        return RayWarp(between.dot(self.matrix), later.lens, self.source_zoom, later.target_zoom)

    def at_rest(self) -> RayWarp:
        """The source onto itself."""
        return RayWarp(IDENTITY, self.lens, self.source_zoom, self.source_zoom)

    def stepped(self, step: Array) -> RayWarp:
        """After eight small motions of the source, and any further `PARAMETERS` that `step` has."""
        lens = Lens(*(self.lens + step[LENS]).tolist()) if len(step) > 8 else self.lens
        zoom = self.target_zoom * math.exp(min(step[ZOOM], 5)) if len(step) > ZOOM else self.target_zoom
        return RayWarp(moved(self.matrix, step[:8]), lens, self.source_zoom, zoom)

    def joining(self, starts: Array, ends: Array) -> RayWarp:
        """This warp, after the motion that takes four points of the source to four others."""
        rays, landed = (self.lens.rays(each / self.source_zoom) for each in (starts, ends))
        return self._replace(
            matrix=self.matrix.dot(homography.through((rays[:2] / rays[2]).T, (landed[:2] / landed[2]).T))
        )

    def after(self, guess: Array) -> RayWarp:
        """This warp, after a homography that moves the source's points."""
        return self.joining(_MIDDLE, homography.project(guess, _MIDDLE))

    def turned(self, shift: Array, roll_deg: float = 0.0) -> RayWarp:
        """This warp, after the turn of the camera that moves the source's middle by `shift`."""
        turn = homography.rotation(
            shift[0] / self.source_zoom, shift[1] / self.source_zoom, roll_deg, max(self.lens.focal_term, 0.01) ** -0.5
        )
        return self._replace(matrix=self.matrix.dot(turn))

    def jacobian(self, points: Array, landed: Array | None = None) -> Array:
        """(N, 2, PARAMETERS): the move of each source point that equals a small step of the warp.

        It saves time to give where the points have `landed`, if that is known.
        """
        count, there = len(points), (self(points) if landed is None else landed) / self.target_zoom
        rays, changes, moves = self.lens.derivatives(np.concatenate([points / self.source_zoom, there]))
        sent, arrived = rays[:, :count], rays[:, count:]
        length = np.sqrt(np.square(self.matrix.dot(sent)).sum(0) / np.square(arrived).sum(0))
        back = homography.inverse(self.matrix).dot((changes[:, :, count:] * length).reshape(3, -1)).reshape(3, 8, -1)
        by_lens = changes[:, :TERMS, :count] - back[:, :TERMS]
        by_step = np.concatenate([_MOTION_ROWS.dot(sent).reshape(3, 8, -1), by_lens, back[:, TERMS:]], 1)
        return np.asarray(np.einsum("ijn,jpn->pin", self.source_zoom * moves[:, :, :count], by_step).T)

    @property
    def shift(self) -> float:
        """How far the middle of the picture moves."""
        (_, _, x), (_, _, y), (_, _, depth) = self.matrix.tolist()
        return float(math.hypot(x, y) / max(abs(depth), 1e-9))

    def shared_view(self, size: Size) -> Array:
        """The corners of about that part of the source which the target shows too. Beyond it, a lens is guesswork."""
        (_, _, x), (_, _, y), (_, _, depth) = self.matrix.tolist()
        outline, shift = corners(size), np.array([x, y]) / max(abs(depth), 1e-9)
        return np.asarray(outline.clip(outline[0] - _OVERHANG - shift, outline[2] + _OVERHANG - shift))

    def distance(self, other: RayWarp, points: Array) -> float:
        """The mean distance between where the two put `points`."""
        return float(lengths(self(points) - other(points)).mean())

    def plausible(self, size: Size) -> bool:
        """True if the picture's middle stays a convex, unmirrored shape of sane area."""
        inside = corners(size) / (1 + 2 * max(0.0, -self.lens.bend))  # a fisheye's corners look sideways
        return self.lens.plausible and 0.1 < self.target_zoom < 10 and homography.plausible(self.matrix, inside)

    def nearest_homography(self, points: Array) -> Array:
        """By least squares at `points`."""
        found = homography.nearest(points, self(points))
        return np.asarray(self.matrix if found is None else found)
