"""Limits on costly work, counted in the frames' own time so that a file and a live stream are treated alike."""

from __future__ import annotations

import math
from typing import TypeVar

from framedrift.estimators.arrays import Array
from framedrift.estimators.view import View

T = TypeVar("T")
_ALIKE = 0.8


class Allowance:
    """Up to `burst` uses at once, and one more for each `interval_s` that passes."""

    def __init__(self, interval_s: float, burst: int) -> None:
        self._interval_s, self._burst = interval_s, burst
        self._full_at_s = -math.inf

    def take(self, clock_s: float, spare: int = 0) -> bool:
        """Use one, if that leaves `spare` for more important work."""
        if self._full_at_s - clock_s > (self._burst - 1 - spare) * self._interval_s:
            return False
        self._full_at_s = max(self._full_at_s, clock_s) + self._interval_s
        return True


class Retries:
    """Paces the searches of a lost track: ever more slowly, but at once when the picture changes."""

    def __init__(self, longest_wait_s: float) -> None:
        self._longest_wait_s = longest_wait_s
        self._looks = Allowance(0.5, burst=6)
        self._searches = Allowance(longest_wait_s / 2, burst=6)
        self._surprises = Allowance(longest_wait_s, burst=3)
        self._failures, self._due_at_s = 0, -math.inf
        self._glimpse: Array | None = None

    def may_look(self, clock_s: float) -> bool:
        """Whether there is time to see if the frame holds a scene at all."""
        return self._looks.take(clock_s)

    def search_due(self, view: View, clock_s: float) -> bool:
        if self._glimpse is not None and clock_s < self._due_at_s:
            if self._glimpse @ view.glimpse > _ALIKE or not self._surprises.take(clock_s):
                return False
            self._failures, self._due_at_s = 0, clock_s
        return True

    def shortlist(self, ranked: list[T], everything: bool, clock_s: float) -> tuple[list[T], list[T]]:
        """Anchors to try at the last pose, and anchors to try at any. Repeated searches take them in turn."""
        if everything:
            rest = ranked[3:]
            return ranked, ranked[:3] + rest[self._failures % max(1, len(rest)) :][:1]
        if not self._searches.take(clock_s):  # a scene at the edge of sight is found and lost again and again
            return ranked[:1], []
        if self._failures == 0 or not ranked:
            return ranked[:4], ranked[:2]
        turn = ranked[(self._failures + 1) % len(ranked)]
        return list(dict.fromkeys([ranked[0], turn])), [
            ranked[0] if self._failures % 2 else ranked[self._failures // 2 % len(ranked)]
        ]

    def searched(self, view: View, clock_s: float) -> None:
        self._due_at_s = clock_s + min(self._longest_wait_s, 3.0 ** min(self._failures, 10))
        self._failures += 1
        self._glimpse = view.glimpse

    def succeeded(self) -> None:
        self._failures, self._due_at_s = 0, -math.inf
