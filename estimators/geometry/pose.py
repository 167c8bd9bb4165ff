"""A warp with its uncertainty."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import adjoint, corners, inverse, motion_of, scaling
from framedrift.estimators.geometry.lens import TERMS, Lens
from framedrift.estimators.geometry.ray_warp import LENS, RayWarp

BOUND_PER_DEVIATION = 2.0
"""From a point's RMS error to what it stays within 19 times in 20. It is 1.73 for a normal error; the rest was fitted
on the simulator, and checked on other scenes and on real cameras."""
_CURVATURE = 0.5
"""Moving a pose to another lens is linear. It errs by this share of the move, for each unit of change in the bend."""
_NEARLY_AS_SURE = 1.7
_SHIFTS = np.diag([1.0, 1, 0, 0, 0, 0, 0, 0]) / 2


class Pose(NamedTuple):
    """Its error is noise, which adds in quadrature along a chain, and the lens's, which is the same in every link."""

    warp: RayWarp
    covariance: Array = np.zeros((8, 8))
    """Of the eight motions, if the lens is as `warp` has it."""
    sensitivity: Array = np.zeros((8, TERMS))
    """How the motions that fit best change with each term of the lens."""
    lens_covariance: Array = np.zeros((TERMS, TERMS))

    @classmethod
    def of(cls, warp: RayWarp, joint: Array) -> Pose:
        """From the covariance of the motions and the lens together."""
        sensitivity = joint[:8, LENS].dot(inverse(joint[LENS, LENS]))
        return cls(warp, joint[:8, :8] - sensitivity @ joint[LENS, :8], sensitivity, joint[LENS, LENS])

    @classmethod
    def roughly(cls, warp: RayWarp, error: float, size: Size) -> Pose:
        """For a warp that was fitted evenly over a picture, of which only the corner `error` is known."""
        points = np.concatenate([corners(size) * share for share in (1, 0.7, 0.35)])
        jacobian = warp.jacobian(points).reshape(2 * len(points), -1)
        shape = inverse(jacobian[:, :8].T @ jacobian[:, :8])
        scale = (error / cls(warp, shape).error(size)) ** 2
        return cls(warp, scale * shape, -shape @ jacobian[:, :8].T @ jacobian[:, LENS])

    def through(self, lens: Lens) -> Pose:
        """As it would have been fitted with another lens."""
        if lens is self.warp.lens:
            return self
        if not self.sensitivity.any():  # the reference's own
            return self._replace(warp=self.warp._replace(lens=lens))
        change = np.subtract(lens, self.warp.lens)
        step = self.sensitivity.dot(change)
        covariance = self.covariance + (_CURVATURE * change[0]) ** 2 * step.dot(step) * _SHIFTS
        return Pose(self.warp.stepped(step)._replace(lens=lens), covariance, self.sensitivity, self.lens_covariance)

    def then(self, later: Pose) -> Pose:
        """This pose followed by a later one, whose lens is the better known."""
        first = self.through(later.warp.lens)
        carry = adjoint(inverse(first.warp.matrix))
        return Pose(
            first.warp.then(later.warp),
            first.covariance + carry @ later.covariance @ carry.T,
            first.sensitivity + carry @ later.sensitivity,
            later.lens_covariance,
        )

    def inverse(self) -> Pose:
        carry = adjoint(self.warp.matrix)
        covariance = carry @ self.covariance @ carry.T
        return Pose(self.warp.inverse(), covariance, -carry @ self.sensitivity, self.lens_covariance)

    def widened(self, error: float) -> Pose:
        """With a further error that is the same all over the picture."""
        return (
            self._replace(covariance=self.covariance + (error / BOUND_PER_DEVIATION) ** 2 * _SHIFTS) if error else self
        )

    def step_to(self, other: Pose) -> Array:
        """The eight motions that lead to another pose between the same pictures."""
        here, there = self.warp, other.through(self.warp.lens).warp
        rezoomed = scaling(there.target_zoom / here.target_zoom) @ there.matrix
        return motion_of(inverse(here.matrix) @ rezoomed @ scaling(here.source_zoom / there.source_zoom))

    def averaged(self, error: float, other: Pose, other_error: float) -> Pose:
        """With another that is nearly as sure. Their errors may be partly the same, so the covariance stays."""
        if not other_error < _NEARLY_AS_SURE * error:
            return self
        share = error**2 / (error**2 + other_error**2)
        return self._replace(warp=self.warp.stepped(share * self.step_to(other)))

    def errors_at(self, points: Array) -> Array:
        """What each source point's error stays within 19 times in 20."""
        return self.errors_by(self.warp.jacobian(points))

    def errors_by(self, jacobian: Array) -> Array:
        """The same, from the warp's Jacobian at those points."""
        by_motion, by_lens = jacobian[:, :, :8], jacobian[:, :, LENS] + jacobian[:, :, :8] @ self.sensitivity
        variances = (by_motion @ self.covariance * by_motion).sum((1, 2))
        variances += (by_lens @ self.lens_covariance * by_lens).sum((1, 2))
        return np.asarray(BOUND_PER_DEVIATION * np.sqrt(np.abs(variances)))

    def error(self, size: Size) -> float:
        """The mean of `errors_at` the corners; for a fisheye, whose corners are blind, at points further in."""
        return float(
            self.errors_at(self.warp.shared_view(size) * min(1.0, max(0.7, 1.25 + 0.7 * self.warp.lens.bend))).mean()
        )
