"""The homography between two single pictures, about which nothing is known: not the camera, nor the move."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import cv2

from framedrift.estimators import ensemble, features, phase, search, verify
from framedrift.estimators.arrays import Array
from framedrift.estimators.fusion import confidence
from framedrift.estimators.geometry import (
    IDENTITY,
    corners,
    distance,
    in_pixels,
    in_units,
    inverse,
    plausible,
    px_per_unit,
    translation,
)
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.settings import Settings
from framedrift.estimators.structure import LOOSE_ERROR
from framedrift.estimators.view import View, fitted, resized

Method = Literal["auto", "features", "phase", "cnn"]
_SIFT_PX = 1280
_UNSEEN_ROLL_DEG = 1.0
_LEAST_WHOLE_PICTURE_PX = 300
_UNKNOWN_CAMERA = 2.0  # with no prior and no history, fits come out this much worse than they look


@dataclass(frozen=True)
class Alignment:
    """`b_to_a_px` is None when there is a `reason`."""

    b_to_a_px: Array | None
    method: str
    error_px: float | None = None
    confidence: float = 0.0
    reason: str | None = None


@dataclass(frozen=True)
class _Guess:
    method: str
    a_to_b: Array
    error: float


def _by_features(a: View, b: View, settings: Settings) -> _Guess | None:
    keypoints = (
        features.sift(resized(view.luma, fitted(view.luma_size, _SIFT_PX)), settings.features) for view in (a, b)
    )
    matches = features.match(next(keypoints), next(keypoints), settings.features)
    found = features.consensus(matches, settings.features.min_matches, 10000)
    if found is None or not plausible(found, a.size):
        return None
    # Two halves of the inliers, each fitted alone, differ by about twice the error of the whole.
    inliers = matches.agreeing(found)
    halves = [cv2.findHomography(matches.anchor[inliers][k::2], matches.frame[inliers][k::2])[0] for k in (0, 1)]
    if halves[0] is None or halves[1] is None:
        return None
    return _Guess("features", found, 1.5 * distance(halves[0], halves[1], corners(a.size)) + matches.gate / 6)


def _by_phase(a: View, b: View, settings: Settings) -> _Guess | None:
    if a.luma_size != b.luma_size:
        return None
    shift = phase.correlate(phase.spectrum(a.luma), phase.spectrum(b.luma))
    chance = 20 / math.sqrt(a.luma.size)
    if shift.response < max(settings.thresholds.phase_response, chance):
        return None
    scale_px = px_per_unit(a.luma_size)
    moved = in_units(translation(shift.x_px, shift.y_px), a.luma_size, b.luma_size)
    # A shift cannot see roll or perspective, and its bound says so.
    return _Guess("phase", moved, math.radians(_UNSEEN_ROLL_DEG) + 0.3 * math.hypot(shift.x_px, shift.y_px) / scale_px)


def _by_network(a: View, b: View, settings: Settings, model: ensemble.Model | None) -> _Guess | None:
    proposal = ensemble.propose(model, a, b, settings.ensemble) if model else None
    return _Guess("cnn", proposal.anchor_to_frame, proposal.error) if proposal else None


def _guesses(a: Prepared, b: Prepared, model: ensemble.Model | None) -> Iterator[tuple[str, Array]]:
    if guess := _by_features(a.view, b.view, a.settings):
        yield guess.method, guess.a_to_b
    if guess := _by_network(a.view, b.view, a.settings, model):
        yield guess.method, guess.a_to_b
    for found in search.swept(a, b, [IDENTITY], search.MIN_DEVIATIONS):
        yield "structure", found
    for found in search.swept(a, b, b.rolls, search.MIN_DEVIATIONS):
        yield "structure", found


def _best(a: View, b: View, settings: Settings, model: ensemble.Model | None) -> _Guess | None:
    """Any homography; but where that is loose, as on a bare horizon, a turn of one camera if one fits."""
    fixed, moving = Prepared(a, settings), Prepared(b, settings)
    free = _verified(fixed, moving, _guesses(fixed, moving, model))
    if free is None or free.error < LOOSE_ERROR or a.size != b.size or max(a.size) < _LEAST_WHOLE_PICTURE_PX:
        return free
    fixed.turning = moving.turning = True
    turned = _verified(fixed, moving, search.proposals(fixed, moving))
    return turned if turned and turned.error < free.error else free


def _verified(fixed: Prepared, moving: Prepared, guesses: Iterator[tuple[str, Array]]) -> _Guess | None:
    """The first guess that verifies strongly, else the strongest. Raises `verify.Conflict`."""
    judged = ((method, verify.judge(fixed, moving, guess, expected=method != "structure")) for method, guess in guesses)
    found = search.strongest(judged, lambda verdict: not verdict.weak)
    if found is None:
        return None
    method, verdict = found
    match = verify.polish(fixed, moving, verify.outlast_rivals(fixed, moving, verdict), method)
    a_to_b, error = match.fit.anchor_to_frame, match.fit.error
    # Patches of the softer picture are better found in the sharper one than the other way round.
    back = moving.read(fixed, inverse(a_to_b)) if match.reading else None
    if back and match.reading and back.mismatch < match.reading.mismatch and back.fit.error < error:
        a_to_b = inverse(back.fit.anchor_to_frame)
    return _Guess(method, a_to_b, _UNKNOWN_CAMERA * error)


def align(
    a: View, b: View, settings: Settings, method: Method = "auto", model: ensemble.Model | None = None
) -> Alignment:
    """The homography that takes `b` to `a`. Only `auto` verifies its answer."""
    try:
        found = {
            "auto": lambda: _best(a, b, settings, model),
            "features": lambda: _by_features(a, b, settings),
            "phase": lambda: _by_phase(a, b, settings),
            "cnn": lambda: _by_network(a, b, settings, model),
        }[method]()
    except verify.Conflict:
        return Alignment(None, method, reason="conflict")
    if found is None:
        return Alignment(None, method, reason="no_match")
    error_px = found.error * px_per_unit(a.size)
    b_to_a_px = in_pixels(inverse(found.a_to_b), b.size, a.size)
    return Alignment(b_to_a_px, found.method, error_px, confidence(error_px, settings.tracking.tolerance_px))
