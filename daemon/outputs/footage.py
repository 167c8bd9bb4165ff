"""Rectified footage from `analyze`: a folder of pictures or a video."""

from __future__ import annotations

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from framedrift.daemon.config.site import Rectified
from framedrift.daemon.outputs import picture_files
from framedrift.daemon.outputs.output import Output
from framedrift.daemon.outputs.rectify import rectified, rectified_size
from framedrift.daemon.results import Result
from framedrift.daemon.sources.video import open_file
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.arrays import Array, Size

VIDEO_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov", ".avi": "avi"}
_MARK = "Rectified by framedrift"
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

    def __init__(self, path: Path, container_format: str, fps: float, options: Rectified) -> None:
        if options.masks:
            raise UserError("valid masks go with a folder of pictures, not a video; give --rectified a folder")
        self._file = path.open("wb", buffering=0)  # FFmpeg's own file layer crashes on closing a file on a full disk
        self._container = av.open(self._file, "w", format=container_format)
        self._container.metadata["comment"] = _MARK
        self._rate, self._options = Fraction(fps).limit_denominator(1001), options
        self._stream: av.VideoStream | None = None
        self._waiting = 0
        self._size: Size = 0, 0

    def result(self, result: Result) -> None:
        if self._stream is None and result.epoch:
            width, height = rectified_size(result.epoch.size, self._options)
            self._size = width - width % 2, height - height % 2  # as H.264 needs
            self._stream = self._container.add_stream("libx264", self._rate, {"crf": "18", "preset": "superfast"})
            encoder = self._stream.codec_context
            encoder.width, encoder.height, encoder.pix_fmt = *self._size, "yuv420p"
            encoder.thread_type, encoder.thread_count = "FRAME", _ENCODER_THREADS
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
        with self._file, self._container:
            if self._stream:
                self._container.mux(self._stream.encode())

    @staticmethod
    def wrote(path: Path) -> bool:
        with suppress(av.FFmpegError), open_file(path) as video:
            return _MARK in video.metadata.values()
        return False
