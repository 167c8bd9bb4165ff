"""A bounded, thinned record of results and events, which is also the queue of what the broker has not had."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from daemon.errors import cause
from daemon.logs import log

FILE = "history.db"
TAIL = "history.tail"
"""What could not wait for the next commit, which writes five times as much. A line is an entry, or a delivered id."""
_MOST_UNCOMMITTED = 1000
MAX_WAITING = 10_000
_MAX_ROWS = 60_000
_THINNING = 30
"""Beyond the newest `MAX_WAITING` rows, one routine result in this many stays."""
_SCHEMA = """
PRAGMA page_size = 2048;
CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, kind TEXT, routine INTEGER, owed INTEGER, payload TEXT);
CREATE TABLE IF NOT EXISTS progress (one INTEGER PRIMARY KEY, delivered INTEGER, pruned INTEGER);
INSERT OR IGNORE INTO progress VALUES (1, 0, 0);
PRAGMA user_version = 1;
"""


class Entry(NamedTuple):
    id: int
    kind: Literal["result", "event"]
    routine: bool
    owed: bool
    """Whether it was still to be sent when it was recorded."""
    payload: str


class History:
    """It works from memory and writes behind, so a full disk costs only the record."""

    def __init__(self, folder: Path) -> None:
        self._path, self._tail = folder / FILE, folder / TAIL
        self.waiting: deque[Entry] = deque()
        self._unsaved: deque[Entry] = deque(maxlen=MAX_WAITING)
        self._written_id = self._commit_tried_id = 0
        self._last_id = self._delivered = self._saved_delivered = 0
        self._urgent = False
        try:
            self._load()
        except sqlite3.OperationalError as error:
            log.warning("cannot open %s: %s", self._path, error)
            self._last_id = time.time_ns() // 1000  # clear of whatever ids the file holds
        except sqlite3.Error:
            log.warning("%s is damaged; it is kept as history.damaged.db, and a new one is begun", self._path)
            self._path.replace(self._path.with_name("history.damaged.db"))
            self._load()

    def _load(self) -> None:
        with closing(sqlite3.connect(self._path)) as file:
            file.executescript(_SCHEMA)
            self._delivered = self._saved_delivered = file.execute("SELECT delivered FROM progress").fetchone()[0]
            self._last_id = max(self._delivered, file.execute("SELECT coalesce(max(id), 0) FROM log").fetchone()[0])
            owed = file.execute("SELECT * FROM log WHERE id > ? AND owed ORDER BY id", [self._delivered])
            for entry in map(Entry._make, owed):
                self._owe(entry)
        entries, delivered = _tail(self._tail, self._last_id)
        for entry in entries:
            self._keep(entry)
        self.delivered(max(delivered, self._delivered))
        self._written_id = self._commit_tried_id = self._last_id = max(self._last_id, delivered)
        self._urgent = False

    def _keep(self, entry: Entry) -> None:
        self._last_id = entry.id
        self._unsaved.append(entry)
        if entry.owed:
            self._owe(entry)

    def _owe(self, entry: Entry) -> None:
        """When the queue is full, routine results make room before events do."""
        self.waiting.append(entry)
        if len(self.waiting) > MAX_WAITING:
            del self.waiting[next((index for index, each in enumerate(self.waiting) if each.routine), 0)]

    def add(self, kind: Literal["result", "event"], payload: str, owed: bool, routine: bool = False) -> None:
        self._keep(Entry(self._last_id + 1, kind, routine, owed, payload))
        self._urgent |= owed or not routine

    def delivered(self, id_: int) -> None:
        while self.waiting and self.waiting[0].id <= id_:
            self.waiting.popleft()
        self._delivered = id_
        self._urgent |= not self.waiting

    def forgive(self) -> None:
        """Owe nothing that has been recorded so far."""
        self.delivered(self._last_id)
        self.flush(force=True)

    def flush(self, force: bool = False) -> None:
        """Put on the disk what must outlast a power cut; with `force`, everything."""
        due = force or self._last_id - self._commit_tried_id >= _MOST_UNCOMMITTED
        if not (due and self._commit()) and self._urgent:
            self._append()
        self._urgent = False

    def _append(self) -> None:
        lines = [*(entry for entry in self._unsaved if entry.id > self._written_id), self._delivered]
        try:
            with self._tail.open("a", encoding="ascii") as tail:
                tail.writelines(f"\n{json.dumps(line)}" for line in lines)
                tail.flush()
                os.fsync(tail.fileno())
            self._written_id = self._last_id
        except OSError as error:
            log.warning("cannot write %s: %s", self._tail, cause(error))

    def _commit(self) -> bool:
        self._commit_tried_id = self._last_id
        if not self._unsaved and self._delivered == self._saved_delivered:
            return True
        try:
            with closing(sqlite3.connect(self._path, timeout=0.2)) as file, file:
                if not self._path.stat().st_size:  # it was deleted, or the disk was full at the start
                    file.executescript(_SCHEMA)
                file.executemany("REPLACE INTO log VALUES (?, ?, ?, ?, ?)", self._unsaved)
                if self._delivered != self._saved_delivered:
                    file.execute("UPDATE progress SET delivered = ?", [self._delivered])
                self._prune(file)
            self._unsaved.clear()
            self._saved_delivered = self._delivered
            self._tail.unlink(missing_ok=True)
        except (sqlite3.Error, OSError) as error:
            log.warning("cannot write %s: %s", self._path, error)
            return False
        return True

    def _prune(self, file: sqlite3.Connection) -> None:
        pruned, old = file.execute("SELECT pruned FROM progress").fetchone()[0], self._last_id - MAX_WAITING
        if old - pruned > MAX_WAITING // 10:
            file.execute("DELETE FROM log WHERE id BETWEEN ? AND ? AND routine AND id % ?", [pruned, old, _THINNING])
            file.execute(
                "DELETE FROM log WHERE id <= (SELECT id FROM log ORDER BY id DESC LIMIT 1 OFFSET ?)", [_MAX_ROWS]
            )
            file.execute("UPDATE progress SET pruned = ?", [old])


def _tail(path: Path, committed_id: int) -> tuple[list[Entry], int]:
    """The entries after `committed_id`, in order, and the last id that was delivered."""
    entries, delivered = {}, 0
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a power cut may have torn it
                if isinstance(value := json.loads(line), int):
                    delivered = max(delivered, value)
                elif (entry := Entry(*value)).id > committed_id:
                    entries[entry.id] = entry
    return sorted(entries.values()), delivered


def recorded(folder: Path) -> Iterator[str]:
    """The payloads on disk, oldest first."""
    with closing(sqlite3.connect(f"{(folder / FILE).absolute().as_uri()}?mode=ro", uri=True)) as file:
        rows = file.execute("SELECT id, payload FROM log ORDER BY id").fetchall()
    later = _tail(folder / TAIL, rows[-1][0] if rows else 0)[0]
    return chain((payload for _, payload in rows), (entry.payload for entry in later))
