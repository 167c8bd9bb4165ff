"""Registering a frame to an anchor from a guess: match, fit, and again until it settles.

Landmarks are precise, but reach only two pixels. `tiling` does the same from further off, and in any light.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import project, px_per_unit, size_of, span, to_units
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.matching import patches
from framedrift.estimators.matching.correspondences import Correspondences
from framedrift.estimators.matching.feature_cache import FeatureCache
from framedrift.estimators.matching.landmarks import Landmarks, firmness, firmness_around
from framedrift.estimators.matching.tiles import Tiles
from framedrift.estimators.solving.fit import Fit, fit
from framedrift.estimators.solving.prior import Prior

SETTLED_PX = 0.3
"""After a larger correction, the patches are read again."""
_CROSSED_PX = 0.004
INLIER_PX2 = 0.5
LOOSE_ERROR = 0.02
"""A match with a larger corner error, in units, is worth trying to better."""
_BOLD, _BOLD_SHARE = 0.8, 0.05
"""With fewer of the bold landmarks in place, the rest may be only blocks that a codec has not bothered to move."""
_LANDMARK_SCALES_PX = 1, 0.3, 0.1
_BIAS_PER_MISMATCH = 2
"""Another light shifts all patches alike, which their scatter does not show."""
_MOST_ROUNDS = 5
_BEST_CORRELATION = 1.02
"""Squared. A patch is weighed by its signal over its noise, and none is taken to be quite free of noise."""
LEAST_FIRMNESS = 0.05
"""Even a crop counts for this much, in case nothing else is in view."""
_WEAK_SHARE = 0.12
"""Support from fewer tiles may be the housing, dirt or a codec's block grid, while the scene is elsewhere."""


class LandmarkSupport(NamedTuple):
    fit: Fit
    landmarks: Landmarks
    probes_px: Array
    places: Array
    """Where the patches were read, in the frame's units. That is under the warp from which the fit started."""
    sample: patches.Sample
    visible: Array
    matched: Array
    inliers: Array
    firmness: Array
    noise_px2: Array
    inlier_ratio: float
    """Of the landmarks in view."""
    firm_ratio: float
    """The same, each counted by its firmness."""
    mismatch: float
    """One less the inliers' mean correlation."""
    span: float
    shares: Array
    """Each landmark's share of the firmness of those that matched."""

    @property
    def matched_ratio(self) -> float:
        """Of those in view, the ones that are recognised, in place or not."""
        return np.count_nonzero(self.matched) / np.count_nonzero(self.visible)

    @property
    def weighted_mismatch(self) -> float:
        """As the fit weighed them, so that a codec's noise on faint patches hardly shows."""
        return 1 - float(self.fit.weights.dot(self.sample.correlations) / self.fit.weights.sum())

    @property
    def flow(self) -> float:
        """The mean motion that is left on firm landmarks, in units."""
        return float(self.shares.dot(np.sqrt(self.fit.squared_px))) / self.landmarks.patches.px_per_unit


class TileSupport(NamedTuple):
    fit: Fit
    tiles: Tiles
    inliers: Array
    textured: Array
    correlations: Array
    """Of every tile, at the fitted place."""
    evidence: Array
    """What each tile adds to the case: from 0 for chance to 1 for certainty."""
    other_motion: RayWarp | None
    """What many of the other tiles would rather have."""
    expected: bool = False
    """Whether it is where the camera last was."""

    @property
    def strength(self) -> float:
        return float(self.evidence.sum())

    @property
    def weak(self) -> bool:
        return self.strength < _WEAK_SHARE * len(self.evidence)

    @property
    def loose(self) -> bool:
        """The support leaves the corners open. A guess that is wrong elsewhere can lock on to one part like this."""
        return self.fit.pose.error(self.tiles.size) > LOOSE_ERROR


class Registration(NamedTuple):
    """A believed pose from an anchor to a frame, with the evidence for it."""

    pose: Pose
    method: str
    landmarks: LandmarkSupport | None = None
    tiles: TileSupport | None = None
    doubt: float = 0.0
    """Error, in units, beyond what the fit itself can see."""

    @property
    def fit(self) -> Fit:
        support = self.landmarks or self.tiles
        assert support
        return support.fit

    @property
    def inlier_ratio(self) -> float:
        """Of the fine landmarks."""
        return self.landmarks.inlier_ratio if self.landmarks and not self.coarse else 0.0

    @property
    def coarse(self) -> bool:
        return bool(self.landmarks and self.landmarks.landmarks.coarse)

    def doubted(self, doubt: float) -> Registration:
        return self._replace(doubt=max(doubt, self.doubt))


