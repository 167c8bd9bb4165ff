"""The frame tracker: predict where the anchor lies in this frame, let the landmarks correct it, and conclude."""

from __future__ import annotations

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import corners, in_pixels, px_per_unit, size_of, span
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Anchor, Measurement
from framedrift.estimators.mapping.audit import Audit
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
_LOOK_INTERVAL_S, _HURRIED_INTERVAL_S = 0.55, 0.15
"""Between looks for firm ground, and the same while it is in doubt. Eight of the former span a gust."""
_SLIP = 0.05
_USUAL_MEMORY_S = 6 * 3600
"""After about this long, something that stands in view counts as usual."""


def _velocity(before: Array, move: Array, view: Pyramid) -> Array:
    moved_px = max(map(abs, move.tolist())) * px_per_unit(view.luma_size)
    if moved_px > _KNOCK_PX:
        return STILL
    return move if moved_px > _MOMENTUM_PX else 0.6 * before + 0.4 * move


def fast_update(track: Track, view: Pyramid, clock_s: float) -> tuple[Track, Estimate] | None:
    """For the next frame of a video. None means that it needs a full update."""
    fast, step, velocity = track.fast, track.step, track.velocity
    if fast is None or clock_s >= track.fast_until_s or view.luma_size != fast.luma_size:
        return None
    if (found := fast.read(view.luma, step + velocity)) is None:
        return None
    velocity = _velocity(velocity, found[0] - step, view)
    return Track(*track[:-3], found[0], velocity, track.fast_frames + 1), found[1]


def is_usual(job: Job, track: Track, found: Registration | None) -> bool:
    """False if support has changed enough to want a second opinion. A jump of one crop row shows as mismatch."""
    support, usual, ratio = found and found.landmarks, track.usual, job.settings.landmarks.doubt_ratio
    if not support:
        return False
    if usual is None:
        return support.firm_ratio >= ratio / 2
    alike = ratio**3 < support.inlier_ratio / usual.inlier_ratio < ratio**-3
    return alike and support.firm_ratio >= ratio * usual.firm_ratio and support.mismatch <= 2 * usual.mismatch + 0.02


def has_slipped(track: Track, found: Registration) -> bool:
    """Whether some firm ground has gone at a stroke, as what is unique does when the rest has jumped by one row."""
    return bool(track.usual and found.landmarks and found.landmarks.firm_ratio < track.usual.firm_ratio - _SLIP)


def follow(job: Job, track: Track, anchor: Anchor) -> Registration | None:
    """By the landmarks, if their support is as usual. Phase correlation bridges a move that is beyond their reach."""
    registrar = job.registrar(anchor)
    found = registrar.by_landmarks(track.predicted)
    if not is_usual(job, track, found):
        shift = job.frame.shift_from(registrar.anchor)
        if shift is None or shift.response < job.settings.thresholds.phase_response:
            return None
        moved = np.array([shift.x_px, shift.y_px]) / px_per_unit(size_of(job.view.thumbnail))
        found = registrar.by_landmarks(track.pose.warp.turned(moved - track.pose.warp(np.zeros((1, 2)))[0]))
    return found if is_usual(job, track, found) else None


def on_firm_ground(job: Job, track: Track, anchor: Anchor, found: Registration) -> tuple[Track, Measurement]:
    """Between looks, the last one's doubt stands."""
    if job.continuous and job.clock_s < track.look_at_s:
        return track, job.measurement(anchor, found.doubted(track.doubt))
    ground = rigidity.on_firm_ground(job.registrar(anchor), found, track.history)
    if ground.variances is not anchor.variances:
        job.map = job.map.updated(anchor := anchor._replace(variances=ground.variances))
        track = track._replace(pose=ground.registration.pose, step=STILL, usual=None)  # a correction is no motion
    doubt = ground.registration.doubt
    look_at_s = job.clock_s + (_LOOK_INTERVAL_S if ground.settled else _HURRIED_INTERVAL_S)
    track = track._replace(history=ground.history, look_at_s=look_at_s, doubt=doubt, settled=ground.settled)
    return track, job.measurement(anchor, ground.registration)


def coverage(measured: Measurement, audit: Audit) -> float | None:
    """The span of the support, against what is usual for this anchor. It abstains in another light."""
    spanned, usual = _span(measured.registration), measured.anchor.usual_span
    return None if audit.light_change else min(1.0, spanned / usual) if usual else 1.0


def _span(found: Registration) -> float:
    tiled = span(found.tiles.tiles.points, found.tiles.inliers, found.tiles.textured) if found.tiles else 0.0
    return max(tiled, found.landmarks.span if found.landmarks else 0.0)


def _learnt(job: Job, track: Track, measured: Measurement) -> Anchor:
    anchor, support = job.map.anchor(measured.anchor.id) or measured.anchor, measured.registration.landmarks
    if track.audit.bend:  # bent rows teach nothing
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
    consistency = flow = None
    if support:
        shares = support.shares
        consistency = float(shares.dot(support.inliers))
        flow = float(shares.dot(np.sqrt(support.fit.squared_px))) / support.landmarks.patches.px_per_unit
    values = audit.phase_response, audit.inlier_ratio, consistency, covered, audit.photometric
    tie = anchor.tie.through(found.pose.warp.lens).warp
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
        return Usual(support.inlier_ratio, support.firm_ratio, support.mismatch)
    firm_ratio = 0.7 * before.firm_ratio + 0.3 * support.firm_ratio
    return Usual(before.inlier_ratio, firm_ratio, 0.8 * before.mismatch + 0.2 * support.mismatch)


def conclude(job: Job, track: Track, measured: Measurement, fresh: tuple[str, ...] = ()) -> tuple[Track, Estimate]:
    """End a full update: learn from the measurement, bound it and grade it. `fresh` names the audited signals."""
    found, support, settings = measured.registration, measured.registration.landmarks, job.settings
    job.map = job.map.updated(_learnt(job, track, measured))
    if measured.anchor.tied and not track.audit.bend:
        job.map = job.map._replace(last_warp=measured.pose.warp)
    sizes = grading.Sizes(job.size, job.view.size, job.map.reference.view.size)
    diagnostics = _diagnostics(job, measured, track.audit, fresh)
    grader = grading.Grader(
        Solution(measured.pose, job.view.size, _parallax(track, measured)), diagnostics, sizes, settings
    )
    estimate, fast, fast_until_s = grader.estimate(tuple(job.changes)), None, track.fast_until_s
    # A fast update that fails at once would fail again, so none is tried until its time would have ended.
    if support and job.continuous and (job.clock_s >= fast_until_s or track.fast_frames > 1):
        fast_until_s = min(track.audit_at_s, job.clock_s + settings.landmarks.reading_interval_s)
        usable = job.view.luma_size == measured.anchor.view.luma_size and found.pose.warp is support.fit.pose.warp
        marginal = 0.5 < (estimate.warp_error_px or 0) / settings.tracking.tolerance_px < 1
        sound = not (marginal or track.audit.bend or track.audit.dirty_lens)
        if usable and sound and fast_until_s > job.clock_s and (track.settled or rigidity.is_rigid(support)):
            fast = FastUpdate(measured, grader, diagnostics.flow or 0.0, job.view.luma_size, job.prior)
    move = track.pose.step_to(found.pose) - track.step if job.continuous else STILL
    return track._replace(
        pose=found.pose, usual=_usual(track.usual, found), fast=fast, fast_until_s=fast_until_s,
        step=STILL, velocity=_velocity(track.velocity, move, job.view), fast_frames=0,
    ), estimate  # fmt: skip
