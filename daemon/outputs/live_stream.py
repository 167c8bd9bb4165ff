"""`/rectified.mjpg`: the steady picture as a camera of its own. All its work is done on the viewers' threads."""

from __future__ import annotations

import threading
from collections.abc import Generator
from functools import lru_cache

from framedrift.daemon.outputs.output import Output
from framedrift.daemon.outputs.rectify import Rectifier
from framedrift.daemon.outputs.serving import Reply
from framedrift.daemon.results import Result
from framedrift.daemon.sources.jpeg import as_jpeg

_BOUNDARY = "framedrift"
_MAX_VIEWERS = 8
"""Half of the server's clients, so that the page can always be had."""
_PROBE_INTERVAL_S = 5.0


class LiveStream(Output):
    """Each viewer gets the newest frame once. While the track is lost, nothing is sent."""

    def __init__(self) -> None:
        self._arrived, self._drawing = threading.Condition(), threading.Lock()
        self._newest: Result | None = None
        self._drawn: tuple[Result | None, bytes] = None, b""
        self._viewers, self._open = 0, True
        self._rectifier = lru_cache(1)(Rectifier)

    @property
    def shows_pictures(self) -> bool:
        return self._viewers > 0

    def result(self, result: Result) -> None:
        if self._viewers and result.frame.intact and not result.frame.late:
            with self._arrived:
                self._newest = result
                self._arrived.notify_all()

    def reply(self) -> Reply:
        if self._viewers >= _MAX_VIEWERS:
            return Reply(f"{_MAX_VIEWERS} are watching already.\n".encode(), status=503)
        return Reply(self._parts(), f"multipart/x-mixed-replace; boundary={_BOUNDARY}")

    def _part(self, result: Result) -> bytes:
        """Viewers share one encoding of a frame."""
        with self._drawing:
            if self._drawn[0] is not result:
                picture, part = self._rectifier(result.site.rectified).picture(result), b""
                if picture is not None:
                    encoded, fields = as_jpeg(picture, 85), result.fields
                    head = (
                        f"Content-Type: image/jpeg\r\nContent-Length: {len(encoded)}\r\n"
                        f"X-Framedrift-Time: {fields['time']}\r\n"
                        f"X-Framedrift-Reference: {fields['reference_id']}\r\n\r\n"
                    )
                    part = head.encode() + encoded + f"\r\n--{_BOUNDARY}\r\n".encode()
                self._drawn = result, part
            return self._drawn[1]

    def _parts(self) -> Generator[bytes, None, None]:
        """An empty part asks the server to see whether the viewer is still there."""
        with self._arrived:
            self._viewers, sent = self._viewers + 1, self._newest
        try:
            yield f"--{_BOUNDARY}\r\n".encode()
            while self._open:
                with self._arrived:
                    if self._newest is sent:
                        self._arrived.wait(_PROBE_INTERVAL_S)
                    newest = self._newest
                yield self._part(newest) if newest and newest is not sent else b""
                sent = newest
        finally:
            with self._arrived:
                self._viewers -= 1
                if not self._viewers:
                    self._newest, self._drawn = None, (None, b"")

    def close(self) -> None:
        self._open = False
