"""The anchor policy: when to switch anchors, and when to add one. A new rule for anchors goes here."""

from __future__ import annotations

from framedrift.estimators.geometry.homography import inner_corners, overlap, px_per_unit
from framedrift.estimators.image.light import photometric
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Map, Measurement
from framedrift.estimators.mapping.audit import Audit
from framedrift.estimators.settings import Settings

_LEAST_EXPECTED_RATIO = 0.15
"""Of inliers. An anchor that has never done better has never given the landmarks a hold."""
_SOUND_FIRM_RATIO, _GUST_FIRM_RATIO = 0.9, 0.75
_ROOM_TO_SPARE = 0.8
"""An anchor that is to take over must be within this share of the limits."""
_OUTGROWN_COST, _THIN_COST, _PRESENT_COST = 4.0, 1.5, 0.75
"""Factors on the error, in choosing the anchor to go on with."""
_LOOSEST_TIE, _SLIGHT_DOUBT_PX = (2, 0.02), 0.5
"""In tolerances, or in units if that is more: a loose tie through the night is better than none."""
_CONTRADICTION = 1.5
"""Times the sum of their bounds: two anchors that place a frame this far apart cannot both be right."""


class AnchorPolicy:
    """Questions about one frame."""

    def __init__(self, map_: Map, view: Pyramid, settings: Settings, *, video: bool) -> None:
        self._video = video
        self._map, self._view, self._settings, self._options = map_, view, settings, settings.anchors
        self._scale_px = px_per_unit(map_.reference.view.size)

    def left_behind(self, measured: Measurement, share: float = 1.0) -> str | None:
        """The part of `outgrown` that is cheap enough for every frame."""
        if measured.registration.pose.warp.shift * self._scale_px > share * self._options.max_shift_px:
            return "shift"
        return "resolution" if self._view.luma_size != measured.anchor.view.luma_size else None

    def outgrown(self, measured: Measurement, share: float = 1.0) -> str | None:
        """Why the frame needs another anchor than this, if it does."""
        size = measured.anchor.view.size
        to_anchor = measured.registration.pose.warp.inverse().nearest_homography(inner_corners(size))
        cropped = 1 - overlap(to_anchor.tolist(), self._view.size, size) > share * (1 - self._options.min_valid_ratio)
        return self.left_behind(measured, share) or ("valid_area" if cropped else None)

    def thin(self, measured: Measurement) -> bool:
        """Whether the anchor has lost much of its support. Crop that was never trusted is no loss."""
        support = measured.registration.landmarks
        if (
            support
            and support.firm_ratio > _SOUND_FIRM_RATIO
            and support.inliers.sum() >= 2 * self._settings.landmarks.min_agreeing
        ):
            return False
        expected = max(measured.anchor.best_inlier_ratio, _LEAST_EXPECTED_RATIO)
        return measured.registration.inlier_ratio < self._options.min_inlier_ratio * expected

    def best(self, measurements: list[Measurement]) -> Measurement:
        """The first is the present one, and keeps its place unless another is clearly better."""

        def cost(each: Measurement) -> float:
            present = each is measurements[0]
            outgrown = self.outgrown(each, 1.0 if present else _ROOM_TO_SPARE)
            return (
                each.error * _OUTGROWN_COST ** bool(outgrown) * _THIN_COST ** self.thin(each) * _PRESENT_COST**present
            )

        return min(measurements, key=cost) if len(measurements) > 1 else measurements[0]

    def contradiction(self, chosen: Measurement, measurements: list[Measurement]) -> tuple[Measurement, float] | None:
        """The surest anchor's measurement and its distance, if it cannot be squared with the chosen one.

        A young anchor may be following something that has moved in. But an old one that holds only weakly, by what
        has not moved at all, may be holding on to an overlay.
        """
        surest = min(measurements, key=lambda each: each.anchor.error)
        if surest is chosen:
            return None
        apart, link = chosen.pose.warp.distance(surest.pose.warp, inner_corners(self._view.size)), surest.registration
        on_sensor = (
            link.pose.warp.shift * self._scale_px < 1 and 2 * link.inlier_ratio < chosen.registration.inlier_ratio
        )
        return (surest, apart) if apart > _CONTRADICTION * (chosen.error + surest.error) and not on_sensor else None

    def sure_enough(self, measured: Measurement, audit: Audit) -> bool:
        """Whether a frame is placed well enough to hand its pose on to a new anchor."""
        link = measured.registration
        limit_px = max(_LOOSEST_TIE[0] * self._settings.tracking.tolerance_px, _LOOSEST_TIE[1] * self._scale_px)
        doubted = link.doubt > max(link.pose.error(self._view.size), _SLIGHT_DOUBT_PX / self._scale_px)
        outvoted = audit.dissent is not None or doubted
        return measured.error * self._scale_px < limit_px and not (outvoted or audit.hidden or audit.doubt)

    def _will_pass(self, measured: Measurement) -> bool:
        """Whether what has thinned the support on video is no reason for an anchor: a gust, or grainy fog.

        In a gust the firm ground holds. In such fog an anchor has been tried, and never gave the landmarks a hold.
        """
        support = measured.registration.landmarks
        gust = bool(support and support.firm_ratio > _GUST_FIRM_RATIO)
        return gust or any(
            anchor.tied
            and anchor.best_inlier_ratio < _LEAST_EXPECTED_RATIO
            and photometric(anchor.view, self._view) > self._settings.thresholds.photometric
            for anchor in self._map.anchors[1:]
        )

    def check_due(self, audit: Audit) -> bool:
        return self._map.since_checked_s > 3600 * self._options.check_interval_hours and not audit.light_change

    def wanted(self, chosen: Measurement, measurements: list[Measurement], audit: Audit) -> str | None:
        """Why this frame should become an anchor, if it should."""
        if reason := self.outgrown(chosen):
            return reason
        if all(map(self.thin, measurements)):
            return (
                None if self._video and self._will_pass(chosen) else "light" if audit.light_change else "inlier_ratio"
            )
        few = audit.feature_ratio < self._options.min_feature_ratio
        if self.check_due(audit) and (few or audit.feature_span < self._settings.thresholds.coverage):
            return "daily_check"
        return "age" if self._map.since_added_s > 3600 * self._options.max_age_hours else None
