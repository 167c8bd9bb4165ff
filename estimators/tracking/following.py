"""The frame tracker: predict where the anchor lies in this frame, let the landmarks correct it, and conclude."""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import corners, in_pixels, px_per_unit, size_of, span
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Anchor, Measurement
from framedrift.estimators.mapping.audit import Audit, row_bend
from framedrift.estimators.solving import rigidity
from framedrift.estimators.solving.bound import Solution
from framedrift.estimators.solving.registration import Registration
from framedrift.estimators.tracking import grading
from framedrift.estimators.tracking.estimate import SIGNALS, Diagnostics, Estimate
from framedrift.estimators.tracking.fast_update import FastUpdate
from framedrift.estimators.tracking.job import Job
from framedrift.estimators.tracking.states import STILL, Track, Usual

_MOMENTUM_PX, _KNOCK_PX = 0.6, 20
"""A smaller move is partly noise, and is averaged; a larger one is not expected to go on."""
_LOOK_INTERVALS_S, _PATIENCE = (0.15, 0.55), 0.8
"""Between looks for firm ground: at the least, and at the most while it is in doubt. Eight of the latter span a gust.
Otherwise, the wait is this share of the time for which nothing has changed."""
_BRIDGED_PX = 1
_MIDDLE = np.zeros((1, 2))
_BENT_MATCHED_RATIO, _DOUBT_PER_BEND = 0.6, 2.5
"""Bent rows put most landmarks out of place, but leave this many of the coarse ones recognisable."""
_SLIP, _MISMATCH = 0.05, 0.02
_USUAL_MEMORY_S = 6 * 3600
"""After about this long, something that stands in view counts as usual."""


def _velocity(before: Array, move: Array, view: Pyramid) -> Array:
    moved_px = max(map(abs, move.tolist())) * px_per_unit(view.luma_size)
    if moved_px > _KNOCK_PX:
        return STILL
    return move if moved_px > _MOMENTUM_PX else 0.6 * before + 0.4 * move


def is_turning(track: Track, view: Pyramid) -> bool:
    return math.hypot(*track.velocity[:2]) * px_per_unit(view.luma_size) > _MOMENTUM_PX


def fast_update(track: Track, view: Pyramid, clock_s: float) -> tuple[Track, Estimate] | None:
    """For the next frame of a video. None means that it needs a full update."""
    fast, step, velocity = track.fast, track.step, track.velocity
    if fast is None or clock_s >= track.fast_until_s or view.luma_size != fast.luma_size:
        return None
    if (found := fast.read(view, step + velocity)) is None:
        return None
    velocity = velocity if track.audit.bend else _velocity(velocity, found[0] - step, view)
    return Track(*track[:-3], found[0], velocity, track.fast_frames + 1), found[1]


def is_usual(job: Job, track: Track, found: Registration | None) -> bool:
    """False if support has changed enough to want a second opinion. A jump of one crop row shows as mismatch."""
    support, usual, ratio = found and found.landmarks, track.usual, job.settings.landmarks.doubt_ratio
    if not support:
        return False
    if usual is None:
        return support.firm_ratio >= ratio / 2
    return (
        support.firm_ratio >= ratio * usual.firm_ratio and support.weighted_mismatch <= 2 * usual.mismatch + _MISMATCH
    )


def has_slipped(job: Job, track: Track, found: Registration) -> bool:
    """Whether the support has changed enough to bring the audit forward.

    Some firm ground goes at a stroke when all the rest has jumped by one row.
    """
    support, usual, ratio = found.landmarks, track.usual, job.settings.landmarks.doubt_ratio**3
    if not (usual and support):
        return False
    return (
        support.firm_ratio < usual.firm_ratio - _SLIP
        or not ratio < support.inlier_ratio / usual.inlier_ratio < 1 / ratio
    )


