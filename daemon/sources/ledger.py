"""`pictures.db`: which files of a watched folder are done, and when the newest of them was taken."""

from __future__ import annotations

import math
import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from framedrift.daemon.system.logs import log

FILE = "pictures.db"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS done (name BLOB PRIMARY KEY, stamp TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS newest (one INTEGER PRIMARY KEY, taken_s REAL);
"""
_FINISH = "REPLACE INTO done VALUES (?, ?)"


class Ledger:
    """A damaged file is set aside, and a new one is filled from what this run knows."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, RLock()
        self._done: dict[bytes, str] = {}
        self._done = dict(self._run("SELECT name, stamp FROM done", [()]))

    def _run(self, statement: str, rows: Iterable[tuple[object, ...]]) -> list[Any]:
        with self._lock:
            for last_try in (False, True):
                try:
                    with closing(sqlite3.connect(self._path or ":memory:")) as file, file:
                        file.executescript(_SCHEMA)
                        file.executemany(_FINISH, self._done.items() if last_try else ())
                        return [found for row in rows for found in file.execute(statement, row)]
                except sqlite3.Error as error:
                    log.warning("cannot use %s, so some pictures may be measured again: %s", self._path, error)
                    if isinstance(error, sqlite3.OperationalError) or self._path is None:
                        break
                    with suppress(OSError):
                        self._path.replace(self._path.with_suffix(".damaged.db"))
        return []

    def done(self) -> dict[str, str]:
        """Each finished file's stamp, those written last at the end."""
        in_order = sorted(self._done.items(), key=lambda each: each[1].partition("@")[2])
        return {os.fsdecode(name): stamp for name, stamp in in_order}

    def newest_s(self) -> float:
        return max((taken_s for (taken_s,) in self._run("SELECT taken_s FROM newest", [()])), default=-math.inf)

    def finish(self, name: str, stamp: str, newest_s: float) -> None:
        with self._lock:
            self._done[os.fsencode(name)] = stamp
            self._run("REPLACE INTO newest VALUES (1, ?)", [(newest_s,)] * math.isfinite(newest_s))
            self._run(_FINISH, [(os.fsencode(name), stamp)])

    def forget(self, names: Iterable[str]) -> None:
        with self._lock:
            keys = [os.fsencode(name) for name in names]
            for key in keys:
                self._done.pop(key, None)
            if keys:
                self._run("DELETE FROM done WHERE name = ?", [(key,) for key in keys])
