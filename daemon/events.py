"""Turns a run of results into the few events that a person wants to hear of."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from framedrift.daemon.config.site import Site
from framedrift.daemon.results import Event, Result
from framedrift.estimators.arrays import Rows
from framedrift.estimators.geometry.homography import corners, corners_px, project_few, to_pixels

NAMES = (
    "TRACK_LOST", "TRACK_REGAINED", "KNOCK", "DRIFT_LIMIT", "ANCHOR_CHANGED",
    "CAMERA_OFFLINE", "CAMERA_ONLINE", "REFERENCE_RESET", "CONFIG_REJECTED",
)  # fmt: skip
POSE_INTERVAL_S = 0.2
_KNOCK_WINDOW_S = 1.0
LONGEST_KNOCK_GAP_S = 36 * 3600
_REARM_SHARE = 0.8
Raised = Iterator[tuple[str, dict[str, Any]]]


class Debounce:
    """A state that changes only once the new one has lasted."""

    def __init__(self) -> None:
        self.on = False
        self._agreed_at_s: float | None = None

    def flips(self, seen: bool, clock_s: float, wait_s: float) -> bool:
        if seen == self.on or self._agreed_at_s is None:
            self._agreed_at_s = clock_s
        if seen == self.on or clock_s - self._agreed_at_s < wait_s:
            return False
        self.on, self._agreed_at_s = seen, clock_s
        return True


class Knocks:
    """Tells a knock from creep and from a sway: the picture jumps, and stays there."""

    def __init__(self, longest_gap_s: float = LONGEST_KNOCK_GAP_S) -> None:
        """Across a longer gap between poses, a jump may as well be creep."""
        self._longest_gap_s, self._jumped = longest_gap_s, Debounce()
        self._resting: tuple[Rows, float, float] | None = None

    def seen(self, here_px: Rows, error_px: float, clock_s: float, site: Site) -> dict[str, float] | None:
        """Give where the frame's corners lie in the reference; get the details of a knock that has just settled."""
        before_px, before_error_px, before_s = self._resting or (here_px, 0.0, -math.inf)
        jump_px, gap_s = sum(map(math.dist, here_px, before_px)) / 4, clock_s - before_s
        jumped = jump_px > site.tracking.knock_px + error_px + before_error_px and gap_s < self._longest_gap_s
        settled = self._jumped.flips(jumped, clock_s, site.events.settle_s)
        if settled or (not jumped and gap_s >= _KNOCK_WINDOW_S):
            self._jumped.on, self._resting = False, (here_px, error_px, clock_s)
        return {"jump_px": round(jump_px, 2), "within_s": round(gap_s, 1)} if settled else None


class EventDetector:
    def __init__(self) -> None:
        self._offline = False
        self._lost = Debounce()
        self.drift_px: float | None = None
        """The largest corner movement since the last acknowledgement."""
        self.forget_pose()

    def forget_pose(self) -> None:
        """After the coordinates or the acknowledged pose have changed."""
        self._knocks, self._over = Knocks(), Debounce()
        self._looked_at_s = -math.inf

    def events(self, result: Result, site: Site) -> list[Event]:
        return [
            Event(name, detail, result.fields["reference_id"], result.frame.time)
            for name, detail in self._raised(result, site)
        ]

    def _raised(self, result: Result, site: Site) -> Raised:
        frame, estimate = result.frame, result.estimate
        if frame.problem == "stopped":
            return
        if self._offline == frame.arrived:
            self._offline = not frame.arrived
            yield "CAMERA_OFFLINE" if self._offline else "CAMERA_ONLINE", {}
        for change in estimate.changes:
            if (change.action, change.reason) != ("switched", "light"):  # dusk and dawn are no news
                yield "ANCHOR_CHANGED", {"action": change.action, "anchor": change.anchor_id, "reason": change.reason}
        lost = estimate.reason is not None
        if self._lost.flips(lost, frame.clock_s, site.events.lost_after_s if lost else site.events.settle_s):
            yield ("TRACK_LOST", {"reason": estimate.reason}) if lost else ("TRACK_REGAINED", {})
        if lost:
            self.drift_px = None
        elif frame.clock_s - self._looked_at_s >= POSE_INTERVAL_S or self.drift_px is None:
            self._looked_at_s = frame.clock_s
            yield from self._moves(result, site)

    def _moves(self, result: Result, site: Site) -> Raised:
        estimate, epoch, clock_s = result.estimate, result.epoch, result.frame.clock_s
        assert epoch and estimate.size and estimate.H is not None and estimate.error_px is not None
        here_px = project_few(estimate.H.tolist(), corners_px(estimate.size).tolist())
        acknowledged = to_pixels(epoch.size).dot(epoch.acknowledged).tolist()
        self.drift_px = max(map(math.dist, here_px, project_few(acknowledged, corners(estimate.size).tolist())))
        limit_px = site.tracking.drift_limit_px
        over = self.drift_px > (_REARM_SHARE * limit_px if self._over.on else limit_px)
        if self._over.flips(over, clock_s, site.events.settle_s) and over:
            yield "DRIFT_LIMIT", {"drift_px": round(self.drift_px, 2), "limit_px": limit_px}
        if knock := self._knocks.seen(here_px, estimate.warp_error_px or 0, clock_s, site):
            yield "KNOCK", knock
