"""Runs a live source on a thread of its own. This is the one place that retries."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Callable

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.frame import Frame, Link, LiveSource, Refused, SourceError
from framedrift.daemon.sources.staleness import FreezeDetector
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log, redact

_RETRY_S = (0.5, 1, 2, 4)
_RETRY_REFUSED_S = (10, 10, 60, 300, 900)  # cameras lock an account after about five tries in a row
_LONGEST_GOP_S = 70.0
_STUCK_S = 90.0
_MAX_STUCK_THREADS = 3
_MOST_WAIT_S, _WAITING_SHARE = 0.2, 0.05
"""Of a decoder, for the work loop: at a stretch, and of all its time."""


def _bare(error: Exception) -> Exception:
    """Without its history, which would keep the failed connection's decoder and pictures in memory."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


class Feed:
    """Holds the newest frame for the work loop, and knows when frames have stopped."""

    def __init__(
        self,
        source: LiveSource,
        options: Source | None = None,
        dropped: Counter[str] | None = None,
        exact: Callable[[], bool] = lambda: True,
    ) -> None:
        self._exact = exact
        self.source, self._least_gap_s = source, 1 / options.max_fps if options and options.max_fps else 0.0
        self._freezes = FreezeDetector(options.frozen_after_s if options else None)
        self.dropped = Counter(dict.fromkeys(("behind", "max_fps"), 0)) if dropped is None else dropped
        self.failure: str | None = None
        self.error: Exception | None = None
        self._changed = threading.Condition()
        self._frame: Frame | None = None
        self._arrived_at_s, self._gap_s, self._due_s = time.monotonic(), _LONGEST_GOP_S, -math.inf
        self._made_up_at_s = -math.inf
        """When the decoder's waits so far will be only their share of its time."""
        self._abandoned: list[threading.Thread] = []
        self._start()

    def _start(self) -> None:
        self.link, self._resting = Link(self._exact, self._make_room), False
        self._thread = threading.Thread(target=self._run, args=(self.link,), name="source", daemon=True)
        self._thread.start()

    def _run(self, link: Link) -> None:
        failures = refusals = 0
        while not link.stop.is_set():
            try:
                link.heard()
                for frame in self.source.frames(link):
                    failures = refusals = 0
                    if link.stop.is_set():
                        return
                    self._offer(frame if frame.late else self._freezes.checked(frame), link)
                continue
            except Refused as error:
                self.error = _bare(error)
                failure, wait_s = str(error), _RETRY_REFUSED_S[min(refusals, len(_RETRY_REFUSED_S) - 1)] * 1.0
                refusals += 1
            except Exception as error:
                if not isinstance(error, SourceError | UserError):
                    log.exception("the source failed unexpectedly")
                self.error = _bare(error)
                failure, wait_s = redact(str(error)), _RETRY_S[min(failures, len(_RETRY_S) - 1)]
                failures += 1
            if not link.stop.is_set():
                log.warning("%s; trying again", failure)
                self.failure, self._resting = failure, True
                link.stop.wait(wait_s)
                link.heard()
                self._resting = False

    def _make_room(self) -> None:
        """Wait out one slow frame, such as an audit. Decoding on would drop the next, and hold a picture more."""
        if self._frame is None:
            return
        started_s = time.monotonic()
        owed_s = max(0.0, self._made_up_at_s - started_s)
        with self._changed:
            self._changed.wait_for(lambda: self._frame is None, _MOST_WAIT_S - _WAITING_SHARE * owed_s)
        self._made_up_at_s = started_s + owed_s + (time.monotonic() - started_s) / _WAITING_SHARE

    def _offer(self, frame: Frame, link: Link) -> None:
        now_s = time.monotonic()
        self._gap_s, self.failure = max(now_s - self._arrived_at_s, 0.5 * self._gap_s), None
        self._arrived_at_s = self._arrived_at_s if frame.late else now_s
        if not frame.file and now_s < self._due_s:
            self.dropped["max_fps"] += 1
            return
        self._due_s = max(self._due_s, now_s - self._least_gap_s / 2) + self._least_gap_s
        with self._changed:
            if self.source.keeps_every_frame:
                self._changed.wait_for(lambda: self._frame is None or link.stop.is_set())
            self.dropped["behind"] += self._frame is not None
            self._frame = self._frame if self._frame and self._frame.intact > frame.intact else frame  # those are rare
            self._changed.notify_all()

    def take(self, timeout_s: float) -> Frame | None:
        with self._changed:
            if self._frame is None:
                self._changed.wait(timeout_s)
            frame, self._frame = self._frame, None
            self._changed.notify_all()
        if frame is None:
            self._replace_if_stuck()
        return frame

    @property
    def silent(self) -> bool:
        """True once frames are overdue. Packets that keep coming buy time for a slow keyframe."""
        now_s, patience_s = time.monotonic(), self.source.patience_s
        waited_s = now_s - self._arrived_at_s
        if self.failure is not None:
            return waited_s > patience_s or self.source.keeps_every_frame
        if not self.link.keyframes_only:
            return waited_s > patience_s
        return now_s - self.link.heard_at_s > patience_s or waited_s > max(
            patience_s, min(_LONGEST_GOP_S, 3 * self._gap_s)
        )

    def _replace_if_stuck(self) -> None:
        """A read can hang for good inside a library, where no timeout reaches it."""
        overdue_s = time.monotonic() - self.link.heard_at_s - self.source.patience_s
        if overdue_s < _STUCK_S or self._resting or self.source.keeps_every_frame:
            return
        self._abandoned = [thread for thread in (*self._abandoned, self._thread) if thread.is_alive()]
        if len(self._abandoned) > _MAX_STUCK_THREADS:
            raise RuntimeError("reads from the camera keep hanging; only a restart frees them")
        log.warning("a read from the camera hangs; connecting afresh")
        self.link.stop.set()
        self._start()

    def close(self) -> None:
        self.link.stop.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join(0.5)
