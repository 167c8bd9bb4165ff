"""Rectified footage from `analyze`: a folder of pictures or a video."""

from __future__ import annotations

import os
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from framedrift.daemon.config.site import Rectified
from framedrift.daemon.loop import Output
from framedrift.daemon.outputs import picture_files
from framedrift.daemon.outputs.rectify import rectified, rectified_size
from framedrift.daemon.results import Result
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.arrays import Array, Size

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")
_ENCODER_THREADS = 3  # enough to keep up with the tracker; each holds frames in memory


class RectifiedFolder(Output):
    """Pictures keep their names. A lost frame has no file."""

    def __init__(self, folder: Path, source: Path, options: Rectified) -> None:
        one, other = folder.resolve(), source.resolve()
        if source.is_dir() and (one.is_relative_to(other) or other.is_relative_to(one)):
            raise UserError(f"--rectified {folder} overlaps the originals in {source}; choose a folder beside them")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(
                f"--rectified {folder} is not an empty folder; choose a new one, so that nothing is overwritten"
            )
        self._folder, self._options = folder, options

    def result(self, result: Result) -> None:
        picture_files.write(
            result, self._folder, result.frame.file or f"frame_{result.fields['seq']:06d}.jpg", self._options
        )


class RectifiedVideo(Output):
    """One frame for each result. A lost frame is black, and says so."""

    def __init__(self, path: Path, fps: float, options: Rectified) -> None:
        if options.masks:
            raise UserError("valid masks go with a folder of pictures, not a video; give --rectified a folder")
        self._container = av.open(f"file:{os.fspath(path)}", "w")
        self._rate, self._options = Fraction(fps).limit_denominator(1001), options
        self._stream: av.VideoStream | None = None
        self._waiting = 0
        self._size: Size = 0, 0

    def result(self, result: Result) -> None:
        if self._stream is None and result.epoch:
            width, height = rectified_size(result.epoch.size, self._options)
            self._size = width - width % 2, height - height % 2  # as H.264 needs
            self._stream = self._container.add_stream("libx264", self._rate, {"crf": "18", "preset": "superfast"})
            self._stream.width, self._stream.height, self._stream.pix_fmt = *self._size, "yuv420p"
            self._stream.thread_type, self._stream.thread_count = "FRAME", _ENCODER_THREADS
        if self._stream is None:
            self._waiting += 1
            return
        for _ in range(self._waiting):
            self._encode(self._card("no_anchor"))
        picture, self._waiting = rectified(result, self._options), 0
        self._encode(
            self._card(result.estimate.reason) if picture is None else picture[: self._size[1], : self._size[0]]
        )

    def _card(self, reason: str | None) -> Array:
        card, scale = np.zeros((self._size[1], self._size[0], 3), np.uint8), self._size[0] / 800
        return cv2.putText(
            card, f"TRACK_LOST: {reason}", (10, len(card) // 2), cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255)
        )

    def _encode(self, picture: Array) -> None:
        assert self._stream
        planes: Array = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)  # faster than leaving it to FFmpeg
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))

    def close(self) -> None:
        if self._stream:
            self._container.mux(self._stream.encode())
        self._container.close()
