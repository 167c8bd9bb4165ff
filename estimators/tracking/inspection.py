"""What is done with a frame that was searched for, or is due an audit: second opinions, and the upkeep of the map."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from framedrift.estimators.geometry.homography import px_per_unit, size_of
from framedrift.estimators.image import overlays
from framedrift.estimators.mapping import audit as audits
from framedrift.estimators.mapping.anchors import Measurement
from framedrift.estimators.matching.tiles import field_under, orientation_field
from framedrift.estimators.tracking import conclusion, following, grading, relocalisation
from framedrift.estimators.tracking.estimate import AnchorChange, Estimate
from framedrift.estimators.tracking.job import Job
from framedrift.estimators.tracking.states import Track, Tracking

_ANCHORS_MET = 3
_TELLING_MOVE_PX = 1.5
"""Of the thumbnail. Once the scene has moved this far, whatever has stayed put is on the sensor."""
_MASK_CHANGE_SHARE = 0.002
"""A smaller change of the sensor's mask is not worth preparing every anchor afresh."""
_AUDITED = ("phase_response", "photometric")


def _learn_sensor(job: Job, measured: Measurement) -> None:
    before, now, warp = measured.anchor.view.thumbnail, job.view.thumbnail, measured.registration.pose.warp
    moved = warp.shift * px_per_unit(size_of(before)) > _TELLING_MOVE_PX
    if moved and before.shape == now.shape and job.settings.quality.find_captions:
        # Unmasked fields, so that what was wrongly masked can be seen to move.
        aligned, old = field_under(now, np.full_like(now, 255), warp, size_of(before)), job.map.sensor_evidence
        evidence = overlays.stayed_put(old, orientation_field(before), orientation_field(now), aligned)
        if not 0 < overlays.changed_share(evidence, old) <= _MASK_CHANGE_SHARE:
            job.map = job.map._replace(sensor_evidence=evidence)


def _met(job: Job, found: Measurement, known: list[Measurement]) -> list[Measurement]:
    """The frame against the reference and the anchors that look most like it; more, for a vague picture."""
    seen = {each.anchor.id for each in known}
    vague = found.error * px_per_unit(job.map.reference.view.size) > job.settings.tracking.tolerance_px
    count = _ANCHORS_MET * (2 if vague and not job.continuous else 1)
    others = [each for each in job.map.ranked(job.view, job.map.reference.id) if each.id not in seen][:count]
    met = [relocalisation.meet(job, found, anchor) for anchor in others]
    unsettled = found.registration.tiles is not None or job.policy.thin(found) or not all(each.tied for each in others)
    if unsettled and not all(met) and (not job.continuous or job.buckets.take("meeting")):
        met = [
            each or relocalisation.meet_in_any_light(job, found, anchor)
            for each, anchor in zip(met, others, strict=True)
        ]
    return known + [each for each in met if each]


def _tighten(job: Job, measurements: list[Measurement]) -> list[Measurement]:
    """The same measurements, under the ties that they improve."""
    job.map, tightened = job.map.tightened(measurements), []
    for before, registration in ((each.anchor, each.registration) for each in measurements):
        anchor = job.map.anchor(before.id) or before
        anchor = anchor._replace(best_inlier_ratio=max(anchor.best_inlier_ratio, registration.inlier_ratio))
        job.map = job.map.updated(anchor)
        job.changes += [AnchorChange("tied", anchor.id, "matched")] * (anchor.tied and not before.tied)
        tightened.append(job.measurement(anchor, registration))
    return tightened


def _chosen(job: Job, measurements: list[Measurement]) -> Measurement:
    policy, present = job.policy, measurements[0]
    chosen = policy.best(measurements)
    will_do = chosen is not present and present.anchor.id == job.map.active_id and not policy.outgrown(present)
    chosen = present if will_do and not job.buckets.take("switch") else chosen
    if contradiction := policy.contradiction(chosen, measurements):  # believe the older, but own up to the gap
        surest, apart = contradiction
        return job.measurement(surest.anchor, surest.registration.doubted(apart / 2))
    return chosen


