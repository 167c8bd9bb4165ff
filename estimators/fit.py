"""The robust fit of a homography to local shifts, with a prior that the camera only turns about itself."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import IDENTITY, corners, inverse, px_per_unit

# The eight small motions: x, y, roll, zoom, stretch, shear, and perspective along x and y.
_MOTIONS = np.zeros((8, 3, 3))
_MOTIONS[[0, 1, 6, 7], [0, 1, 2, 2], [2, 2, 0, 1]] = 1
_MOTIONS[2:6, :2, :2] = [[[0, -1], [1, 0]], [[1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]]]
TO_MATRIX = _MOTIONS.reshape(8, 9)
FROM_MATRIX = np.linalg.inv(np.vstack([TO_MATRIX, IDENTITY.ravel()]))[:, :8]

# A turn has no zoom, stretch or shear, and its perspective is its shift over the focal length squared.
# These two numbers cover focal lengths from 0.8 to 1.8 picture widths.
_FOCAL_TERM, _FOCAL_SPREAD = 0.2, 0.11
_LEAST_ZOOM, _LEAST_SKEW, _SKEW_PER_SHIFT = 3e-4, 1e-4, 0.01
# The prior is a mixture of ever wider ones, so that data which contradict it (a drone, a zoom) prevail.
_VARIANCES = np.array([[1.0], [4], [16], [64], [1000]]) ** 2
_LOG_CHANCES = np.log([0.9, 0.07, 0.015, 0.01, 0.005])
_EYE = np.eye(8)
_STEADYING = np.diag([1e-6] * 3 + [2e-3] * 5)
_BLOCKS = 4
_CANDIDATES = 50
_TIGHT_PX = 0.2
_BOUND_PER_DEVIATION = 2.0


def _jacobians(points: Array) -> Array:
    """(N, 2, 8): how each small motion moves each point."""
    moved = np.einsum("kij,nj->nik", _MOTIONS, np.c_[points, np.ones(len(points))])
    return np.asarray(moved[:, :2] - points[:, :, None] * moved[:, 2:])


def motion_of(homography: Array) -> Array:
    """The eight motions of a homography, by the Cayley transform, under which a turn's constraints are exact."""
    unit = homography / np.cbrt(cv2.determinant(homography))
    return np.asarray((2 * (unit - IDENTITY) @ inverse(unit + IDENTITY)).ravel() @ FROM_MATRIX)


class Layout:
    """Where in an anchor shifts are measured, and in which directions each one is precise."""

    def __init__(self, points: Array, information: Array, size: Size) -> None:
        """`points` are in units; only the shape of each 2x2 `information` matters; shifts are pixels of `size`."""
        self.points, self.px_per_unit = points, px_per_unit(size)
        strength, axes = np.linalg.eigh(information)
        relative = np.sqrt(np.clip(strength / np.maximum(strength[:, 1:], 1e-12), 1e-3, 1))
        self.whitening = relative[:, :, None] * axes.transpose(0, 2, 1)
        self.jacobians = np.ascontiguousarray((self.whitening @ _jacobians(points)).transpose(1, 0, 2).reshape(-1, 8))
        by_axis = self.jacobians.reshape(2, -1, 8)
        self.normals = np.einsum("ani,anj->nij", by_axis, by_axis).reshape(-1, 64)
        self.corner_jacobians = _jacobians(corners(size)).reshape(8, 8)
        low, extent = points.min(0), np.ptp(points, axis=0) + 1e-6
        blocks = ((points - low) / extent * _BLOCKS).astype(int) @ [1, _BLOCKS]
        self.blocks = (blocks[:, None] == np.arange(_BLOCKS**2)).astype(float)

    def whiten(self, shifts_px: Array) -> Array:
        """(N, 2) shifts as the (2, N) array that `refit` takes, shrunk along their imprecise direction."""
        return np.ascontiguousarray(np.einsum("nij,nj->in", self.whitening, shifts_px))

    def tightest_shift(self, shifts_px: Array, weights: Array) -> Array:
        """The common shift that most weight shares almost exactly. Ground does; a swaying crop only roughly."""
        voters = np.argsort(-weights * np.abs(np.linalg.det(self.whitening)))[: 2 * _CANDIDATES : 2]
        candidates = np.linalg.solve(self.whitening[voters], shifts_px.T[voters, :, None])[:, :, 0]
        misses = np.square(shifts_px.T[:, :, None] - self.whitening @ candidates.T).sum(1)
        expected = 1 + tightness(np.square(candidates).sum(1) / 4)  # the crest of a wave is tight too, but elsewhere
        return np.asarray(candidates[(weights @ tightness(misses) * expected).argmax()])