def _by_phase(job: Job, track: Track, anchor: Anchor) -> RayWarp | None:
    """Where phase correlation puts the anchor, if that is clear, and is not where it was predicted."""
    shift = job.frame.shift_from(job.features.of(anchor, job.map))
    if shift is None or shift.response < job.settings.thresholds.phase_response:
        return None
    moved = np.array([shift.x_px, shift.y_px]) / px_per_unit(size_of(job.view.thumbnail))
    guess = track.pose.warp.turned(moved - track.pose.warp(_MIDDLE)[0])
    return guess if guess.distance(track.predicted, _MIDDLE) * px_per_unit(job.view.luma_size) > _BRIDGED_PX else None


def follow(job: Job, track: Track, anchor: Anchor) -> Registration | None:
    """By the landmarks. If their support is not as usual, phase correlation may bridge a move beyond their reach."""
    registrar, coarse = job.registrar(anchor), bool(track.usual and track.usual.coarse)
    found = registrar.by_landmarks(track.predicted, coarse=coarse)
    if is_usual(job, track, found) or (found and track.audit.bend) or not (guess := _by_phase(job, track, anchor)):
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
    found = registrar.by_landmarks(track.predicted, coarse=True) or fine
    if not (found and found.landmarks and found.landmarks.matched_ratio > _BENT_MATCHED_RATIO):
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
    wait_s = min(_PATIENCE * (job.clock_s - held_since_s), math.inf if ground.settled else _LOOK_INTERVALS_S[1])
    look_at_s, doubt = job.clock_s + max(_LOOK_INTERVALS_S[0], wait_s), ground.registration.doubt
    track = track._replace(history=ground.history, look_at_s=look_at_s, doubt=doubt, held_since_s=held_since_s)
    return track, measured if ground.registration is found else job.measurement(anchor, ground.registration)


def coverage(measured: Measurement, audit: Audit) -> float | None:
    """The span of the support, against what is usual for this anchor. It abstains in another light."""
    spanned, usual = _span(measured.registration), measured.anchor.usual_span
    return None if audit.light_change else min(1.0, spanned / usual) if usual else 1.0


def _span(found: Registration) -> float:
    tiled = span(found.tiles.tiles.points, found.tiles.inliers, found.tiles.textured) if found.tiles else 0.0
    return max(tiled, found.landmarks.span if found.landmarks else 0.0)


def _learnt(job: Job, track: Track, measured: Measurement) -> Anchor:
    anchor, support = job.map.anchor(measured.anchor.id) or measured.anchor, measured.registration.landmarks
    if track.audit.bend or measured.registration.coarse:  # neither teaches anything
        return anchor
    if support:
        rate, frames = job.settings.landmarks.learning_rate, 1 + track.fast_frames
        anchor = anchor._replace(variances=rigidity.learnt(anchor.variances, support, rate, frames))
    if track.audit.light_change:
        return anchor
    share, spanned = min(0.2, job.passed_s * (1 + track.fast_frames) / _USUAL_MEMORY_S), _span(measured.registration)
    usual_span = anchor.usual_span or (support.span if support else spanned)  # tiles reach further than landmarks
    area, usual_area = measured.registration.inlier_ratio, anchor.usual_area or measured.registration.inlier_ratio
    return anchor._replace(
        usual_span=usual_span + share * (spanned - usual_span), usual_area=usual_area + share / 3 * (area - usual_area)
    )


def _diagnostics(job: Job, measured: Measurement, audit: Audit, fresh: tuple[str, ...]) -> Diagnostics:
    anchor, found, support = measured.anchor, measured.registration, measured.registration.landmarks
    covered, reference_size = coverage(measured, audit), job.map.reference.view.size
    consistency, flow = (float(support.shares.dot(support.inliers)), support.flow) if support else (None, None)
    values = audit.phase_response, audit.inlier_ratio, consistency, covered, audit.photometric
    tie = measured.tie.warp
    to_anchor = tie.nearest_homography(0.8 * corners(reference_size)) if anchor.error else tie.matrix
    return Diagnostics(
        anchor.id, found.method, found.fit.rms, flow, grading.flags(audit, covered, job.settings.thresholds),
        dict(zip(SIGNALS, values, strict=True)), grading.UNAUDITED_SIGNALS + fresh,
        in_pixels(to_anchor, reference_size, anchor.view.size), support,
    )  # fmt: skip