def _track_for(job: Job, track: Track | None, measured: Measurement) -> Track:
    """The track itself if it is of this anchor, else a new one that keeps its pace."""
    if track and track.anchor_id == measured.anchor.id:
        return track._replace(usual=None)
    fresh = Track(measured.anchor.id, measured.registration.pose, audits.Audit(), track.audit_at_s if track else 0)
    return (
        fresh._replace(velocity=track.velocity, step=np.negative(track.velocity).tolist())
        if track and job.continuous
        else fresh
    )


def _with_best_anchor(
    job: Job, track: Track, found: Measurement, also: list[Measurement]
) -> tuple[Track, Measurement, list[Measurement]]:
    """Meet the other anchors, and go on with the best. The track has that one's audit, but for the keypoints."""
    audit = audits.audit(job.registrar(found.anchor), found)
    before = job.map.anchor(job.map.active_id)
    measurements = [found]
    if audit.bend:  # bent rows teach nothing
        chosen = following.bent(job, found.anchor, found.registration, audit.bend)
    else:
        track, found = following.on_firm_ground(job, track, found)
        measurements = _met(job, found, [found, *also])
        if job.intact and not audit.dirty_lens:
            measurements = _tighten(job, measurements)
        chosen = _chosen(job, measurements := [each for each in measurements if each.anchor.tied])
    relit = audit.light_change or (before and job.features_of(before).infrared != job.frame.infrared)
    job.activate(chosen.anchor, job.policy.outgrown(found) or ("light" if relit else "better_match"))
    if chosen.anchor.id != found.anchor.id:
        track, audit = _track_for(job, track, chosen), audits.audit(job.registrar(chosen.anchor), chosen)
    last_ratio = None if audit.light_change else track.audit.inlier_ratio
    return track._replace(audit=audit._replace(inlier_ratio=last_ratio)), chosen, measurements


def _routine_audit(job: Job, track: Track, chosen: Measurement) -> tuple[Track, Measurement]:
    """What is done only once in `audit_interval_s`."""
    chosen, audit = _by_keypoints(job, chosen, track.audit._replace(inlier_ratio=None))
    if not audit.bend:
        _learn_sensor(job, chosen)
    if job.continuous and not job.policy.thin(chosen):
        job.features.shed()
    return track._replace(audit=audit, audit_at_s=job.clock_s + job.settings.tracking.audit_interval_s), chosen


def _is_sound(job: Job, chosen: Measurement, audit: audits.Audit) -> bool:
    """Whether the frame is fit to teach the lens, and to become an anchor."""
    flags = grading.flags(audit, conclusion.coverage(chosen, audit), job.settings.thresholds)
    return job.intact and not grading.flawed(flags) and job.policy.sure_enough(chosen, audit)


def _is_uneventful(
    job: Job, chosen: Measurement, measurements: list[Measurement], audit: audits.Audit, estimate: Estimate
) -> bool:
    """Whether an intact frame would add nothing: there is no warning to lift, tie to make or anchor to keep."""
    plain = estimate.grade == "high" and not estimate.flags and job.policy.sure_enough(chosen, audit)
    ties_due = len(measurements) > 1 or not all(anchor.tied for anchor in job.map.anchors)
    return plain and not ties_due and not job.policy.wanted(chosen, measurements, audit)