def tightness(squared_px: Array) -> Array:
    """Near 1 for a residual that noise explains, and near 0 for one of a few tenths of a pixel."""
    return np.asarray(np.square(_TIGHT_PX**2 / (_TIGHT_PX**2 + squared_px)))


class Fit(NamedTuple):
    anchor_to_frame: Array
    error: float
    """The corner error, in units, that is not exceeded 19 times in 20."""
    step_px: float
    """How far this fit moved the points from where it started."""
    squared_px: Array
    """Each point's squared residual."""
    rms: float
    """The weighted residual, in units."""
    residuals_px: Array
    """(2, N): the whitened shifts that are left under `anchor_to_frame`."""
    weights: Array
    """Each point's final weight."""
    response: Array
    """8x8: how much of a further motion in the data the prior would let through."""


def least_squares(jacobians: Array, weights: Array) -> Array:
    """(8, 2N): the matrix that turns shifts into the motions that fit them best."""
    weighted = jacobians.T * np.concatenate([weights, weights])
    return np.asarray(inverse(weighted @ jacobians + 1e-6 * weights.sum() * _EYE) @ weighted)


def corner_bound_px(layout: Layout, covariance: Array) -> float:
    """The corner error that motions of this covariance stay within 19 times in 20."""
    variances = ((layout.corner_jacobians @ covariance) * layout.corner_jacobians).sum(1).tolist()
    deviations = (math.sqrt(abs(x + y)) for x, y in zip(variances[::2], variances[1::2], strict=True))
    return _BOUND_PER_DEVIATION * sum(deviations) / 4


def refit(
    anchor_to_frame: Array,
    layout: Layout,
    shifts_px: Array,
    weights: Array,
    scales_px: tuple[float, ...],
    turning: bool,
    start_px: Array | None = None,
    hidden_px2: Array | float = 0.0,
) -> Fit | None:
    """Correct `anchor_to_frame` by the whitened shifts seen under it, with Geman-McClure weights at each scale.

    `turning` applies the prior, and `start_px` is a common shift to start from.
    `hidden_px2` is squared error that a point may have without its residual showing it.
    None means that too few points have weight.
    """
    jacobians = layout.jacobians
    residuals = shifts_px if start_px is None else shifts_px - (layout.whitening @ start_px).T
    squared = residuals[0] ** 2 + residuals[1] ** 2
    floor, mean_square = 0.0, math.inf
    for scale_px in scales_px:
        if scale_px**2 > 6 * mean_square and scale_px != scales_px[-1]:
            continue  # it would change no weight
        robust = weights / (1 + squared * (1 / max(scale_px**2, floor))) ** 2
        total = robust.sum()
        if not total > 1e-12:
            return None
        normal, pull = (robust @ layout.normals).reshape(8, 8), (shifts_px * robust).ravel() @ jacobians
        step = cv2.solve(normal + total * _STEADYING, pull[:, None], flags=cv2.DECOMP_CHOLESKY)[1].ravel()
        residuals = shifts_px - (jacobians @ step).reshape(2, -1)
        squared = residuals[0] ** 2 + residuals[1] ** 2
        mean_square = float(robust @ squared / total)
        floor = 2.5 * mean_square  # a scale below the noise would pick out a chance few and look precise
    effective = total**2 / (robust @ robust)
    if effective < 4.5:
        return None
    # Neighbours err together (shadows, lenses, codecs), which shows as blocks that pull one way.
    spreads = robust * robust * (squared + hidden_px2)
    independent, together = (
        float(robust * robust @ squared),
        float(np.square((residuals * robust) @ layout.blocks).sum()),
    )
    inflation = max(1, 1.5 * together / (independent + 1e-30)) * 1.5 * effective / (effective - 4)
    # The covariance of the pull: half from each point's own residual, so that a direction which only restless
    # points constrain is seen to be loose, and half from their mean, which is steadier.
    scatter = (inflation / 2) * (spreads @ layout.normals).reshape(8, 8)
    scatter += normal * (inflation / 2 * independent / total + 1e-4 * total / effective)
    discount = normal @ inverse(scatter + 1e-12 * total * _EYE)
    step, covariance, response = _weigh_prior(
        anchor_to_frame, discount @ normal, discount @ pull, layout.px_per_unit, turning
    )
    corrected = anchor_to_frame @ (IDENTITY + (step @ TO_MATRIX).reshape(3, 3) / layout.px_per_unit)
    return Fit(
        corrected / corrected[2, 2],
        corner_bound_px(layout, covariance) / layout.px_per_unit,
        math.sqrt(abs(step @ normal @ step) / total),
        squared,
        math.sqrt(mean_square) / layout.px_per_unit,
        shifts_px - (jacobians @ step).reshape(2, -1),
        robust,
        response,
    )


