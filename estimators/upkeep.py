"""When to switch anchors and when to add one. Neither moves the reference."""

from __future__ import annotations

from estimators.anchors import AnchorSet, Sighting
from estimators.audit import Audit
from estimators.geometry import corners, distance, overlap, px_per_unit
from estimators.view import View

_LEAST_EXPECTED_SHARE = 0.15


class Upkeep:
    def __init__(self, anchors: AnchorSet) -> None:
        self._anchors, self._options = anchors, anchors.settings.anchors

    def outgrown(self, sighting: Sighting, view: View, margin: float = 1.0) -> str | None:
        """Why the frame has left this anchor behind, if it has. A `margin` under 1 asks for room to spare."""
        anchor = sighting.anchor.view
        if sighting.shift * px_per_unit(self._anchors.reference.view.size) > margin * self._options.max_shift_px:
            return "shift"
        if view.luma_size != anchor.luma_size:
            return "resolution"
        if 1 - overlap(sighting.frame_to_anchor, view.size, anchor.size) > margin * (1 - self._options.min_valid_ratio):
            return "valid_area"
        return None

    def thin(self, sighting: Sighting) -> bool:
        expected = max(sighting.anchor.best_share, _LEAST_EXPECTED_SHARE)
        return sighting.share < self._options.min_inlier_ratio * expected

    def choose(self, sightings: list[Sighting], view: View) -> Sighting:
        """The one to go on with. The first is the present one, and keeps its place unless another is clearly better."""

        def cost(sighting: Sighting) -> float:
            outgrown = self.outgrown(sighting, view, 1.0 if sighting is sightings[0] else 0.8)
            handicap = (4 if outgrown else 1) * (1.5 if self.thin(sighting) else 1) * (0.75 if sighting is sightings[0] else 1)
            return sighting.error * handicap

        chosen = min(sightings, key=cost)
        surest = min(sightings, key=lambda sighting: sighting.anchor.error)
        apart = distance(chosen.frame_to_reference, surest.frame_to_reference, corners(view.size))
        if apart > 1.5 * (chosen.error + surest.error):
            # A young anchor may be following something that moved in. Believe the older, but own up to the gap.
            return surest.doubted(apart / 2)
        return chosen

    def wanted(self, chosen: Sighting, sightings: list[Sighting], view: View, audit: Audit) -> str | None:
        """Why this frame should become an anchor, if it should."""
        memory, options = self._anchors.memory, self._options
        if reason := self.outgrown(chosen, view):
            return reason
        if all(self.thin(sighting) for sighting in sightings):
            return "light" if audit.light_change else "inlier_ratio"
        if memory.since_checked_s > 3600 * options.check_interval_hours and not audit.light_change:
            memory.since_checked_s = 0
            if audit.feature_share < options.min_feature_ratio or audit.feature_span < self._anchors.settings.thresholds.coverage:
                return "daily_check"
        return "age" if memory.since_added_s > 3600 * options.max_age_hours else None
