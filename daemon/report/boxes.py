"""How steady a downstream detector's boxes are from frame to frame, before and after correction."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np

from framedrift.daemon.report.reading import Row, table
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import project

_LAYOUTS = (
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
)
_Boxes = tuple[list[str], Array]


def _best_overlaps(before: _Boxes, after: _Boxes) -> Array:
    """Each later box's intersection over union with the best earlier one of its id, if there is one."""
    (old_ids, old), (new_ids, new) = before, after
    shared = np.clip(np.minimum(new[:, None, 2:], old[:, 2:]) - np.maximum(new[:, None, :2], old[:, :2]), 0, None).prod(
        2
    )
    union = (new[:, 2:] - new[:, :2]).prod(1)[:, None] + (old[:, 2:] - old[:, :2]).prod(1) - shared
    same = np.array(new_ids)[:, None] == np.array(old_ids)
    return np.asarray((shared / union * same).max(1)[same.any(1)])


def _corrected(boxes: Array, homography: Array) -> Array:
    """By the middles of the sides, so that a roll does not swell the box."""
    x1, y1, x2, y2 = boxes.T
    middles = np.stack([x1, (y1 + y2) / 2, (x1 + x2) / 2, y1, x2, (y1 + y2) / 2, (x1 + x2) / 2, y2], 1).reshape(-1, 2)
    moved = project(homography, middles).reshape(-1, 4, 2)
    return np.asarray(np.c_[moved.min(1), moved.max(1)])


class Steadiness:
    def __init__(self, path: Path) -> None:
        self.path, self._by_file = path, False
        self._frames: dict[str | float, list[tuple[str, list[float]]]] = defaultdict(list)
        self._last: tuple[_Boxes, _Boxes] | None = None
        self.overlaps: list[tuple[int, float, float]] = []
        """The index of a result, and the mean IoU with the last frame that had boxes, before and after."""
        for line, cells in table(path, "seq frame file"):
            layout = next((names for names in _LAYOUTS if set(names) <= cells.keys()), None)
            if layout is None:
                raise UserError(f"{path} needs the columns x1, y1, x2, y2, or x, y, w, h")
            self._by_file = "file" in cells
            try:
                left, top, right, bottom = (float(cells[name]) for name in layout)
                key = (
                    cells["file"].replace("\\", "/")
                    if self._by_file
                    else float(cells.get("seq", cells.get("frame", "")))
                )
            except ValueError:
                raise UserError(f"{path}:{line}: the frame and {', '.join(layout)} must be plain numbers") from None
            box = [left, top, right + left * (layout[0] == "x"), bottom + top * (layout[0] == "x")]
            if not (np.isfinite(box).all() and box[2] - box[0] >= 1 and box[3] - box[1] >= 1):
                raise UserError(f"{path}:{line}: a box needs finite pixels, top left first, and a size of one or more")
            self._frames[key].append((cells.get("id", "").casefold(), box))

    def add(self, row: Row, index: int) -> None:
        found = self._frames.get(row.get("file" if self._by_file else "seq", ""))
        if not found or not row["H"]:
            return
        ids, boxes = [id_ for id_, _ in found], np.array([box for _, box in found])
        now = (ids, boxes), (ids, _corrected(boxes, np.array(row["H"], float)))
        if self._last:
            raw, steady = (_best_overlaps(*pair) for pair in zip(self._last, now, strict=True))
            if len(raw):
                self.overlaps.append((index, float(raw.mean()), float(steady.mean())))
        self._last = now
