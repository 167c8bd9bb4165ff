"""Registering a frame to an anchor by its tiles, which reach about ten pixels of the small picture, in any light.

Any guess finds some peaks, so a pose is believed only on evidence beyond chance. A *caution* is how many times
`structure.min_evidence` that takes.
"""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import lengths, px_per_unit
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image import overlays
from framedrift.estimators.matching.tiles import GATE_PX, Tiles
from framedrift.estimators.solving.fit import fit
from framedrift.estimators.solving.registration import Registrar, Registration, TileSupport

_CONFIRMED, _EXPECTED, _RESTING, _SURPRISED, _IN_OUTLINE = 0.5, 0.55, 1.2, 2.0, 3.2
"""Cautions: for a pose that the whole picture confirms; where the camera last was; the same at rest, for which the
sensor's own pattern votes; for one that a search found among many; and for one that holds only in outline."""
_SURPRISE_PX = 2.5
"""Between those, a pose takes one more caution for each of these that it lies from the expected one."""
_CLEAR_WHOLE_DEVIATIONS = 6
_AT_REST_PX, _MOSTLY_RESTING, _ALL_RESTING = 0.5, 0.5, 0.8
_PLAIN_SHARE, _DRAWN_WORTH = 0.5, 0.05
"""Support from more tiles than this is no overlay. With less, a tile that was drawn on counts for next to nothing."""
_MOST_ROUNDS, _ROUNDS_OF_GRACE, _SETTLED_PX = 6, 3, 0.8
"""A rough guess holds few tiles at first, so the whole evidence is asked for only after some rounds."""
_SPREADING, _NEARLY_ALL = 1.1, 0.9
"""Support that has grown by this much in a round gets another, unless this share of the tiles agree already."""
_GATE_PER_PX_MOVED, _GATE_PER_BEND, _LONGEST_SHIFT = 0.008, 0.12, 0.5
"""The further a picture has moved, the less well a guess fits it, and the more so while the lens is not known."""
_FIRST_SCALE_PX, _LAST_SCALE_SHARE = 30, 0.2
"""The robust fit starts by believing every peak within reach, and ends on a share of the gates."""
_LEAST_INLIERS, _LEAST_OTHER_EVIDENCE = 5, 4
"""Four tiles fit any homography."""


def verified(registrar: Registrar, guess: RayWarp, method: str) -> Registration | None:
    """Refine a guess from a search."""
    return _believed(registrar, _settled(registrar, registrar.anchor.tiles, guess, _SURPRISED), method, _SURPRISED)


def where_expected(registrar: Registrar, guess: RayWarp) -> Registration | None:
    """Refine the pose that the camera last had, which chance seldom hits, and so needs less evidence."""
    anchor = registrar.anchor
    found = _near(registrar, anchor.tiles, guess, 1.0)
    if found is None and anchor.view.thumbnail.size < anchor.view.small.size / 2:
        return _near(registrar, anchor.coarse_tiles, guess, _IN_OUTLINE)  # all that fog, glare or grain may have left
    return found


def _near(registrar: Registrar, tiles: Tiles, guess: RayWarp, caution: float) -> Registration | None:
    if (support := _settled(registrar, tiles, guess, _CONFIRMED)) is None:
        return None
    anchor, points, warp = registrar.anchor, tiles.points[support.inliers], support.fit.pose.warp
    surprise = guess.distance(warp, points) * px_per_unit(anchor.tiles.size) / _SURPRISE_PX
    resting = _resting(registrar, support)[support.inliers].mean() > _MOSTLY_RESTING
    short = support.strength < caution * _SURPRISED * anchor.settings.structure.min_evidence
    if short and not resting and _whole_confirms(registrar, guess):
        caution = _CONFIRMED
    caution *= min(_SURPRISED, max(_RESTING if resting else _EXPECTED, surprise))
    return _believed(registrar, support._replace(expected=surprise < _SURPRISED), "structure", caution)


def _whole_confirms(registrar: Registrar, guess: RayWarp) -> bool:
    """Faint traces all over the picture add up. If they peak just where expected, little more is needed."""
    peak = registrar.frame.peaks_against(registrar.anchor, guess, 1)[0]
    there = math.hypot(*peak.shift) * px_per_unit(registrar.anchor.coarse_tiles.size) < GATE_PX
    return there and peak.deviations > _CLEAR_WHOLE_DEVIATIONS


