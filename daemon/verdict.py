"""What state a camera is in, and what to do about it. The page, systemd, Home Assistant and Grafana all say this."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from framedrift.daemon.results import Result

Level = Literal["good", "idle", "warn", "bad"]


class Verdict(NamedTuple):
    code: str
    level: Level
    headline: str
    advice: str = ""


_LOST: dict[str, tuple[Level, str, str]] = {
    "no_frames": ("bad", "No pictures are coming", "Check the camera's power, cable and password."),
    "frozen": ("bad", "The picture is stuck", "Restart the camera, or the recorder in between."),
    "damaged_frame": ("warn", "The picture arrived damaged", "If it keeps happening, check the link."),
    "dark": ("idle", "Too dark to measure", "At night that is normal."),
    "obscured": ("bad", "Nothing can be seen", "Unless there is fog or snow, clear whatever is over the lens."),
    "no_match": (
        "bad",
        "The view is not recognised",
        "If the camera was turned, choose “blend” on its page and turn it back. If the scene itself has changed, "
        "run `framedrift anchor tie` or `reset`.",
    ),
    "conflict": (
        "bad",
        "The view fits in more than one place",
        "Get something unique into the picture, such as a post.",
    ),
    "view_changed": (
        "bad",
        "The picture has changed shape",
        "Set the camera's resolution back, or run `framedrift anchor tie` or `reset`.",
    ),
    "reference_mismatch": (
        "bad",
        "The stored reference picture is not the expected one",
        "Run `framedrift anchor restore` with a backup, or `framedrift anchor reset`.",
    ),
    "no_anchor": ("idle", "Waiting for a good first picture", "If this lasts, check that the disk has room."),
    "stopped": ("idle", "framedrift is stopped", ""),
}
_FLAWS = {
    "dirty_lens": ("The lens looks wet or dirty", "Wipe it if this lasts."),
    "rolling_shutter": ("Vibration is bending the picture", "Stiffen the mount."),
    "low_coverage": ("Only part of the view is recognised", "Something may be parked in front."),
}
CODES: dict[str, tuple[Level, str]] = {
    "steady": ("good", "On its mark"),
    "moved": ("good", "Moved, within its limit"),
    "unsure": ("warn", "Followed, but not precisely"),
    "knocked": ("warn", "Knocked in the last day"),
    "drifted": ("bad", "Moved past its limit"),
    **{flag: ("warn", headline) for flag, (headline, _) in _FLAWS.items()},
    **{reason: (level, headline) for reason, (level, headline, _) in _LOST.items()},
}
"""Every verdict, with a headline that needs no figures."""
_KNOCK_NEWS_S = 86400


def of_loss(reason: str) -> Verdict:
    return Verdict(reason, *_LOST.get(reason, ("bad", reason, "")))


def judge(result: Result | None, unacknowledged_px: float | None, knock: tuple[float, float] | None) -> Verdict:
    """The first thing that needs attention. `knock` is the clock and size of the last one that is not acknowledged."""
    if result is None:
        return Verdict("no_anchor", "idle", "Waiting for the first picture")
    estimate, limits = result.estimate, result.site.tracking
    if estimate.drift is None:
        return of_loss(estimate.reason or "")
    moved_px, error_px = unacknowledged_px or 0.0, estimate.warp_error_px or 0.0
    if moved_px > limits.drift_limit_px:
        advice = (
            "Zones still follow the ground. Re-aim the camera, or accept this with `framedrift anchor acknowledge`."
        )
        return Verdict(
            "drifted", "bad", f"Moved {moved_px:.0f} px, past its limit of {limits.drift_limit_px:g}", advice
        )
    if flaw := next((flag for flag in _FLAWS if flag in estimate.flags), None):
        return Verdict(flaw, "warn", *_FLAWS[flaw])
    if knock and result.frame.clock_s - knock[0] < _KNOCK_NEWS_S:
        return Verdict("knocked", "warn", f"Knocked by {knock[1]:.0f} px in the last day", "Check the mount.")
    if estimate.grade != "high" and "lens" not in estimate.flags:
        advice = f"Positions are good to {error_px:.1f} px, and little confirms them. Poor light or wind does this."
        return Verdict("unsure", *CODES["unsure"], advice)
    if estimate.drift.max_px < max(2.0, error_px):
        return Verdict("steady", *CODES["steady"])
    if moved_px < max(2.0, error_px):
        return Verdict("moved", "good", f"Steady, at an accepted {estimate.drift.max_px:.0f} px from its first aim")
    return Verdict("moved", "good", f"Moved {moved_px:.0f} px, within its limit of {limits.drift_limit_px:g}")


def way_back(result: Result) -> list[str]:
    """How to turn the camera back, seen from behind it. A positive `x_px` means that it points too far right."""
    drift, epoch = result.estimate.drift, result.epoch
    if drift is None or epoch is None:
        return []
    least_px, half_px = max(1.0, result.estimate.warp_error_px or 0), max(epoch.size) / 2
    moves = (
        (drift.x_px, "← Pan left", "→ Pan right", f"{abs(drift.x_px):.0f} px"),
        (drift.y_px, "↑ Tilt up", "↓ Tilt down", f"{abs(drift.y_px):.0f} px"),
        (
            math.radians(drift.roll_deg) * half_px,
            "↺ Roll anticlockwise",
            "↻ Roll clockwise",
            f"{abs(drift.roll_deg):.1f}°",
        ),
    )
    steps = [f"{back if px > 0 else forth} {amount}" for px, back, forth, amount in moves if abs(px) > least_px]
    # A turn scales the middle of the picture a little, too.
    if abs(drift.scale - 1) > least_px / half_px + 2 * (math.hypot(drift.x_px, drift.y_px) / half_px) ** 2:
        steps.append(f"{'⊕ Zoom in' if drift.scale > 1 else '⊖ Zoom out'} {abs(drift.scale - 1):.1%}")
    return steps
