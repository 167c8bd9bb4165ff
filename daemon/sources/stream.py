"""Live video: RTSP, and local cameras through Video4Linux."""

from __future__ import annotations

import math
import re
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import datetime, timezone

import av

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources import rtsp
from framedrift.daemon.sources.decoding import Decoder, open_input, view_of
from framedrift.daemon.sources.frame import Frame, Link, SourceError
from framedrift.daemon.system.errors import cause
from framedrift.daemon.system.logs import log

_LOAD_WINDOW_S = 5.0
_MAX_LOAD = 0.85
_BARREN_S = 120
_RETRY_ALL_AFTER_S = 3600.0
_MAX_CLOCK_GAP_S = 3600
_MAX_STRAY_S = 30  # more than a stalled link holds back before it times out


class Throttle:
    """Decides, for `decode: auto`, whether there is time to decode every frame."""

    def __init__(self, mode: str) -> None:
        self._mode, self._spared_until_s = mode, -math.inf
        self._window_from_s: float | None = None
        self._busy_s = 0.0

    def keyframes_only(self, now_s: float) -> bool:
        return self._mode == "keyframes" or now_s < self._spared_until_s

    def spent(self, busy_s: float, stream_s: float, now_s: float) -> None:
        """Count the time that decoding took against the stream's own time."""
        if self._window_from_s is None or stream_s < self._window_from_s:
            self._window_from_s, self._busy_s = stream_s, 0.0
        self._busy_s += busy_s
        if stream_s - self._window_from_s >= _LOAD_WINDOW_S:
            if self._mode == "auto" and self._busy_s > _MAX_LOAD * (stream_s - self._window_from_s):
                log.warning("this box cannot decode every frame in time, so it decodes keyframes only for an hour")
                self._spared_until_s = now_s + _RETRY_ALL_AFTER_S
            self._window_from_s = None


class Continuity:
    """Notices a lost frame by the gap in time stamps. Pictures may be smeared from then to the next keyframe."""

    def __init__(self) -> None:
        self._steps: deque[float] = deque(maxlen=9)
        self._last_s: float | None = None
        self._intact = True

    def intact(self, stream_s: float | None, keyframe: bool, corrupt: bool) -> bool:
        if stream_s is not None and self._last_s is not None:
            self._steps.append(stream_s - self._last_s)
            self._intact &= self._steps[-1] < 1.7 * statistics.median(self._steps)
        self._last_s, self._intact = stream_s, (self._intact or keyframe) and not corrupt
        return self._intact


class StampCheck:
    """Tells a stray time stamp by how far it is from the frame's arrival, against the frames before it."""

    def __init__(self) -> None:
        self._leads_s: deque[float] = deque(maxlen=9)

    def believes(self, stream_s: float, now_s: float) -> bool:
        self._leads_s.append(stream_s - now_s)
        return abs(self._leads_s[-1] - statistics.median_low(self._leads_s)) < _MAX_STRAY_S


class CameraClock:
    """The camera's own time, once RTCP has told it (av 18 and later), unless the camera's clock is unset."""

    def __init__(self, tick_s: float) -> None:
        self._tick_s, self._due_s = tick_s, -math.inf
        self._offset_s: float | None = None

    def offset_s(self, packet: av.Packet, now_s: float) -> float | None:  # type: ignore[type-arg]
        """Capture time less the time stamp. It changes only when RTCP reports, so it is read once a second."""
        if (
            now_s >= self._due_s
            and packet.pts is not None
            and hasattr(packet, "has_sidedata")
            and packet.has_sidedata("prft")
        ):
            captured_s = int.from_bytes(bytes(packet.get_sidedata("prft"))[:8], sys.byteorder, signed=True) / 1e6
            if abs(captured_s - time.time()) < _MAX_CLOCK_GAP_S:
                self._offset_s, self._due_s = captured_s - packet.pts * self._tick_s, now_s + 1
        return self._offset_s


