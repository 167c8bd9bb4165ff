"""The cheapest measurement: a few landmarks, weighed as the last full update weighed them.

With the weights fixed, the robust fit is one stored matrix. That holds only while these landmarks move as one, in a way
that the prior expects, and look as they did. Otherwise there is no answer, and the frame gets a full update.
"""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import adjoint, corners, flat_jacobian, inverse
from framedrift.estimators.geometry.pose import BOUND_PER_DEVIATION
from framedrift.estimators.mapping.anchors import Measurement
from framedrift.estimators.solving.prior import Prior
from framedrift.estimators.solving.registration import SETTLED_PX
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.grading import Grader

_LEAST_COUNT, _COUNT_PER_PX = 48, 900
"""The noisier the landmarks are, by their weighted residual, the more of them are read."""
_MOST_RMS_PX, _MOST_PER_RESIDUAL = 0.1, 1.7
"""How far they may part from their common motion. Two independent residuals differ by 1.4 times one."""
_STRAY = 3.0
"""Times that. One landmark that parts further is held back to it."""
_MOST_MISMATCH = 0.02
_MOST_HELD_BACK = 0.6
"""The share of their parting that a wider motion, such as a drone's, may explain. Noise gives about a third."""
_MOST_TRAVEL = 0.008
"""In units. The stored matrix is linear in the motion since the full update."""
_MOST_MISFIT_PX, _MISFIT_PER_BEND = 0.16, 4
"""An error in the lens's `k1` misplaces the corners by four times itself, for each pixel of that motion."""
_LEAST_TRAVEL_PX = 0.6
_ONE_FRAME_SHARE = 0.05
"""Of the lens's variance, what one frame leaves at the least. Sub-pixel shifts have biases that mimic a lens."""
_CAUTION = 1.5
"""Neighbours err together."""


def _least_squares(jacobian: Array, weights: Array) -> Array:
    """(8, 2N): the matrix that turns shifts into the motions that fit them best."""
    weighted = jacobian.T * np.concatenate([weights, weights])
    normal = weighted @ jacobian
    return np.asarray(inverse(normal + 1e-6 * normal[0, 0] * np.eye(8)) @ weighted)


class FastUpdate:
    def __init__(self, measured: Measurement, grader: Grader, flow: float, luma_size: Size, prior: Prior) -> None:
        support = measured.registration.landmarks
        assert support
        self._grader, self.luma_size = grader, luma_size
        fit, marks, warp = support.fit, support.landmarks.patches, measured.registration.pose.warp
        jacobian, information = fit.jacobian_px[:, :8], fit.measured.information[:8, :8]
        response = np.linalg.solve(information + fit.turn.information[:8, :8], information)
        at_corners = flat_jacobian(corners(luma_size)).reshape(8, 8)
        # The ones that the corners depend on most, which spreads them over the picture.
        pulls = at_corners @ response @ _least_squares(jacobian, fit.weights)
        influence = support.inliers * np.square(pulls).reshape(-1, len(fit.weights)).sum(0)
        count = min(
            max(_LEAST_COUNT, round(_COUNT_PER_PX * (fit.rms * marks.px_per_unit - 0.03))),
            np.count_nonzero(support.inliers),
        )
        chosen = np.sort(np.argsort(-influence)[:count])
        self._most_px = max(_MOST_RMS_PX, _MOST_PER_RESIDUAL * fit.rms * marks.px_per_unit)
        self._patches, self._weights = marks.only(chosen), fit.weights[chosen] / fit.weights[chosen].sum()
        self._least_correlation = (
            self._weights @ support.sample.correlations[chosen] - _MOST_MISMATCH - support.mismatch / 4
        )
        unknown = max(fit.pose.lens_covariance[0, 0], _ONE_FRAME_SHARE * prior.lens_covariance[0, 0])
        self._misfit_per_px = _MISFIT_PER_BEND * math.sqrt(unknown)
        self._most_travel_px = min(
            _MOST_TRAVEL * marks.px_per_unit, max(_LEAST_TRAVEL_PX, _MOST_MISFIT_PX / self._misfit_per_px)
        )
        self._residuals_px = fit.residuals_px[:, chosen].ravel()
        self._flow_weights = support.shares[chosen] / marks.px_per_unit
        self._other_flow = flow - self._flow_weights @ np.sqrt(fit.squared_px[chosen])

        self._to_shifts = jacobian.reshape(2, -1, 8)[:, chosen].reshape(-1, 8)
        to_free_step = _least_squares(self._to_shifts, self._weights)
        to_step = response @ to_free_step
        self._to_steps = np.vstack([to_step, to_free_step - to_step])
        self._probes_px = self._patches.probes_px(warp, luma_size)
        sides = (self._probes_px[:, :, 1:] - self._probes_px[:, :, :1]).transpose(1, 0, 2)
        by_point = sides @ np.linalg.inv(self._patches.whitening) @ self._to_shifts.reshape(2, -1, 8).transpose(1, 0, 2)
        self._to_probes = np.repeat(by_point.transpose(1, 0, 2), 3, 1).reshape(-1, 8).astype(np.float32)
        self._to_reference = adjoint(inverse(measured.anchor.tie.through(warp.lens).warp.matrix))
        self._error_per_px = _CAUTION * BOUND_PER_DEVIATION * float(np.linalg.norm(at_corners @ to_step)) / math.sqrt(8)

    def read(self, luma: Array, guess: Array) -> tuple[Array, Estimate] | None:
        """The anchor's eight motions since the full update, from a `guess` of them; and the estimate."""
        weights, scale_px = self._weights, self._patches.px_per_unit
        probes_px = self._probes_px + self._to_probes.dot(guess.astype(np.float32)).reshape(2, -1, 3)
        shifts_px, correlations, _ = self._patches.sample(luma, probes_px)
        guessed_px = self._to_shifts.dot(guess)
        moved_px = guessed_px + shifts_px.ravel() - self._residuals_px
        for _ in range(2):
            steps = self._to_steps.dot(moved_px).reshape(2, 8)
            fitted_px, held_back_px = steps.dot(self._to_shifts.T)
            parted_px = moved_px - fitted_px
            shifts = np.array(
                [parted_px, parted_px + self._residuals_px, fitted_px - guessed_px, fitted_px, held_back_px]
            )
            shifts *= shifts
            squares = shifts[:, : len(weights)] + shifts[:, len(weights) :]
            if max(squares[0].tolist()) < (_STRAY * self._most_px) ** 2:
                break
            if weights.dot(squares[0]) > (2 * self._most_px) ** 2:
                return None
            moved_px = fitted_px + parted_px.clip(-_STRAY / 2 * self._most_px, _STRAY / 2 * self._most_px)
        parting_px, residual_px, correction_px, travel_px, unexpected_px = map(math.sqrt, squares.dot(weights).tolist())
        if not (
            parting_px < self._most_px
            and correction_px < SETTLED_PX
            and travel_px < self._most_travel_px
            and unexpected_px < _MOST_HELD_BACK * parting_px + 0.005
            and weights.dot(correlations) > self._least_correlation
        ):
            return None
        step, flow = steps[0], float(self._other_flow + self._flow_weights.dot(np.sqrt(squares[1])))
        error = math.hypot(self._error_per_px * parting_px, self._misfit_per_px * travel_px / scale_px)
        return step, self._grader.moved(self._to_reference.dot(step), error, residual_px / scale_px, flow)
