"""From packets to views, for files and live streams alike."""

from __future__ import annotations

from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from framedrift.daemon.sources.frame import SourceError, size_problem
from framedrift.daemon.system.errors import cause
from framedrift.daemon.system.logs import log
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.image.pyramid import Pyramid

AV_MAJOR = int(av.__version__.partition(".")[0])
_PLANAR_LUMA = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12", "nv21", "gray"}
_NO_LOOP_FILTER = {"skip_loop_filter": "nokey"}
_UNFILTERED_GOP, _MOST_UNFILTERED_S = range(15, 126), 5
"""Between keyframes. With less there is little to save; with more, damage builds up and exact pictures are rare."""
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


def open_input(address: Any, **settings: Any) -> av.container.InputContainer:
    """Before av 19, a title that is not UTF-8 is an error unless told otherwise; av 19 lacks both error and option."""
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if AV_MAJOR < 19 else {}
    return cast(av.container.InputContainer, av.open(address, "r", **settings, **lenient))


def plane_of(picture: av.VideoFrame, index: int) -> Array:
    """As it lies in memory."""
    plane = picture.planes[index]
    return np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))


def view_of(picture: av.VideoFrame) -> Pyramid:
    """The decoder's own luma plane. Colour is converted only when asked for."""
    if problem := size_problem((picture.width, picture.height)):
        raise SourceError(problem)
    luma = plane_of(picture if picture.format.name in _PLANAR_LUMA else picture.reformat(format="gray"), 0)

    def in_colour(size: Size) -> Array:
        # A reformatter of its own, since the page asks from another thread.
        return VideoReformatter().reformat(picture, size[0], size[1], "bgr24", interpolation="AREA").to_ndarray()

    return Pyramid(luma, in_colour)


def as_played(view: Pyramid, pixel_aspect: float, rotation_deg: int) -> Pyramid:
    """The picture as a player shows it: with square pixels, and turned anticlockwise."""
    turn = _TURNS.get(round(rotation_deg / 90) % 4)
    size = round(view.size[0] * pixel_aspect), view.size[1]
    if turn is None and size == view.size:
        return view
    if problem := size_problem(size):
        raise SourceError(problem)

    def turned(picture: Array) -> Array:
        return picture if turn is None else cv2.rotate(picture, turn)

    def in_colour(wanted: Size) -> Array:
        return turned(view.colour(wanted if turn in (None, cv2.ROTATE_180) else wanted[::-1]))

    return Pyramid(turned(view.luma if size == view.size else cv2.resize(view.luma, size)), in_colour)


class Decoder:
    """A video stream's decoder: the named hardware one while it works, else software.

    Between keyframes it can leave out H.264's loop filter. That saves a quarter of the work, and barely moves the
    tracker's answers, but leaves pixels that are not fit to keep or show. H.265 would save a tenth, and is left alone.
    """

    def __init__(self, stream: av.VideoStream, hardware: str | None = None) -> None:
        self._given = self._software = self._context = stream.codec_context
        self._given.thread_count = 1  # more threads cost more energy, and deadlock on H.265 in av 14
        self._filtering, self._since_keyframe = True, 0
        self._keyframe_s: float | None = None
        self._clean_starts = 0
        """Keyframes in a row that were true ones. With intra-refresh, only the first is."""
        self._switchable = self._given.name == "h264" and bool(self._given.extradata) and not hardware
        if hardware:
            try:
                self._context = self._another(hardware, {})
            except (av.FFmpegError, ValueError) as error:
                log.warning("cannot use the decoder %s (%s); decoding in software", hardware, cause(error))
        elif self._switchable and stream.container.format.name == "rtsp":  # the given one would never free its pictures
            self._software = self._context = self._another("h264", {})

    def _another(self, name: str, options: dict[str, str]) -> av.VideoCodecContext:
        context = cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))
        context.extradata, context.options, context.thread_count = self._given.extradata, options, 1
        context.width, context.height = self._given.width, self._given.height
        context.open()
        return context

    def _choose(self, packet: av.Packet, *, exact: bool) -> None:  # type: ignore[type-arg]
        """At a keyframe. Without B-frames nothing is held back there, so another context can take over."""
        at_s, before_s = None if packet.pts is None else float(packet.pts * (packet.time_base or 0)), self._keyframe_s
        often = at_s is not None and before_s is not None and 0 < at_s - before_s <= _MOST_UNFILTERED_S
        suits = often and self._since_keyframe in _UNFILTERED_GOP and self._clean_starts >= 2
        self._keyframe_s, filtering = at_s, exact or not suits
        if self._switchable and filtering != self._filtering and not self._context.has_b_frames:
            self._filtering = filtering
            self._software = self._context = self._another("h264", {} if filtering else _NO_LOOP_FILTER)

    def is_exact(self, picture: av.VideoFrame) -> bool:
        return self._filtering or bool(picture.key_frame)

    def decode(self, packet: av.Packet, *, exact: bool = True) -> list[av.VideoFrame] | None:  # type: ignore[type-arg]
        """None if the packet is damaged. A change of `exact` takes effect at the next keyframe."""
        if packet.is_keyframe:
            self._choose(packet, exact=exact)
        self._since_keyframe = 1 if packet.is_keyframe else self._since_keyframe + 1
        try:
            pictures = self._context.decode(packet)
        except av.FFmpegError as error:
            if self._context is not self._software:
                log.warning("the hardware decoder failed (%s); decoding in software", cause(error))
                self._context = self._software
            return None
        if packet.is_keyframe:
            self._clean_starts = self._clean_starts + 1 if pictures and pictures[-1].key_frame else 0
        return pictures

    def drain(self, packet: av.Packet) -> list[av.VideoFrame] | None:  # type: ignore[type-arg]
        """Decode a lone keyframe now. A decoder that reorders frames would hold it until the next one came."""
        pictures = self.decode(packet)
        if pictures == [] and self._context is self._software:  # a V4L2 decoder cannot be flushed, and would stall
            pictures = self.decode(av.Packet())
            self._context.flush_buffers()
        return pictures