def _departures(x: float, y: float) -> Array:
    """(5, 8): the ways in which a motion with this shift can differ from a turn, each in expected deviations."""
    shift = math.hypot(x, y)
    cos, sin = (x / shift, y / shift) if shift else (1.0, 0.0)
    skew = 1 / math.hypot(_LEAST_SKEW, _SKEW_PER_SHIFT * shift)
    along = 1 / math.hypot(1 / skew, _FOCAL_SPREAD * shift)
    rows = np.zeros((5, 8))
    rows[0, 3], rows[1, 4], rows[2, 5] = 1 / math.hypot(_LEAST_ZOOM, _SKEW_PER_SHIFT * shift), skew, skew
    rows[3:, 6:] = (along * cos, along * sin), (-skew * sin, skew * cos)
    rows[3:, :2] = _FOCAL_TERM * rows[3:, 6:]
    return rows


def unlike_a_turn(homography: Array) -> float:
    """How far a homography is from any turn of a camera, in expected deviations."""
    motion = motion_of(homography)
    return float(np.linalg.norm(_departures(*motion[:2].tolist()) @ motion))


def _weigh_prior(
    start: Array, information: Array, pull: Array, scale_px: float, turning: bool
) -> tuple[Array, Array, Array]:
    """The posterior step and a cautious covariance, both in pixels at the picture's edge, and the `response`."""
    covariance = inverse(information + 1e-6 * _EYE)
    step = covariance @ pull
    if not turning:
        return step, covariance, _EYE
    motion = motion_of(start)
    departures = _departures(*motion[:2].tolist()) / scale_px
    # Along these axes both the data's noise and every prior of the mixture are independent.
    _, noise, axes = cv2.eigen(departures @ covariance @ departures.T)
    departures = axes @ departures
    seen, gains = departures @ (motion * scale_px + step), covariance @ departures.T
    precisions = 1 / (np.abs(noise.T) + _VARIANCES)
    evidence = _LOG_CHANCES + 0.5 * (np.log(precisions) - seen * seen * precisions).sum(1)
    chances = np.exp(evidence - evidence.max())
    chances /= chances.sum()
    likely, cautious = chances @ precisions, precisions[chances.cumsum().searchsorted(0.95)]
    offset = gains @ (seen * (likely - cautious))
    held_back = gains * likely
    return (
        step - held_back @ seen,
        covariance - (gains * cautious) @ gains.T + offset[:, None] * offset,
        _EYE - held_back @ departures,
    )
