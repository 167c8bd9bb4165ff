"""A bounded, thinned record of results and events, which is also the queue of what the broker has not had."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from framedrift.daemon.system.errors import cause
from framedrift.daemon.system.logs import log

FILE = "history.db"
TAIL = "history.tail"
"""What could not wait for the next commit, which writes five times as much. A line is an entry, or a delivered id."""
_MOST_UNCOMMITTED = 1000
_MAX_TAIL_BYTES = 20_000_000
MAX_WAITING = 10_000
_MAX_ROWS = 60_000
_THINNING = 30
"""Beyond the newest `MAX_WAITING` rows, one routine result in this many stays."""
_SCHEMA = """
PRAGMA page_size = 1024; -- of 2048, each result would take a whole page and fill half of it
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
    """It works from memory and writes behind, so a full disk stops nothing, and it catches up once there is room."""

    def __init__(self, folder: Path) -> None:
        self._path, self._tail = folder / FILE, folder / TAIL
        self.waiting: deque[Entry] = deque()
        self._unsaved: deque[Entry] = deque(maxlen=MAX_WAITING)
        self._urgent = self._behind = False
        self._committed_id = self._saved_delivered = clear_id = 0
        try:
            self._load()
        except (sqlite3.Error, OSError) as error:
            self._failed(error)
            clear_id = time.time_ns() // 1000  # above whatever ids the unread file holds
        entries, delivered = _tail(self._tail, self._committed_id)
        self._last_id = self._committed_id
        for entry in entries:
            self._keep(entry)
        self.delivered(max(delivered, self._saved_delivered))
        self._written_id = self._commit_tried_id = self._last_id = max(self._last_id, self._delivered, clear_id)
        self._urgent = False

    @contextmanager
    def _opened(self, timeout_s: float) -> Iterator[sqlite3.Connection]:
        """One transaction. Only a new file is written to by opening it."""
        with closing(sqlite3.connect(self._path, timeout=timeout_s)) as file, file:
            if not file.execute("PRAGMA user_version").fetchone()[0]:
                file.executescript(_SCHEMA)
            yield file

    def _failed(self, error: Exception) -> None:
        log.warning("cannot use %s: %s", self._path, cause(error))
        if not isinstance(error, sqlite3.OperationalError | OSError):
            with suppress(OSError):
                kept = self._path.replace(self._path.with_name("history.damaged.db"))
                log.warning("it is kept as %s, and a new history is begun", kept.name)
                self._committed_id = self._saved_delivered = 0

    def _load(self) -> None:
        with self._opened(5) as file:
            self._saved_delivered = file.execute("SELECT delivered FROM progress").fetchone()[0]
            self._committed_id = file.execute("SELECT coalesce(max(id), 0) FROM log").fetchone()[0]
            for row in file.execute("SELECT * FROM log WHERE id > ? AND owed ORDER BY id", [self._saved_delivered]):
                self._owe(Entry(*row))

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

    def add(
        self, kind: Literal["result", "event"], payload: str, owed: bool, routine: bool = False, urgent: bool = False
    ) -> None:
        self._keep(Entry(self._last_id + 1, kind, routine, owed, payload))
        self._urgent |= urgent or owed or not routine or self._behind

    def delivered(self, id_: int) -> None:
        while self.waiting and self.waiting[0].id <= id_:
            self.waiting.popleft()
        self._delivered = id_
        self._urgent |= not self.waiting

    def forgive(self) -> None:
        """Owe nothing that has been recorded so far."""
        self.delivered(self._last_id)
        self.flush(force=True)

    def flush(self, force: bool = False) -> bool:
        """Put on the disk what must outlast a power cut; with `force`, everything. False if the former is not there."""
        due = force or self._last_id - self._commit_tried_id >= _MOST_UNCOMMITTED
        if due and self._commit():
            self._behind = False
        elif self._urgent:
            self._behind = not self._append()
        self._urgent = False
        return not self._behind

    def _append(self) -> bool:
        lines = [*(entry for entry in self._unsaved if entry.id > self._written_id), self._delivered]
        try:
            with self._tail.open("a", encoding="ascii") as tail:
                if tail.tell() > _MAX_TAIL_BYTES:
                    raise OSError(f"it is at its limit, since {FILE} cannot be written")
                tail.writelines(f"\n{json.dumps(line)}" for line in lines)
                tail.flush()
                os.fsync(tail.fileno())
        except OSError as error:
            log.warning("cannot write %s: %s", self._tail, cause(error))
            return False
        self._written_id = self._last_id
        return True

    def _commit(self) -> bool:
        self._commit_tried_id = self._last_id
        # After a long failure, the queue holds owed events that are older than any unsaved entry.
        rows = {entry for entry in (*self.waiting, *self._unsaved) if entry.id > self._committed_id}
        if not rows and self._delivered == self._saved_delivered:
            return True
        try:
            with self._opened(0.2) as file:
                file.executemany("REPLACE INTO log VALUES (?, ?, ?, ?, ?)", sorted(rows))
                if self._delivered != self._saved_delivered:
                    file.execute("UPDATE progress SET delivered = ?", [self._delivered])
                self._prune(file)
            self._tail.unlink(missing_ok=True)
        except (sqlite3.Error, OSError) as error:
            self._failed(error)
            return False
        self._unsaved.clear()
        self._committed_id, self._saved_delivered = self._last_id, self._delivered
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
