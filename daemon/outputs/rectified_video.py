"""Rectified footage as a video. Other cores draw and encode while one tracks."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from framedrift.daemon.outputs.footage import VIDEO_FORMATS, room_to_draw
from framedrift.daemon.outputs.rectify import Rectifier
from framedrift.daemon.results import Result
from framedrift.daemon.sources.decoding import FULL_RANGE, plane_of
from framedrift.daemon.sources.video import open_file
from framedrift.daemon.system.cores import mapped
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.image.pyramid import resized

_MARK = "Rectified by framedrift"
_ENCODER_THREADS = 3  # enough to keep up with the tracker; each holds frames in memory
_MOST_PIXELS, _LONGEST_PX = 3840 * 2160, 4096
"""What phones' H.264 decoders take."""
_PICTURE_QUALITY, _VIDEO_QUALITY = {"crf": "18", "preset": "superfast"}, {"qp": "17", "preset": "ultrafast"}
"""A time-lapse is short and made to be shown. A video is long, and has been through a codec already.
A fixed quantiser spares the encoder a trial of each frame."""
_SKYLAKE_AVX512, _ICE_LAKE_AVX512 = 256, 262  # OpenCV's numbers for them
if cv2.checkHardwareSupport(_SKYLAKE_AVX512) and not cv2.checkHardwareSupport(_ICE_LAKE_AVX512):
    _VIDEO_QUALITY["x264-params"] = "asm=avx2"  # on these first Xeons with AVX-512, a sixth quicker without it
_BT709, _BT601 = 1, 5
"""OpenCV converts by the latter. Untold, players would assume the former for large pictures, and shift the greens."""


def _is_plain(decoded: av.VideoFrame | None) -> bool:
    """Whether its planes can be rectified as they are, with no detour through colour."""
    return bool(decoded and decoded.format.name == "yuv420p" and decoded.color_range != FULL_RANGE)


class _VideoFile(io.FileIO):
    """It keeps a failed write from FFmpeg, which crashes on closing a file after one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            left = memoryview(data)
            while left and not self.failure:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return len(data)


class RectifiedVideo:
    """H.264 that browsers and phones play."""

    def __init__(self, path: Path, named: Path, fps: float, rectifier: Rectifier, *, keep_lost: bool) -> None:
        """It is written to `path`, and will be `named`. A lost frame is left out, or is black and says so."""
        self._named, self._rectifier, self._keep_lost = named, rectifier, keep_lost
        self._file, kind = _VideoFile(str(path), "w"), VIDEO_FORMATS[named.suffix.lower()]
        # The index goes first, so that a browser can start before the whole file has come. FFmpeg rereads it by name.
        options = {"movflags": "faststart"} if kind in ("mp4", "mov") and path.is_file() else {}
        self._container = av.open(self._file, "w", format=kind, container_options=options)
        self._container.metadata["comment"] = _MARK
        self._rate = Fraction(fps).limit_denominator(1001)
        self._stream: av.VideoStream | None = None
        self._size: Size = 0, 0
        self._keeps_planes, self._matrix = False, _BT601

    def _start(self, reference: Size, decoded: av.VideoFrame | None) -> av.VideoStream:
        width, height = self._rectifier.window(reference).size
        scale = min(1, (_MOST_PIXELS / width / height) ** 0.5, _LONGEST_PX / max(width, height))
        self._size = int(scale * width / 2) * 2, int(scale * height / 2) * 2  # even, as H.264 needs
        stream = self._container.add_stream("libx264", self._rate, _VIDEO_QUALITY if decoded else _PICTURE_QUALITY)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *self._size, "yuv420p"
        encoder.thread_type, encoder.thread_count = "FRAME", _ENCODER_THREADS
        self._keeps_planes = scale == 1 and _is_plain(decoded)
        encoder.colorspace = self._matrix = decoded.colorspace if decoded and self._keeps_planes else _BT601
        encoder.color_primaries = encoder.color_trc = encoder.color_range = 1  # BT.709's, and limited
        return stream

    def write(self, results: Iterable[Result]) -> None:
        deque(mapped(self._encode, mapped(self._drawn, self._shown(results)), in_turn=True), 0)

    def _shown(self, results: Iterable[Result]) -> Iterator[Result | str]:
        """Each frame to draw, or the words in its place. Those wait until a reference gives the video its size."""
        waiting: list[Result | str] = []
        for result in results:
            if result.estimate.warp:
                waiting.append(result.pinned())
            elif self._keep_lost:
                waiting.append(f"TRACK_LOST: {result.estimate.reason}")
            if result.epoch:
                self._stream = self._stream or self._start(result.epoch.size, result.frame.decoded)
                yield from waiting
                waiting.clear()

    def _drawn(self, shown: Result | str) -> av.VideoFrame:
        if isinstance(shown, str):
            return self._from_bgr(self._card(shown))
        decoded = shown.frame.decoded
        if decoded and self._keeps_planes and _is_plain(decoded) and decoded.colorspace == self._matrix:
            made = av.VideoFrame(*self._size, "yuv420p")
            self._rectifier.planes(shown, *([plane_of(each, index) for index in range(3)] for each in (decoded, made)))
            return made
        with room_to_draw(shown):
            picture = self._rectifier.picture(shown)
            assert picture is not None
            fits = picture.shape[1] - self._size[0] < 2
            return self._from_bgr(picture[: self._size[1], : self._size[0]] if fits else resized(picture, self._size))

    def _card(self, words: str) -> Array:
        card, scale = np.zeros((self._size[1], self._size[0], 3), np.uint8), self._size[0] / 800
        return cv2.putText(card, words, (10, len(card) // 2), cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255))

    def _from_bgr(self, picture: Array) -> av.VideoFrame:
        if self._matrix == _BT709:
            made = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="bgr24")
            return made.reformat(format="yuv420p", dst_colorspace="ITU709")
        planes: Array = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)  # faster than leaving it to FFmpeg
        return av.VideoFrame.from_ndarray(planes, format="yuv420p")

    def _encode(self, picture: av.VideoFrame) -> None:
        assert self._stream
        self._container.mux(self._stream.encode(picture))
        self._check()

    def _check(self) -> None:
        if failure := self._file.failure:
            raise OSError(failure.errno, failure.strerror, str(self._named))

    def close(self) -> None:
        with self._file, self._container:
            if self._stream:
                self._container.mux(self._stream.encode())
        self._check()

    @staticmethod
    def wrote(path: Path) -> bool:
        with suppress(av.FFmpegError), open_file(path) as video:
            return _MARK in video.metadata.values()
        return False
