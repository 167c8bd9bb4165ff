"""The cheapest measurement: a few landmarks, weighed as the last full update weighed them.

With the weights fixed, the robust fit is one stored matrix. That holds only while these landmarks move as one, in a way
that the prior expects, and look as they did. Otherwise there is no answer, and the frame gets a full update.
"""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import adjoint, corners, flat_jacobian, inverse, size_of
from framedrift.estimators.geometry.lens import TERMS, misplacements
from framedrift.estimators.geometry.pose import BOUND_PER_DEVIATION
from framedrift.estimators.geometry.ray_warp import PARAMETERS
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Measurement
from framedrift.estimators.mapping.audit import Audit
from framedrift.estimators.matching.patches import Patches, centres_px, in_view, stretches
from framedrift.estimators.solving.fit import Fit
from framedrift.estimators.solving.prior import Prior
from framedrift.estimators.solving.registration import SETTLED_PX
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.grading import Grader

_LEAST_COUNT, _COUNT_PER_PX = 56, 900
"""The noisier the landmarks are, by their weighted residual, the more of them are read."""
_MOST_RMS_PX, _MOST_PER_RESIDUAL = 0.1, 1.7
"""How far they may part from their common motion. Two independent residuals differ by 1.4 times one."""
_BENT = 0.4, 2.5
"""The same while rows are bent, as shares of the bend. With less, the vibration has stopped."""
_PASSING_SHARE = 0.4
"""Of a small residual, what is one frame's noise, and so is not expected in the next."""
_STRAY = 3.0
"""Times that. One landmark that parts further is held back to it."""
_MOST_MISMATCH = 0.02
_WATCHED_EVERY, _CLEARING = 6, 0.15
_MOST_HELD_BACK = 0.6
"""The share of their parting that a wider motion, such as a drone's, may explain. Noise gives about a third."""
_REACH_PX, _READINGS = 1.5, 3
"""A smaller surprise is followed by reading the patches again."""
_LINEAR_PX, _MOST_TRAVEL = 4, 0.04
"""Since the full update: up to here the patches' places are linear in the motion; and, in units, the limit."""
_FRAMES_AHEAD, _MARGIN_PX = 5, 2
"""A landmark that is to leave the picture sooner than this is not chosen."""
_MOST_MISFIT_PX = 0.16
"""How far what is not known of the lens may misplace the corners, before a full update learns more."""
_LEAST_TRAVEL_PX = 0.6
_MIMICKED_PX, _MISFIT_PER_BEND = 0.13, 2
"""Sub-pixel shifts have biases that mimic this much misfit, so a short move tells less of the lens than it seems to.
Until one has been learnt, each pixel moved is taken to misplace the corners by twice the bend's deviation."""
_CAUTION = 1.5
"""Neighbours err together."""


def _least_squares(jacobian: Array, weights: Array) -> Array:
    """(8, 2N): the matrix that turns shifts into the motions that fit them best."""
    weighted = jacobian.T * np.concatenate([weights, weights])
    normal = weighted @ jacobian
    return np.asarray(inverse(normal + 1e-6 * normal[0, 0] * np.eye(8)) @ weighted)


def _misfit_per_px(fit: Fit, marks: Patches, to_corners: Array, outline: Array) -> float:
    """How far what is not known of the lens misplaces the corners, for each further pixel that the picture moves.

    The fit takes up much of it. `to_corners` turns the shifts of `marks` into the moves of the `outline`.
    """
    errors, scale_px = misplacements(np.concatenate([marks.points, outline])).reshape(-1, 2, 4), marks.px_per_unit
    shifts_px = (marks.whitening @ errors[:-4]).transpose(1, 0, 2).reshape(-1, 4) * scale_px
    missed = (to_corners.dot(shifts_px) - errors[-4:].reshape(8, 4)).reshape(16, 2)
    return math.sqrt(abs((missed.dot(fit.pose.lens_covariance[:: TERMS - 1, :: TERMS - 1]) * missed).sum()) / 4)


