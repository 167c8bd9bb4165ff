"""Choosing between poses that are far apart: the next crop row, a cage in front of the lens, a crop that has leant."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from framedrift.estimators.arrays import median
from framedrift.estimators.geometry.homography import px_per_unit, size_of
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.matching import phase
from framedrift.estimators.solving import companies, layers, tiling
from framedrift.estimators.solving.registration import LandmarkSupport, Registrar, Registration, TileSupport

_SAME_PLACE_PX = 2.0
"""Of the small picture."""
_PEAKS, _LEAST_PEAK_DEVIATIONS = 5, 5
"""Of the whole picture's correlation: the pose itself, and two rows to either side."""
_REPEATING_SHARE = 0.4
"""Two poses that share this much of their support explain the same, repeating thing."""
_CLEAR_DEVIATIONS, _CLEAR_CORRELATION, _MOST_TILES = 4, 0.015, 0.7
_CLEAR_EVIDENCE, _UNIQUE_SHARE, _CLEAR_RATIO = 1.0, 0.04, 3.0
"""What only the winner explains: in certain tiles, as a share of the support, and against the loser's."""
_DISTINCT_SHARE, _EXPECTED_ODDS, _CLEAR_ODDS = 0.15, 1.5, 1.3
"""When each pose explains this much on its own, as with a thing and its reflection, their whole evidence decides."""
_CLOSE_SECOND = 0.8
_AT_REST_PX, _ALL_AROUND, _ON_SENSOR_SHARE = 0.3, 0.7, 0.3
_MOST_ROUNDS = 8
_MOST_LANDMARKS = 0.5
CLEAR_INLIER_RATIO = 0.3
"""Of landmarks. With this many in place, the tiles need not be asked."""


def _by_what_is_unique(held: TileSupport, rival: TileSupport) -> int:
    """Positive if the rival is plainly better, negative if it is plainly worse, else zero."""
    both = held.textured & rival.textured
    gains = (rival.correlations - held.correlations)[(held.inliers | rival.inliers) & both]
    if abs(gains.mean()) > max(_CLEAR_CORRELATION, _CLEAR_DEVIATIONS * gains.std() / math.sqrt(len(gains))):
        return int(np.sign(gains.mean()))
    if abs(middle := median(gains)) > _CLEAR_CORRELATION and abs(np.sign(gains).mean()) > _MOST_TILES:
        return int(np.sign(middle))  # tiles that are half out of view spoil the mean
    lead = (held.evidence - rival.evidence)[both]
    ours, theirs = float(lead[lead > 0].sum()), -float(lead[lead < 0].sum())
    most, support = max(ours, theirs), float(held.evidence[both].sum())
    if most > max(_CLEAR_EVIDENCE, _UNIQUE_SHARE * support, _CLEAR_RATIO * min(ours, theirs)):
        return int(np.sign(theirs - ours))
    if most < max(_CLEAR_EVIDENCE, _DISTINCT_SHARE * support):
        return 0
    # A jump of just one period from where the camera was would be a coincidence.
    odds = rival.strength / held.strength / (_EXPECTED_ODDS if held.expected else 1)
    return int(np.sign(odds - 1)) * (abs(math.log(odds)) > math.log(_CLEAR_ODDS))


def _firm_share(registrar: Registrar, each: Registration) -> float:
    """How much of the anchor's firm ground agrees with a pose."""
    if each.tiles is None:
        return each.landmarks.firm_ratio if each.landmarks else 0.0
    firm = registrar.firmness_at(each.tiles.tiles.points) * each.tiles.textured
    return float(firm.dot(each.tiles.inliers) / firm.sum())


def _rigidity(own: LandmarkSupport, other: LandmarkSupport) -> float:
    """A cage or a bracket is rigid too. What stays put while the rest turns, all around it, is on the sensor."""
    at_rest = own.fit.pose.warp.shift * own.landmarks.patches.px_per_unit < _AT_REST_PX
    on_sensor = at_rest and other.fit.turning > 0.5 and other.span > _ALL_AROUND
    return companies.score(own) * (_ON_SENSOR_SHARE if on_sensor else 1)


