"""The one robust fit: iteratively reweighted least squares (IRLS) with Geman-McClure weights, then the prior."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import adjoint, inverse
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import LENS, PARAMETERS, ZOOM, RayWarp
from framedrift.estimators.matching.correspondences import Correspondences
from framedrift.estimators.solving.prior import Evidence, Prior

_DAMPING = np.diag([1e-6] * 3 + [2e-3] * 5 + [1e-9] * (ZOOM - 8) + [1.0])
"""As shares of the total weight. While the weights settle, a step that is no turn must be well supported."""
_BLOCKS = 4
"""Across and down. Neighbours err together (shadows, codecs), which shows as whole blocks that pull one way."""
_LEAST_POINTS = 2.5
"""Effective ones. Two fix a turn."""
_CAUTION = 1.5
"""Robust weights favour the points that happen to agree, so the residuals understate the noise by about this."""
_LEAST_SCALE2 = 2.5
"""Times the mean squared residual. A scale below the noise would pick out a chance few."""
_FITTED_POINTS, _MOST_FITTED_SHARE = 4, 0.7
"""Eight motions absorb the residuals of four points; of very few, the prior leaves some."""
_FLOOR_PX = 0.01
_EYE = np.eye(PARAMETERS)


class Fit(NamedTuple):
    pose: Pose
    step: Array
    """From `start` to the pose."""
    step_px: float
    """How far this fit moved the points from where it started, a zoom's second order included."""
    residuals_px: Array
    """(2, N): the whitened shifts that are left."""
    squared_px: Array
    """Each point's squared residual, before the prior had its say."""
    weights: Array
    rms: float
    """The weighted residual, in units."""
    jacobian_px: Array
    """(2N, PARAMETERS), whitened."""
    measured: Evidence
    """What the points alone say of a step from `start`."""
    turn: Evidence
    """What the prior on the motion adds."""
    start: RayWarp
    turning: float


def reweighted(
    jacobian: Array, shifts: Array, weights: Array, scales: Sequence[float | Array], damping: Array
) -> tuple[Array, Array, Array] | None:
    """The step that explains the (2, N) `shifts`, its residuals and the final weights; None if no weight is left.

    Each round has its own scale, at which a residual quarters its point's weight.
    """
    squared, floor = shifts[0] ** 2 + shifts[1] ** 2, 0.0
    for scale in scales:
        robust = weights / (1 + squared / np.maximum(scale * scale, floor)) ** 2
        total = robust.sum()
        if not total > 1e-12:
            return None
        weighted = jacobian.T * np.concatenate([robust, robust])
        normal, pull = weighted.dot(jacobian) + total * damping, weighted.dot(shifts.reshape(-1, 1))
        step = cv2.solve(normal, pull, flags=cv2.DECOMP_CHOLESKY)[1].ravel()
        residuals = shifts - jacobian.dot(step).reshape(2, -1)
        squared = residuals[0] ** 2 + residuals[1] ** 2
        floor = _LEAST_SCALE2 * float(robust.dot(squared) / total)
    return step, residuals, robust


def jacobian_of(warp: RayWarp, found: Correspondences) -> Array:
    """(2N, PARAMETERS): the whitened shifts that a step of the warp explains, in pixels."""
    whitening = np.ascontiguousarray(found.whitening.T) * found.px_per_unit
    by_point = np.einsum("jin,pjn->pin", whitening, warp.jacobian(found.points, found.places).T)
    return np.asarray(by_point.reshape(PARAMETERS, -1).T)


def fit(
    warp: RayWarp, found: Correspondences, scales_px: Sequence[float], prior: Prior, jacobian_px: Array | None = None
) -> Fit | None:
    """Correct `warp` by the shifts that were found under it. None means that too few points have weight.

    `jacobian_px` saves time, if there is one from a warp close by.
    """
    jacobian = jacobian_of(warp, found) if jacobian_px is None else jacobian_px
    damping = _DAMPING * found.px_per_unit**2
    damping[LENS, LENS] += prior.lens_information * (scales_px[-1] ** 2 / _BLOCKS**2)
    if (solved := reweighted(jacobian, found.shifts_px, found.weights, scales_px, damping)) is None:
        return None
    _, residuals, weights = solved
    squared, total = residuals[0] ** 2 + residuals[1] ** 2, weights.sum()
    effective = total**2 / weights.dot(weights)
    if effective < _LEAST_POINTS:
        return None
    # A sandwich covariance: half from each point's own residual, so that a direction which only restless points
    # constrain is seen to be loose, and half from their mean, which is steadier.
    own, independent = weights * weights * (squared + found.hidden_px2), float((weights * weights).dot(squared))
    freedom = effective - min(_FITTED_POINTS, _MOST_FITTED_SHARE * effective)
    together = _together(found.points, residuals * weights, independent)
    inflation = together * _CAUTION * found.caution**2 * effective / freedom
    spreads = inflation / 2 * (own + weights * (independent / total)) + weights * (_FLOOR_PX**2 * total / effective)
    weighted = jacobian.T * np.concatenate([weights, weights])
    normal, scatter = weighted.dot(jacobian), (jacobian.T * np.concatenate([spreads, spreads])).dot(jacobian)
    discount = normal.dot(inverse(scatter + 1e-11 * scatter[0, 0] * _EYE))
    information = discount.dot(normal)
    measured = Evidence((information + information.T) / 2, discount.dot(weighted.dot(found.shifts_px.ravel())))
    step, covariance, turn, turning = prior.posterior(warp, measured)
    if not np.isfinite(covariance).all():
        return None
    explained = jacobian.dot(step).reshape(2, -1)
    zoom_as_motions = np.eye(ZOOM, PARAMETERS)
    zoom_as_motions[:8, ZOOM] = adjoint(inverse(warp.matrix))[:, 3]
    return Fit(
        Pose.of(warp.stepped(step), zoom_as_motions @ covariance @ zoom_as_motions.T),
        step,
        math.sqrt(abs(step.dot(normal).dot(step)) / total) + step[ZOOM] ** 2 * found.px_per_unit,
        found.shifts_px - explained,
        squared,
        weights,
        math.sqrt(weights.dot(squared) / total) / found.px_per_unit,
        jacobian,
        measured,
        turn,
        warp,
        turning,
    )


def _together(points: Array, pulls: Array, independent: float) -> float:
    """How many times larger the variance is than if each point erred alone."""
    places = np.ascontiguousarray(points.T)
    places = places - places.min(1, keepdims=True)
    column, row = (places * (_BLOCKS / (places.max(1, keepdims=True) + 1e-6))).astype(int)
    across, down = (np.bincount(column + _BLOCKS * row, each) for each in pulls)
    return max(1.0, _CAUTION * float(across.dot(across) + down.dot(down)) / (independent + 1e-30))
