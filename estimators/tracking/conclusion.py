"""The end of every full update: learn from the measurement, bound and grade it, and prepare the fast updates."""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import in_pixels, inner_corners, span
from framedrift.estimators.mapping.anchors import Anchor, Measurement
from framedrift.estimators.mapping.audit import Audit
from framedrift.estimators.solving import rigidity
from framedrift.estimators.solving.bound import Solution
from framedrift.estimators.solving.registration import Registration
from framedrift.estimators.tracking import grading
from framedrift.estimators.tracking.estimate import SIGNALS, Diagnostics, Estimate
from framedrift.estimators.tracking.fast_update import FastUpdate
from framedrift.estimators.tracking.following import velocity_after
from framedrift.estimators.tracking.job import Job
from framedrift.estimators.tracking.states import STILL, Track, Usual

_USUAL_MEMORY_S = 6 * 3600
"""After about this long, something that stands in view counts as usual."""
_MOST_LEARNT, _AREA_PATIENCE = 0.2, 3
"""From one picture. What is hidden takes longer to become usual than what is spanned, so a trailer makes no anchor."""
_FIRM_RATE, _MISMATCH_RATE = 0.3, 0.2
"""For each full update: quick enough to follow dusk, and too slow to follow a jump."""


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
    share = min(_MOST_LEARNT, job.passed_s * (1 + track.fast_frames) / _USUAL_MEMORY_S)
    spanned = _span(measured.registration)
    usual_span = anchor.usual_span or (support.span if support else spanned)  # tiles reach further than landmarks
    area, usual_area = measured.registration.inlier_ratio, anchor.usual_area or measured.registration.inlier_ratio
    usual_area += share / _AREA_PATIENCE * (area - usual_area)
    return anchor._replace(usual_span=usual_span + share * (spanned - usual_span), usual_area=usual_area)


def _diagnostics(job: Job, measured: Measurement, audit: Audit, fresh: tuple[str, ...]) -> Diagnostics:
    anchor, found, support = measured.anchor, measured.registration, measured.registration.landmarks
    covered, reference_size = coverage(measured, audit), job.map.reference.view.size
    consistency, flow = (float(support.shares.dot(support.inliers)), support.flow) if support else (None, None)
    values = audit.phase_response, audit.inlier_ratio, consistency, covered, audit.photometric
    tie = measured.tie.warp
    to_anchor = tie.nearest_homography(inner_corners(reference_size)) if anchor.error else tie.matrix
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
    return before._replace(
        firm_ratio=before.firm_ratio + _FIRM_RATE * (support.firm_ratio - before.firm_ratio),
        mismatch=before.mismatch + _MISMATCH_RATE * (support.weighted_mismatch - before.mismatch),
    )


def _fast_until_s(job: Job, track: Track, measured: Measurement) -> float:
    """Until when fast updates may stand in for full ones: the next reading, or the next look if one is needed."""
    found, support = measured.registration, measured.registration.landmarks
    by_landmarks_alone = support and found.pose.warp is support.fit.pose.warp
    if not (by_landmarks_alone and job.continuous and job.view.luma_size == measured.anchor.view.luma_size):
        return -math.inf
    if track.audit.bend and not found.coarse:  # under its loose limits, a small patch would pass for the next row's
        return -math.inf
    needs_looks = measured.anchor.tied and not (found.coarse or track.audit.bend or track.history.all_rigid)
    return min(job.clock_s + job.settings.landmarks.reading_interval_s, track.look_at_s if needs_looks else math.inf)


def _moved_on(job: Job, track: Track, found: Registration) -> Track:
    """Bent rows say nothing of the camera's speed, or of what is usual."""
    if not track.audit.bend:
        move = (track.pose.step_to(found.pose) - track.step).tolist() if job.continuous else STILL
        track = track._replace(
            velocity=velocity_after(track.velocity, move, job.view), usual=_usual(track.usual, found)
        )
    return track._replace(pose=found.pose, furthest=max(track.furthest, found.pose.warp.shift), step=STILL)


def conclude(job: Job, track: Track, measured: Measurement, fresh: tuple[str, ...] = ()) -> tuple[Track, Estimate]:
    """`fresh` names the signals that an audit has just given."""
    if track.audit.doubt:
        measured = job.measurement(measured.anchor, measured.registration.doubted(track.audit.doubt))
    job.map = job.map.updated(_learnt(job, track, measured))
    if measured.anchor.tied and not track.audit.bend:
        job.map = job.map._replace(last_warp=measured.pose.warp)
    reference = job.features_of(job.map.reference)
    solution = Solution(measured.pose, job.view.size, _parallax(track, measured), reference)
    sizes = grading.Sizes(job.size, job.view.size, reference.view.size)
    grader = grading.Grader(solution, _diagnostics(job, measured, track.audit, fresh), sizes, job.settings)
    track, until_s, fast = _moved_on(job, track, measured.registration), _fast_until_s(job, track, measured), None
    if until_s > job.clock_s + job.passed_s and (track.fast_frames or job.buckets.take("fast")):
        fast = FastUpdate(
            measured, grader, job.view, job.prior, track.audit, velocity=track.velocity, furthest=track.furthest
        )
    return track._replace(fast=fast, fast_until_s=until_s, fast_frames=0), grader.estimate(tuple(job.changes))