def better(registrar: Registrar, held: Registration, rival: Registration | None) -> Registration | None:
    """The one test between two poses. None means that they explain the same things equally well: a conflict."""
    if rival is None:
        return held
    support = held.tiles or rival.tiles
    points = support.tiles.points[support.inliers] if support else np.zeros((1, 2))
    apart = held.pose.warp.distance(rival.pose.warp, points)
    if held.tiles and rival.tiles:
        if apart * px_per_unit(registrar.anchor.tiles.size) < _SAME_PLACE_PX:
            return held
        if held.tiles.tiles is not rival.tiles.tiles:  # one holds only in outline
            return held if held.tiles.tiles is registrar.anchor.tiles else rival
        shared = (held.tiles.inliers & rival.tiles.inliers).sum()
        if shared >= _REPEATING_SHARE * min(held.tiles.inliers.sum(), rival.tiles.inliers.sum()):
            return (None, rival, held)[_by_what_is_unique(held.tiles, rival.tiles)]
    # They explain different parts of the picture, and the firmer part is the ground.
    held, rival = (each if each.landmarks else registrar.polished(each) for each in (held, rival))
    if held.landmarks and rival.landmarks:
        scores = _rigidity(held.landmarks, rival.landmarks), _rigidity(rival.landmarks, held.landmarks)
    else:
        scores = _firm_share(registrar, held), _firm_share(registrar, rival)
    winner = rival if scores[1] > scores[0] else held
    return winner.doubted(apart) if min(scores) > _CLOSE_SECOND * max(scores) else winner


def _from_phase_peak(registrar: Registrar, warp: RayWarp) -> float:
    """How far a pose is, in units, from a peak of phase correlation so high that no other can be; else infinity."""
    shift = registrar.frame.shift_from(registrar.anchor)
    return (
        math.dist(shift.units, warp(np.zeros((1, 2)))[0])
        if shift and shift.response >= phase.DOMINANT_RESPONSE
        else math.inf
    )


def phase_agrees(registrar: Registrar, warp: RayWarp) -> bool:
    """Whether the whole picture is in that place, give or take what a crop in the wind draws the peak aside by."""
    return _from_phase_peak(registrar, warp) * px_per_unit(size_of(registrar.frame.view.small)) < _SAME_PLACE_PX


def beyond_question(registrar: Registrar, held: Registration) -> bool:
    """Whether most landmarks are recognised at a pose, and the whole picture agrees.

    Then neither something on the sensor nor another crop row is what they hold on to, and no search is needed.
    """
    support = held.landmarks
    most = support and support.matched_ratio > _MOST_LANDMARKS and support.inlier_ratio > CLEAR_INLIER_RATIO
    scale_px = px_per_unit(registrar.frame.view.luma_size)
    return bool(most) and _from_phase_peak(registrar, held.pose.warp) * scale_px < layers.PHASE_ERROR_PX


def guesses(registrar: Registrar, held: Registration) -> Iterator[RayWarp]:
    """Other poses at which the two pictures correlate almost as well."""
    anchor, warp = registrar.anchor, held.pose.warp
    if held.tiles and held.tiles.other_motion:
        yield held.tiles.other_motion
    peaks, scale_px = registrar.frame.peaks_against(anchor, warp, _PEAKS), px_per_unit(size_of(anchor.view.thumbnail))
    for peak in peaks:
        high = peak.height > anchor.settings.structure.rival_ratio * peaks[0].height
        if high and peak.deviations > _LEAST_PEAK_DEVIATIONS and math.hypot(*peak.shift) * scale_px > _SAME_PLACE_PX:
            yield warp.turned(peak.shift)


def unrivalled(registrar: Registrar, held: Registration) -> Registration | None:
    """Move to better and better rivals until none is left. None means that the best has an equal."""
    for _ in range(_MOST_ROUNDS):
        undecided, before = False, held.tiles
        for guess in guesses(registrar, held):
            winner = better(registrar, held, tiling.verified(registrar, guess, held.method))
            undecided, held = undecided or winner is None, winner or held
            if held.tiles is not before:
                break
        else:
            return None if undecided else held
    return None