def _parallax(track: Track, measured: Measurement) -> Array:
    """Each landmark's place in the reference, and its steady residual."""
    support = measured.registration.landmarks
    if support is None or support.landmarks is not track.history.landmarks:
        return np.empty((0, 3))
    marks, steady_px = support.landmarks.patches, track.history.steady_residuals_px()
    if not steady_px.any():
        return np.empty((0, 3))
    places = measured.anchor.tie.warp.inverse()(marks.points) if measured.anchor.error else marks.points
    return np.asarray(np.c_[places, steady_px / marks.px_per_unit][support.matched])


def _usual(before: Usual | None, found: Registration) -> Usual:
    """The inlier ratio stays as it was last verified, so that a slow loss of support is checked too."""
    support = found.landmarks
    if support is None:
        return Usual(1e-6, 1.0, 1.0)
    if before is None:
        return Usual(support.inlier_ratio, support.firm_ratio, support.weighted_mismatch, found.coarse)
    firm_ratio = 0.7 * before.firm_ratio + 0.3 * support.firm_ratio
    return before._replace(firm_ratio=firm_ratio, mismatch=0.8 * before.mismatch + 0.2 * support.weighted_mismatch)


def _fast_until_s(job: Job, track: Track, measured: Measurement) -> float:
    """Until when fast updates may stand in for full ones."""
    found, support = measured.registration, measured.registration.landmarks
    if not (support and job.continuous and job.view.luma_size == measured.anchor.view.luma_size):
        return -math.inf
    if found.pose.warp is not support.fit.pose.warp:
        return -math.inf
    sure = found.coarse or track.audit.bend or track.audit_at_s == math.inf or track.history.all_rigid
    interval_s = job.settings.landmarks.reading_interval_s
    return min(job.clock_s + interval_s, math.inf if sure else track.look_at_s)


def conclude(job: Job, track: Track, measured: Measurement, fresh: tuple[str, ...] = ()) -> tuple[Track, Estimate]:
    """End a full update: learn from the measurement, bound it and grade it. `fresh` names the audited signals."""
    found, settings = measured.registration, job.settings
    job.map = job.map.updated(_learnt(job, track, measured))
    if measured.anchor.tied and not track.audit.bend:
        job.map = job.map._replace(last_warp=measured.pose.warp)
    sizes = grading.Sizes(job.size, job.view.size, job.map.reference.view.size)
    diagnostics = _diagnostics(job, measured, track.audit, fresh)
    grader = grading.Grader(
        Solution(measured.pose, job.view.size, _parallax(track, measured), job.features.of(job.map.reference, job.map)),
        diagnostics,
        sizes,
        settings,
    )
    estimate, bend = grader.estimate(tuple(job.changes)), track.audit.bend
    move = track.pose.step_to(found.pose) - track.step if job.continuous else STILL
    velocity = track.velocity if bend else _velocity(track.velocity, move, job.view)
    track = track._replace(furthest=max(track.furthest, found.pose.warp.shift))
    until_s, fast = _fast_until_s(job, track, measured), None
    if until_s > job.clock_s and (track.fast_frames or track.fast is None or job.buckets.take("fast")):
        fast = FastUpdate(measured, grader, job.view, job.prior, velocity, track.audit, track.furthest)
    return track._replace(
        pose=found.pose, usual=track.usual if bend else _usual(track.usual, found), fast=fast or track.fast,
        fast_until_s=until_s if fast else -math.inf, step=STILL, velocity=velocity, fast_frames=0,
    ), estimate  # fmt: skip
