"""What a run of results says happened, as figures and as one verdict."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from framedrift.daemon import moves, verdict
from framedrift.daemon.config.site import Site
from framedrift.daemon.report.series import Series

_LEAST_PICTURES = 3
_LEAST_MOVE_PX = 1.0


class Move(NamedTuple):
    before: int
    after: int
    """The results on either side of it."""
    jump: moves.Jump


class Stretch(NamedTuple):
    """Results in a row that were lost."""

    first: int
    last: int
    reason: str


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _px(value: float) -> str:
    return f"{value:.0f} px" if value >= 10 else f"{value:.2g} px"


class Findings:
    def __init__(self, series: Series, site: Site) -> None:
        self._series, settle_s = series, moves.settling_s(site.events.settle_s, series.labels[0].file)
        self.held = held = np.flatnonzero(np.isfinite(series.column("max_px")))
        slots = np.floor((series.clock_s[held] - series.clock_s[0]) / moves.pose_interval_s(settle_s) + 1e-3)
        pictures = np.array([series.labels[index].file is not None for index in held], bool)
        kept = (np.diff(slots, prepend=-1) > 0) | pictures
        at, bounds_px = held[kept], series.column("error_px")
        poses = moves.Poses(series.clock_s[at] - series.clock_s[0], series.corners_px[kept], bounds_px[at])
        found = moves.jumps(poses, min(site.tracking.knock_px, site.tracking.tolerance_px), settle_s)
        self.moves = [Move(int(at[each.index - 1]), int(at[each.index]), each) for each in found]
        self.knocks = [each for each in self.moves if each.jump.is_knock]
        self.creep = moves.creep(poses, found, settle_s)
        self._least_px = max(_LEAST_MOVE_PX, float(np.median(bounds_px[held]))) if len(held) else 0.0
        lost = np.r_[False, np.isnan(series.column("max_px")), False]
        self.lost = [
            Stretch(
                first, end - 1, Counter(each.reason or "" for each in series.labels[first:end]).most_common(1)[0][0]
            )
            for first, end in np.flatnonzero(np.diff(lost)).reshape(-1, 2).tolist()
        ]
        self.ends_lost = bool(lost[-2])

    @property
    def creep_px_per_day(self) -> float | None:
        timed = self._series.timed_s is not None and len(self.held) >= _LEAST_PICTURES
        return round(86400 * self.creep.px_per_s, 4) if timed else None

    @property
    def tells_knocks(self) -> bool:
        """Whether the pictures are close enough together for that."""
        gaps_s = np.diff(self._series.clock_s[self.held])
        return len(self.held) >= _LEAST_PICTURES and bool(np.median(gaps_s) <= moves.LONGEST_KNOCK_GAP_S)

    def puts_back(self, move: Move) -> bool:
        """Whether it ends on the first aim."""
        return bool(self._series.column("max_px")[move.after] < max(verdict.OFF_MARK_PX, 0.1 * move.jump.jump_px))

    def _between(self) -> str | None:
        """What the camera did apart from its jumps."""
        creep, series = self.creep, self._series
        if creep.total_px > max(self._least_px, 1.5 * creep.sway_px):
            days = series.dated and series.timed_s is not None and np.ptp(series.clock_s) > 86400
            return f"crept {_px(creep.total_px)}" + (f", at {_px(86400 * creep.px_per_s)} a day" if days else "")
        return f"swayed or wandered by about {_px(creep.sway_px)}" if creep.sway_px > self._least_px else None

    def _movement(self) -> list[str]:
        series, said = self._series, []
        if self.knocks:
            largest = max(self.knocks, key=lambda each: (not self.puts_back(each), each.jump.jump_px))
            which = ", by" if len(self.knocks) == 1 else "; the largest was"
            when = f"{_px(largest.jump.jump_px)}, first seen at {series.where(largest.after)}"
            said.append(f"The camera was knocked {_times(len(self.knocks))}{which} {when}.")
            if len(self.knocks) > 1 and self.puts_back(self.knocks[-1]):
                said.append("The last of them put it back on its mark, and may have been a repair.")
        if unclear := [each.jump.jump_px for each in self.moves if each.jump.within_s > moves.LONGEST_KNOCK_GAP_S]:
            said.append(
                f"The camera moved {_times(len(unclear))}, by up to {_px(max(unclear))}, between pictures that are "
                "too far apart to tell a knock from creep."
            )
        if between := self._between():
            if self.moves:
                said.append(f"It also {between}.")
            elif not self.tells_knocks:
                moved = _px(max(self.creep.total_px, 2 * self.creep.sway_px))
                said.append(
                    f"The camera moved about {moved}; the pictures are too far apart to tell knocks from creep."
                )
            else:
                said.append(f"The camera {between}, with no knock.")
        last = self.moves[-1].jump if self.moves else None
        if last and not last.lasted and last.within_s <= moves.LONGEST_KNOCK_GAP_S:
            said.append(f"The last picture that was measured is {_px(last.jump_px)} off; it is too early to say why.")
        return said

    @property
    def verdict(self) -> str:
        series, held, said = self._series, self.held, []
        if self.ends_lost:
            first, _, reason = self.lost[-1]
            opening = (
                f"The track has been lost since {series.where(first)}" if len(held) else "Nothing could be measured"
            )
            said.append(f"{opening}: {verdict.of_loss(reason).headline.lower()}.")
        if len(held) < _LEAST_PICTURES:
            few = f"Only {('one picture was', 'two pictures were')[len(held) - 1]} measured: too little to say more."
            return " ".join(said + [few] * bool(len(held)))
        movement, offset_px = self._movement(), float(series.column("max_px")[held[0]])
        if offset_px > 2 * self._least_px:
            kept = "The camera kept a steady offset of" if not movement else "It began"
            movement.append(f"{kept} {_px(offset_px)} from the reference picture.")
        still = "Until then, no movement was seen." if self.ends_lost else "The camera stood still."
        gaps = len(series) - len(held) > len(series) / 2 and not self.ends_lost
        missed = [f"Only {len(held) / len(series):.0%} of the pictures could be measured."] * gaps
        reset = ["The reference was changed on the way."] * (len(series.references) > 1)
        return " ".join(said + (movement or [still]) + missed + reset)

    def as_json(self) -> dict[str, Any]:
        labels = self._series.labels

        def place(index: int) -> Any:
            return labels[index].time or labels[index].file or labels[index].pts

        def move(each: Move) -> dict[str, Any]:
            time, file, pts, *_ = labels[each.after]
            return {"time": time, "file": file, "pts": pts, "jump_px": round(each.jump.jump_px, 2)}

        return {
            "verdict": self.verdict,
            "knocks": [move(each) for each in self.knocks],
            "unclear_steps": [move(each) for each in self.moves if not each.jump.is_knock],
            "creep_px_per_day": self.creep_px_per_day,
            "lost": [
                {"from": place(first), "to": place(last), "reason": reason, "results": last - first + 1}
                for first, last, reason in self.lost
            ],
            "ends_lost": self.ends_lost,
        }
