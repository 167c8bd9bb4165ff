"""A folder that a camera uploads into: every file once, across restarts."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.folder import PictureReader, in_order, picture_names
from framedrift.daemon.sources.frame import Frame, Link, SourceError
from framedrift.daemon.system.logs import log

_POLL_S = 1.0
_UNTOLD_PATIENCE_S = 26 * 3600.0
_UPLOAD_PATIENCE_S = 30.0


class WatchedFolder:
    keeps_every_frame = True

    def __init__(self, options: Source, ledger: Path | None) -> None:
        """`ledger` is the file that remembers what has been done; without one, nothing is."""
        self._root, self._ledger = Path(options.url), ledger
        self.patience_s = 3 * options.interval_s if options.interval_s else _UNTOLD_PATIENCE_S
        self._reader = PictureReader(self._root, options.zone)
        self._done = dict(self._record("SELECT name, stamp FROM done", [()]))

    def _record(self, statement: str, rows: list[tuple[object, ...]]) -> list[tuple[bytes, str]]:
        try:
            with closing(sqlite3.connect(self._ledger or ":memory:")) as ledger, ledger:
                ledger.execute("CREATE TABLE IF NOT EXISTS done (name BLOB PRIMARY KEY, stamp TEXT) WITHOUT ROWID")
                return [found for row in rows for found in ledger.execute(statement, row)]
        except sqlite3.Error as error:
            log.warning("cannot note in %s which pictures are done, so some may repeat: %s", self._ledger, error)
            return []

    def _finish(self, name: str, stamp: str) -> None:
        self._done[_key(name)] = stamp
        self._record("REPLACE INTO done VALUES (?, ?)", [(_key(name), stamp)])

    def _stamps(self) -> dict[str, str]:
        if not self._root.is_dir():
            raise SourceError(f"the folder {self._root} is gone")
        stamps = {}
        for name in picture_names(self._root):
            with suppress(OSError):
                status = (self._root / name).stat()
                stamps[name] = f"{status.st_size}@{status.st_mtime_ns}"
        # An empty folder may be an unmounted disk, whose pictures will be back.
        if stamps and (gone := self._done.keys() - map(_key, stamps)):
            self._record("DELETE FROM done WHERE name = ?", [(name,) for name in gone])
            self._done = {name: stamp for name, stamp in self._done.items() if name not in gone}
        return stamps

    def frames(self, link: Link) -> Iterator[Frame]:
        unchanged_since: dict[tuple[str, str], float] = {}
        while not link.stop.is_set():
            started_s = time.monotonic()
            new = {name: stamp for name, stamp in self._stamps().items() if self._done.get(_key(name)) != stamp}
            scan_s = time.monotonic() - started_s
            unchanged_since = {each: unchanged_since.get(each, started_s) for each in new.items()}
            for name in in_order(list(new)):
                still_s = started_s - unchanged_since[name, new[name]]
                if not still_s:
                    break  # it may still be growing, and those after it keep their turn
                frame, failure = self._reader.read(name)
                if failure and still_s < _UPLOAD_PATIENCE_S:
                    break
                link.heard()
                self._done[_key(name)] = new[name]
                yield replace(frame, done=partial(self._finish, name, new[name]))
            link.stop.wait(max(_POLL_S, 50 * scan_s))


def _key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