def inspect(job: Job, track: Track | None, found: Measurement, also: list[Measurement]) -> tuple[Tracking, Estimate]:
    """`found` is tied to the reference. Provisional anchors that `also` matched the frame are tied in by it."""
    routine = track is None or track.audit_due(job.clock_s, intact=job.intact)
    if routine and found.registration.tiles is None:
        found = relocalisation.challenged(job, found, None)
    track, chosen, measurements = _with_best_anchor(job, _track_for(job, track, found), found, also)
    if routine:
        track, chosen = _routine_audit(job, track, chosen)
    if sound := _is_sound(job, chosen, track.audit):
        job.learn_lens(chosen.registration)
    added = _keep_if_wanted(job, chosen, measurements, track.audit) if sound else None
    if job.continuous and not (added or chosen.registration.landmarks):
        chosen = _by_coarse_landmarks(job, chosen)
    chosen = _averaged(job, chosen, measurements)
    track, estimate = conclusion.conclude(job, track, chosen, (*_AUDITED, "inlier_ratio") if routine else _AUDITED)
    if not (job.intact or _is_uneventful(job, chosen, measurements, track.audit, estimate)):
        track = track.awaiting_intact(job.clock_s)
    if added:
        return Tracking(_taken_over(job, track, chosen, added)), estimate
    return Tracking(track, (job.view.detached(), chosen) if sound and not job.continuous else None), estimate


def _averaged(job: Job, chosen: Measurement, measurements: list[Measurement]) -> Measurement:
    """A single picture is placed by all its anchors, since each has seen the scene in a light of its own."""
    pose = chosen.pose
    for other in () if job.continuous else measurements:
        pose = pose if other.anchor.id == chosen.anchor.id else pose.averaged(chosen.error, other.pose, other.error)
    return chosen if pose is chosen.pose else replace(chosen, pose=pose)


def _by_coarse_landmarks(job: Job, tiled: Measurement) -> Measurement:
    """Where grain hides the fine ones, these spare the next frames a search."""
    registrar, link = job.registrar(tiled.anchor), tiled.registration
    coarse = registrar.by_landmarks(link.pose.warp, coarse=True)
    return job.measurement(tiled.anchor, registrar.polished(link, coarse)) if coarse else tiled


def _by_keypoints(job: Job, chosen: Measurement, audit: audits.Audit) -> tuple[Measurement, audits.Audit]:
    """If they would rather have another pose, and it proves better, that is taken and audited in its turn."""
    registrar = job.registrar(chosen.anchor)
    judged = audits.with_keypoints(audit, registrar, chosen.registration)
    if judged.dissent is None:
        return chosen, judged
    winner = relocalisation.challenged(job, chosen, chosen.registration.pose.warp.at_rest().after(judged.dissent))
    if winner is chosen:  # on rows that repeat, keypoints match the wrong plant, and so abstain
        return chosen, audit if chosen.registration.inlier_ratio > audits.SOUND_INLIER_RATIO else judged
    return winner, audits.with_keypoints(audits.audit(registrar, winner), registrar, winner.registration)


def _keep_if_wanted(job: Job, chosen: Measurement, measurements: list[Measurement], audit: audits.Audit) -> int | None:
    """The id of the anchor that this frame has become."""
    policy = job.policy
    reason = policy.wanted(chosen, measurements, audit)
    if policy.check_due(audit):
        job.map = job.map._replace(since_checked_s=0.0)
    if reason is None or not job.frame.fit_to_anchor or not job.buckets.take("addition"):
        return None
    best = chosen if chosen.registration.doubt else min([chosen, *measurements], key=lambda each: each.error)
    return job.add_anchor(job.view, reason, _averaged(job, best, measurements).pose, best.error, chosen).id


def _taken_over(job: Job, track: Track, chosen: Measurement, added_id: int) -> Track:
    """An anchor that was added against a rainy day waits, since the older one has the shorter chain."""
    anchor = job.map.anchor(added_id)
    if anchor is None or (chosen.registration.landmarks and not job.policy.outgrown(chosen)):
        return track
    job.activate(anchor, None)
    at_rest = track.pose._replace(warp=anchor.tie.warp.inverse().at_rest(), sensitivity=0 * track.pose.sensitivity)
    return Track(
        anchor.id, at_rest, track.audit._replace(light_change=False), track.audit_at_s, velocity=track.velocity
    )