class Registrar(NamedTuple):
    """One frame against one anchor."""

    anchor: FeatureCache
    frame: FeatureCache
    variances: Array
    """Of the anchor's cells."""
    prior: Prior

    def firmness_at(self, points: Array) -> Array:
        anchor = self.anchor
        return LEAST_FIRMNESS + firmness_around(
            points, self.variances, anchor.view.size, anchor.settings.landmarks.count
        )

    def by_landmarks(self, guess: RayWarp, *, coarse: bool = False) -> Registration | None:
        """Refine a guess that is within about two pixels, of the full picture or of the small one."""
        landmarks = self.anchor.coarse_landmarks if coarse else self.anchor.landmarks
        if landmarks is None:
            return None
        options, luma, jacobian_px = self.anchor.settings.landmarks, landmarks.plane(self.frame.view), None
        marks, firm = landmarks.patches, firmness(self.variances[landmarks.cells])
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            probes_px = marks.probes_px(guess, size_of(luma))
            sample, places_px = marks.sample(luma, probes_px), patches.centres_px(probes_px)
            visible, places = patches.in_view(places_px, size_of(luma)), project(to_units(size_of(luma)), places_px.T)
            matched, squares = visible & (sample.correlations > options.min_correlation), sample.correlations**2
            if np.count_nonzero(matched) < options.min_agreeing:
                return None
            weights = matched * firm * landmarks.boldness * squares / (_BEST_CORRELATION - squares)
            caution = 1 + _BIAS_PER_MISMATCH * (1 - float(sample.correlations[matched].mean()))
            found = Correspondences(
                marks.points, marks.whitening, sample.shifts_px, weights, marks.px_per_unit, 0, places, caution
            )
            fitted = fit(guess, found, _LANDMARK_SCALES_PX, self.prior, jacobian_px)
            if fitted is None or not fitted.pose.warp.lens.plausible:
                return None
            # What a lens does grows with the move, so a fit that changes both is not linear.
            crossed = rounds_left and fitted.step_px * abs(fitted.pose.warp.lens.bend - guess.lens.bend) > _CROSSED_PX
            guess, jacobian_px = fitted.pose.warp, None if crossed else fitted.jacobian_px
            if fitted.step_px < SETTLED_PX and not crossed:
                break
        else:
            return None
        inliers = matched & (fitted.squared_px < INLIER_PX2)
        count, bold = np.count_nonzero(inliers), landmarks.boldness > _BOLD
        bold_held = np.count_nonzero(inliers & bold) >= _BOLD_SHARE * np.count_nonzero(visible & bold)
        if count < options.min_agreeing or not bold_held:
            return None
        mismatch = 1 - float(sample.correlations.dot(inliers)) / count
        ratios = count / np.count_nonzero(visible), float(firm.dot(inliers) / firm.dot(visible))
        seen = probes_px, places, sample, visible, matched, inliers
        spread = span(marks.points, inliers, visible), matched * firm / matched.dot(firm)
        support = LandmarkSupport(fitted, landmarks, *seen, firm, marks.noise_px2(sample), *ratios, mismatch, *spread)
        return Registration(fitted.pose, "landmarks", support)

    def polished(self, coarse: Registration, fine: Registration | None = None) -> Registration:
        """Hand the tiles' answer to the landmarks, and take in theirs if it tells the same story."""
        size, fine = self.anchor.view.size, fine or self.by_landmarks(coarse.pose.warp)
        if fine is None or coarse.tiles is None:
            return coarse
        errors = coarse.pose.error(size), fine.pose.error(size)
        apart = fine.pose.warp.distance(coarse.pose.warp, coarse.tiles.tiles.points)
        if apart > 2 * sum(errors) + 2 / px_per_unit(coarse.tiles.tiles.size):
            return coarse
        surer, other = (fine, coarse) if errors[1] < errors[0] else (coarse, fine)
        return coarse._replace(pose=surer.pose.averaged(min(errors), other.pose, max(errors)), landmarks=fine.landmarks)
