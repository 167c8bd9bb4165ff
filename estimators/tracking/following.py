"""The frame tracker: predict where the anchor lies in this frame, and let the landmarks correct it."""

from __future__ import annotations

import math
from operator import add, sub

import numpy as np

from framedrift.estimators.arrays import Motions, Size, blended
from framedrift.estimators.geometry.homography import px_per_unit
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Anchor, Measurement
from framedrift.estimators.mapping.audit import row_bend
from framedrift.estimators.solving import layers, rigidity
from framedrift.estimators.solving.registration import LandmarkSupport, Registration
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.job import Job
from framedrift.estimators.tracking.states import STILL, Track, Usual

_MOMENTUM_PX, _FRESH_SHARE, _KNOCK_PX = 0.6, 0.4, 20
"""A smaller move is partly noise, and is averaged in; a larger one is not expected to go on."""
_LEAST_WAIT_S, _DOUBTFUL_WAIT_S, _SETTLED_WAIT_S, _PATIENCE = 0.15, 0.55, 5, 2
"""Between looks for firm ground: at the least; at the most while it is in doubt, so that eight span a gust; and at the
most once it has settled. Within those, the wait is this many times as long as nothing has changed."""
_BRIDGED_PX = 1, 2.5
"""Phase correlation is news if it is this far from the prediction, or from where the landmarks have settled."""
_MIDDLE = np.zeros((1, 2))
_BENT_MATCHED_RATIO, _DOUBT_PER_BEND = 0.6, 2.5
"""Bent rows put most landmarks out of place, but leave this many of the coarse ones recognisable."""
_SLIP = 0.05
_CHANGED_LOOK, _FAINTLY_CHANGED_LOOK = (2, 0.02), (1.5, 0.001)
"""Mismatches, as times the usual and more: that call for a search; and for an audit, if the landmarks are at rest."""


def velocity_after(before: Motions, move: Motions, view: Pyramid) -> Motions:
    moved_px = max(map(abs, move)) * px_per_unit(view.luma_size)
    if moved_px > _KNOCK_PX:
        return STILL
    return move if moved_px > _MOMENTUM_PX else blended(before, move, _FRESH_SHARE)


def is_turning(track: Track, view: Pyramid) -> bool:
    return math.hypot(*track.velocity[:2]) * px_per_unit(view.luma_size) > _MOMENTUM_PX


def fast_update(track: Track, view: Pyramid, size: Size, clock_s: float) -> tuple[Track, Estimate] | None:
    """For the next frame of a video, whose own `size` is not the view's if it came squeezed.

    None means that it needs a full update.
    """
    fast, step, velocity = track.fast, track.step, track.velocity
    if fast is None or clock_s >= track.fast_until_s or (view.luma_size, size) != fast.sizes:
        return None
    if (found := fast.read(view, list(map(add, step, velocity)))) is None:
        return None
    velocity = velocity if track.audit.bend else velocity_after(velocity, list(map(sub, found[0], step)), view)
    return Track(*track[:-3], found[0], velocity, track.fast_frames + 1), found[1]


def _looks_changed(support: LandmarkSupport, usual: Usual, times: float, more: float) -> bool:
    return support.weighted_mismatch > times * usual.mismatch + more


def is_usual(job: Job, track: Track, found: Registration | None) -> bool:
    """False if support has changed enough to want a second opinion. A jump of one crop row shows as mismatch."""
    support, usual, ratio = found and found.landmarks, track.usual, job.settings.landmarks.doubt_ratio
    if not support:
        return False
    if usual is None:
        return support.firm_ratio >= ratio / 2
    return support.firm_ratio >= ratio * usual.firm_ratio and not _looks_changed(support, usual, *_CHANGED_LOOK)


def has_slipped(job: Job, track: Track, found: Registration) -> bool:
    """Whether the support has changed enough to bring the audit forward.

    Some firm ground goes at a stroke when all the rest has jumped by one row. Landmarks on a cage only look a little
    different when the scene has moved behind them.
    """
    support, usual, ratio = found.landmarks, track.usual, job.settings.landmarks.doubt_ratio**3
    if not (usual and support):
        return False
    at_rest = layers.at_rest(found.pose.warp, job.view)
    return (
        support.firm_ratio < usual.firm_ratio - _SLIP
        or (at_rest and _looks_changed(support, usual, *_FAINTLY_CHANGED_LOOK))
        or not ratio < support.inlier_ratio / usual.inlier_ratio < 1 / ratio
    )