class FastUpdate:
    def __init__(
        self,
        measured: Measurement,
        grader: Grader,
        view: Pyramid,
        prior: Prior,
        velocity: Array,
        audit: Audit,
        furthest: float,
    ) -> None:
        """`velocity` is the motions of one frame; `furthest`, the longest shift that the landmarks have shown."""
        support, bend = measured.registration.landmarks, audit.bend
        assert support
        fit, marks, scale_px = support.fit, support.landmarks.patches, support.landmarks.patches.px_per_unit
        self._grader, self.luma_size, self._landmarks = grader, view.luma_size, support.landmarks
        self._plane_size = size_of(support.landmarks.plane(view))
        self._warp, self._bend_px = fit.pose.warp, bend * scale_px
        jacobian, information = fit.jacobian_px[:, :8], fit.measured.information[:8, :8]
        response = inverse(information + fit.turn.information[:8, :8]).dot(information)
        at_corners = flat_jacobian(corners(view.size)).reshape(8, 8)
        # Rows that happen to agree in one bent frame do not in the next.
        weights, sound = (support.shares, support.matched) if bend else (fit.weights, support.inliers)
        ahead_px = centres_px(support.probes_px) + _FRAMES_AHEAD * scale_px * velocity[:2, None]
        sound = sound & in_view(ahead_px, self._plane_size, _MARGIN_PX)
        # The ones that the corners depend on most, which spreads them over the picture.
        pulls = at_corners @ response @ _least_squares(jacobian, weights)
        influence = (sound + 1e-9 * support.inliers) * np.square(pulls).reshape(-1, len(weights)).sum(0)
        count = _LEAST_COUNT if bend else max(_LEAST_COUNT, round(_COUNT_PER_PX * (fit.rms * scale_px - 0.03)))
        chosen = np.sort(np.argsort(-influence)[: min(count, np.count_nonzero(influence))])
        self._most_px = max(_MOST_RMS_PX, _MOST_PER_RESIDUAL * fit.rms * scale_px, _BENT[1] * self._bend_px)
        # Some that dirt hides are read too, after the others, to see it go.
        hidden = (
            np.flatnonzero(support.visible & ~support.inliers)[::_WATCHED_EVERY] if audit.dirty_lens else chosen[:0]
        )
        self._clean_correlation = float(support.sample.correlations[hidden].sum() + _CLEARING * len(hidden))
        read = np.concatenate([chosen, hidden])
        self._patches, self._weights = marks.only(read), weights[chosen] / weights[chosen].sum()
        mismatch = 1 - self._weights @ support.sample.correlations[chosen]
        self._least_correlation = 1 - mismatch * (2 if bend else 1) - _MOST_MISMATCH - support.mismatch / 4
        residuals_px = fit.residuals_px[:, chosen].ravel() * (not bend)
        self._residuals_px = residuals_px - _PASSING_SHARE * residuals_px.clip(-_MOST_RMS_PX, _MOST_RMS_PX)
        self._flow_weights = support.shares[chosen] / scale_px
        self._other_flow = support.flow - self._flow_weights @ np.sqrt(fit.squared_px[chosen])

        self._to_shifts = jacobian.reshape(2, -1, 8)[:, chosen].reshape(-1, 8)
        to_free_step = _least_squares(self._to_shifts, self._weights)
        to_step = response @ to_free_step
        self._to_steps = np.concatenate([to_step, to_free_step - to_step])
        probes_px, by_point = support.probes_px[:, read], fit.jacobian_px.T.reshape(PARAMETERS, 2, -1)[:, :, read].T
        by_point = (stretches(probes_px) @ self._patches.unwhitening @ by_point).transpose(1, 0, 2)
        self._probes_px = (probes_px + by_point @ fit.step[:, None]).astype(np.float32)
        self._to_probes = by_point[:, :, :8].reshape(-1, 8).astype(np.float32)
        self._to_reference = adjoint(inverse(measured.tie.warp.matrix))
        to_corners = at_corners.dot(to_step)
        self._error_per_px = _CAUTION * BOUND_PER_DEVIATION * float(np.linalg.norm(to_corners)) / math.sqrt(8)
        marks = marks.only(chosen) if len(hidden) else self._patches
        unlearnt = min(
            _MISFIT_PER_BEND * math.sqrt(prior.lens_covariance[0, 0]), _MIMICKED_PX / (furthest * scale_px + 1e-6)
        )
        self._misfit_per_px = max(unlearnt, _misfit_per_px(fit, marks, to_corners, corners(view.size)))
        self._most_travel_px = self._bend_px + min(
            _MOST_TRAVEL * scale_px, max(_LEAST_TRAVEL_PX, _MOST_MISFIT_PX / self._misfit_per_px)
        )

    def _probes_after(self, step: Array) -> Array:
        if max(map(abs, step.tolist())) * self._patches.px_per_unit > _LINEAR_PX:
            return self._patches.probes_px(self._warp.stepped(step), self._plane_size)
        return np.asarray(self._probes_px + self._to_probes.dot(step.astype(np.float32)).reshape(2, -1, 1))

    def _fitted(self, guess: Array, shifts_px: Array) -> tuple[Array, Array]:
        """The step; and each landmark's square of five lengths, which `read` names."""
        guessed_px, count = self._to_shifts.dot(guess), len(self._weights)
        moved_px = guessed_px + shifts_px[:, :count].ravel() - self._residuals_px
        for _ in range(2):
            steps = self._to_steps.dot(moved_px).reshape(2, 8)
            fitted_px, held_back_px = steps.dot(self._to_shifts.T)
            parted_px = moved_px - fitted_px
            shifts = np.array(
                [parted_px, parted_px + self._residuals_px, fitted_px - guessed_px, fitted_px, held_back_px]
            )
            shifts *= shifts
            squares, most_px = shifts[:, :count] + shifts[:, count:], self._most_px
            if max(squares[0].tolist()) < (_STRAY * most_px) ** 2 or self._weights.dot(squares[0]) > (2 * most_px) ** 2:
                break
            moved_px = fitted_px + parted_px.clip(-_STRAY / 2 * most_px, _STRAY / 2 * most_px)
        return steps[0], squares

    def read(self, view: Pyramid, step: Array) -> tuple[Array, Estimate] | None:
        """The anchor's eight motions since the full update, from a guess of that `step`; and the estimate."""
        weights, scale_px, plane = self._weights, self._patches.px_per_unit, self._landmarks.plane(view)
        for _ in range(_READINGS):
            shifts_px, correlations, _ = self._patches.sample(plane, self._probes_after(step))
            guess, (step, squares) = step, self._fitted(step, shifts_px)
            parting_px, residual_px, correction_px, travel_px, unexpected_px = map(
                math.sqrt, squares.dot(weights).tolist()
            )
            if (settled := correction_px < SETTLED_PX + self._bend_px) or correction_px > _REACH_PX:
                break
        if not (
            settled
            and _BENT[0] * self._bend_px <= parting_px < self._most_px
            and travel_px < self._most_travel_px
            and unexpected_px < _MOST_HELD_BACK * parting_px + 0.005 + self._bend_px
            and weights.dot(correlations[: len(weights)]) > self._least_correlation
            and sum(correlations[len(weights) :].tolist()) <= self._clean_correlation
        ):
            return None
        step = step + (guess - step) * (0.5 / (1 + (correction_px / (parting_px + 1e-9)) ** 4))  # noise is met halfway
        flow = float(self._other_flow + self._flow_weights.dot(np.sqrt(squares[1])))
        error = math.hypot(self._error_per_px * parting_px, self._misfit_per_px * travel_px / scale_px)
        estimate = self._grader.moved(self._to_reference.dot(step), error, residual_px / scale_px, flow)
        return (step, estimate) if estimate else None
