"""When to switch anchors and when to add one. Neither moves the reference."""

from __future__ import annotations

import numpy as np

from framedrift.estimators import fusion, sensor
from framedrift.estimators.anchors import Anchor, AnchorSet, Sighting
from framedrift.estimators.arrays import Array
from framedrift.estimators.audit import Audit
from framedrift.estimators.fusion import AnchorChange
from framedrift.estimators.geometry import IDENTITY, corners, distance, overlap, px_per_unit, size_of, span
from framedrift.estimators.light import photometric
from framedrift.estimators.pacing import Allowance
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.structure import field_under, orientation_field
from framedrift.estimators.verify import judge
from framedrift.estimators.view import View

_LEAST_EXPECTED_SHARE = 0.15
_SWITCH_INTERVAL_S = 900
_SPAN_MEMORY_S = 6 * 3600
_TELLING_MOVE_PX = 2.5


class Upkeep:
    def __init__(self, anchors: AnchorSet) -> None:
        self._anchors, self._options = anchors, anchors.settings.anchors
        self._additions = Allowance(86400 / self._options.max_per_day, burst=self._options.max_count)
        self._switches = Allowance(_SWITCH_INTERVAL_S, burst=4)
        self.changes: list[AnchorChange] = []
        """Made since the tracker last reported them."""
        self.last_sound: tuple[Prepared, Sighting] | None = None

    def add(self, view: View, reason: str, to_reference: Array, error: float, parent: Sighting | None = None) -> Anchor:
        anchor = self._anchors.add(view, reason, to_reference, error, parent)
        self._anchors.memory.since_added_s = 0
        self.changes.append(AnchorChange("added", anchor.id, reason))
        return anchor

    def may_add(self, frame: Prepared, clock_s: float, spare: int = 0) -> bool:
        return frame.fit_to_anchor and self._additions.take(clock_s, spare)

    def bridge(self, frame: Prepared, clock_s: float) -> list[Anchor]:
        """The last sound picture as a new anchor, if a frame that matches no other matches it: dusk leads to night."""
        if self.last_sound is None:
            return []
        (before, sighting), self.last_sound = self.last_sound, None
        if judge(before, frame, IDENTITY, expected=True) is None or not self.may_add(before, clock_s):
            return []
        return [self.add(before.view, "light", sighting.frame_to_reference, sighting.error, sighting)]

    def tighten(self, sightings: list[Sighting]) -> None:
        self.changes += [AnchorChange("tied", anchor.id, "matched") for anchor in self._anchors.tighten(sightings)]
        for sighting in sightings:
            sighting.anchor.best_share = max(sighting.anchor.best_share, sighting.share)

    def activate(self, anchor: Anchor, reason: str) -> None:
        if anchor.id != self._anchors.memory.active_id:
            self._anchors.memory.active_id = anchor.id
            self.changes.append(AnchorChange("switched", anchor.id, reason))

    def coverage(self, sighting: Sighting, audit: Audit, elapsed_s: float = 0.0) -> float | None:
        """The span of the support, against what is usual for this anchor. It abstains in another light."""
        anchor, reading, verdict = sighting.anchor, sighting.match.reading, sighting.match.verdict
        if audit.light_change:
            return None
        spanned = span(verdict.points, verdict.agreeing, verdict.textured) if verdict else 0.0
        spanned = max(spanned, reading.span) if reading else spanned
        usual = anchor.usual_span or (reading.span if reading else spanned)  # tiles reach further than landmarks
        anchor.usual_span = usual + min(0.2, elapsed_s / _SPAN_MEMORY_S) * (spanned - usual)
        return min(1.0, spanned / max(usual, 1e-6))

    def learn_sensor(self, frame: Prepared, sighting: Sighting) -> None:
        """Once the scene has moved, whatever stayed put is on the sensor."""
        anchor = self._anchors.prepared(sighting.anchor)
        before, now, size = anchor.view.thumbnail, frame.view.thumbnail, size_of(anchor.view.thumbnail)
        moved = sighting.shift * px_per_unit(size) > _TELLING_MOVE_PX
        if moved and before.shape == now.shape and anchor.settings.quality.find_captions:
            # Unmasked fields, so that what was wrongly masked can be seen to move.
            aligned = field_under(now, np.full_like(now, 255), sighting.match.fit.anchor_to_frame, size)
            evidence = self._anchors.memory.sensor_evidence
            self._anchors.learn_sensor(
                sensor.stayed_put(evidence, orientation_field(before), orientation_field(now), aligned)
            )

    def left_behind(self, sighting: Sighting, view: View, margin: float = 1.0) -> str | None:
        """The part of `outgrown` that is cheap enough for every frame."""
        if sighting.shift * px_per_unit(self._anchors.reference.view.size) > margin * self._options.max_shift_px:
            return "shift"
        return "resolution" if view.luma_size != sighting.anchor.view.luma_size else None

    def outgrown(self, sighting: Sighting, view: View, margin: float = 1.0) -> str | None:
        """Why the frame needs another anchor than this, if it does. A `margin` under 1 asks for room to spare."""
        unseen = 1 - overlap(sighting.frame_to_anchor, view.size, sighting.anchor.view.size)
        cropped = unseen > margin * (1 - self._options.min_valid_ratio)
        return self.left_behind(sighting, view, margin) or ("valid_area" if cropped else None)

    def thin(self, sighting: Sighting) -> bool:
        expected = max(sighting.anchor.best_share, _LEAST_EXPECTED_SHARE)
        return sighting.share < self._options.min_inlier_ratio * expected

    def choose(self, sightings: list[Sighting], view: View, clock_s: float) -> Sighting:
        """The one to go on with. The first is the present one, and keeps its place unless another is clearly better."""

        def cost(sighting: Sighting) -> float:
            outgrown = self.outgrown(sighting, view, 1.0 if sighting is sightings[0] else 0.8)
            handicap = (
                (4 if outgrown else 1) * (1.5 if self.thin(sighting) else 1) * (0.75 if sighting is sightings[0] else 1)
            )
            return sighting.error * handicap

        chosen, present = min(sightings, key=cost), sightings[0]
        will_do = present.anchor.id == self._anchors.memory.active_id and not self.outgrown(present, view)
        if chosen is not present and will_do and not self._switches.take(clock_s):
            chosen = present  # two that are about as good would otherwise take turns, and fill the log
        surest = min(sightings, key=lambda sighting: sighting.anchor.error)
        apart = distance(chosen.frame_to_reference, surest.frame_to_reference, corners(view.size))
        if apart > 1.5 * (chosen.error + surest.error):
            # A young anchor may be following something that moved in. Believe the older, but own up to the gap.
            return surest.doubted(apart / 2)
        return chosen

    def _tried_in_vain(self, view: View) -> bool:
        """Whether an anchor from this light has never given the landmarks a hold, as in grainy fog."""
        same_light = self._anchors.settings.thresholds.photometric
        return any(
            anchor.tied and anchor.best_share < _LEAST_EXPECTED_SHARE and photometric(anchor.view, view) > same_light
            for anchor in self._anchors.memory.anchors[1:]
        )

    def wanted(self, chosen: Sighting, sightings: list[Sighting], view: View, audit: Audit, video: bool) -> str | None:
        """Why this frame should become an anchor, if it should."""
        memory, options = self._anchors.memory, self._options
        if reason := self.outgrown(chosen, view):
            return reason
        if all(self.thin(sighting) for sighting in sightings) and not (video and self._tried_in_vain(view)):
            return "light" if audit.light_change else "inlier_ratio"
        if memory.since_checked_s > 3600 * options.check_interval_hours and not audit.light_change:
            memory.since_checked_s = 0
            if (
                audit.feature_share < options.min_feature_ratio
                or audit.feature_span < self._anchors.settings.thresholds.coverage
            ):
                return "daily_check"
        return "age" if memory.since_added_s > 3600 * options.max_age_hours else None

    def sound(self, sighting: Sighting, audit: Audit) -> bool:
        """Whether a frame is clean and sure enough to hand its pose on to a new anchor."""
        settings, size = self._anchors.settings, self._anchors.reference.view.size
        sure = sighting.error * px_per_unit(size) < max(2 * settings.tracking.tolerance_px, 0.01 * max(size))
        outvoted = audit.dissent is not None or sighting.match.doubt > sighting.match.fit.error
        return (
            sure
            and not outvoted
            and not fusion.flawed(fusion.flags(audit, self.coverage(sighting, audit), settings.thresholds))
        )