def _resting(registrar: Registrar, support: TileSupport) -> Array:
    """Which tiles the pose leaves where they were on the sensor."""
    points = support.tiles.points
    moves_px = lengths(support.fit.pose.warp(points) - points) * px_per_unit(registrar.anchor.tiles.size)
    return np.asarray(moves_px < _AT_REST_PX)


def _believed(registrar: Registrar, support: TileSupport | None, method: str, caution: float) -> Registration | None:
    if support is None or support.strength < caution * registrar.anchor.settings.structure.min_evidence:
        return None
    if support.weak and registrar.frame.faint:
        # With no scene in it, a picture still matches by the sensor's fixed pattern and its lens's shading.
        resting = _resting(registrar, support)[support.inliers].mean() > _ALL_RESTING
        if resting or support.tiles is not registrar.anchor.tiles:
            return None
    return Registration(support.fit.pose, method, tiles=support)


def _settled(registrar: Registrar, tiles: Tiles, warp: RayWarp, caution: float) -> TileSupport | None:
    before, needed = 0.0, caution * registrar.anchor.settings.structure.min_evidence
    for round_ in range(1, _MOST_ROUNDS + 1):
        support = _one_round(registrar, tiles, warp) if warp.plausible(tiles.size) else None
        if support is None or support.strength < needed * min(1, round_ / _ROUNDS_OF_GRACE):
            return None
        room = round_ < _MOST_ROUNDS and support.inliers.sum() < _NEARLY_ALL * support.textured.sum()
        spreading = room and 0 < _SPREADING * before < support.strength
        if support.fit.step_px < _SETTLED_PX and not spreading:
            return _without_overlays(registrar, support)
        warp, before = support.fit.pose.warp, support.strength
    return None


def _without_overlays(registrar: Registrar, support: TileSupport) -> TileSupport:
    """What is drawn on both pictures matches at rest, whatever they show."""
    tiles, resting = support.tiles, _resting(registrar, support)
    if not resting.any() or support.strength > _PLAIN_SHARE * len(resting):
        return support
    views, fine = (registrar.anchor.view, registrar.frame.view), tiles is registrar.anchor.tiles
    one, other = (view.small if fine else view.thumbnail for view in views)
    drawn = resting & overlays.burnt_in(one, other, tiles.points, tiles.side)
    return support._replace(evidence=support.evidence * np.where(drawn, _DRAWN_WORTH, 1))


def _one_round(registrar: Registrar, tiles: Tiles, guess: RayWarp) -> TileSupport | None:
    anchor, frame, _, prior = registrar
    clear, scale_px = anchor.settings.structure.peak_deviations, px_per_unit(tiles.size)
    grey, usable = (frame.clean, frame.usable) if tiles is anchor.tiles else (frame.view.thumbnail, frame.coarse_usable)
    surfaces, firm = tiles.correlate(grey, usable, guess), registrar.firmness_at(tiles.points)
    lags_px, jacobian_px = surfaces.likeliest_lags(firm, clear), None
    for unknown in (_GATE_PER_BEND * math.sqrt(prior.lens_covariance[0, 0]), 0):
        gate_px = GATE_PX + (_GATE_PER_PX_MOVED + unknown) * scale_px * min(_LONGEST_SHIFT, guess.shift)
        peaks = surfaces.peaks_near(lags_px, math.ceil(gate_px), clear)
        found = peaks.correspondences._replace(weights=peaks.correspondences.weights * firm)
        scales_px = _FIRST_SCALE_PX, gate_px, _LAST_SCALE_SHARE * (GATE_PX + gate_px)
        fitted = fit(guess, found, scales_px, prior, jacobian_px)
        if fitted is None or not fitted.pose.warp.plausible(tiles.size):
            return None
        lags_px = (guess.inverse()(fitted.pose.warp(tiles.points)) - tiles.points) * scale_px
        jacobian_px = fitted.jacobian_px
    assert fitted
    inliers = (peaks.heights > 0) & (lengths(peaks.lags_px - lags_px) < gate_px)
    if inliers.sum() < _LEAST_INLIERS:
        return None
    evidence = inliers * surfaces.evidence(peaks)
    other_px, other_evidence = surfaces.common_lag(1.0 * ~inliers)
    rivalled = other_evidence > max(_LEAST_OTHER_EVIDENCE, evidence.sum() / 2)
    other = guess.turned(other_px / scale_px) if rivalled else None
    correlations = surfaces.correlations(lags_px, inliers * peaks.heights)
    return TileSupport(fitted, tiles, inliers, surfaces.textured, correlations, evidence, other)
