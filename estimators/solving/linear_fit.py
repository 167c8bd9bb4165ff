"""A full update's robust fit, frozen for a few of its landmarks. With the weights fixed, it is one stored matrix."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, Motions, Size
from framedrift.estimators.geometry.homography import corners, flat_jacobian, inverse
from framedrift.estimators.geometry.lens import TERMS, misplacements
from framedrift.estimators.geometry.pose import BOUND_PER_DEVIATION
from framedrift.estimators.geometry.ray_warp import PARAMETERS
from framedrift.estimators.matching.patches import PROBES, stretches
from framedrift.estimators.solving.fit import Fit
from framedrift.estimators.solving.registration import LandmarkSupport

_LINEAR_PX = 4
"""Up to this move, the patches' places are linear in the motion."""
_STRAY = 3.0
"""Times the most that they may part on the whole. One landmark that parts further is held back to it."""
_CAUTION = 1.5
"""Neighbours err together."""


class Reading(NamedTuple):
    """The landmarks in one frame. Each length is their weighted root mean square."""

    step: Motions
    correlations: Array
    squared_px: Array
    """Each one's residual under the pose."""
    parting_px: float
    """From their common motion."""
    correction_px: float
    """Of the guess."""
    travel_px: float
    held_back_px: float
    """By the prior."""


def _least_squares(jacobian: Array, weights: Array) -> tuple[Array, Array]:
    """(8, 2N): the matrix that turns shifts into the motions that fit them best; and the normal matrix."""
    weighted = jacobian.T * np.concatenate([weights, weights])
    normal = weighted @ jacobian
    normal.flat[::9] += 1e-6 * normal[0, 0]
    return inverse(normal) @ weighted, normal


def _response(fit: Fit) -> Array:
    """8x8: how much of a further motion in the data the prior lets through."""
    information = fit.measured.information[:8, :8]
    return np.asarray(inverse(information + fit.turn.information[:8, :8]).dot(information))


@lru_cache(4)
def _at_corners(size: Size) -> Array:
    return flat_jacobian(corners(size)).reshape(8, 8)


def influences(fit: Fit, weights: Array, size: Size) -> Array:
    """How much the picture's corners depend on each landmark."""
    pulls = _at_corners(size) @ _response(fit) @ _least_squares(fit.jacobian_px[:, :8], weights)[0]
    return np.asarray(np.square(pulls).reshape(-1, len(weights)).sum(0))


class LinearFit:
    """A *step* is the anchor's eight motions since the full update."""

    def __init__(self, support: LandmarkSupport, chosen: Array, weights: Array, size: Size, expected_px: Array) -> None:
        """For the `chosen` landmarks, in a plane of `size`, whose residuals are `expected` to stay.

        One whose weight is zero is read, but has no say.
        """
        fit, weights = support.fit, weights / weights.sum()
        self.weights, self._expected_px = weights.astype(np.float32), expected_px.astype(np.float32)
        self._warp, self._size, self._patches = fit.pose.warp, size, support.landmarks.patches.only(chosen)
        by_point = fit.jacobian_px.T.reshape(PARAMETERS, 2, -1)[:, :, chosen].T
        to_shifts = by_point[:, :, :8].transpose(1, 0, 2).reshape(-1, 8)
        to_free_step, normal = _least_squares(to_shifts, weights)
        # Each of these takes the shifts that were read, then the guess that they were read under, then a one.
        free = np.concatenate([to_free_step, to_free_step.dot(to_shifts), -to_free_step.dot(expected_px[:, None])], 1)
        step = _response(fit).dot(free)
        correction = step - np.eye(8, step.shape[1], len(to_shifts))
        lengths = np.linalg.cholesky(normal).T @ np.array([correction, step, free - step])
        self._solver = np.concatenate([step, correction, *lengths], dtype=np.float32)
        self._to_shifts = to_shifts.astype(np.float32)
        probes_px = support.probes_px[:, chosen]
        moves_px = (stretches(probes_px) @ self._patches.unwhitening @ by_point).transpose(1, 0, 2)
        self._to_probes = np.empty((probes_px.size, 9), np.float32)
        self._to_probes.reshape(2, -1, PROBES, 9)[..., :8] = moves_px[:, :, None, :8]
        self._to_probes[:, 8] = (probes_px + moves_px @ fit.step[:, None]).ravel()
        to_corners = _at_corners(size).dot(step[:, : len(to_shifts)])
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

    def read(self, plane: Array, guess: Motions, most_px: float) -> Reading:
        """Read the patches where a `guess` of the step puts them. They should part by no more than `most_px`."""
        marks, count, guessed = self._patches, len(self.weights), np.array([*guess, 1.0], np.float32)
        if max(map(abs, guess)) * marks.px_per_unit > _LINEAR_PX:
            probes_px = marks.probes_px(self._warp.stepped(np.array(guess)), self._size)
        else:
            probes_px = self._to_probes.dot(guessed)
        across_px, down_px, correlations, _ = marks.sample(plane, probes_px)
        seen = np.concatenate([across_px, down_px, guessed])
        for _ in range(2):
            solved = self._solver.dot(seen)
            residuals_px = seen[:-9] - self._to_shifts.dot(solved[8:16])
            parted_px = residuals_px - self._expected_px
            squares = parted_px * parted_px
            partings = squares[:count] + squares[count:]
            parting_px = math.sqrt(self.weights.dot(partings))
            if max(partings.tolist()) < (_STRAY * most_px) ** 2 or parting_px > 2 * most_px:
                break
            seen[:-9] += parted_px.clip(-_STRAY / 2 * most_px, _STRAY / 2 * most_px) - parted_px
        found, squares = solved.tolist(), residuals_px * residuals_px
        lengths_px = math.hypot(*found[16:24]), math.hypot(*found[24:32]), math.hypot(*found[32:])
        return Reading(found[:8], correlations, squares[:count] + squares[count:], parting_px, *lengths_px)
