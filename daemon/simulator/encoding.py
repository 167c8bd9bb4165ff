"""Simulated frames as a video file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import av

from framedrift.estimators.arrays import Array, Size

FPS = 5


def encode(
    frames: Iterable[Array], path: Path, size: Size, fps: int = FPS, codec: str = "libx264", crf: int = 23
) -> None:
    """As a camera would: no B-frames, and a keyframe every two seconds."""
    options = {
        "crf": str(crf),
        "preset": "veryfast",
        "g": str(2 * fps),
        "bf": "0",
        "slices": "2",
    } | ({"x265-params": "log-level=0:bframes=0:open-gop=0"} if codec == "libx265" else {})
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *size, "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="bgr24")))
        container.mux(stream.encode())
