"""The cheapest measurement: a few landmarks, weighed as the last full update weighed them.

That holds only while they move as one, in a way that the prior expects, and look as they did. Otherwise there is no
answer, and the frame gets a full update.
"""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array, Motions, blended
from framedrift.estimators.geometry.homography import adjoint, inverse, size_of
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Measurement
from framedrift.estimators.mapping.audit import Audit
from framedrift.estimators.matching.patches import centres_px, in_view
from framedrift.estimators.solving.linear_fit import LinearFit, influences
from framedrift.estimators.solving.prior import Prior
from framedrift.estimators.solving.registration import SETTLED_PX, LandmarkSupport
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.grading import Grader

_LEAST_COUNT, _COUNT_PER_PX, _QUIET_PX = 40, 900, 0.03
"""The noisier the landmarks are, by their weighted residual, the more of them are read."""
_BENT_COUNT = 56
"""Bent rows scatter them all, and their residual says nothing of their noise."""
_FRAMES_AHEAD, _MARGIN_PX = 5, 2
"""A landmark that is to leave the picture sooner than this is not chosen."""
_MOST_RMS_PX, _MOST_PER_RESIDUAL = 0.1, 1.7
"""How far they may part from their common motion. Two independent residuals differ by 1.4 times one."""
_BENT = 0.4, 2.5
"""The same while rows are bent, as shares of the bend. With less, the vibration has stopped."""
_PASSING_SHARE = 0.4
"""Of a small residual, what is one frame's noise, and so is not expected in the next."""
_MOST_MISMATCH, _MISMATCH_JITTER = 0.02, 0.25
"""How much less alike they may look: outright, and as a share of the mismatch that grain gives them already."""
_WATCHED_EVERY, _CLEARING = 6, 0.15
"""Some of the landmarks that dirt hides are read too. When their correlation rises by this, it has gone."""
_MOST_HELD_BACK, _ROUNDING_PX = 0.6, 0.005
"""The share of their parting that a wider motion, such as a drone's, may explain. Noise gives about a third."""
_REACH_PX, _READINGS = 1.5, 3
"""A smaller surprise is followed by reading the patches again."""
_MOST_MISFIT_PX, _LEAST_TRAVEL_PX, _MOST_TRAVEL = 0.16, 0.6, 0.04
"""How far what is not known of the lens may misplace the corners; and, whatever it is, how far the picture may move."""
_MIMICKED_PX, _MISFIT_PER_BEND = 0.13, 2
"""Sub-pixel shifts have biases that mimic this much misfit, so a short move tells less of the lens than it seems to.
Until one has been learnt, each pixel moved is taken to misplace the corners by twice the bend's deviation."""


def _chosen(support: LandmarkSupport, view: Pyramid, velocity: Motions, audit: Audit) -> tuple[Array, Array]:
    """The landmarks that the corners depend on most, which spreads them over the picture; and their weights."""
    fit, size, scale_px = support.fit, size_of(support.landmarks.plane(view)), support.landmarks.patches.px_per_unit
    if audit.bend:  # rows that happen to agree in one bent frame do not in the next
        weights, sound, count = support.shares, support.matched, _BENT_COUNT
    else:
        weights, sound = fit.weights, support.inliers
        count = max(_LEAST_COUNT, round(_COUNT_PER_PX * (fit.rms * scale_px - _QUIET_PX)))
    ahead_px = centres_px(support.probes_px) + _FRAMES_AHEAD * scale_px * np.array(velocity[:2])[:, None]
    staying = sound & in_view(ahead_px, size, _MARGIN_PX)
    influence = (staying + 1e-9 * support.inliers) * influences(fit, weights, size)
    chosen = np.sort(np.argsort(-influence)[: min(count, np.count_nonzero(influence))])
    watched = np.flatnonzero(support.visible & ~support.inliers & audit.dirty_lens)[::_WATCHED_EVERY]
    return np.concatenate([chosen, watched]), np.concatenate([weights[chosen], np.zeros(len(watched))])


def _likely_noise(correction_px: float, parting_px: float) -> float:
    """From 1 for a correction that is well within the landmarks' own scatter, to 0 for one that is well beyond it."""
    return 1 / (1 + (correction_px / (parting_px + 1e-9)) ** 4)


