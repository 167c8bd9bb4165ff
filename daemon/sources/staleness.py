"""Noticing a source that goes on delivering one picture, with or without a running clock drawn on it.

Sensor noise makes any two keyframes of a live camera differ, and the lower the bit rate, the more they differ. The
frames between keyframes prove nothing alone: on a quiet scene an encoder repeats those exactly.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from framedrift.daemon.sources.frame import Frame
from framedrift.estimators.arrays import Array

_ROWS, _RUNS, _RUN_PX = 24, 20, 16
_LEAST_CONTRAST = 12
"""Grey levels within a run of pixels. Flatter runs, such as sky or a black night, repeat on a live camera too."""
_LEAST_RUNS = 24
_CLOCK_SHARE = 0.1
"""Of the textured runs, those that may change under a clock or a caption."""
_SAME_LEVELS = 0.05
_RECODED_LEVELS = 0.8
"""Rate control alone changed the keyframes of a frozen picture by up to 0.6 levels; sensor noise, by 1.5 or more."""
_LEAST_REPEATS = 8
"""Of single pictures. A webcam that renews its picture each minute, and is asked every 10 s, gives five."""
_LEAST_KEYFRAMES = 2


@lru_cache(4)
def _columns(width: int) -> Array:
    return np.asarray(np.arange(_RUN_PX)[:, None] + np.linspace(0, width - _RUN_PX, _RUNS).astype(int))


def _sample(luma: Array) -> Array:
    """A column for each run, since numpy is far quicker down short columns than along short rows."""
    rows = luma[len(luma) // (2 * _ROWS) :: len(luma) // _ROWS]
    return np.asarray(rows.T[_columns(luma.shape[1])].reshape(_RUN_PX, -1), np.int16)


def _change(before: Array | None, now: Array) -> float:
    """The mean difference in grey levels, where there is texture and no clock."""
    textured = now.max(0) - now.min(0) > _LEAST_CONTRAST
    if before is None or before.shape != now.shape or np.count_nonzero(textured) < _LEAST_RUNS:
        return np.inf
    changes = np.sort(np.abs(now - before).sum(0, np.int16)[textured])
    kept = round(len(changes) * (1 - _CLOCK_SHARE))
    return int(changes[:kept].sum()) / (kept * _RUN_PX)


class FreezeDetector:
    def __init__(self, after_s: float | None) -> None:
        self._after_s = after_s
        self._keyframe: Array | None = None
        self._previous: Array | None = None
        self._new_at_s, self._repeats = 0.0, 0
        self._between = self._unchanged = 0
        """Frames since the last keyframe, and those of them that repeat the one before."""

    def checked(self, frame: Frame) -> Frame:
        """The frame, or its stand-in with the problem `frozen`."""
        if frame.view is None or self._after_s is None or not (frame.keyframe or self._repeats):
            return frame
        sample = _sample(frame.view.luma)
        if frame.keyframe:
            stands = self._unchanged >= self._between / 2
            allowed = (
                _RECODED_LEVELS if self._between or (frame.encoded is None and not self._repeats) else _SAME_LEVELS
            )
            self._repeats = self._repeats + 1 if stands and _change(self._keyframe, sample) < allowed else 0
            self._keyframe, self._between, self._unchanged = sample, 0, 0
        else:
            change = _change(self._previous, sample)
            self._between, self._unchanged = self._between + 1, self._unchanged + (change < _SAME_LEVELS)
            self._repeats *= change < 2 * _RECODED_LEVELS
        self._previous, self._new_at_s = sample, self._new_at_s if self._repeats else frame.clock_s
        enough = self._repeats >= (_LEAST_KEYFRAMES if frame.encoded is None else _LEAST_REPEATS)
        frozen = enough and frame.clock_s - self._new_at_s >= self._after_s
        return frame._replace(view=None, problem="frozen") if frozen else frame
