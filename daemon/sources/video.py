"""Video files."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

import av

from framedrift.daemon.sources.decoding import Decoder, as_played, open_input, view_of
from framedrift.daemon.sources.frame import Frame, Link, SourceError
from framedrift.daemon.sources.staleness import FreezeDetector
from framedrift.daemon.system.cores import ahead
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.logs import log


def open_file(path: Path) -> av.container.InputContainer:
    """A playlist must not make a local file reach out to the network."""
    return open_input(f"file:{path}", options={"protocol_whitelist": "file"})


class Video:
    """Every frame of a file, in order."""

    order: str | None = None
    on_all_cores = False

    def __init__(self, path: Path, frozen_after_s: float | None = None, *, exact: bool = True) -> None:
        """`exact` says whether the pixels of every frame are wanted, or only its pose."""
        self._path, self._frozen_after_s, self._exact = path, frozen_after_s, exact
        with self._open() as container:
            stream = container.streams.video[0]
            self.fps = float(stream.average_rate or stream.guessed_rate or 25)
            self.count: int | None = stream.frames or None
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)

    def _open(self) -> av.container.InputContainer:
        try:
            container = open_file(self._path)
        except av.FFmpegError as error:
            raise UserError(f"{self._path} is not a video that can be read: {cause(error)}") from None
        if (
            not container.streams.video
            or container.format.name == "tty"
            or container.streams.video[0].codec_context is None
        ):
            container.close()
            raise UserError(f"{self._path} is not a video")
        return container

    def _pictures(self) -> Iterator[tuple[av.VideoFrame | None, bool]]:
        """Each with whether it is exact."""
        with self._open() as container:
            stream = container.streams.video[0]
            decoder = Decoder(stream, lambda: self._exact)
            try:
                for packet in container.demux(stream):
                    pictures = decoder.decode(packet)
                    yield from (
                        [(None, True)] if pictures is None else [(each, decoder.is_exact(each)) for each in pictures]
                    )
            except av.FFmpegError as error:
                log.warning("%s ends early: %s", self._path, cause(error))

    def __iter__(self) -> Iterator[Frame]:
        clock_s, first_s, last_pts, sound = 0.0, None, None, False
        rotation_deg = 0
        freezes = FreezeDetector(self._frozen_after_s)
        for index, (picture, exact) in enumerate(ahead(self._pictures()) if self.on_all_cores else self._pictures()):
            pts = None
            if picture is not None and picture.time is not None:
                first_s = picture.time if first_s is None else first_s
                pts = picture.time - first_s
            step_s = pts - last_pts if pts is not None and last_pts is not None and pts > last_pts else 1 / self.fps
            clock_s, last_pts = clock_s + step_s * bool(index), pts
            if picture is None or picture.is_corrupt:
                yield Frame(None, clock_s, pts=pts, problem="damaged_frame")
                continue
            sound, rotation_deg = True, rotation_deg if sound else picture.rotation
            try:
                view = as_played(view_of(picture), self._pixel_aspect, rotation_deg)
            except SourceError as error:
                raise UserError(f"cannot use {self._path}: {error}") from None
            decoded = None if rotation_deg or view.size != (picture.width, picture.height) else picture
            yield freezes.checked(
                Frame(view, clock_s, pts=pts, intact=exact, decoded=decoded, keyframe=bool(picture.key_frame))
            )
        if not sound:
            raise UserError(f"{self._path} is not a video that can be read: no frame could be decoded")


class Playback:
    """A file played once at its own speed, as if it were a camera."""

    keeps_every_frame = True

    def __init__(self, path: Path, patience_s: float) -> None:
        self._video, self.patience_s = Video(path), patience_s + 1

    def frames(self, link: Link) -> Iterator[Frame]:
        started_s = time.monotonic()
        for frame in self._video:
            link.stop.wait(started_s + frame.clock_s - time.monotonic())
            link.heard()
            yield frame._replace(
                clock_s=started_s + frame.clock_s, time=datetime.now(timezone.utc), time_source="arrival"
            )
        log.info("the video has ended")
        link.stop.set()