def _by_phase(job: Job, track: Track, anchor: Anchor, found: Registration | None) -> RayWarp | None:
    """Where phase correlation puts the anchor, if that is clear, and is not where it has been looked for."""
    shift = job.frame.shift_from(job.features_of(anchor))
    if shift is None or shift.response < job.settings.thresholds.phase_response:
        return None
    guess = track.pose.warp.turned(shift.units - track.pose.warp(_MIDDLE)[0])
    tried, least_px = (found.pose.warp, _BRIDGED_PX[1]) if found else (track.predicted, _BRIDGED_PX[0])
    return guess if guess.distance(tried, _MIDDLE) * px_per_unit(job.view.luma_size) > least_px else None


def follow(job: Job, track: Track, anchor: Anchor) -> Registration | None:
    """By the landmarks. If their support is not as usual, phase correlation may bridge a move beyond their reach."""
    registrar, coarse = job.registrar(anchor), bool(track.usual and track.usual.coarse)
    found = registrar.by_landmarks(track.predicted, coarse=coarse)
    if is_usual(job, track, found) or (found and track.audit.bend):
        return found
    if (guess := _by_phase(job, track, anchor, found)) is None:
        return found
    bridged = registrar.by_landmarks(guess, coarse=coarse)
    bridged = bridged and registrar.by_landmarks(bridged.pose.warp, coarse=coarse)  # a jump tells of the lens, too
    return bridged if is_usual(job, track, bridged) else found


def bent(job: Job, anchor: Anchor, found: Registration, bend: float) -> Measurement:
    """No warp straightens bent rows."""
    return job.measurement(anchor, found.doubted(_DOUBT_PER_BEND * bend))


def follow_bent(job: Job, track: Track, anchor: Anchor, fine: Registration | None) -> tuple[Track, Measurement] | None:
    """If vibration is why the landmarks have lost their hold. It has moved nothing, so it calls for no search."""
    registrar = job.registrar(anchor)
    if not (bend := row_bend(registrar, track.predicted)):
        return None
    coarse = registrar.by_landmarks(track.predicted, coarse=True)
    recognised = coarse and coarse.landmarks and coarse.landmarks.matched_ratio > _BENT_MATCHED_RATIO
    if (found := coarse if recognised else fine) is None:
        return None
    return track._replace(audit=track.audit._replace(bend=bend)), bent(job, anchor, found, bend)


def on_firm_ground(job: Job, track: Track, measured: Measurement) -> tuple[Track, Measurement]:
    """Between looks, the last one's doubt stands."""
    anchor, found = measured.anchor, measured.registration
    if found.coarse or (job.continuous and job.clock_s < track.look_at_s and not track.fast_frames):
        return track, job.measurement(anchor, found.doubted(track.doubt)) if track.doubt else measured
    ground = rigidity.on_firm_ground(job.registrar(anchor), found, track.history, job.clock_s)
    changed = ground.variances is not anchor.variances or (track.history.all_rigid and not ground.settled)
    held_since_s = job.clock_s if changed else min(track.held_since_s, job.clock_s)
    if ground.variances is not anchor.variances:
        job.map = job.map.updated(anchor := anchor._replace(variances=ground.variances))
        track = track._replace(pose=ground.registration.pose, step=STILL, usual=None)  # a correction is no motion
    wait_s = min(_PATIENCE * (job.clock_s - held_since_s), _SETTLED_WAIT_S if ground.settled else _DOUBTFUL_WAIT_S)
    look_at_s, doubt = job.clock_s + max(_LEAST_WAIT_S, wait_s), ground.registration.doubt
    track = track._replace(history=ground.history, look_at_s=look_at_s, doubt=doubt, held_since_s=held_since_s)
    return track, measured if ground.registration is found else job.measurement(anchor, ground.registration)
