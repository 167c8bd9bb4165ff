"""What each state does with a frame. Every function gives the next state and the frame's estimate."""

from __future__ import annotations

import math

from framedrift.estimators.geometry.homography import px_per_unit
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image import overlays, quality
from framedrift.estimators.mapping.anchors import Anchor, Measurement
from framedrift.estimators.mapping.audit import SOUND_INLIER_RATIO, Audit
from framedrift.estimators.solving import rivals, tiling
from framedrift.estimators.solving.registration import Registrar
from framedrift.estimators.tracking import conclusion, following, grading
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.inspection import inspect
from framedrift.estimators.tracking.job import Job
from framedrift.estimators.tracking.pacing import BackOff
from framedrift.estimators.tracking.relocalisation import relocalise
from framedrift.estimators.tracking.states import Initialising, Lost, State, Track, Tracking, Untied

Outcome = tuple[State, Estimate]
_SETTLING_S, _IMPROVING_S = 3.0, 9.0
"""A camera's focus and exposure get this long to settle, and this long while they still improve."""
_IMPROVING = 1.02
_ALIKE = 0.8
"""Between global descriptors. A picture that is less like the last one searched is searched at once."""
_LIKELY_ANCHORS = 3
"""A single picture is searched for at any pose in this many, and in one of the others by turns."""
_WHILE_TURNING = 6
"""Times the usual shift. An anchor from a camera in motion would be blurred, and soon left behind in its turn."""
_DRYING = 1.2
"""Times the inliers. A lens that was dirty is looked at again when this many are back."""


def advance(job: Job, state: State) -> Outcome:
    match state:
        case Tracking():
            return _keep_tracking(job, state)
        case Untied():
            return _stay_untied(job, state)
        case Lost():
            return _recover(job, state)
    return _initialise(job, state)


def adopt(job: Job, reason: str, tie: Pose, error: float) -> Track:
    """Make the frame an anchor with a given tie, and follow it. The first one defines the reference."""
    if not job.map.anchors and job.settings.quality.find_captions:
        job.map = job.map._replace(sensor_evidence=overlays.first_evidence(job.view))
    job.activate(anchor := job.add_anchor(job.view, reason, tie, error), None)
    job.map = job.map._replace(last_warp=tie.warp)
    audit_at_s = job.clock_s + job.settings.tracking.audit_interval_s
    return Track(anchor.id, Pose(tie.warp.inverse().at_rest()), Audit(infrared=job.frame.infrared), audit_at_s)


def first_pose(job: Job) -> Pose:
    return Pose(
        RayWarp(lens=(job.map.lens if job.map.lens.evidence.information.any() else job.given or job.map.lens).lens)
    )


def _initialise(job: Job, state: Initialising) -> Outcome:
    """A clean frame is the reference at once. One that is blurred or blown out waits while the camera settles."""
    if not (job.intact and job.buckets.take("look" if state.poor_since_s is None else "settle")):
        return state, Estimate(job.size, state.reason)
    if not job.frame.fit_to_anchor:
        return state._replace(reason=job.frame.flatness), Estimate(job.size, job.frame.flatness)
    clarity, poor = quality.clarity(job.view.small, job.frame.usable)
    since_s = job.clock_s if state.poor_since_s is None else state.poor_since_s
    improving = state.poor_since_s is not None and job.continuous and clarity > _IMPROVING * state.clarity
    if (poor and job.clock_s - since_s < _SETTLING_S) or (improving and job.clock_s - since_s < _IMPROVING_S):
        return Initialising("no_anchor", since_s, clarity), Estimate(job.size, "no_anchor")
    before = job.map
    track = adopt(job, "first_frame", first_pose(job), 0.0)
    if (itself := job.registrar(job.map.reference).by_landmarks(track.pose.warp)) is None:
        job.map, job.changes = before, []  # its landmarks are too faint even to match themselves
        return Initialising(job.frame.flatness), Estimate(job.size, job.frame.flatness)
    exact = itself._replace(pose=itself.pose._replace(warp=track.pose.warp, sensitivity=track.pose.sensitivity))
    _, estimate = conclusion.conclude(job, track, job.measurement(job.map.reference, exact))
    job.map = job.map.updated(job.map.reference._replace(usual_span=0.0))  # against itself, even its grain agreed
    return Tracking(track), estimate


