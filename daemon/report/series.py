"""A run of results boiled down to what the report shows, in memory of a few numbers a result."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from framedrift.daemon.config.site import Site
from framedrift.daemon.events import LONGEST_KNOCK_GAP_S, POSE_INTERVAL_S, Knocks
from framedrift.daemon.report.reading import Row
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import corners_px, project_few
from framedrift.estimators.tracking.estimate import STATUSES

MEASURES = ("max_px", "x_px", "y_px", "error_px", "reprojection_px", "flow_residual_px")
_UNTIMED_STEP_S = 3600
_NOTHING = (math.nan,) * len(MEASURES)


@dataclass(frozen=True)
class Note:
    """Something that happened at one result."""

    index: int
    where: str
    text: str


class Series:
    def __init__(self, site: Site) -> None:
        self._site, self._values = site, array("d")
        self._knocks, self._looked_at_s, self._clock_s = Knocks(math.inf), -math.inf, 0.0
        self._last: Row = {}
        self._last_s = math.nan
        self._anchor: int | None = None
        self._logged = False
        self.name, self.count, self.dated = "", 0, True
        self.reasons: Counter[str] = Counter()
        self.knocks: list[Note] = []
        self.steps: list[Note] = []
        self.changes: list[Note] = []
        self.knocked_px = 0.0

    def _note(self, row: Row, text: str) -> Note:
        seconds = f"{row['pts']:.1f} s" if row.get("pts") is not None else f"frame {self.count}"
        return Note(max(0, self.count - 1), " ".join(filter(None, (row.get("time"), row.get("file")))) or seconds, text)

    def add(self, row: Row) -> None:
        if "event" in row:
            if row["event"] == "ANCHOR_CHANGED":
                self._logged = True
                self.changes.append(self._note(row, "anchor {anchor} {action}: {reason}".format(**row["detail"])))
            return
        time, pts, drift = row["time"], row["pts"], row["drift"]
        at_s = math.nan if pts is None else pts
        if time:
            at_s = datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp()
        self._clock_s += at_s - self._last_s if at_s >= self._last_s else _UNTIMED_STEP_S
        self.dated &= bool(time)
        self.count += 1
        measures = _NOTHING
        if row["reference_id"] != self._last.get("reference_id"):
            self.name, self._knocks = f"{row['site']} / {row['camera']}", Knocks(math.inf)
            if self._last.get("reference_id") and row["reference_id"]:
                self.changes.append(self._note(row, f"the reference became {row['reference_id']}"))
        if drift:
            flow_px = row["flow_residual_px"]
            measures = (
                drift["max_px"],
                drift["x_px"],
                drift["y_px"],
                row["error_px"],
                row["reprojection_px"],
                math.nan if flow_px is None else flow_px,
            )
            self._moved(row)
        else:
            self.reasons[row["reason"]] += 1
        self._values.extend((at_s, STATUSES.index(row["status"]), *measures))
        self._last, self._last_s = row, at_s

    def _moved(self, row: Row) -> None:
        if self._anchor not in (None, row["anchor"]["id"]) and not self._logged:
            self.changes.append(self._note(row, f"from anchor {self._anchor} to {row['anchor']['id']}"))
        self._anchor = row["anchor"]["id"]
        if self._clock_s - self._looked_at_s >= POSE_INTERVAL_S - 1e-3:
            self._looked_at_s, here_px = self._clock_s, project_few(row["H"], corners_px(tuple(row["size"])).tolist())
            if knock := self._knocks.seen(here_px, row["error_px"], self._clock_s, self._site):
                if knock["within_s"] >= LONGEST_KNOCK_GAP_S:
                    self.steps.append(
                        self._note(row, f"{knock['jump_px']:.1f} px in {knock['within_s'] / 86400:.0f} days")
                    )
                    return
                self.knocked_px += knock["jump_px"]
                self.knocks.append(self._note(row, f"a jump of {knock['jump_px']:.1f} px"))

    def columns(self) -> dict[str, Array]:
        """`at_s`, `status` as an index into `STATUSES`, and the `MEASURES`, which are NaN while lost."""
        return dict(
            zip(("at_s", "status", *MEASURES), np.frombuffer(self._values).reshape(self.count, -1).T, strict=True)
        )
