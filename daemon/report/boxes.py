"""How steady a downstream detector's boxes are from frame to frame, before and after correction."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from framedrift.daemon.report.reading import Row, table
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.warp import Warp

_CORNERS, _SIZED, _CENTRED = np.eye(2), np.array([[1, 0], [1, 1]]), np.array([[1, -0.5], [1, 0.5]])
_LAYOUTS = {
    "x1 y1 x2 y2": _CORNERS, "xmin ymin xmax ymax": _CORNERS, "left top right bottom": _CORNERS,
    "xtl ytl xbr ybr": _CORNERS, "x y w h": _SIZED, "x y width height": _SIZED, "left top width height": _SIZED,
    "bbleft bbtop bbwidth bbheight": _SIZED, "bboxx bboxy bboxwidth bboxheight": _SIZED, "cx cy w h": _CENTRED,
    "xcenter ycenter width height": _CENTRED, "xcenter ycenter w h": _CENTRED,
}  # fmt: skip
_FILES = "file filename image imagename file_name image_name"
_FRAMES = "seq frame frameid frameindex framenumber frame_id frame_index frame_number"
_IDS = "id trackid trackerid objectid label class name"
_Boxes = dict[str, Array]


def _first(cells: dict[str, str], names: str) -> str | None:
    return next((cells[name] for name in names.split() if name in cells), None)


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


def _corrected(boxes: Array, warp: Warp) -> Array:
    """By the middles of the sides, so that a roll does not swell the box."""
    x1, y1, x2, y2 = boxes.T
    middles = np.stack([x1, (y1 + y2) / 2, (x1 + x2) / 2, y1, x2, (y1 + y2) / 2, (x1 + x2) / 2, y2], 1)
    moved = warp.to_reference(middles.reshape(-1, 4, 2))
    return np.asarray(np.c_[moved.min(1), moved.max(1)])


class Steadiness:
    def __init__(self, path: Path) -> None:
        self.path, self._by_file, self.rows, self.matched = path, False, 0, 0
        self._frames: dict[str | float, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
        self._last: _Boxes = {}
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(3))
        for line, given in table(path, f"{_FILES} {_FRAMES}"):
            cells = {re.sub(r"[\W_]", "", name): cell for name, cell in given.items()}
            if (layout := next((names for names in _LAYOUTS if set(names.split()) <= cells.keys()), None)) is None:
                raise UserError(f"{path} needs the columns x1, y1, x2, y2, or x, y, w, h")
            file = _first(cells, _FILES)
            try:
                box = (
                    _LAYOUTS[layout] @ np.array([cells[name] for name in layout.split()], float).reshape(2, 2)
                ).ravel()
                key = float(_first(cells, _FRAMES) or "") if file is None else file.replace("\\", "/")
            except ValueError:
                raise UserError(
                    f"{path}:{line}: the frame and {layout.replace(' ', ', ')} must be plain numbers"
                ) from None
            if not (np.isfinite(box).all() and (box[2:] - box[:2]).min() >= 1):
                raise UserError(f"{path}:{line}: a box needs finite pixels, top left first, and a size of one or more")
            self._by_file, self.rows = file is not None, self.rows + 1
            self._frames[key][(_first(cells, _IDS) or "").casefold()].append(box)

    def add(self, row: Row) -> None:
        key = row.get("file" if self._by_file else "seq", "")
        if not (row["H"] and (found := self._frames.pop(key, None))):
            return
        raw = np.array([box for boxes in found.values() for box in boxes])
        both = np.stack([raw, _corrected(raw, Warp.from_result(row))])
        self.matched += len(raw)
        for id_, now in zip(found, np.split(both, np.cumsum([len(each) for each in found.values()]), 1), strict=False):
            if id_ in self._last:
                overlaps = (_best_overlaps(*pair).sum() for pair in zip(self._last[id_], now, strict=True))
                self._sums[id_] += [now.shape[1], *overlaps]
            self._last[id_] = now

    def matching(self) -> str:
        if not self._sums:
            raise UserError(f"{self.path} has no boxes on two tracked frames; its seq or file must match the results'")
        rest = "; the rest name a picture that is lost, or not in the results" * (self.matched < self.rows)
        return f"{self.matched} of {self.rows} rows of {self.path.name} matched a tracked picture{rest}."

    def overlaps(self) -> list[tuple[str, int, float, float]]:
        """An id, its boxes compared, and their mean overlap with the last, before and after. All ids come first."""
        sums = [("all", np.sum(list(self._sums.values()), 0)), *(each for each in self._sums.items() if each[0])]
        return [(id_, int(count), before / count, after / count) for id_, (count, before, after) in sums]