def _keep_tracking(job: Job, state: Tracking) -> Outcome:
    """Follow the landmarks. A change in their support calls for an audit, and a doubt about it for a search."""
    track, anchor = state.track, job.followable(state.track.anchor_id)
    if anchor is None:
        return _search(job, Lost("no_match", track), state, [])
    found, due = following.follow(job, track, anchor), track.audit_due(job.clock_s, intact=job.intact)
    usual = found and following.is_usual(job, track, found)
    maybe_bent = not (found and usual) or (track.audit.bend and found.inlier_ratio < SOUND_INLIER_RATIO)
    if shaken := maybe_bent and following.follow_bent(job, track, anchor, found if usual else None):
        return _inspected(job, *shaken) if due else _concluded(job, *shaken)
    if found is None:
        return _search(job, Lost("no_match", track), state, [])
    # Bent rows hide a jump of one crop row, so the pose is checked once they are straight.
    unchecked = track.audit.bend and not rivals.phase_agrees(job.registrar(anchor), found.pose.warp)
    track, measured = track._replace(audit=track.audit._replace(bend=0.0)), job.measurement(anchor, found)
    if usual and (unchecked or following.has_slipped(job, track, found)) and job.buckets.take("surprise"):
        track, due = track._replace(audit_at_s=-math.inf), True
    doubtful = not usual or (due and job.policy.thin(measured))  # all that fog has left may be what is on the sensor
    if doubtful and not rivals.beyond_question(job.registrar(anchor), found):
        return _search(job, Lost("no_match", track), state, [])
    drying = track.audit.dirty_lens and found.inlier_ratio > _DRYING * track.audit.landmark_ratio
    if due or doubtful or drying:
        return _inspected(job, track, measured)
    return _carry_on(job, *following.on_firm_ground(job, track, measured))


def _inspected(job: Job, track: Track, measured: Measurement) -> Outcome:
    return _placed(job, *inspect(job, track, measured, []))


def _carry_on(job: Job, track: Track, measured: Measurement) -> Outcome:
    """With the same anchor, unless that has been left behind."""
    patience = _WHILE_TURNING if following.is_turning(track, job.view) else 1
    if job.policy.left_behind(measured, patience) and job.buckets.take("outgrow"):
        if job.intact:
            return _inspected(job, track, measured)
        track = track.awaiting_intact(job.clock_s)
    if track.history.all_rigid and not measured.registration.coarse:
        job.learn_lens(measured.registration)
    return _concluded(job, track, measured)


def _concluded(job: Job, track: Track, measured: Measurement) -> Outcome:
    track, estimate = conclusion.conclude(job, track, measured)
    return _placed(job, Tracking(track), estimate)


def _placed(job: Job, state: Tracking, estimate: Estimate) -> Outcome:
    """An answer whose bound is a good part of the picture is no answer, unless a person has vouched for it."""
    vouched = (anchor := job.map.anchor(state.track.anchor_id)) and anchor.reason == "tie"
    if vouched or (estimate.warp_error_px or 0) <= job.settings.tracking.max_error * max(job.map.reference.view.size):
        return state, estimate
    return Lost("no_match", None, _failed(job, BackOff())), grading.unplaced(estimate, "no_match")


def _search_due(job: Job, back_off: BackOff) -> BackOff | None:
    """Searches slow down, but start afresh when the picture changes."""
    if back_off.descriptor is None or job.clock_s >= back_off.due_at_s:
        return back_off
    return BackOff() if back_off.descriptor @ job.view.descriptor < _ALIKE and job.buckets.take("surprise") else None


def _stay_untied(job: Job, state: Untied) -> Outcome:
    track, due = state.track, _search_due(job, state.back_off)
    if due is None and (fast := job.continuous and following.fast_update(track, job.view, job.size, job.clock_s)):
        return state._replace(track=fast[0]), grading.unplaced(fast[1], state.reason)
    anchor = job.followable(track.anchor_id)
    followed = anchor and following.follow(job, track, anchor)
    if not (anchor and followed and following.is_usual(job, track, followed)):
        return _recover(job, Lost(state.reason, track, BackOff(state.back_off.failures)))
    measured = job.measurement(anchor, followed)
    if due and job.buckets.take("look"):
        return _search(job, Lost(state.reason, track, due), state, [measured])
    return _untied(job, Lost(state.reason, track, state.back_off), measured)


def _untied(job: Job, lost: Lost, measured: Measurement) -> Outcome:
    job.activate(measured.anchor, "provisional")
    fresh = Track(measured.anchor.id, measured.registration.pose, Audit(), math.inf)
    track = lost.track if lost.track and lost.track.anchor_id == measured.anchor.id else fresh
    track, estimate = conclusion.conclude(job, track._replace(audit_at_s=math.inf), measured)
    return Untied(track, lost.reason, lost.back_off), grading.unplaced(estimate, lost.reason)


