"""Turns a run of results into the few events that a person wants to hear of."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from framedrift.daemon import moves
from framedrift.daemon.config.site import Site
from framedrift.daemon.results import Event, Result
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.verdict import OFF_MARK_PX, Standing
from framedrift.estimators.arrays import Rows, Size
from framedrift.estimators.geometry.homography import corners, corners_px, project, project_few, to_pixels

NAMES = (
    "TRACK_LOST", "TRACK_REGAINED", "KNOCK", "DRIFT_LIMIT", "ANCHOR_CHANGED",
    "CAMERA_OFFLINE", "CAMERA_ONLINE", "REFERENCE_RESET", "CONFIG_REJECTED",
)  # fmt: skip
_POSES_KEPT, _POSES_RECENT = 60, 25
_ASKINGS = 4
"""Once a change has had time to settle, this many poses are looked at."""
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
    """Keeps the last poses, and asks `moves` about them after any large change."""

    def __init__(self) -> None:
        self._poses: deque[tuple[float, Rows, float]] = deque(maxlen=_POSES_KEPT)
        self._files: deque[str | None] = deque(maxlen=_POSES_KEPT)
        self._changes_px: deque[float] = deque([0.0], maxlen=9)
        self._askings, self._due_s, self._told_s = 0, math.inf, -math.inf

    def seen(self, here_px: Rows, error_px: float, frame: Frame, site: Site) -> dict[str, Any] | None:
        """Give where the frame's corners lie in the reference; get the details of a knock that has just settled."""
        change_px = max(map(math.dist, here_px, self._poses[-1][1])) if self._poses else 0.0
        least_px = site.tracking.knock_px / 4
        if change_px > least_px and change_px > 1.5 * statistics.median_low(self._changes_px) + least_px / 2:
            self._askings, self._due_s = _ASKINGS, frame.clock_s + site.events.settle_s
        self._changes_px.append(change_px)
        self._poses.append((frame.clock_s, here_px, error_px))
        self._files.append(frame.file)
        if not self._askings or frame.clock_s < self._due_s:
            return None
        self._askings -= 1
        poses = moves.Poses(*map(np.array, zip(*self._poses, strict=True)))
        for jump in moves.jumps(poses, site.tracking.knock_px, moves.settling_s(site.events.settle_s, frame.file)):
            recent = jump.index >= len(self._poses) - _POSES_RECENT
            if jump.is_knock and recent and poses.clock_s[jump.index - 1] >= self._told_s:
                self._told_s, self._askings = poses.clock_s[jump.index], 0
                timed = frame.time or frame.day or not frame.file
                figures = {"jump_px": round(jump.jump_px, 2), "within_s": round(jump.within_s, 1) if timed else None}
                return figures | {"file": self._files[jump.index]}
        return None


class EventDetector:
    def __init__(self) -> None:
        self._offline = False
        self._lost = Debounce()
        self.standing: Standing | None = None
        self.forget_pose()

    def forget_pose(self) -> None:
        """After the coordinates or the acknowledged pose have changed."""
        self._knocks, self._over = Knocks(), Debounce()
        self._looked_at_s = -math.inf
        self._mark: tuple[Size, Rows, Rows] | None = None
        """The corners of a frame of this size, and where they lay at the acknowledged pose."""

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
            self.standing = None
        elif (
            frame.clock_s - self._looked_at_s >= moves.pose_interval_s(site.events.settle_s)
            or self.standing is None
            or frame.file
        ):
            self._looked_at_s = frame.clock_s
            yield from self._moves(result, site)

    def _moves(self, result: Result, site: Site) -> Raised:
        estimate, epoch, clock_s = result.estimate, result.epoch, result.frame.clock_s
        assert epoch and estimate.size and estimate.H is not None and estimate.error_px is not None
        if self._mark is None or self._mark[0] != estimate.size:
            acknowledged = to_pixels(epoch.size).dot(epoch.acknowledged)
            marks_px = project(acknowledged, corners(estimate.size)).tolist()
            self._mark = estimate.size, corners_px(estimate.size).tolist(), marks_px
        here_px = project_few(estimate.H.tolist(), self._mark[1])
        moved_px = max(map(math.dist, here_px, self._mark[2]))
        limit_px = site.tracking.drift_limit_px
        over = moved_px > (_REARM_SHARE * limit_px if self._over.on else limit_px)
        mark_px = max(OFF_MARK_PX, estimate.warp_error_px or 0)
        off_mark = bool(self.standing and self.standing.off_mark)
        self.standing = Standing(moved_px, moved_px > mark_px * (0.5 if off_mark else 1), over)
        if self._over.flips(over, clock_s, site.events.settle_s) and over:
            yield "DRIFT_LIMIT", {"drift_px": round(moved_px, 2), "limit_px": limit_px}
        if knock := self._knocks.seen(here_px, estimate.warp_error_px or 0, result.frame, site):
            yield "KNOCK", knock
