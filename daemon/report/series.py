"""A run of results boiled down to what the report needs, in memory of a few numbers a result."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from datetime import datetime, timezone
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from framedrift.daemon.report.reading import Row
from framedrift.daemon.zones.measuring import usable
from framedrift.estimators.arrays import Array, Rows, Size
from framedrift.estimators.geometry.homography import corners_px, project_few
from framedrift.estimators.geometry.warp import Warp
from framedrift.estimators.tracking.estimate import STATUSES

DRIFTS = ("max_px", "x_px", "y_px", "roll_deg")
_COLUMNS = ("at_s", "status", "error_px", "h_error_px", *DRIFTS)
_LEAST_TIMED_SHARE = 0.7
_UNTIMED_STEP_S = 3600.0


class Label(NamedTuple):
    """How one result is known to a person."""

    time: str | None
    file: str | None
    pts: float | None
    picture_id: str | None
    reason: str | None


@lru_cache(4)
def _corners(size: Size) -> Rows:
    return list(corners_px(size).tolist())


def _seconds(row: Row) -> float:
    if not (stamp := row["time"] or (row.get("date") and f"{row['date']}T12:00Z")):
        return math.nan if row["pts"] is None else float(row["pts"])
    time = datetime.fromisoformat(stamp.replace("Z", "+00:00"))
    return (time if time.tzinfo else time.replace(tzinfo=timezone.utc)).timestamp()


class Series:
    def __init__(self, tolerance_px: float) -> None:
        self.tolerance_px, self.name, self.dated = tolerance_px, "", False
        self.labels: list[Label] = []
        self.references: list[tuple[int, str]] = []
        """Each, with the index of its first result."""
        self.zones: dict[str, array[float]] = defaultdict(lambda: array("d"))
        """By fours: a result's index, `gcc`, `fixed_gcc`, and whether it is usable."""
        self.outlines: dict[str, Array] = {}
        """Each zone's vertices, as shares of the last reference."""
        self.clocks_are_the_cameras = False
        self._values, self._corners = array("d"), array("d")
        self._coordinates: object = None
        self._breaks: list[int] = []

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, row: Row) -> bool:
        """False for what is not about a picture: an event, or a clean shutdown."""
        if "event" in row or row["reason"] == "stopped":
            return False
        drift, index = row["drift"], len(self)
        self.name, self.dated = f"{row['site']} / {row['camera']}", self.dated or bool(row["time"] or row.get("date"))
        if row["reference_id"] and (not self.references or self.references[-1][1] != row["reference_id"]):
            self.references.append((index, row["reference_id"]))
            self.outlines = {}
        if row.get("zones") and not self.outlines:
            to_reference, size = Warp.from_result(row).to_reference, row["reference_size"]
            self.outlines = {name: (to_reference(points) + 0.5) / size for name, points in row["zones"].items()}
        self.clocks_are_the_cameras |= row.get("time_source") in ("exif", "filename")
        measures, status = [math.nan] * (2 + len(DRIFTS)), row["status"]
        if drift:
            measures = [(row.get("warp") or row)["error_px"], row["error_px"], *(drift[name] for name in DRIFTS)]
            status = "TRACKING" if "lens" in (row.get("flags") or ()) else status
            self._place(row)
        self._values.extend((_seconds(row), STATUSES.index(status), *measures))
        time = row["time"] or row.get("date")
        self.labels.append(Label(time, row.get("file"), row["pts"], row.get("picture_id"), row["reason"]))
        for name, stats in (row.get("zone_stats") or {}).items():
            if stats and stats["gcc"] is not None:
                good = usable(stats, row["zone_error_px"][name], row["zone_in_view"][name], self.tolerance_px)
                self.zones[name].extend((index, stats["gcc"], stats.get("fixed_gcc") or math.nan, good))
        return True

    def _place(self, row: Row) -> None:
        size = tuple(row["size"])
        if (coordinates := (row["reference_id"], round(size[0] / size[1], 1))) != self._coordinates:
            self._coordinates = coordinates
            self._breaks.append(len(self._corners) // 8)
        for corner in project_few(row["H"], _corners(size)):
            self._corners.extend(corner)

    def column(self, name: str) -> Array:
        """NaN where the track was lost. A `status` is an index into STATUSES."""
        return np.frombuffer(self._values).reshape(len(self), -1)[:, _COLUMNS.index(name)]

    @property
    def corners_px(self) -> Array:
        """Of each result that was held. A new reference, or a picture of another shape, is no move."""
        places = np.frombuffer(self._corners).reshape(-1, 4, 2)
        changes = np.diff(places, axis=0, prepend=places[:1])
        changes[self._breaks] = 0
        return np.asarray(changes.cumsum(0, out=changes))

    @cached_property
    def timed_s(self) -> Array | None:
        """When each result was; one whose time is missing or out of order gets its neighbours'. None if many are."""
        at_s = self.column("at_s")
        known = np.flatnonzero(np.isfinite(at_s))
        if len(known) > 2:
            padded = np.r_[-np.inf, at_s[known], np.inf]
            before, own, after = padded[:-2], padded[1:-1], padded[2:]
            odd = ((own < before) | (own > after)) & (before <= after)
            known = known[~odd]
            known = known[at_s[known] >= np.maximum.accumulate(at_s[known])]
        if len(known) < max(2, _LEAST_TIMED_SHARE * len(self)) or not np.ptp(at_s[known]):
            return None
        return np.asarray(np.interp(np.arange(len(self)), known, at_s[known]))

    @property
    def clock_s(self) -> Array:
        return _UNTIMED_STEP_S * np.arange(len(self)) if self.timed_s is None else self.timed_s

    def where(self, index: int) -> str:
        """The shortest words that find a result."""
        label = self.labels[index]
        if label.time:
            return label.time[:16].replace("T", " ") + " UTC" * (len(label.time) > 10)
        return label.file or (f"picture {index + 1}" if label.pts is None else f"{label.pts:.1f} s")