def _back_in_place(job: Job, state: Lost) -> bool:
    """Whether the landmarks of a lost track show where they were last seen."""
    anchor = state.track and state.reason != "conflict" and job.followable(state.track.anchor_id)
    return bool(anchor and anchor.tied and state.track and job.registrar(anchor).by_landmarks(state.track.pose.warp))


def _recover(job: Job, state: Lost) -> Outcome:
    if job.buckets.take("look") or not job.continuous:
        hopeful = not job.continuous or _back_in_place(job, state)
        if due := state.back_off if hopeful else _search_due(job, state.back_off):
            return _search(job, state._replace(back_off=due), state, [])
    return _lost(job, state)


def _shortlist(job: Job, tied: list[Anchor], back_off: BackOff) -> tuple[list[Anchor], list[Anchor]]:
    if not job.continuous:
        likely, others = tied[:_LIKELY_ANCHORS], tied[_LIKELY_ANCHORS:]
        return tied, likely + ([others[back_off.failures % len(others)]] if others else [])
    # A scene at the edge of sight is found and lost again and again.
    near, far = back_off.shortlist(tied) if job.buckets.take("search") else (tied[:1], [])
    return near, [] if job.frame.faint else far


def _bridge(job: Job, before: State) -> list[Anchor]:
    """The last sound picture as a new anchor, if a frame that matches no other matches it: dusk leads to night."""
    if not isinstance(before, Tracking) or before.spare is None:
        return []
    view, measured = before.spare
    picture = job.features.of_frame(view, job.map)
    registrar = Registrar(picture, job.frame, measured.anchor.variances, job.prior)
    matches = picture.view.size == job.view.size == measured.anchor.view.size and tiling.where_expected(
        registrar, measured.pose.warp.inverse().at_rest()
    )
    if not (matches and picture.fit_to_anchor and job.buckets.take("addition")):
        return []
    return [job.add_anchor(picture.view, "light", measured.pose, measured.error, measured)]


def _search(job: Job, lost: Lost, before: State, provisional: list[Measurement]) -> Outcome:
    """Search the tied anchors; failing that, keep to a provisional one. `lost` is the state to fall back on."""
    track, expected = lost.track, job.map.last_warp
    if job.frame.blank:
        return _lost(job, lost._replace(reason=job.frame.flatness, back_off=_failed(job, lost.back_off)))
    held = track and isinstance(before, Tracking) and job.followable(track.anchor_id)
    if track and held:
        expected = held.tie.through(track.pose.warp.lens).warp.then(track.predicted)
    ranked = job.map.ranked(job.view, held.id if held else None)
    loose = job.settings.tracking.tolerance_px / px_per_unit(job.map.reference.view.size)
    tied = sorted((anchor for anchor in ranked if anchor.tied), key=lambda anchor: anchor.error > loose)
    found = relocalise(job, *_shortlist(job, tied, lost.back_off), expected)
    if found == "no_match" and (bridge := _bridge(job, before)):
        found = relocalise(job, bridge, [], expected)
    if isinstance(found, Measurement):
        return _placed(job, *inspect(job, track if isinstance(before, Tracking) else None, found, provisional))
    reason: str = found
    if found == "no_match" and not job.frame.fit_to_anchor:
        reason = job.frame.flatness
    elif found == "no_match" and (job.size != job.view.size or not tied):
        reason = "view_changed"
    lost = lost._replace(reason=reason, back_off=_failed(job, lost.back_off))
    steady = (
        provisional[0] if provisional else relocalise(job, [each for each in ranked if not each.tied], [], expected)
    )
    return _untied(job, lost, steady) if isinstance(steady, Measurement) else _lost(job, lost)


def _failed(job: Job, back_off: BackOff) -> BackOff:
    return back_off.failed(job.view.descriptor, job.clock_s, job.settings.tracking.search_interval_s)


def _lost(job: Job, state: Lost) -> Outcome:
    """A clear view that has long matched nothing gets a provisional anchor, which a later frame may tie in."""
    options, clear = job.settings.anchors, state.reason in ("no_match", "view_changed")
    unmatched_s, following_ = state.unmatched_s + job.passed_s if clear else 0.0, None
    if unmatched_s > options.provisional_after_s and job.intact:
        unmatched_s = 0.0
        if job.frame.fit_to_anchor and job.buckets.take("addition", spare=options.max_count // 2):
            following_ = Untied(
                adopt(job, "provisional", Pose(job.map.last_warp), math.inf), state.reason, state.back_off
            )
    estimate = Estimate(job.size, state.reason, changes=tuple(job.changes))
    return following_ or state._replace(unmatched_s=unmatched_s), estimate
