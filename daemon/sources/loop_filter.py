"""When H.264 may be decoded without its loop filter between keyframes.

That saves a quarter of the work, and barely moves the tracker's answers, but leaves pixels that are not fit to keep or
show. H.265 would save a tenth, and is left alone.
"""

from __future__ import annotations

OFF = {"skip_loop_filter": "nokey"}
"""The decoder's options."""
_FRAMES, _MOST_S = range(15, 126), 5
"""Between keyframes. With less there is little to save; with more, damage builds up and exact pictures are rare."""
_LEAST_CLEAN_STARTS = 2


class KeyframeRhythm:
    """Watches whether a stream's keyframes come often enough, and really start afresh."""

    def __init__(self) -> None:
        self._keyframe_s: float | None = None
        self._frames = self._clean_starts = 0

    def allows_skipping(self, keyframe_s: float | None) -> bool:
        """From a keyframe with this time stamp, which is about to be decoded, to the next."""
        often = keyframe_s is not None and self._keyframe_s is not None and 0 < keyframe_s - self._keyframe_s <= _MOST_S
        return often and self._frames in _FRAMES and self._clean_starts >= _LEAST_CLEAN_STARTS

    def saw_keyframe(self, keyframe_s: float | None, *, clean: bool) -> None:
        """With intra-refresh, only the first of the packets that are marked so gives a `clean` picture."""
        self._keyframe_s, self._frames, self._clean_starts = keyframe_s, 1, self._clean_starts + 1 if clean else 0

    def saw_other_frame(self) -> None:
        self._frames += 1
