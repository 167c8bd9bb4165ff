"""The cheapest measurement: a few landmarks, weighed as the last full reading weighed them.

With the weights fixed, the robust fit is one stored matrix. That holds only while these landmarks move as one, in a way
that the prior expects, and look as they did. Otherwise a glance gives no answer, and the frame gets a full reading.
"""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.fit import FROM_MATRIX, TO_MATRIX, corner_bound_px, least_squares
from framedrift.estimators.geometry import inverse
from framedrift.estimators.landmarks import SETTLED_PX, Landmarks, Reading

_COUNT = 48
_MOST_RMS_PX, _MOST_PX = 0.1, 0.4
"""How far the landmarks, together and singly, may part from their common motion."""
_MOST_MISMATCH = 0.02
_MOST_HELD_BACK = 0.6
"""The share of their parting that a wider motion, such as a drone's, may explain. Noise gives about a third."""
_MOST_TRAVEL = 0.006
"""In units. The stored matrix is linear in the motion since the full reading."""
_CAUTION = 1.5  # neighbours err together


class Glance:
    def __init__(self, landmarks: Landmarks, reading: Reading) -> None:
        fit, layout, self._reading = reading.fit, landmarks.layout, reading
        # The ones that the corners depend on most, which spreads them over the picture.
        pulls = layout.corner_jacobians @ fit.response @ least_squares(layout.jacobians, fit.weights)
        influence = reading.agreeing * np.square(pulls).reshape(-1, len(fit.weights)).sum(0)
        chosen = np.sort(np.argsort(-influence)[: min(_COUNT, np.count_nonzero(reading.agreeing))])
        self._patches, self._px_per_unit = landmarks.patches.only(chosen), layout.px_per_unit
        self._weights = fit.weights[chosen] / fit.weights[chosen].sum()
        self._least_correlation = self._weights @ reading.correlations[chosen] - _MOST_MISMATCH
        self._residuals_px = fit.residuals_px[:, chosen].ravel()
        self._flow_weights = reading.calm[chosen] / layout.px_per_unit
        self._other_flow = reading.flow - self._flow_weights @ np.sqrt(fit.squared_px[chosen])

        # A step is the eight small motions since the full reading; a pose is the nine numbers of a homography.
        self._step_to_shifts = layout.jacobians.reshape(2, -1, 8)[:, chosen].reshape(-1, 8)
        to_free_step = least_squares(self._step_to_shifts, self._weights)
        to_step = fit.response @ to_free_step
        self._shifts_to_steps = np.vstack([to_step, to_free_step - to_step])
        self._step_to_pose = (fit.anchor_to_frame @ TO_MATRIX.reshape(8, 3, 3)).reshape(8, 9) / layout.px_per_unit
        pose_to_step = (inverse(fit.anchor_to_frame).T @ FROM_MATRIX.reshape(3, -1)).reshape(9, 8) * layout.px_per_unit
        self._pose_to_shifts = self._step_to_shifts @ pose_to_step.T
        self._error_per_rms = _CAUTION * corner_bound_px(layout, to_step @ to_step.T / 2)

    def read(self, luma: Array, guess: Array) -> Reading | None:
        """The full reading, with its pose, bound and residuals measured afresh on this frame."""
        reading, fit, weights, scale_px = self._reading, self._reading.fit, self._weights, self._px_per_unit
        _, shifts_px, correlations, _ = self._patches.sample(luma, guess)
        guessed_px = self._pose_to_shifts.dot(guess.ravel())
        moved_px = guessed_px + shifts_px.ravel() - self._residuals_px
        steps = self._shifts_to_steps.dot(moved_px).reshape(2, 8)
        fitted_px, held_back_px = steps.dot(self._step_to_shifts.T)
        parted_px = moved_px - fitted_px
        shifts = np.array([parted_px, parted_px + self._residuals_px, fitted_px - guessed_px, fitted_px, held_back_px])
        shifts *= shifts
        squares = shifts[:, : len(weights)] + shifts[:, len(weights) :]
        parting_px, residual_px, correction_px, travel_px, unexpected_px = map(math.sqrt, squares.dot(weights).tolist())
        if not (
            parting_px < _MOST_RMS_PX
            and max(squares[0].tolist()) < _MOST_PX**2
            and correction_px < SETTLED_PX
            and travel_px < _MOST_TRAVEL * scale_px
            and unexpected_px < _MOST_HELD_BACK * parting_px + 0.005
            and weights.dot(correlations) > self._least_correlation
        ):
            return None
        pose = fit.anchor_to_frame + steps[0].dot(self._step_to_pose).reshape(3, 3)
        error = math.hypot(fit.error, self._error_per_rms * parting_px / scale_px)
        return reading._replace(
            fit=fit._replace(anchor_to_frame=pose, error=error, rms=residual_px / scale_px),
            flow=float(self._other_flow + self._flow_weights.dot(np.sqrt(squares[1]))),
        )