class FastUpdate:
    def __init__(
        self,
        measured: Measurement,
        grader: Grader,
        view: Pyramid,
        prior: Prior,
        audit: Audit,
        *,
        velocity: Motions,
        furthest: float,
    ) -> None:
        """`velocity` is the motions of one frame; `furthest`, the longest shift that a full update has seen."""
        support = measured.registration.landmarks
        assert support
        self._grader, self._landmarks = grader, support.landmarks
        self.sizes = view.luma_size, grader.frame_size
        """Of the plane and of the frame that it can read."""
        self._to_reference = adjoint(inverse(measured.tie.warp.matrix))
        chosen, weights = _chosen(support, view, velocity, audit)
        scale_px, correlations = support.landmarks.patches.px_per_unit, support.sample.correlations[chosen]
        residuals_px = support.fit.residuals_px[:, chosen].ravel() * (not audit.bend)
        expected_px = residuals_px - _PASSING_SHARE * residuals_px.clip(-_MOST_RMS_PX, _MOST_RMS_PX)
        self._fit = LinearFit(support, chosen, weights, size_of(support.landmarks.plane(view)), expected_px)
        self._flow_weights = (support.shares[chosen] * (weights > 0) / scale_px).astype(np.float32)
        self._other_flow = support.flow - float(self._flow_weights @ np.sqrt(support.fit.squared_px[chosen]))

        self._bend_px = audit.bend * scale_px
        self._most_px = max(_MOST_RMS_PX, _MOST_PER_RESIDUAL * support.fit.rms * scale_px, _BENT[1] * self._bend_px)
        mismatch = (1 - float(self._fit.weights @ correlations)) * (2 if audit.bend else 1)
        self._least_correlation = 1 - mismatch - _MOST_MISMATCH - _MISMATCH_JITTER * support.mismatch
        self._watched_from = int(np.count_nonzero(weights))
        self._clean_correlation = float((correlations[self._watched_from :] + _CLEARING).sum())
        unlearnt = _MISFIT_PER_BEND * math.sqrt(prior.lens_covariance[0, 0])
        mimicked = _MIMICKED_PX / (furthest * scale_px + 1e-6)
        self._misfit_per_px = max(self._fit.misfit_per_px, min(unlearnt, mimicked))
        travel_px = max(_LEAST_TRAVEL_PX, _MOST_MISFIT_PX / self._misfit_per_px)
        self._most_travel_px = self._bend_px + min(_MOST_TRAVEL * scale_px, travel_px)

    def read(self, view: Pyramid, step: Motions) -> tuple[Motions, Estimate] | None:
        """The anchor's eight motions since the full update, from a guess of that `step`; and the estimate."""
        fit, plane, scale_px = self._fit, self._landmarks.plane(view), self._landmarks.patches.px_per_unit
        for _ in range(_READINGS):
            reading = fit.read(plane, guess := step, self._most_px)
            step, correlations, squared_px, parting_px, correction_px, travel_px, held_back_px = reading
            if (settled := correction_px < SETTLED_PX + self._bend_px) or correction_px > _REACH_PX:
                break
        if not (
            settled
            and _BENT[0] * self._bend_px <= parting_px < self._most_px
            and travel_px < self._most_travel_px
            and held_back_px < _MOST_HELD_BACK * parting_px + _ROUNDING_PX + self._bend_px
            and float(fit.weights.dot(correlations)) > self._least_correlation
            and sum(correlations[self._watched_from :].tolist()) <= self._clean_correlation
        ):
            return None
        step = blended(step, guess, _likely_noise(correction_px, parting_px) / 2)  # noise is met halfway
        flow = self._other_flow + float(self._flow_weights.dot(np.sqrt(squared_px)))
        rms = math.sqrt(fit.weights.dot(squared_px)) / scale_px
        error = math.hypot(fit.error_per_px * parting_px, self._misfit_per_px * travel_px / scale_px)
        estimate = self._grader.moved(self._to_reference.dot(step), error, rms, flow)
        return (step, estimate) if estimate else None
