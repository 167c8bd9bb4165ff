"""The rule that turns a sighting and its signals into a status, a grade and a confidence."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from framedrift.estimators import geometry
from framedrift.estimators.anchors import Sighting
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.audit import Audit
from framedrift.estimators.geometry import Drift, in_pixels, px_per_unit
from framedrift.estimators.settings import Settings, Thresholds

Grade = Literal["high", "medium", "low", "none"]
_STATUS = {"high": "TRACKING", "medium": "DEGRADED", "low": "DEGRADED", "none": "TRACK_LOST"}
STATUSES = tuple(dict.fromkeys(_STATUS.values()))
SIGNALS = ("phase_response", "inlier_ratio", "flow_consistency", "coverage", "photometric")
FLAWS = ("dirty_lens", "rolling_shutter", "low_coverage")
"""A frame with one of these is never graded high, and never becomes an anchor."""
FLAGS = (*FLAWS, "light_change", "infrared")
_TAIL = 3
ANCHOR_REASONS = (
    "first_frame", "shift", "valid_area", "resolution", "inlier_ratio", "light", "daily_check", "age",
    "better_match", "provisional", "matched", "tie",
)  # fmt: skip


@dataclass(frozen=True)
class AnchorChange:
    action: Literal["added", "switched", "tied"]
    anchor_id: int
    reason: str


@dataclass(frozen=True)
class Estimate:
    """What the tracker made of one frame. Homographies and distances are in pixels."""

    size: Size | None
    reason: str | None = None
    grade: Grade = "none"
    confidence: float = 0.0
    flags: tuple[str, ...] = ()
    frame_to_reference_px: Array | None = None
    error_px: float | None = None
    drift: Drift | None = None
    valid_ratio: float | None = None
    anchor_id: int | None = None
    frame_to_anchor_px: Array | None = None
    method: str | None = None
    reprojection_px: float | None = None
    flow_residual_px: float | None = None
    signals: dict[str, float | None] = field(default_factory=dict)
    changes: tuple[AnchorChange, ...] = ()

    @property
    def status(self) -> str:
        return _STATUS[self.grade]


def confidence(error_px: float, tolerance_px: float) -> float:
    """The chance of being within tolerance, from a heavy-tailed (log-logistic) law whose 95% point is `error_px`."""
    return 1 / (1 + (error_px / tolerance_px) ** _TAIL / 19)


def flags(audit: Audit, coverage: float | None, thresholds: Thresholds) -> tuple[str, ...]:
    raised = {
        "dirty_lens": audit.dirty_lens,
        "rolling_shutter": audit.bend > 0,
        "low_coverage": coverage is not None and coverage < thresholds.coverage,
        "light_change": audit.light_change,
        "infrared": audit.infrared,
    }
    return tuple(name for name, on in raised.items() if on)


def flawed(raised: tuple[str, ...]) -> bool:
    return any(flag in FLAWS for flag in raised)


def grade(
    audit: Audit, consistency: float | None, raised: tuple[str, ...], within_tolerance: bool, limits: Thresholds
) -> Grade:
    """Every signal that did not abstain must pass for `high`. Features count for more than phase and flow."""

    def fails(value: float | None, threshold: float) -> bool:
        return value is not None and value <= threshold

    if not within_tolerance or flawed(raised) or fails(audit.inlier_ratio, limits.inlier_ratio):
        return "low"
    if fails(consistency, limits.flow_consistency) or fails(audit.phase_response, limits.phase_response):
        return "medium"
    return "high"


def untied(sighting: Sighting, size: Size, reason: str) -> Estimate:
    """The camera is steady on an anchor, but its place in the reference is not known."""
    to_anchor_px = in_pixels(sighting.frame_to_anchor, size, sighting.anchor.view.size)
    return Estimate(size, reason, anchor_id=sighting.anchor.id, frame_to_anchor_px=to_anchor_px)


def fuse(
    sighting: Sighting, size: Size, reference: Size, audit: Audit, coverage: float | None, settings: Settings
) -> Estimate:
    """The latest `audit` sets the grade until the next one."""
    anchor, match, pose = sighting.anchor, sighting.match, sighting.frame_to_reference
    scale_px, tolerance_px = px_per_unit(reference), settings.tracking.tolerance_px
    error_px, raised = sighting.error * scale_px, flags(audit, coverage, settings.thresholds)
    consistency = match.reading.consistency if match.reading else None
    return Estimate(
        size,
        grade=grade(audit, consistency, raised, error_px <= tolerance_px, settings.thresholds),
        confidence=confidence(error_px, tolerance_px),
        flags=raised,
        frame_to_reference_px=in_pixels(pose, size, reference),
        error_px=error_px,
        drift=geometry.drift(pose, size, reference),
        valid_ratio=geometry.overlap(pose, size, reference),
        anchor_id=anchor.id,
        frame_to_anchor_px=in_pixels(sighting.frame_to_anchor, size, anchor.view.size),
        method=match.method,
        reprojection_px=match.fit.rms * scale_px,
        flow_residual_px=match.reading.flow * scale_px if match.reading else None,
        signals={"flow_consistency": consistency, "coverage": coverage},
    )