class Stream:
    keeps_every_frame = False

    def __init__(self, options: Source) -> None:
        self._options, self.patience_s = options, options.timeout_s
        self._throttle = Throttle(options.decode)

    def _open(self) -> AbstractContextManager[av.container.InputContainer]:
        if self._options.kind != "device":
            return rtsp.opened(self._options)
        wanted = {"video_size": self._options.size, "input_format": self._options.format}
        return open_input(
            self._options.url, format="v4l2", options={key: value for key, value in wanted.items() if value}
        )

    def frames(self, link: Link) -> Iterator[Frame]:
        try:
            with self._open() as container:
                if not container.streams.video:
                    raise SourceError("the camera's stream has no video")
                link.heard()
                yield from self._decoded(container, link)
        except (av.FFmpegError, ValueError) as error:
            raise SourceError(f"cannot read from the camera: {cause(error)}") from None
        raise SourceError("the camera closed the stream")

    def _decoded(self, container: av.container.InputContainer, link: Link) -> Iterator[Frame]:
        stream = container.streams.video[0]
        decoder = Decoder(stream, link.exact, self._options.decoder)
        continuity = Continuity()
        tick_s = float(stream.time_base or 0)
        in_sequence, sound_at_s, stamps, camera_clock = False, time.monotonic(), StampCheck(), CameraClock(tick_s)
        for packet in (
            _rejoined(container.demux(stream)) if stream.codec_context.name == "h264" else container.demux(stream)
        ):
            if link.stop.is_set():
                return
            if time.monotonic() - link.heard_at_s > self.patience_s:
                raise SourceError("the camera stalled")  # and this packet, held back till now, is stale
            link.heard()
            if link.heard_at_s - sound_at_s > _BARREN_S:
                raise SourceError(f"the camera sends data, but no whole picture has come for {_BARREN_S} s")
            link.keyframes_only = self._throttle.keyframes_only(link.heard_at_s)
            in_sequence = packet.is_keyframe or (in_sequence and not link.keyframes_only)
            if not in_sequence or not packet.size:
                continue
            wall_offset_s = camera_clock.offset_s(packet, link.heard_at_s)
            link.make_room()
            started_s = time.monotonic()
            pictures = decoder.drain(packet) if link.keyframes_only else decoder.decode(packet)
            now_s = time.monotonic()
            if packet.pts is not None:
                self._throttle.spent(now_s - started_s, packet.pts * tick_s, now_s)
            if pictures is None:
                continuity.intact(None, keyframe=False, corrupt=True)
                yield Frame(None, now_s, datetime.now(timezone.utc), "arrival", problem="damaged_frame")
            for picture in pictures or ():
                pts = None if picture.pts is None else picture.pts * tick_s
                pts = pts if pts is not None and stamps.believes(pts, now_s) else None
                keyframe = bool(picture.key_frame)
                intact = continuity.intact(pts, keyframe, picture.is_corrupt or packet.is_corrupt)
                intact &= decoder.is_exact(picture)
                when, whose = time.time(), "arrival"
                if pts is not None and wall_offset_s and abs(pts + wall_offset_s - when) < _MAX_CLOCK_GAP_S:
                    when, whose = pts + wall_offset_s, "camera"
                view, problem = (None, "damaged_frame") if picture.is_corrupt else (view_of(picture), None)
                sound_at_s = now_s if view else sound_at_s
                taken = datetime.fromtimestamp(when, timezone.utc)
                yield Frame(view, now_s, taken, whose, pts, problem=problem, intact=intact, keyframe=keyframe)


def _rejoined(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:  # type: ignore[type-arg]
    """Some servers repeat the parameter sets before each slice of a keyframe, and FFmpeg then splits it there.

    Decoded apart, every keyframe would be damaged. So one is held until the next packet shows that it is whole.
    """
    held = None
    for packet in packets:
        if held is not None and packet.is_keyframe and not _starts_picture(bytes(packet)):
            whole = av.Packet(bytes(held) + bytes(packet))
            whole.pts, whole.dts, whole.is_keyframe, held = packet.pts, packet.dts, True, whole
            continue
        if held is not None:
            yield held
        held = packet if packet.is_keyframe else None
        if held is None:
            yield packet


def _starts_picture(data: bytes) -> bool:
    """Whether the first IDR slice begins at macroblock 0, which its header writes as a single 1 bit."""
    first = re.search(rb"\x00\x00\x01[\x25\x45\x65](.)", data, re.DOTALL)
    return first is None or first[1][0] >= 0x80
