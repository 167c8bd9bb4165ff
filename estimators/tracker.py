"""The tracker: one `update` a frame. It follows while it can, inspects on doubt, and searches when lost."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import cv2

from estimators import fusion, geometry, sensor, verify
from estimators.anchors import Anchor, AnchorSet, Memory, Sighting
from estimators.arrays import Array
from estimators.audit import Audit, audit, span
from estimators.ensemble import Model
from estimators.follow import Track
from estimators.fusion import AnchorChange, Estimate
from estimators.geometry import IDENTITY, in_pixels, inverse, px_per_unit
from estimators.pacing import Allowance, Retries
from estimators.prepared import Prepared
from estimators.search import Search
from estimators.settings import Settings
from estimators.structure import field_under
from estimators.upkeep import Upkeep
from estimators.view import View

MIN_SIDE_PX = 96
_SPAN_MEMORY_S = 6 * 3600
_ANCHORS_MET = 3


class Tracker:
    def __init__(self, settings: Settings, memory: Memory | None = None, model: Model | None = None) -> None:
        self.settings, self.memory = settings, memory or Memory()
        self.anchors = AnchorSet(self.memory, settings)
        self.search, self._upkeep = Search(self.anchors, model), Upkeep(self.anchors)
        self._additions = Allowance(86400 / settings.anchors.max_per_day, burst=settings.anchors.max_count)
        self._retries = Retries(settings.tracking.search_interval_s)
        self._track: Track | None = None
        self._audit = Audit()
        self._changes: list[AnchorChange] = []
        self._clock_s = self._audit_at_s = self._outgrown_at_s = -math.inf
        self._elapsed_s = self._unmatched_s = 0.0
        self._reason: str | None = "no_anchor"
        self.sighting: Sighting | None = None
        """The evidence behind the latest estimate."""

    def update(self, view: View, clock_s: float) -> Estimate:
        """Measure a frame. `clock_s` never runs backwards; a long step means that anything may have happened."""
        self._elapsed_s = clock_s - self._clock_s if math.isfinite(self._clock_s) else 0.0
        self._clock_s, self._changes, self.sighting = clock_s, [], None
        self.memory.since_added_s += self._elapsed_s
        self.memory.since_checked_s += self._elapsed_s
        frame = self.anchors.prepare_frame(view)
        if min(view.luma_size) < MIN_SIDE_PX:
            return Estimate(view.size, "damaged_frame")
        if not self.memory.anchors:
            return self._begin(frame)
        followed = None
        if self._track and geometry.same_aspect(view.size, self._track.anchor.view.size):
            followed = self._track.follow(frame, jumps=self._reason is None and self._continuous)
        if followed and self._track and self._steady(followed, view):
            self._track.advance(followed, verified=False, continuous=True)
            return self._estimate(followed, view, None)
        return self._inspect(frame, followed)

    def unfit(self, frame: Prepared) -> str | None:
        """Why a picture cannot serve as an anchor, if it cannot."""
        return self._blank_reason(frame) if frame.detail < self.settings.quality.min_detail or not frame.landmarks else None

    def adopt(self, view: View, reason: str, to_reference: Array = IDENTITY, error: float = 0.0) -> Anchor:
        """Make a picture an anchor with a known tie, and follow it. The first one defines the reference."""
        anchor = self._add(view, reason, to_reference, error, None)
        self._track, self.memory.active_id = Track(self.anchors, anchor, IDENTITY), anchor.id
        self.memory.frame_to_reference = to_reference
        return anchor

    @property
    def _continuous(self) -> bool:
        return self._elapsed_s < self.settings.tracking.audit_interval_s

    def _add(self, view: View, reason: str, to_reference: Array, error: float, parent: Sighting | None) -> Anchor:
        anchor = self.anchors.add(view, reason, to_reference, error, parent)
        self.memory.since_added_s = 0
        self._changes.append(AnchorChange("added", anchor.id, reason))
        return anchor

    def _blank_reason(self, frame: Prepared) -> str:
        return "dark" if cv2.mean(frame.view.thumbnail)[0] < self.settings.quality.dark_level else "obscured"

    def _begin(self, frame: Prepared) -> Estimate:
        if self._retries.may_look(self._clock_s):
            self._reason = self.unfit(frame)
        if self._reason:
            return Estimate(frame.view.size, self._reason)
        anchor = self.adopt(frame.view, "first_frame")
        self._audit, self._audit_at_s = Audit(infrared=frame.infrared), self._clock_s + self.settings.tracking.audit_interval_s
        itself = self._track and self._track.follow(frame, jumps=False)
        assert itself is not None, "a picture with landmarks matches itself"
        exact = replace(itself.match, fit=replace(itself.match.fit, anchor_to_frame=IDENTITY))
        return self._estimate(self.search.sighting(anchor, exact), frame.view, None)

    def _steady(self, followed: Sighting, view: View) -> bool:
        assert self._track
        if not self._continuous or self._clock_s >= self._audit_at_s or self._audit.bend or self._track.doubts(followed):
            return False
        if not followed.anchor.tied:
            return not self._retries.search_due(view, self._clock_s)
        if self._clock_s >= self._outgrown_at_s and self._upkeep.outgrown(followed, view):
            return False
        return self._reason is None

    def _inspect(self, frame: Prepared, followed: Sighting | None) -> Estimate:
        """Anything but a steady frame: an audit, a doubt, a picture long after the last, or a lost track."""
        view, track = frame.view, self._track
        trusted = followed if followed and track and self._continuous and not track.doubts(followed) else None
        if self._reason and trusted and trusted.anchor.tied:
            trusted = None  # the track was broken, so the landmarks alone prove nothing
        try:
            found = self._challenged(frame, trusted) if trusted and trusted.anchor.tied else self._located(frame, followed, trusted)
        except verify.Conflict:
            found, self._reason = None, "conflict"
        if found is None:
            return self._lost(frame)
        prepared = self.anchors.prepared(found.anchor)
        routine = self._clock_s >= self._audit_at_s
        self._audit = audit(prepared, frame, found, with_features=routine)
        if self._audit.dissent is not None and (held := verify.judge(prepared, frame, found.match.fit.anchor_to_frame)):
            try:
                verdict = verify.contest(held, verify.judge(prepared, frame, self._audit.dissent), prepared)
            except verify.Conflict:
                self._reason = "conflict"
                return self._lost(frame)
            if verdict is not held:
                found = self.search.polished(found.anchor, frame, verdict, "features")
        if routine:
            self._audit_at_s = self._clock_s + self.settings.tracking.audit_interval_s
        if self._audit.bend:
            return self._estimate(found.doubted(2.5 * self._audit.bend), view, self._audit)
        if routine:
            self._learn_sensor(frame, found)
        return self._estimate(self._settle(frame, found, followed, thorough=trusted is None), view, self._audit)

    def _challenged(self, frame: Prepared, followed: Sighting) -> Sighting:
        """An unbroken track stands, even on rows that repeat exactly, unless a rival is plainly better."""
        anchor, pose = self.anchors.prepared(followed.anchor), followed.match.fit.anchor_to_frame
        if self._clock_s >= self._audit_at_s and list(verify.rivals(anchor, frame, pose)):
            with suppress(verify.Conflict):
                if held := verify.judge(anchor, frame, pose):
                    best = verify.outlast_rivals(anchor, frame, held)
                    return followed if best is held else self.search.polished(followed.anchor, frame, best, "structure")
        return followed

    def _located(self, frame: Prepared, followed: Sighting | None, provisional: Sighting | None) -> Sighting | None:
        """Search the tied anchors, as often as the pacing allows; failing that, keep to a provisional one."""
        view, track, retries = frame.view, self._track, self._retries
        hopeful = self._reason is None or not self._continuous or (followed is not None and followed.anchor.tied)
        if not (self._reason is None or retries.may_look(self._clock_s)):
            return provisional
        if frame.detail < 0.15 * self.settings.quality.min_detail:
            self._reason = self._blank_reason(frame)
            return None
        if not (hopeful or retries.search_due(view, self._clock_s)):
            return provisional
        active = [anchor for anchor in self.memory.anchors if anchor.id == self.memory.active_id]
        ranked = self.anchors.ranked(view, active if self._continuous and self._reason is None else [])
        tied = [anchor for anchor in ranked if anchor.tied]
        near, far = retries.shortlist(tied, everything=not self._continuous)
        pose = self.memory.frame_to_reference
        if track and track.anchor.tied and self._reason is None:
            pose = followed.frame_to_reference if followed else pose @ inverse(track.motion)
        try:
            found = self.search.find(frame, near, far, pose, self._clock_s)
        finally:
            retries.searched(view, self._clock_s)
        if found:
            return found
        self._reason = (self.unfit(frame) or "no_match") if tied else "view_changed"
        untied = [anchor for anchor in ranked if not anchor.tied]
        return provisional or self.search.find(frame, untied, [], pose, self._clock_s)

    def _lost(self, frame: Prepared) -> Estimate:
        clear = self._reason in ("no_match", "view_changed")
        self._unmatched_s = self._unmatched_s + self._elapsed_s if clear else 0.0
        if self._unmatched_s > self.settings.anchors.provisional_after_s:
            self._unmatched_s = 0
            if not self.unfit(frame) and self._additions.take(self._clock_s):
                self.adopt(frame.view, "provisional", self.memory.frame_to_reference, math.inf)
        return Estimate(frame.view.size, self._reason, changes=tuple(self._changes))

    def _learn_sensor(self, frame: Prepared, found: Sighting) -> None:
        anchor = self.anchors.prepared(found.anchor)
        size = geometry.size_of(anchor.view.small)
        if self.settings.quality.find_captions and found.shift * px_per_unit(size) > 3 and frame.view.small.shape == anchor.view.small.shape:
            aligned = field_under(frame.view.thumbnail, frame.coarse_usable, found.match.fit.anchor_to_frame, geometry.size_of(anchor.view.thumbnail))
            fields = (sensor.orientation_field(each.view.thumbnail) for each in (anchor, frame))
            self.anchors.learn_sensor(sensor.stayed_put(self.memory.sensor_evidence, *fields, aligned))

    def _settle(self, frame: Prepared, found: Sighting, followed: Sighting | None, thorough: bool) -> Sighting:
        """Meet other anchors, tighten ties, choose the one to follow, and add this frame if it is wanted."""
        view, upkeep, sightings = frame.view, self._upkeep, [found]
        if followed and not followed.anchor.tied and found.anchor.tied and self._continuous:
            sightings.append(followed)
        if found.anchor.tied:
            seen = [sighting.anchor for sighting in sightings]
            others = [anchor for anchor in self.anchors.ranked(view, [self.anchors.reference]) if anchor not in seen]
            sightings += self.search.meet(frame, found, others[:_ANCHORS_MET], thorough or upkeep.thin(found))
            if not self._audit.dirty_lens:
                self._changes += [AnchorChange("tied", anchor.id, "matched") for anchor in self.anchors.tighten(sightings)]
        chosen = upkeep.choose([each for each in sightings if each.anchor.tied], view) if found.anchor.tied else found
        self._go_on_with(chosen, upkeep.outgrown(found, view) or ("light" if self._audit.light_change else "better_match"))
        if chosen.anchor is not found.anchor:
            self._audit = audit(self.anchors.prepared(chosen.anchor), frame, chosen, with_features=False)
        raised = fusion.flags(self._audit, self._coverage(chosen), self.settings.thresholds)
        reason = upkeep.wanted(chosen, sightings, view, self._audit) if chosen.anchor.tied else None
        for sighting in sightings:
            sighting.anchor.best_share = max(sighting.anchor.best_share, sighting.share)
        if reason:
            sure = chosen.error * px_per_unit(self.anchors.reference.view.size) < self._max_tie_px(view)
            if sure and not fusion.flawed(raised) and not self.unfit(frame) and self._additions.take(self._clock_s):
                surest = min(sightings, key=lambda sighting: sighting.error) if not chosen.match.doubt else chosen
                anchor = self._add(view, reason, surest.frame_to_reference, surest.error, chosen)
                if upkeep.outgrown(chosen, view) or chosen.match.reading is None:
                    assert self._track
                    self._track, self.memory.active_id = Track(self.anchors, anchor, IDENTITY, self._track.motion), anchor.id
            else:
                self._outgrown_at_s = self._audit_at_s
        return chosen

    def _max_tie_px(self, view: View) -> float:
        return max(2 * self.settings.tracking.tolerance_px, 0.01 * max(self.anchors.reference.view.size))

    def _go_on_with(self, chosen: Sighting, reason: str) -> None:
        track, anchor = self._track, chosen.anchor
        if anchor.id != self.memory.active_id:
            self._changes.append(AnchorChange("switched", anchor.id, reason))
        if track is None or track.anchor is not anchor:
            before = inverse(self.memory.frame_to_reference) @ anchor.to_reference
            self._track = track = Track(self.anchors, anchor, before)
        self.memory.active_id = anchor.id
        track.advance(chosen, verified=True, continuous=self._continuous and self._reason is None)

    def _coverage(self, sighting: Sighting) -> float | None:
        """The span of the support, against what is usual for this anchor. It abstains in another light."""
        anchor, reading, verdict = sighting.anchor, sighting.match.reading, sighting.match.verdict
        if self._audit.light_change:
            return None
        spanned = span(verdict.points, verdict.agreeing, verdict.textured) if verdict else 0.0
        if reading:
            spanned = max(spanned, span(reading.points, reading.agreeing, reading.visible))
        usual = anchor.usual_span or spanned
        anchor.usual_span = usual + min(0.2, self._elapsed_s / _SPAN_MEMORY_S) * (spanned - usual)
        return min(1.0, spanned / max(usual, 1e-6))

    def _estimate(self, sighting: Sighting, view: View, fresh: Audit | None) -> Estimate:
        anchor, match, tracking = sighting.anchor, sighting.match, self.settings.tracking
        reference_size, changes = self.anchors.reference.view.size, tuple(self._changes)
        frame_to_anchor_px = in_pixels(sighting.frame_to_anchor, view.size, anchor.view.size)
        self.sighting, self._unmatched_s = sighting, 0.0
        if not anchor.tied or sighting.error > 2 * tracking.max_error:
            self._reason = self._reason or "no_match"
            return Estimate(view.size, self._reason, anchor_id=anchor.id, frame_to_anchor_px=frame_to_anchor_px, changes=changes)
        self._reason = None
        self._retries.succeeded()
        pose = sighting.frame_to_reference
        if not self._audit.bend:
            self.memory.frame_to_reference = pose
        scale_px, coverage = px_per_unit(reference_size), self._coverage(sighting)
        error_px = sighting.error * scale_px
        raised = fusion.flags(self._audit, coverage, self.settings.thresholds)
        consistency = match.reading.consistency if match.reading else None
        fine_px = scale_px / px_per_unit(anchor.view.luma_size)
        by_tiles = match.verdict is not None and match.fit is match.verdict.fit
        fresh = fresh or Audit()
        return Estimate(
            view.size,
            grade=fusion.grade(self._audit, consistency, raised, error_px <= tracking.tolerance_px, self.settings.thresholds),
            confidence=fusion.confidence(error_px, tracking.tolerance_px),
            flags=raised,
            frame_to_reference_px=in_pixels(pose, view.size, reference_size),
            error_px=error_px,
            drift=geometry.drift(pose, view.size, reference_size),
            valid_ratio=geometry.overlap(pose, view.size, reference_size),
            anchor_id=anchor.id,
            frame_to_anchor_px=frame_to_anchor_px,
            method=match.method,
            reprojection_px=match.fit.rms_px * (scale_px / px_per_unit(geometry.size_of(anchor.view.small)) if by_tiles else fine_px),
            flow_residual_px=match.reading.flow_px * fine_px if match.reading else None,
            signals={
                "phase_response": fresh.phase_response,
                "inlier_ratio": fresh.inlier_ratio,
                "flow_consistency": consistency,
                "coverage": coverage,
                "photometric": fresh.photometric,
            },
            changes=changes,
        )
