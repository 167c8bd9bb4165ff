"""Choosing the source for an address or a path."""

from __future__ import annotations

import os
from datetime import tzinfo
from pathlib import Path

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.feed import Feed
from framedrift.daemon.sources.folder import Folder, PictureReader, in_order, picture_names
from framedrift.daemon.sources.frame import Frame, LiveSource
from framedrift.daemon.sources.stream import Stream
from framedrift.daemon.sources.video import Playback, Video
from framedrift.daemon.sources.watched import WatchedFolder
from framedrift.daemon.system.errors import UserError

_FIRST_FRAME_S = 70


def open_footage(path: Path, zone: tzinfo | None = None) -> Folder | Video:
    if path.parts and path.parts[0].lower() in ("rtsp:", "rtsps:", "http:", "https:"):
        raise UserError("this command takes a video file or a folder; a live camera goes in a site file, for `run`")
    if not path.exists():
        raise UserError(f"{path} does not exist")
    return Folder(path, zone) if path.is_dir() else Video(path)


def open_live(options: Source, state_folder: Path | None) -> LiveSource:
    match options.kind:
        case "stream" | "device":
            return Stream(options)
        case "snapshot":
            from framedrift.daemon.sources.snapshot import Snapshots  # its HTTP library is slow to load

            return Snapshots(options)
        case "folder":
            return WatchedFolder(options, state_folder and state_folder / "pictures.db")
    if not os.path.exists(options.url):
        raise UserError(f"source.url: {options.url} cannot be found; a camera's address starts with rtsp:// or http://")
    return Playback(Path(options.url), options.timeout_s)


def present_frame(options: Source) -> Frame:
    """What the camera sees now, for commands that run without the daemon. It tries once."""
    if options.kind == "folder":
        for name in reversed(in_order(picture_names(Path(options.url)))):
            frame, failure = PictureReader(Path(options.url), options.zone).read(name)
            if not failure:
                return frame
        raise UserError(f"{options.url} holds no picture yet")
    feed = Feed(open_live(options, None))
    try:
        for _ in range(10 * _FIRST_FRAME_S):
            taken = feed.take(0.1)
            if taken and taken.view and taken.intact:
                return taken
            if feed.failure:
                break
        raise UserError(feed.failure or f"the camera gave no sound picture in {_FIRST_FRAME_S} s")
    finally:
        feed.close()
