"""From packets to views, for files and live streams alike."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from framedrift.daemon.sources import loop_filter
from framedrift.daemon.sources.frame import SourceError, size_problem
from framedrift.daemon.system.errors import cause
from framedrift.daemon.system.logs import log
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import size_of
from framedrift.estimators.image.pyramid import THUMBNAIL_PX, Pyramid, resized

AV_MAJOR = int(av.__version__.partition(".")[0])
_PLANAR_LUMA = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12", "nv21", "gray"}
_HALVABLE = {"yuv420p", "yuvj420p"}
_AREA, _TRUE_GREYS = 0x20, 0x2000
"""FFmpeg's SWS_AREA and SWS_FULL_CHR_H_INT. The latter is slow, but without it a tint on grey hides infrared."""
FULL_RANGE = 2
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


def open_input(address: Any, **settings: Any) -> av.container.InputContainer:
    """Before av 19, a title that is not UTF-8 is an error unless told otherwise; av 19 lacks both error and option."""
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if AV_MAJOR < 19 else {}
    return cast(av.container.InputContainer, av.open(address, "r", **settings, **lenient))


def plane_of(picture: av.VideoFrame, index: int) -> Array:
    """As it lies in memory."""
    plane = VideoPlane(picture, index)
    return np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))


def _reduced(picture: av.VideoFrame, size: Size) -> av.VideoFrame:
    """Halved while that leaves twice `size`, which OpenCV does in a fraction of the time that FFmpeg takes."""
    width, height = picture.width, picture.height
    while width % 4 == height % 4 == 0 and width >= 4 * size[0] and height >= 4 * size[1]:
        width, height = width // 2, height // 2
    if width == picture.width or picture.format.name not in _HALVABLE:
        return picture
    small = av.VideoFrame(width, height, picture.format.name)
    small.colorspace, small.color_range = picture.colorspace, picture.color_range
    for index in range(3):
        target = plane_of(small, index)
        target[:] = resized(plane_of(picture, index), size_of(target))
    return small


def _in_colour(picture: av.VideoFrame, size: Size) -> Array:
    picture, way = _reduced(picture, size), _AREA | _TRUE_GREYS * (max(size) <= THUMBNAIL_PX)
    whole = picture.width, picture.height
    halved_later = way == _AREA and whole == (2 * size[0], 2 * size[1])  # which takes half as long
    # A reformatter of its own, since the page asks from another thread. av 14 heeds the picture's matrix and range
    # only if it is told those of the result.
    converted = VideoReformatter().reformat(
        picture, *(whole if halved_later else size), "bgr24", dst_colorspace="ITU601", interpolation=way,
        src_color_range=picture.color_range, dst_color_range=FULL_RANGE,
    )  # fmt: skip
    return resized(converted.to_ndarray(), size)


def view_of(picture: av.VideoFrame) -> Pyramid:
    """The decoder's own luma plane. Colour is converted only when asked for."""
    if problem := size_problem((picture.width, picture.height)):
        raise SourceError(problem)
    luma = plane_of(picture if picture.format.name in _PLANAR_LUMA else picture.reformat(format="gray"), 0)

    return Pyramid(luma, partial(_in_colour, picture))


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
    """A video stream's decoder: the named hardware one while it works, else software."""

    def __init__(self, stream: av.VideoStream, exact: Callable[[], bool], hardware: str | None = None) -> None:
        """`exact` is asked at each keyframe whether the pixels of the frames up to the next are wanted."""
        self._given = self._software = self._context = stream.codec_context
        self._given.thread_count = 1  # more threads cost more energy, and deadlock on H.265 in av 14
        self._exact, self._tick_s = exact, float(stream.time_base or 0)
        self._filtering, self._rhythm = True, loop_filter.KeyframeRhythm()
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
        context.extradata, context.options, context.thread_count = self._given.extradata, {**options}, 1
        context.width, context.height = self._given.width, self._given.height
        context.open()
        return context

    def _set_filtering(self, *, on: bool) -> None:
        """At a keyframe. Without B-frames nothing is held back there, so another context can take over."""
        if self._switchable and on != self._filtering and not self._context.has_b_frames:
            self._filtering = on
            self._software = self._context = self._another("h264", {} if on else loop_filter.OFF)

    def is_exact(self, picture: av.VideoFrame) -> bool:
        return self._filtering or bool(picture.key_frame)

    def decode(self, packet: av.Packet) -> list[av.VideoFrame] | None:  # type: ignore[type-arg]
        """None if the packet is damaged."""
        if not packet.is_keyframe:
            self._rhythm.saw_other_frame()
            return self._decoded(packet)
        at_s = None if packet.pts is None else packet.pts * self._tick_s
        self._set_filtering(on=self._exact() or not self._rhythm.allows_skipping(at_s))
        pictures = self._decoded(packet)
        self._rhythm.saw_keyframe(at_s, clean=bool(pictures and pictures[-1].key_frame))
        return pictures

    def _decoded(self, packet: av.Packet) -> list[av.VideoFrame] | None:  # type: ignore[type-arg]
        try:
            return self._context.decode(packet)
        except av.FFmpegError as error:
            if self._context is not self._software:
                log.warning("the hardware decoder failed (%s); decoding in software", cause(error))
                self._context = self._software
            return None

    def drain(self, packet: av.Packet) -> list[av.VideoFrame] | None:  # type: ignore[type-arg]
        """Decode a lone keyframe now. A decoder that reorders frames would hold it until the next one came."""
        pictures = self.decode(packet)
        if pictures == [] and self._context is self._software:  # a V4L2 decoder cannot be flushed, and would stall
            pictures = self.decode(av.Packet())
            self._context.flush_buffers()
        return pictures
