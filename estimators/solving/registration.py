"""Registering a frame to an anchor from a guess: match, fit, and again until it settles.

Tiles reach about ten pixels of the small picture, in any light. Landmarks reach two of the full one, and are precise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import lengths, project, px_per_unit, size_of, span, to_units
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image import overlays
from framedrift.estimators.matching import patches
from framedrift.estimators.matching.correspondences import Correspondences
from framedrift.estimators.matching.feature_cache import FeatureCache
from framedrift.estimators.matching.landmarks import Landmarks, firmness, firmness_around
from framedrift.estimators.matching.tiles import GATE_PX, Tiles, field_under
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
_GATE_PER_PX_MOVED, _GATE_PER_BEND = 0.008, 0.12
"""The further a picture has moved, the less well a guess fits it, and the more so while the lens is not known."""
_SURPRISED = 2.0
"""Times the evidence, for a pose that a search found among many."""
_COARSE_CAUTION = 3.2
"""Times the evidence, for a match that holds only in outline."""
_CONFIRMED, _CLEAR_WHOLE_DEVIATIONS = 0.5, 6
_WEAK_SHARE = 0.12
"""Support from fewer tiles may be the housing, dirt or a codec's block grid, while the scene is elsewhere."""
_PLAIN_SHARE = 0.5
"""Support from more tiles than this is no overlay."""
_AT_REST_PX = 0.5
_SPREADING, _NEARLY_ALL = 1.1, 0.9
"""Support that has grown by this much in a round gets another, unless this share of the tiles agree already."""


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

    @property
    def shares(self) -> Array:
        """Each landmark's share of the firmness of those that matched."""
        return np.asarray(self.matched * self.firmness / self.matched.dot(self.firmness))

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

    @property
    def span(self) -> float:
        return span(self.landmarks.patches.points, self.inliers, self.visible)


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
        return 0.05 + firmness_around(points, self.variances, anchor.view.size, anchor.settings.landmarks.count)

    def by_landmarks(self, guess: RayWarp, *, coarse: bool = False) -> Registration | None:
        """Refine a guess that is within about two pixels, of the full picture or of the small one."""
        landmarks = self.anchor.coarse_landmarks if coarse else self.anchor.landmarks
        if landmarks is None:
            return None
        options, luma, jacobian_px = self.anchor.settings.landmarks, landmarks.plane(self.frame.view), None
        marks, firm = landmarks.patches, firmness(self.variances[landmarks.cells])
        for rounds_left in reversed(range(5)):
            probes_px = marks.probes_px(guess, size_of(luma))
            sample, places_px = marks.sample(luma, probes_px), patches.centres_px(probes_px)
            visible, places = patches.in_view(places_px, size_of(luma)), project(to_units(size_of(luma)), places_px.T)
            matched, squares = visible & (sample.correlations > options.min_correlation), sample.correlations**2
            if np.count_nonzero(matched) < options.min_agreeing:
                return None
            weights = matched * firm * landmarks.boldness * squares / (1.02 - squares)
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
        if count < options.min_agreeing or np.count_nonzero(inliers & bold) < _BOLD_SHARE * np.count_nonzero(
            visible & bold
        ):
            return None
        mismatch = 1 - float(sample.correlations.dot(inliers)) / count
        ratios = count / np.count_nonzero(visible), float(firm.dot(inliers) / firm.dot(visible))
        seen = probes_px, places, sample, visible, matched, inliers
        support = LandmarkSupport(fitted, landmarks, *seen, firm, marks.noise_px2(sample), *ratios, mismatch)
        return Registration(fitted.pose, "landmarks", support)

    def by_tiles(self, guess: RayWarp, method: str) -> Registration | None:
        """Refine a guess from a search, and believe it only if the tiles agree well beyond chance."""
        support = self._tiled(self.anchor.tiles, guess, _SURPRISED)
        return self._believed(support, method, _SURPRISED)

    def where_expected(self, guess: RayWarp) -> Registration | None:
        """The same for the pose that the camera last had, which chance seldom hits, and so needs less evidence."""
        anchor = self.anchor
        # Where fog, glare or grain has taken the fine detail, the outlines may be left.
        for caution in (1.0, _COARSE_CAUTION)[: 1 + (anchor.view.thumbnail.size < anchor.view.small.size / 2)]:
            support = self._tiled(anchor.tiles if caution == 1 else anchor.coarse_tiles, guess, _CONFIRMED)
            if support is None:
                continue
            points, warp = support.tiles.points[support.inliers], support.fit.pose.warp
            surprise = guess.distance(warp, points) * px_per_unit(anchor.tiles.size) / 2.5
            least = 1.2 if self._at_rest(warp, points).mean() > 0.5 else 0.55  # the sensor itself votes for rest
            if support.strength < caution * _SURPRISED * anchor.settings.structure.min_evidence and least < 1:
                caution = min(caution, self._caution_by_whole(guess))
            if found := self._believed(
                support._replace(expected=surprise < _SURPRISED),
                "structure",
                caution * min(_SURPRISED, max(least, surprise)),
            ):
                return found
        return None

    def _caution_by_whole(self, guess: RayWarp) -> float:
        """Faint traces all over the picture add up. If they peak just where expected, little more is needed."""
        peak = self.frame.peaks_against(self.anchor, guess, 1)[0]
        there = math.hypot(*peak.shift) * px_per_unit(self.anchor.coarse_tiles.size) < GATE_PX
        return _CONFIRMED if there and peak.deviations > _CLEAR_WHOLE_DEVIATIONS else math.inf

    def _at_rest(self, warp: RayWarp, points: Array) -> Array:
        return np.asarray(lengths(warp(points) - points) * px_per_unit(self.anchor.tiles.size) < _AT_REST_PX)

    def _believed(self, support: TileSupport | None, method: str, caution: float) -> Registration | None:
        settings = self.anchor.settings
        if support is None or support.strength < caution * settings.structure.min_evidence:
            return None
        if support.weak and self.frame.faint:
            # With no scene in it, a picture still matches by the sensor's fixed pattern and its lens's shading.
            resting = self._at_rest(support.fit.pose.warp, support.tiles.points[support.inliers]).mean() > 0.8
            if resting or support.tiles is not self.anchor.tiles:
                return None
        return Registration(support.fit.pose, method, tiles=support)

    def _tiled(self, tiles: Tiles, warp: RayWarp, caution: float) -> TileSupport | None:
        before, needed = 0.0, caution * self.anchor.settings.structure.min_evidence
        for done in range(6):
            support = self._tile_round(tiles, warp) if warp.plausible(tiles.size) else None
            if support is None or support.strength < needed * min(1, (1 + done) / 3):
                return None
            warp, room = support.fit.pose.warp, support.inliers.sum() < _NEARLY_ALL * support.textured.sum()
            spreading = room and done < 5 and 0 < _SPREADING * before < support.strength
            before = support.strength
            if support.fit.step_px < 0.8 and not spreading:
                return self._without_overlays(support)
        return None

    def _without_overlays(self, support: TileSupport) -> TileSupport:
        """What is drawn on both pictures matches at rest, whatever they show."""
        tiles, resting = support.tiles, self._at_rest(support.fit.pose.warp, support.tiles.points)
        if not resting.any() or support.strength > _PLAIN_SHARE * len(resting):
            return support
        one, other = (
            each.view.small if tiles is self.anchor.tiles else each.view.thumbnail for each in (self.anchor, self.frame)
        )
        drawn = resting & overlays.burnt_in(one, other, tiles.points, tiles.side)
        return support._replace(evidence=support.evidence * np.where(drawn, 0.05, 1))

    def _tile_round(self, tiles: Tiles, guess: RayWarp) -> TileSupport | None:
        frame, clear, scale_px = self.frame, self.anchor.settings.structure.peak_deviations, px_per_unit(tiles.size)
        fine = tiles is self.anchor.tiles
        grey, usable = (frame.clean, frame.usable) if fine else (frame.view.thumbnail, frame.coarse_usable)
        surfaces, firm = tiles.correlate(field_under(grey, usable, guess, tiles.size)), self.firmness_at(tiles.points)
        lags_px, jacobian_px = surfaces.likeliest_lags(firm, clear), None
        for unknown in (_GATE_PER_BEND * math.sqrt(self.prior.lens_covariance[0, 0]), 0):
            gate_px = GATE_PX + (_GATE_PER_PX_MOVED + unknown) * scale_px * min(0.5, guess.shift)
            peaks = surfaces.peaks_near(lags_px, math.ceil(gate_px), clear)
            found = peaks.correspondences._replace(weights=peaks.correspondences.weights * firm)
            fitted = fit(guess, found, (30, gate_px, (GATE_PX + gate_px) / 5), self.prior, jacobian_px)
            if fitted is None or not fitted.pose.warp.plausible(tiles.size):
                return None
            lags_px = (guess.inverse()(fitted.pose.warp(tiles.points)) - tiles.points) * scale_px
            jacobian_px = fitted.jacobian_px
        assert fitted
        inliers = (peaks.heights > 0) & (lengths(peaks.lags_px - lags_px) < gate_px)
        evidence = inliers * surfaces.evidence(peaks)
        if inliers.sum() < 5:
            return None
        other_px, other_strength = surfaces.common_lag(1.0 * ~inliers)
        other = guess.turned(other_px / scale_px) if other_strength > max(4, evidence.sum() / 2) else None
        correlations = surfaces.correlations(lags_px, inliers * peaks.heights)
        return TileSupport(fitted, tiles, inliers, surfaces.textured, correlations, evidence, other)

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
