"""Limits on costly work, counted in the frames' own time so that a file and a live stream are treated alike."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeVar

from framedrift.estimators.arrays import Array
from framedrift.estimators.settings import Settings

T = TypeVar("T")
Work = Literal["fast", "look", "settle", "outgrow", "search", "surprise", "meeting", "network", "addition", "switch"]


def rates(settings: Settings) -> dict[Work, tuple[float, int]]:
    """For each kind of work, the long-run seconds between uses, and how many may come at once."""
    wait_s = settings.tracking.search_interval_s
    return {
        "fast": (0.5, 6),  # preparing fast updates although the last frame was not one
        "look": (0.5, 6),  # seeing whether a frame holds a scene at all
        "settle": (0.1, 1),  # seeing whether the first picture's focus has settled
        "outgrow": (5, 12),  # asking for a new anchor between audits
        "search": (wait_s / 2, 6),  # trying every pose, rather than the last
        "surprise": (wait_s, 3),  # searching early, because the picture has changed
        "meeting": (5, 6),  # measuring other anchors by their tiles
        "network": (settings.ensemble.interval_s, 2),
        "addition": (86400 / settings.anchors.max_per_day, settings.anchors.max_count),
        "switch": (900, 4),  # two anchors that are about as good would otherwise take turns, and fill the log
    }


class TokenBuckets:
    """One frame's copy of the buckets. What it takes counts only if that frame is committed."""

    def __init__(self, limits: dict[Work, tuple[float, int]], full_at_s: dict[Work, float], clock_s: float) -> None:
        self._limits, self.full_at_s, self._clock_s = limits, dict(full_at_s), clock_s

    def take(self, work: Work, spare: int = 0) -> bool:
        """Use one token, if that leaves `spare` for more important work."""
        (interval_s, burst), full_at_s = self._limits[work], self.full_at_s.get(work, -math.inf)
        if full_at_s - self._clock_s > (burst - 1 - spare) * interval_s:
            return False
        self.full_at_s[work] = max(full_at_s, self._clock_s) + interval_s
        return True


class BackOff(NamedTuple):
    """The searches of a lost track come ever more slowly."""

    failures: int = 0
    due_at_s: float = -math.inf
    descriptor: Array | None = None
    """Of the picture that was last searched."""

    def failed(self, descriptor: Array, clock_s: float, longest_wait_s: float) -> BackOff:
        return BackOff(self.failures + 1, clock_s + min(longest_wait_s, 3.0 ** min(self.failures, 10)), descriptor)

    def shortlist(self, ranked: list[T]) -> tuple[list[T], list[T]]:
        """Anchors to try at the last pose, and anchors to try at any. Repeated searches take them in turn."""
        if self.failures == 0 or len(ranked) < 2:
            return ranked[:4], ranked[:2]
        in_turn = ranked[1 + self.failures % (len(ranked) - 1)]
        return [ranked[0], in_turn], [ranked[0 if self.failures % 2 else self.failures // 2 % len(ranked)]]
