"""A full update's robust fit, frozen for a few of its landmarks. With the weights fixed, it is one stored matrix."""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import corners, flat_jacobian, inverse
from framedrift.estimators.geometry.lens import TERMS, misplacements
from framedrift.estimators.geometry.pose import BOUND_PER_DEVIATION
from framedrift.estimators.geometry.ray_warp import PARAMETERS
from framedrift.estimators.matching.patches import Sample, stretches
from framedrift.estimators.solving.fit import Fit
from framedrift.estimators.solving.registration import LandmarkSupport

_LINEAR_PX = 4
"""Up to this move, the patches' places are linear in the motion."""
_STRAY = 3.0
"""Times the most that they may part on the whole. One landmark that parts further is held back to it."""
_CAUTION = 1.5
"""Neighbours err together."""


def _least_squares(jacobian: Array, weights: Array) -> Array:
    """(8, 2N): the matrix that turns shifts into the motions that fit them best."""
    weighted = jacobian.T * np.concatenate([weights, weights])
    normal = weighted @ jacobian
    return np.asarray(inverse(normal + 1e-6 * normal[0, 0] * np.eye(8)) @ weighted)


def _response(fit: Fit) -> Array:
    """8x8: how much of a further motion in the data the prior lets through."""
    information = fit.measured.information[:8, :8]
    return np.asarray(inverse(information + fit.turn.information[:8, :8]).dot(information))


def _at_corners(size: Size) -> Array:
    return flat_jacobian(corners(size)).reshape(8, 8)


def influences(fit: Fit, weights: Array, size: Size) -> Array:
    """How much the picture's corners depend on each landmark."""
    pulls = _at_corners(size) @ _response(fit) @ _least_squares(fit.jacobian_px[:, :8], weights)
    return np.asarray(np.square(pulls).reshape(-1, len(weights)).sum(0))


class LinearFit:
    """A *step* is the anchor's eight motions since the full update."""

    def __init__(self, support: LandmarkSupport, chosen: Array, weights: Array, size: Size) -> None:
        """For the `chosen` landmarks, in a plane of `size`. One whose weight is zero is read, but has no say."""
        fit, self.weights = support.fit, weights / weights.sum()
        self._warp, self._size, self._patches = fit.pose.warp, size, support.landmarks.patches.only(chosen)
        by_point = fit.jacobian_px.T.reshape(PARAMETERS, 2, -1)[:, :, chosen].T
        self._to_shifts = by_point[:, :, :8].transpose(1, 0, 2).reshape(-1, 8)
        to_free_step = _least_squares(self._to_shifts, self.weights)
        to_step = _response(fit) @ to_free_step
        self._to_steps = np.concatenate([to_step, to_free_step - to_step])
        probes_px = support.probes_px[:, chosen]
        to_probes = (stretches(probes_px) @ self._patches.unwhitening @ by_point).transpose(1, 0, 2)
        self._probes_px = (probes_px + to_probes @ fit.step[:, None]).astype(np.float32)
        self._to_probes = to_probes[:, :, :8].reshape(-1, 8).astype(np.float32)
        to_corners = _at_corners(size).dot(to_step)
        self.error_per_px = _CAUTION * BOUND_PER_DEVIATION * float(np.linalg.norm(to_corners)) / math.sqrt(8)
        """The corner error, in units, for each pixel that the landmarks part from their common motion."""
        self.misfit_per_px = self._misfit(to_corners, fit.pose.lens_covariance)
        """How far what is not known of the lens misplaces the corners, for each pixel that the picture moves."""

    def _misfit(self, to_corners: Array, lens_covariance: Array) -> float:
        """The fit takes up much of what a wrong lens does, so only the rest counts."""
        marks = self._patches
        errors = misplacements(np.concatenate([marks.points, corners(self._size)])).reshape(-1, 2, 4)
        shifts_px = (marks.whitening @ errors[:-4]).transpose(1, 0, 2).reshape(-1, 4) * marks.px_per_unit
        missed = (to_corners.dot(shifts_px) - errors[-4:].reshape(8, 4)).reshape(16, 2)
        return math.sqrt(abs((missed.dot(lens_covariance[:: TERMS - 1, :: TERMS - 1]) * missed).sum()) / 4)

    def sample(self, plane: Array, step: Array) -> Sample:
        """The patches, where a step would put them."""
        if max(map(abs, step.tolist())) * self._patches.px_per_unit > _LINEAR_PX:
            return self._patches.sample(plane, self._patches.probes_px(self._warp.stepped(step), self._size))
        moves_px = self._to_probes.dot(step.astype(np.float32)).reshape(2, -1, 1)
        return self._patches.sample(plane, self._probes_px + moves_px)

    def fitted(self, guess: Array, shifts_px: Array, expected_px: Array, most_px: float) -> tuple[Array, Array]:
        """The step, from the shifts that were found under a `guess` and the residuals that are `expected`.

        And (5, N) squares, of how far each landmark parts from the common motion, and from the pose; is corrected,
        and has travelled; and of how far the prior has held it back.
        """
        guessed_px, count = self._to_shifts.dot(guess), len(self.weights)
        moved_px = guessed_px + shifts_px.ravel() - expected_px
        for _ in range(2):
            steps = self._to_steps.dot(moved_px).reshape(2, 8)
            fitted_px, held_back_px = steps.dot(self._to_shifts.T)
            parted_px = moved_px - fitted_px
            shifts = np.array([parted_px, parted_px + expected_px, fitted_px - guessed_px, fitted_px, held_back_px])
            shifts *= shifts
            squares = shifts[:, :count] + shifts[:, count:]
            if max(squares[0].tolist()) < (_STRAY * most_px) ** 2 or self.weights.dot(squares[0]) > (2 * most_px) ** 2:
                break
            moved_px = fitted_px + parted_px.clip(-_STRAY / 2 * most_px, _STRAY / 2 * most_px)
        return steps[0], squares
