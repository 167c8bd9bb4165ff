"""Choosing the source for an address or a path. Each is loaded only when chosen, since its libraries are large."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from framedrift.daemon.config.address import looks_like_address
from framedrift.daemon.config.site import Site, Source
from framedrift.daemon.sources.feed import Feed
from framedrift.daemon.sources.frame import Busy, Frame, LiveSource
from framedrift.daemon.system.errors import UserError

if TYPE_CHECKING:
    from framedrift.daemon.sources.folder import Folder
    from framedrift.daemon.sources.video import Video

_FIRST_FRAME_S, _BUSY_S = 70, 6


def open_footage(path: Path, options: Source | None = None, *, exact: bool = True) -> Folder | Video:
    if not os.path.exists(path):
        if looks_like_address(str(path)):
            raise UserError("this command takes a video file or a folder; a live camera goes in a site file, for `run`")
        raise UserError(f"{path} does not exist")
    options = options or Source(url=str(path))
    if not path.is_dir():
        from framedrift.daemon.sources.video import Video

        return Video(path, options.frozen_after_s, exact=exact)
    from framedrift.daemon.sources.folder import Folder

    return Folder(path, options)


def footage_for(source: Path, site: Site, *, exact: bool = False) -> Folder | Video:
    """For tracking it through. With `exact`, the pixels of every frame are wanted."""
    footage = open_footage(source, site.source, exact=exact or site.needs_every_frame)
    footage.on_all_cores = True
    return footage


def open_live(options: Source, state_folder: Path | None) -> LiveSource:
    match options.kind:
        case "stream" | "device":
            from framedrift.daemon.sources.stream import Stream

            return Stream(options)
        case "snapshot":
            from framedrift.daemon.sources.snapshot import Snapshots

            return Snapshots(options)
        case "folder":
            from framedrift.daemon.sources import ledger
            from framedrift.daemon.sources.watched import WatchedFolder

            return WatchedFolder(options, state_folder and state_folder / ledger.FILE)
    if not os.path.exists(options.url):
        raise UserError(f"source.url: {options.url} cannot be found; a camera's address starts with rtsp:// or http://")
    from framedrift.daemon.sources.video import Playback

    return Playback(Path(options.url), options.timeout_s)


def present_frame(options: Source) -> Frame:
    """What the camera sees now, for commands that run without the daemon. Only a busy one is asked twice."""
    if options.kind == "folder":
        from framedrift.daemon.sources.folder import PictureFolder

        folder = PictureFolder(Path(options.url), options)
        for picture in reversed(folder.arrange(folder.listing.scan())):
            frame, failure = folder.read(picture)
            if not failure:
                return frame
        raise UserError(f"{options.url} holds no picture yet")
    feed, damaged = Feed(open_live(options, None)), 0
    try:
        for tenths in range(10 * _FIRST_FRAME_S):
            taken = feed.take(0.1)
            if taken and taken.view and taken.intact:
                return taken
            damaged += taken is not None
            if damaged and options.kind == "snapshot" and tenths > 50:
                raise UserError("what the camera sends is damaged, or not a picture; check source.url")
            if feed.failure and (tenths > 10 * _BUSY_S or not isinstance(feed.error, Busy)):
                break
        raise UserError(feed.failure or f"the camera gave no sound picture in {_FIRST_FRAME_S} s") from feed.error
    finally:
        feed.close()
