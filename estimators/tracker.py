"""The tracker: one `update` a frame. It follows while it can, inspects on doubt, and searches when lost."""

from __future__ import annotations

import math
from dataclasses import replace

from framedrift.estimators import fusion
from framedrift.estimators.anchors import Anchor, AnchorSet, Memory, Sighting
from framedrift.estimators.arrays import Array
from framedrift.estimators.audit import Audit, audit
from framedrift.estimators.ensemble import Model
from framedrift.estimators.follow import Track
from framedrift.estimators.fusion import Estimate
from framedrift.estimators.geometry import IDENTITY, inverse, same_aspect
from framedrift.estimators.ground import Ground
from framedrift.estimators.pacing import Allowance, Retries
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.search import Search
from framedrift.estimators.settings import Settings
from framedrift.estimators.upkeep import Upkeep
from framedrift.estimators.verify import Conflict
from framedrift.estimators.view import View

_ANCHORS_MET = 3


class Tracker:
    def __init__(self, settings: Settings, memory: Memory | None = None, model: Model | None = None) -> None:
        self.settings, self.memory, self._model = settings, memory or Memory(), model
        self.anchors = AnchorSet(self.memory, settings)
        self.search, self._upkeep = Search(self.anchors, model), Upkeep(self.anchors)
        self._ground = Ground(self.anchors)
        self._retries = Retries(settings.tracking.search_interval_s)
        self._meetings = Allowance(settings.tracking.audit_interval_s, burst=6)
        self._track: Track | None = None
        self._audit = Audit()
        self._clock_s = self._audit_at_s = self._outgrow_at_s = -math.inf
        self._elapsed_s = self._unmatched_s = 0.0
        self._continuous = self._intact = False
        self._reason: str | None = "no_anchor"
        self.sighting: Sighting | None = None
        """The evidence behind the latest estimate."""

    def retuned(self, settings: Settings, memory: Memory | None = None) -> Tracker:
        """A tracker that takes over with other settings or another memory. Its first frame is a full search."""
        successor = Tracker(settings, memory or self.memory, self._model)
        successor.search.fallback_runs = self.search.fallback_runs
        return successor

    def adopt(self, view: View, reason: str, to_reference: Array = IDENTITY, error: float = 0.0) -> Anchor:
        """Make a picture an anchor with a known tie, and follow it. The first one defines the reference."""
        anchor = self._upkeep.add(view, reason, to_reference, error)
        self._track, self.memory.active_id = Track(self.anchors, anchor, IDENTITY), anchor.id
        self.memory.frame_to_reference = to_reference
        return anchor

    def update(self, view: View, clock_s: float, intact: bool = True) -> Estimate:
        """Measure a frame. A long step of the clock means that anything may have happened.

        A frame that may not be `intact` is measured, but never kept.
        """
        step_s, self._clock_s, self._intact, self.sighting = clock_s - self._clock_s, clock_s, intact, None
        self._continuous = step_s < self.settings.tracking.audit_interval_s
        self._elapsed_s = step_s if math.isfinite(step_s) else 0.0
        self.memory.since_added_s += self._elapsed_s
        self.memory.since_checked_s += self._elapsed_s
        track = self._track
        undisturbed = track and (track.anchor.tied or not self._retries.search_due(view, clock_s))
        glanced = track.glance(view, clock_s) if track and undisturbed else None
        estimate = self._estimate(glanced, view) if glanced else self._measure(self.anchors.prepare_frame(view))
        if self._upkeep.changes:
            estimate, self._upkeep.changes = replace(estimate, changes=tuple(self._upkeep.changes)), []
        return estimate

    def _followable(self, view: View) -> Track | None:
        track = self._track
        return track if track and self._continuous and same_aspect(view.size, track.anchor.view.size) else None

    def _measure(self, frame: Prepared) -> Estimate:
        if not self.memory.anchors:
            return self._begin(frame)
        view = frame.view
        track = self._followable(view)
        if track and track.fresh:  # against itself, even the anchor's grain agreed
            track.anchor.usual_span = 0.0
        if track is None or (self._reason and track.anchor.tied):
            return self._inspect(frame, None)
        followed = track.follow(frame, jumps=self._reason is None)
        trusted = followed if followed and not track.doubts(followed) else None
        if trusted is None or self._wants_inspection(trusted, view):
            return self._inspect(frame, trusted)
        grounded = self._ground.kept_to(frame, trusted, self._clock_s, continuous=True)
        track.advance(grounded, verified=grounded is not trusted, continuous=grounded is trusted)
        track.rely_on(grounded, view, self._clock_s, self._audit_at_s if track.anchor.tied else math.inf)
        return self._estimate(grounded, view)

    def _begin(self, frame: Prepared) -> Estimate:
        if self._retries.may_look(self._clock_s):
            self._reason = None if frame.fit_to_anchor else frame.flatness
        if self._reason:
            return Estimate(frame.view.size, self._reason)
        self.adopt(frame.view, "first_frame")
        self._audit, self._audit_at_s = (
            Audit(infrared=frame.infrared),
            self._clock_s + self.settings.tracking.audit_interval_s,
        )
        itself = self._track.follow(frame, jumps=False) if self._track else None
        if itself is None:  # its landmarks were too faint even to match themselves
            self.memory.anchors.clear()
            self.memory.next_id, self._upkeep.changes, self._reason = 1, [], frame.flatness
            return Estimate(frame.view.size, self._reason)
        exact = itself.match._replace(fit=itself.match.fit._replace(anchor_to_frame=IDENTITY))
        return self._estimate(itself.rematched(exact), frame.view)

    def _wants_inspection(self, trusted: Sighting, view: View) -> bool:
        if not trusted.anchor.tied:
            return self._retries.search_due(view, self._clock_s)
        if self._clock_s >= self._audit_at_s or self._audit.bend:
            return True
        if self._audit.dirty_lens and trusted.share > 1.2 * self._audit.share:
            return True
        return self._clock_s >= self._outgrow_at_s and self._upkeep.left_behind(trusted, view) is not None

    def _inspect(self, frame: Prepared, trusted: Sighting | None) -> Estimate:
        """Anything but a steady frame: an audit, a doubt, a picture long after the last, or a lost track."""
        routine = self._clock_s >= self._audit_at_s
        # Thin support may be all that fog has left of the picture: its captions. So it is verified afresh.
        kept = trusted if trusted and trusted.anchor.tied and not (routine and self._upkeep.thin(trusted)) else None
        try:
            # An earlier doubt has stood until now, and is weighed afresh below.
            kept = kept and kept.undoubted()
            found = kept or self._locate(frame, trusted if trusted and not trusted.anchor.tied else None)
            if found is None:
                return self._lost(frame)
            found = self._ground.by_rest(frame, found)
            fresh = self._audited(frame, found, with_features=routine)
            found = self.search.challenge(frame, found, self._audit.dissent, unbroken=routine and kept is not None)
        except Conflict:
            self._reason = "conflict"
            return self._lost(frame)
        if routine:
            self._audit_at_s = self._clock_s + self.settings.tracking.audit_interval_s
        if self._audit.bend:  # bent rows teach nothing, and no homography straightens them
            found = found.doubted(2.5 * self._audit.bend)
        elif found.anchor.tied:
            found = self._ground.kept_to(frame, found, self._clock_s, self._continuous)
            if routine:
                self._upkeep.learn_sensor(frame, found)
            found = self._settle(frame, found, trusted, thorough=kept is None)
        else:
            self._go_on_with(found, "provisional")
        estimate = self._estimate(found, frame.view)
        signals = {name: getattr(fresh, name) for name in ("phase_response", "inlier_ratio", "photometric")}
        return replace(estimate, signals=estimate.signals | signals)

    def _audited(self, frame: Prepared, sighting: Sighting, with_features: bool) -> Audit:
        """A new audit. What the features said of this track stands until they are asked again."""
        fresh = audit(self.anchors.prepared(sighting.anchor), frame, sighting, with_features)
        stands = not with_features and self._reason is None and self._track and self._track.anchor is sighting.anchor
        self._audit = replace(fresh, inlier_ratio=self._audit.inlier_ratio) if stands else fresh
        return fresh

    def _locate(self, frame: Prepared, provisional: Sighting | None) -> Sighting | None:
        """Search the tied anchors, as often as the pacing allows; failing that, keep to a provisional one."""
        view, retries, tracking = frame.view, self._retries, self._reason is None
        if not (tracking or retries.may_look(self._clock_s)):
            return provisional
        hopeful = tracking or not self._continuous or self._back_in_place(frame)
        if not (hopeful or retries.search_due(view, self._clock_s)):
            return provisional
        if frame.blank:
            self._reason = frame.flatness
            return None
        ranked = self.anchors.ranked(view, [self._track.anchor] if self._track and self._continuous and hopeful else [])
        tied, pose = [anchor for anchor in ranked if anchor.tied], self.memory.frame_to_reference
        if tracking and self._track:
            pose = pose @ inverse(self._track.motion)
        near, far = retries.shortlist(tied, not self._continuous, self._clock_s)
        retries.searched(view, self._clock_s)
        found = self.search.find(frame, near, far, pose, self._clock_s)
        if found or (
            tied
            and (found := self.search.find(frame, self._upkeep.bridge(frame, self._clock_s), [], pose, self._clock_s))
        ):
            return found
        self._reason = frame.flatness if not frame.fit_to_anchor else "no_match" if tied else "view_changed"
        return provisional or self.search.find(
            frame, [each for each in ranked if not each.tied], [], pose, self._clock_s
        )

    def _back_in_place(self, frame: Prepared) -> bool:
        """Whether the landmarks of a lost track show where they were last seen."""
        track = self._followable(frame.view)
        return bool(track and track.anchor.tied and self._reason != "conflict" and track.follow(frame, jumps=False))

    def _lost(self, frame: Prepared) -> Estimate:
        clear = self._reason in ("no_match", "view_changed")
        self._unmatched_s = self._unmatched_s + self._elapsed_s if clear else 0.0
        if self._unmatched_s > self.settings.anchors.provisional_after_s and self._intact:
            self._unmatched_s = 0
            if self._upkeep.may_add(frame, self._clock_s, spare=self.settings.anchors.max_count // 2):
                self.adopt(frame.view, "provisional", self.memory.frame_to_reference, math.inf)
        return Estimate(frame.view.size, self._reason)

    def _settle(self, frame: Prepared, found: Sighting, trusted: Sighting | None, thorough: bool) -> Sighting:
        """Meet other anchors, tighten ties, choose the one to follow, and keep this frame if it is wanted."""
        view, upkeep = frame.view, self._upkeep
        sightings = [found, trusted] if trusted and not trusted.anchor.tied else [found]
        seen = [sighting.anchor for sighting in sightings]
        others = [anchor for anchor in self.anchors.ranked(view, [self.anchors.reference]) if anchor not in seen]
        thorough = (thorough or upkeep.thin(found)) and (not self._continuous or self._meetings.take(self._clock_s))
        sightings += self.search.meet(frame, found, others[:_ANCHORS_MET], thorough)
        # Each young anchor sees too little of a crop's growth to tell it from creep; the surest sees it all.
        surest = min(sightings, key=lambda sighting: sighting.anchor.error)
        if surest is not found:
            sightings[sightings.index(surest)] = self._ground.by_rest(frame, surest)
        if self._intact and not self._audit.dirty_lens:
            upkeep.tighten(sightings)
        sightings = [sighting for sighting in sightings if sighting.anchor.tied]
        chosen = upkeep.choose(sightings, view, self._clock_s)
        before = self._track.anchor if self._track else chosen.anchor
        relit = self._audit.light_change or self.anchors.prepared(before).infrared != frame.infrared
        self._go_on_with(chosen, upkeep.outgrown(found, view) or ("light" if relit else "better_match"))
        if chosen.anchor is not found.anchor:
            self._audit = audit(self.anchors.prepared(chosen.anchor), frame, chosen, with_features=False)
        sound = self._intact and upkeep.sound(chosen, self._audit)
        upkeep.last_sound = (frame, chosen) if sound and not self._continuous else None
        if reason := upkeep.wanted(chosen, sightings, view, self._audit, video=self._continuous):
            if sound and upkeep.may_add(frame, self._clock_s):
                best = chosen if chosen.match.doubt else min(sightings, key=lambda sighting: sighting.error)
                anchor = upkeep.add(view, reason, best.frame_to_reference, best.error, best)
                upkeep.last_sound = None
                # One that was added against a rainy day waits: the older anchor has the shorter chain.
                if self._track and (upkeep.outgrown(chosen, view) or chosen.match.reading is None):
                    self._track, self.memory.active_id = (
                        Track(self.anchors, anchor, IDENTITY, self._track.motion),
                        anchor.id,
                    )
            else:
                self._outgrow_at_s = self._audit_at_s
        return chosen

    def _go_on_with(self, chosen: Sighting, reason: str) -> None:
        anchor = chosen.anchor
        self._upkeep.activate(anchor, reason)
        if self._track is None or self._track.anchor is not anchor:
            self._track = Track(self.anchors, anchor, inverse(self.memory.frame_to_reference) @ anchor.to_reference)
        self._track.advance(chosen, verified=True, continuous=self._continuous and self._reason is None)

    def _estimate(self, sighting: Sighting, view: View) -> Estimate:
        self.sighting, self._unmatched_s = sighting, 0.0
        if sighting.error > 2 * self.settings.tracking.max_error:
            self._reason = self._reason if self._reason == "view_changed" else "no_match"
            return fusion.untied(sighting, view.size, self._reason)
        self._reason = None
        self._retries.succeeded()
        if not self._audit.bend:
            self.memory.frame_to_reference = sighting.frame_to_reference
        coverage = self._upkeep.coverage(sighting, self._audit, self._elapsed_s)
        return fusion.fuse(sighting, view.size, self.anchors.reference.view.size, self._audit, coverage, self.settings)
