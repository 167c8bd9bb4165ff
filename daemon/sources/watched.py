"""A folder that a camera uploads into: every file once, across restarts."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.folder import Picture, PictureFolder
from framedrift.daemon.sources.frame import Frame, Link, SourceError
from framedrift.daemon.sources.ledger import Ledger
from framedrift.daemon.system.logs import log

_POLL_S = 1.0
_UNTOLD_PATIENCE_S = 26 * 3600.0
_UPLOAD_PATIENCE_S = 30.0
_RECENT = 20
"""Pictures that are done, against which new ones are dated and sized."""
_CLOCK_SLACK_S = 26 * 3600.0
"""A camera in another time zone can be this far ahead of the box."""


class WatchedFolder:
    keeps_every_frame = True

    def __init__(self, options: Source, ledger: Path | None) -> None:
        """`ledger` is the file that remembers what has been done; without one, nothing is."""
        self._folder, self._ledger = PictureFolder(Path(options.url), options), Ledger(ledger)
        self.patience_s = 3 * options.interval_s if options.interval_s else _UNTOLD_PATIENCE_S
        self._given = self._ledger.done()
        self._newest_s = self._ledger.newest_s()
        self._late_since_s: float | None = None
        self._order: str | None = None

    def _scan(self) -> dict[str, str]:
        if not self._folder.root.is_dir():
            raise SourceError(f"the folder {self._folder.root} is gone")
        stamps = self._folder.listing.scan()
        # An empty folder may be an unmounted disk, whose pictures will be back.
        if stamps and (gone := self._given.keys() - stamps.keys()):
            gone = {name for name in gone if not (self._folder.root / name).exists()}
            self._ledger.forget(gone)
            self._given = {name: stamp for name, stamp in self._given.items() if name not in gone}
        return stamps

    def _is_late(self, picture: Picture) -> bool:
        """Older than one that came before. If nothing else comes for long, the camera's clock was put back instead."""
        if picture.moment is None:
            return False
        taken_s, now_s = picture.moment.order.timestamp(), time.monotonic()
        if taken_s < self._newest_s:
            self._late_since_s = self._late_since_s or now_s
            if now_s - self._late_since_s < max(self.patience_s, 3600):
                return True
        self._late_since_s = None
        if taken_s < time.time() + _CLOCK_SLACK_S:
            self._newest_s = taken_s
        return False

    def _arranged(self, ready: set[str], stamps: dict[str, str]) -> list[Picture]:
        recent = [name for name in list(self._given)[-_RECENT:] if name in stamps]
        pictures = [each for each in self._folder.arrange({*ready, *recent}, stamps) if each.name in ready]
        self._given |= {name: stamps[name] for name in ready - {each.name for each in pictures}}  # thumbnails
        if self._order != self._folder.order:
            self._order = self._folder.order
            log.info("pictures are taken in order %s", self._order)
        return pictures

    def frames(self, link: Link) -> Iterator[Frame]:
        unchanged_since: dict[tuple[str, str], float] = {}
        while not link.stop.is_set():
            started_s, stamps = time.monotonic(), self._scan()
            scan_s = time.monotonic() - started_s
            new = [each for each in stamps.items() if self._given.get(each[0]) != each[1]]
            ready = {name for name, stamp in new if (name, stamp) in unchanged_since}  # the rest may still be growing
            unchanged_since = {each: unchanged_since.get(each, started_s) for each in new}
            pictures = self._arranged(ready, stamps) if ready else []
            self._folder.listing.say_news()
            for picture in pictures:
                name, (frame, failure) = picture.name, self._folder.read(picture)
                if self._folder.listing.stamp(name) != stamps[name]:  # it changed while earlier ones were measured
                    continue
                if failure and started_s - unchanged_since[name, stamps[name]] < _UPLOAD_PATIENCE_S:
                    continue
                link.heard()
                self._given[name] = stamps[name]
                frame = frame._replace(late=self._is_late(picture))
                done = partial(self._ledger.finish, name, stamps[name], self._newest_s)
                yield self._folder.clocked(frame, None if frame.late else picture.moment)._replace(done=done)
            link.stop.wait(max(_POLL_S, 50 * scan_s))
