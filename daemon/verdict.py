"""What state a camera is in, and what to do about it. The page, systemd, Home Assistant and Grafana all say this."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from framedrift.daemon.results import Result
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.zones.measuring import LEAST_IN_VIEW

Level = Literal["good", "idle", "warn", "bad"]


class Verdict(NamedTuple):
    code: str
    level: Level
    headline: str
    advice: str = ""


class Standing(NamedTuple):
    """How far a camera is from its accepted aim. Each threshold has some play, so that a sway does not flip it."""

    moved_px: float
    off_mark: bool
    past_limit: bool


_AFRESH = "make this view the new reference with `framedrift anchor reset SITE.yaml`"
_LOST: dict[str, tuple[Level, str, str]] = {
    "no_frames": ("bad", "No pictures are coming", "Check the camera's power, cable and password."),
    "frozen": ("bad", "The picture is stuck", "Restart the camera, or the recorder in between."),
    "damaged_frame": ("warn", "The picture arrived damaged", "If it keeps happening, check the link."),
    "dark": ("idle", "Too dark to measure", "At night that is normal."),
    "obscured": ("bad", "Nothing can be seen", "Unless there is fog or snow, clear whatever is over the lens."),
    "no_match": (
        "bad",
        "The view is not recognised",
        f"If the camera was turned, turn it back; “blend” on the camera page helps. If it is to stay so, {_AFRESH}.",
    ),
    "conflict": (
        "bad",
        "The view fits in more than one place",
        "Get something unique into the picture, such as a post.",
    ),
    "view_changed": (
        "bad",
        "The picture has changed shape",
        f"Set the camera's resolution back, or {_AFRESH}.",
    ),
    "reference_mismatch": (
        "bad",
        "The stored reference picture is not the expected one",
        f"Bring back a backup with `framedrift anchor restore SITE.yaml FILE`, or {_AFRESH}.",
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
OFF_MARK_PX = 2.0


def of_loss(reason: str) -> Verdict:
    return Verdict(reason, *_LOST.get(reason, ("bad", reason, "")))


def _past_limit(result: Result, moved_px: float) -> Verdict:
    shares = (result.fields["zone_in_view"] or {}).values()
    cut = sum(share < LEAST_IN_VIEW for share in shares)
    zones = (
        f"Zones partly or wholly out of view: {cut} of {len(shares)}. " if cut else "Zones still follow the ground. "
    )
    advice = "Re-aim the camera, or accept this with `framedrift anchor acknowledge SITE.yaml`."
    headline = f"Moved {moved_px:.0f} px, past its limit of {result.site.tracking.drift_limit_px:g}"
    return Verdict("drifted", "bad", headline, zones * bool(shares) + advice)


def _unsure(result: Result) -> Verdict:
    if (result.estimate.valid_ratio or 1) < result.site.anchors.min_valid_ratio:
        why = f", since the camera is far from its first aim. Turn it back, or {_AFRESH}."
    else:
        why = ", and little in the picture confirms them. Fog, dark or wind can do that."
    return Verdict("unsure", *CODES["unsure"], f"Positions are good to {result.estimate.warp_error_px:.1f} px{why}")


def judge(result: Result | None, standing: Standing | None, epoch: Epoch | None) -> Verdict:
    """The first thing that needs attention."""
    if result is None:
        return Verdict("no_anchor", "idle", f"Waiting for the {'next' if epoch else 'first'} picture")
    estimate, knock = result.estimate, epoch and epoch.knock
    if estimate.drift is None or standing is None:
        lost = of_loss(estimate.reason or "")
        return lost._replace(advice=f"Last failure: {result.frame.failure}.") if result.frame.failure else lost
    if standing.past_limit:
        return _past_limit(result, standing.moved_px)
    if flaw := next((flag for flag in _FLAWS if flag in estimate.flags), None):
        return Verdict(flaw, "warn", *_FLAWS[flaw])
    if knock and standing.off_mark and abs(result.when_s - knock.when_s) < _KNOCK_NEWS_S:
        return Verdict("knocked", "warn", f"Knocked by {knock.jump_px:.0f} px in the last day", "Check the mount.")
    if estimate.grade != "high" and "lens" not in estimate.flags:
        return _unsure(result)
    if standing.off_mark:
        limit_px = result.site.tracking.drift_limit_px
        return Verdict("moved", "good", f"Moved {standing.moved_px:.0f} px, within its limit of {limit_px:g}")
    if estimate.drift.max_px > standing.moved_px + OFF_MARK_PX:
        return Verdict("moved", "good", f"Steady, at an accepted {estimate.drift.max_px:.0f} px from its first aim")
    return Verdict("steady", *CODES["steady"])


def way_back(result: Result) -> list[str]:
    """How to turn the camera back, seen from behind it. A positive `x_px` means that it points too far right."""
    drift, epoch = result.estimate.drift, result.epoch
    if drift is None or epoch is None:
        return []
    least_px, half_px = max(1.0, result.estimate.warp_error_px or 0), max(epoch.size) / 2
    pan, tilt = (
        f"{abs(px):.0f} px" + f" ({abs(degrees or 0):.1f}°)" * (degrees is not None)
        for px, degrees in ((drift.x_px, drift.pan_deg), (drift.y_px, drift.tilt_deg))
    )
    moves = (
        (drift.x_px, "← Pan left", "→ Pan right", pan),
        (drift.y_px, "↑ Tilt up", "↓ Tilt down", tilt),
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
