"""One bound, for the warp, for `H` and for any point: the pose's covariance, and parallax where it is seen."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import (
    MOTIONS,
    corners,
    flat_jacobian,
    inverse,
    lengths,
    nearest,
    project,
)
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.matching.feature_cache import FeatureCache

_GRID = np.stack(np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 1, 4)), 2).reshape(-1, 2)
_WORST = 4
"""The error of a mapping is the mean of its four worst misses over the grid."""
_PARALLAX_REACH = 0.12
"""In units: how far from a landmark its steady residual is expected too."""
_BOUND_PER_PARALLAX, _UNSEEN_WEIGHT = 1.5, 0.5
"""A point may be nearer than the landmarks around it. Far from any, as much as half a landmark says there is none."""
_WIDEST_RAY = 0.2
"""The least depth of a ray that still shows scene. Beyond it lies a fisheye's black rim."""
_FISHEYE_BEND, _INWARD, _INWARD_STEPS = -0.3, 0.95, 6
"""Only a lens that bends more has such rays. Points of the grid that lie there are drawn inwards."""
_HOPELESS = 0.01, 0.03
"""Misfits, in units, of the best homography for the whole view."""
_LEAST_BOLDNESS = 0.03
"""Fainter landmarks are taken for sky."""
_NOWHERE = np.empty((0, 3))


def _worst(errors: Array) -> float:
    return sum(sorted(errors.tolist())[-_WORST:]) / _WORST


class Solution:
    """A pose from the reference to a frame, with the homography that is nearest to it and the errors of both."""

    def __init__(
        self, pose: Pose, frame_size: Size, parallax: Array = _NOWHERE, reference: FeatureCache | None = None
    ) -> None:
        """Each row of `parallax` is a point of the reference and the steady residual there."""
        self.pose, self._parallax, self.to_reference = pose, parallax, pose.warp.inverse()
        self._remembered = b"", np.empty(0)
        first, _, last, _ = self.to_reference.shared_view(frame_size)
        here = first + _GRID * (last - first)
        for _ in range(_INWARD_STEPS if pose.warp.lens.bend < _FISHEYE_BEND else 0):
            blind = pose.warp.lens.rays(here / pose.warp.target_zoom)[2:].T < _WIDEST_RAY
            here = np.where(blind, _INWARD * here, here)
        self._points = there = self.to_reference(here)
        self.homography, misfits = self._nearest(here, there, reference, frame_size)
        """From the frame to the reference."""
        self._jacobian = pose.warp.jacobian(there, here)
        errors = self._with_parallax(pose.errors_by(self._jacobian), there)
        self.warp_error = _worst(errors)
        self.homography_error = _worst(np.sqrt(errors * errors + misfits * (misfits + errors)))

    def _nearest(self, here: Array, there: Array, reference: FeatureCache | None, size: Size) -> tuple[Array, Array]:
        """With its misfits. As the whole view becomes hopeless, it gives up the sky for the ground."""
        if (whole := nearest(here, there)) is None:
            whole = self.to_reference.matrix
        misfits = lengths(project(whole, here) - there)
        if _worst(misfits) < _HOPELESS[0] or not (reference and reference.landmarks):
            return whole, misfits
        detail = reference.landmarks.patches.points[reference.landmarks.boldness > _LEAST_BOLDNESS]
        seen = self.pose.warp(detail)
        inside = (np.abs(seen) < corners(size)[2]).all(1)
        part = nearest(seen[inside], detail[inside]) if inside.sum() > len(here) else None
        mixed = whole if part is None else whole + np.interp(_worst(misfits), _HOPELESS, (0, 1)) * (part - whole)
        return mixed, lengths(project(mixed, here) - there)

    def errors_at(self, points: Array) -> Array:
        """What the warp's error at points of the reference stays within 19 times in 20."""
        return self._with_parallax(self.pose.errors_at(points), points)

    def _with_parallax(self, errors: Array, points: Array) -> Array:
        if not len(self._parallax):
            return errors
        nearness = np.exp(np.square(points[:, None] - self._parallax[:, :2]).sum(2) / (-2 * _PARALLAX_REACH**2))
        steady = nearness.dot(self._parallax[:, 2]) / (nearness.sum(1) + _UNSEEN_WEIGHT)
        return np.asarray(np.hypot(errors, _BOUND_PER_PARALLAX * steady))

    def remembered_errors_at(self, points: Array) -> Array:
        """The same. Many frames share one solution, and ask about the same zones."""
        asked, errors = self._remembered
        if asked != (now := points.tobytes()):
            self._remembered = now, (errors := self.errors_at(points))
        return errors

    @cached_property
    def linear(self) -> tuple[Array, float]:
        """(8, 3, 3): how `homography` changes with each small motion; and the share of a shift that it misses."""
        bent, flat = self._jacobian[:, :, :8].reshape(-1, 8), flat_jacobian(self._points).reshape(-1, 8)
        mimicking = inverse(flat.T @ flat) @ flat.T @ bent
        missed = np.square(bent - flat @ mimicking)[:, :2].reshape(-1, 4).sum(1)
        return (-mimicking.T @ (MOTIONS @ self.homography).reshape(8, 9)).reshape(8, 3, 3), _worst(np.sqrt(missed))
