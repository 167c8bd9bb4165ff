"""How steady a downstream detector's boxes are from frame to frame, before and after correction."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from framedrift.daemon.report.reading import Row, table
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.warp import Warp

_CORNERS, _SIZED, _CENTRED = ((1.0, 0.0), (0.0, 1.0)), ((1.0, 0.0), (1.0, 1.0)), ((1.0, -0.5), (1.0, 0.5))
_LAYOUTS = {
    "x1 y1 x2 y2": _CORNERS, "xmin ymin xmax ymax": _CORNERS, "left top right bottom": _CORNERS,
    "xtl ytl xbr ybr": _CORNERS, "x y w h": _SIZED, "x y width height": _SIZED, "left top width height": _SIZED,
    "bbleft bbtop bbwidth bbheight": _SIZED, "bboxx bboxy bboxwidth bboxheight": _SIZED, "cx cy w h": _CENTRED,
    "xcenter ycenter width height": _CENTRED, "xcenter ycenter w h": _CENTRED,
}  # fmt: skip
_FILES = "file filename image imagename file_name image_name"
_FRAMES = "seq frame frameid frameindex framenumber frame_id frame_index frame_number"
_IDS = "id trackid trackerid objectid label class name"
_Box = tuple[float, float, float, float]


class _Columns(NamedTuple):
    """Which of a file's columns hold what."""

    layout: str
    corners: list[str]
    file: str | None
    frame: str | None
    id: str | None

    @classmethod
    def of(cls, header: Iterable[str], path: Path) -> _Columns:
        names = {re.sub(r"[\W_]", "", name): name for name in header}
        if (layout := next((each for each in _LAYOUTS if set(each.split()) <= names.keys()), None)) is None:
            raise UserError(f"{path} needs the columns x1, y1, x2, y2, or x, y, w, h")
        keys = (next((names[name] for name in each.split() if name in names), None) for each in (_FILES, _FRAMES, _IDS))
        return cls(layout, [names[name] for name in layout.split()], *keys)

    def box(self, cells: dict[str, str]) -> _Box:
        (a, b), (c, d) = _LAYOUTS[self.layout]
        x, y, across, down = (float(cells[name]) for name in self.corners)
        return a * x + b * across, a * y + b * down, c * x + d * across, c * y + d * down

    def picture(self, cells: dict[str, str]) -> str | float:
        return cells[self.file].replace("\\", "/") if self.file else float(cells.get(self.frame or "", ""))


def _best_overlaps(old: Array, new: Array) -> Array:
    """Each later box's intersection over union with the best earlier one. Only those that can touch are compared."""
    old, best = old[old[:, 0].argsort()], np.zeros(len(new))
    starts, ends = np.searchsorted(old[:, 0], [new[:, 0] - (old[:, 2] - old[:, 0]).max(), new[:, 2]])
    for offset in range(int((ends - starts).max())):
        other = old[np.minimum(starts + offset, len(old) - 1)]
        shared = (np.minimum(new[:, 2:], other[:, 2:]) - np.maximum(new[:, :2], other[:, :2])).clip(0).prod(1)
        union = (new[:, 2:] - new[:, :2]).prod(1) + (other[:, 2:] - other[:, :2]).prod(1) - shared
        best = np.maximum(best, shared / union)
    return best


def _apart(groups: list[Array], spacing_px: float) -> Array:
    """Groups of (2, N, 4) boxes as one, side by side, so that a box can touch only those of its own id."""
    offsets_px = np.repeat(spacing_px * np.arange(len(groups)), [each.shape[1] for each in groups])
    return np.asarray(np.concatenate(groups, 1) + offsets_px[:, None] * [1, 0, 1, 0])


def _corrected(boxes: Array, warp: Warp) -> Array:
    """By the middles of the sides, so that a roll does not swell the box."""
    x1, y1, x2, y2 = boxes.T
    middles = np.stack([x1, (y1 + y2) / 2, (x1 + x2) / 2, y1, x2, (y1 + y2) / 2, (x1 + x2) / 2, y2], 1)
    moved = warp.to_reference(middles.reshape(-1, 4, 2))
    return np.asarray(np.c_[moved.min(1), moved.max(1)])


class Steadiness:
    def __init__(self, path: Path) -> None:
        self.path, self._by_file, self.rows, self.matched = path, False, 0, 0
        self._frames: dict[str | float, dict[str, list[_Box]]] = defaultdict(lambda: defaultdict(list))
        self._last: dict[str, Array] = {}
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(3))
        columns = None
        for line, cells in table(path, f"{_FILES} {_FRAMES}"):
            columns = columns or _Columns.of(cells, path)
            try:
                box, key = columns.box(cells), columns.picture(cells)
            except ValueError:
                names = columns.layout.replace(" ", ", ")
                raise UserError(f"{path}:{line}: the frame and {names} must be plain numbers") from None
            if not (math.isfinite(sum(box)) and min(box[2] - box[0], box[3] - box[1]) >= 1):
                raise UserError(f"{path}:{line}: a box needs finite pixels, top left first, and a size of one or more")
            self._by_file, self.rows = columns.file is not None, self.rows + 1
            self._frames[key][cells[columns.id].casefold() if columns.id else ""].append(box)

    def add(self, row: Row) -> None:
        key = row.get("file" if self._by_file else "seq", "")
        if not (row["H"] and (found := self._frames.pop(key, None))):
            return
        raw = np.array([box for boxes in found.values() for box in boxes])
        both = np.stack([raw, _corrected(raw, Warp.from_result(row))])
        self.matched += len(raw)
        ends = list(accumulate(map(len, found.values())))
        now = {id_: both[:, end - len(boxes) : end] for (id_, boxes), end in zip(found.items(), ends, strict=True)}
        if again := [id_ for id_ in now if id_ in self._last]:
            self._compare(again, [self._last[id_] for id_ in again], [now[id_] for id_ in again])
        self._last.update(now)

    def _compare(self, ids: list[str], before: list[Array], now: list[Array]) -> None:
        spacing_px, counts = 2 * float(np.ptp(np.concatenate(before + now, 1))), [each.shape[1] for each in now]
        overlaps = map(_best_overlaps, _apart(before, spacing_px), _apart(now, spacing_px))
        sums = np.add.reduceat([np.ones(sum(counts)), *overlaps], np.cumsum([0, *counts[:-1]]), 1)
        for id_, each in zip(ids, sums.T, strict=True):
            self._sums[id_] += each

    def matching(self) -> str:
        if not self._sums:
            raise UserError(f"{self.path} has no boxes on two tracked frames; its seq or file must match the results'")
        rest = "; the rest name a picture that is lost, or not in the results" * (self.matched < self.rows)
        return f"{self.matched} of {self.rows} rows of {self.path.name} matched a tracked picture{rest}."

    def overlaps(self) -> list[tuple[str, int, float, float]]:
        """An id, its boxes compared, and their mean overlap with the last, before and after. All ids come first."""
        sums = [("all", np.sum(list(self._sums.values()), 0)), *(each for each in self._sums.items() if each[0])]
        return [(id_, int(count), before / count, after / count) for id_, (count, before, after) in sums]
