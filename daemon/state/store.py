"""The anchors on disk: one SQLite file, and a spare that is written after it.

Every change is one transaction in each. A copy that is damaged or behind is rebuilt from the other.
"""

from __future__ import annotations

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from framedrift.daemon.sources.frame import picture_id
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.state.stored_form import FORMAT, pack_state, pack_view, read_state, unpack
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.files import SCRATCH_PREFIX, replacing
from framedrift.daemon.system.logs import log

FILES = "anchors.db", "anchors.spare.db"
_SCHEMA = f"""
CREATE TABLE head (generation INTEGER, epoch INTEGER);
CREATE TABLE refs (epoch INTEGER PRIMARY KEY, picture BLOB);
CREATE TABLE states (epoch INTEGER PRIMARY KEY, state BLOB);
CREATE TABLE views (epoch INTEGER, id INTEGER, crc INTEGER, luma BLOB, swatch BLOB, PRIMARY KEY (epoch, id));
INSERT INTO head VALUES (0, NULL);
PRAGMA user_version = {FORMAT};
"""


class Damaged(Exception):
    """A file is not a whole store."""


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on a file that exists."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")  # Debian's default would write each evicted picture twice more
        connection.execute("BEGIN")
        yield connection
        connection.execute("COMMIT")


def generation(path: Path) -> int:
    """How many changes a store has seen. Every byte that matters is checked first."""
    try:
        with _opened(path) as store:
            version = store.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise UserError(f"{path} was written by a newer framedrift (format {version}); upgrade this one")
            if version < 1 or store.execute("PRAGMA quick_check").fetchone()[0] != "ok":
                raise Damaged
            views = store.execute("SELECT epoch, id, crc, luma, swatch FROM views")
            sound = {(epoch, id_) for epoch, id_, crc, luma, swatch in views if zlib.crc32(luma + swatch) == crc}
            epochs = set()
            for epoch, picture, packed in store.execute("SELECT * FROM refs JOIN states USING (epoch)"):
                state = read_state(packed)
                if picture_id(picture) != state.reference_id or {(epoch, each.id) for each in state.anchors} - sound:
                    raise Damaged
                epochs.add(epoch)
            changes, current = store.execute("SELECT * FROM head").fetchone()
            if current not in epochs:
                raise Damaged
            return int(changes)
    except (sqlite3.Error, zlib.error, KeyError, TypeError, ValueError):
        raise Damaged from None


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A journal that the old file left would be played into the new one."""
    with replacing(path, durable=True) as scratch:
        yield scratch
        Path(f"{path}-journal").unlink(missing_ok=True)


def copy(source: Path, target: Path) -> None:
    with _replacing(target) as scratch, _opened(source) as whole, closing(sqlite3.connect(scratch)) as duplicate:
        whole.backup(duplicate)


def _set_aside(path: Path, label: str) -> Path:
    return next(name for n in count(1) if not (name := path.with_name(f"{path.stem}.{label}-{n}.db")).exists())


class Store:
    """Opening checks both copies and changes nothing; `mend` is for whoever holds the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._paths = [folder / name for name in FILES]
        self._damaged: list[Path] = []
        generations = {}
        for path in self._paths:
            try:
                if path.exists():
                    path.open("rb").close()
                    generations[path] = generation(path)
            except OSError as error:
                raise UserError(f"cannot read {path}: {cause(error)}; use sudo") from None
            except Damaged:
                self._damaged.append(path)
        if self._damaged and not generations:
            raise UserError(
                f"the anchors in {folder} are damaged, and so is the spare copy; run `framedrift anchor restore` "
                "with a backup, or move the folder away to start with a new reference"
            )
        self._current = [path for path, changes in generations.items() if changes == max(generations.values())]
        self.healthy = True

    @property
    def path(self) -> Path | None:
        """A sound, up-to-date copy; None before the first reference."""
        return self._current[0] if self._current else None

    def mend(self) -> None:
        with suppress(OSError):
            for left_by_a_kill in self._paths[0].parent.glob(f"{SCRATCH_PREFIX}*"):
                left_by_a_kill.unlink()
        for path in self._paths:
            if self.path and path not in self._current:
                try:
                    if path in self._damaged:
                        log.warning("%s is damaged; going on with the other copy, and rebuilding it", path)
                        path.replace(_set_aside(path, "damaged"))
                        self._damaged.remove(path)
                    copy(self.path, path)
                    self._current.append(path)
                except (OSError, sqlite3.Error) as error:
                    log.warning("cannot rebuild %s: %s", path, cause(error))
        self.healthy = len(self._current) != 1

    def numbers(self) -> list[int]:
        """Of every epoch."""
        if self.path is None:
            return []
        with _opened(self.path) as store:
            return [number for (number,) in store.execute("SELECT epoch FROM states")]

    def load(self, number: int | None = None) -> Epoch | None:
        """An epoch, by default the current one."""
        return _load(self.path, number) if self.path else None

    def save(self, epoch: Epoch) -> bool:
        """Store an epoch and make it the current one. False, with nothing changed, if the disk will not have it."""
        packed: dict[int, tuple[bytes, bytes]] = {}
        written = []
        for path in self._current or self._paths[:1]:
            try:
                if self._current:
                    _write(path, epoch, packed)
                else:
                    with _replacing(path) as scratch:
                        with closing(sqlite3.connect(scratch)) as fresh:
                            fresh.executescript(_SCHEMA)
                        _write(scratch, epoch, packed)
                written.append(path)
            except (OSError, sqlite3.Error) as error:
                log.warning("cannot write %s: %s", path, cause(error))
        self._current, self.healthy = written or self._current, False
        if written:
            self.mend()
        return bool(written) or (self._give_up_on_both() and self.save(epoch))

    def _give_up_on_both(self) -> bool:
        """If both copies were lost while the daemon ran, what is in memory is all there is, and starts a new store."""
        if not self._current:
            return False
        for path in self._current:
            with suppress(Damaged):
                generation(path)
                return False
        try:
            for path in filter(Path.exists, self._paths):
                path.replace(_set_aside(path, "damaged"))
        except OSError:
            return False
        self._current, self._damaged = [], []
        return True


def _load(path: Path, number: int | None = None) -> Epoch:
    with _opened(path) as store:
        number = number or store.execute("SELECT epoch FROM head").fetchone()[0]
        query = "SELECT picture, state FROM refs JOIN states USING (epoch) WHERE epoch = ?"
        picture, packed = store.execute(query, [number]).fetchone()
        rows = store.execute("SELECT id, luma, swatch FROM views WHERE epoch = ?", [number])
        return unpack(number, picture, packed, {id_: (luma, swatch) for id_, luma, swatch in rows})


def read_backup(path: Path) -> Epoch:
    """Its current epoch."""
    try:
        generation(path)
    except Damaged:
        raise UserError("that file is not a whole framedrift backup") from None
    return _load(path)


def _write(path: Path, epoch: Epoch, packed: dict[int, tuple[bytes, bytes]]) -> None:
    number, anchors = epoch.number, {anchor.id: anchor for anchor in epoch.map.anchors}
    with _opened(path) as store:
        stored = {id_ for (id_,) in store.execute("SELECT id FROM views WHERE epoch = ?", [number])}
        store.executemany(
            "DELETE FROM views WHERE epoch = ? AND id = ?", [(number, id_) for id_ in stored - anchors.keys()]
        )
        for id_ in anchors.keys() - stored:
            luma, swatch = packed[id_] = packed.get(id_) or pack_view(anchors[id_])
            store.execute(
                "INSERT INTO views VALUES (?, ?, ?, ?, ?)", [number, id_, zlib.crc32(luma + swatch), luma, swatch]
            )
        store.execute("INSERT OR IGNORE INTO refs VALUES (?, ?)", [number, epoch.picture])
        store.execute("REPLACE INTO states VALUES (?, ?)", [number, pack_state(epoch)])
        store.execute("UPDATE head SET generation = generation + 1, epoch = ?", [number])
        store.execute(f"PRAGMA user_version = {FORMAT}")


def restore(backup: Path, folder: Path) -> None:
    """Put a backup in place of the folder's store, which is kept beside it under another name."""
    main, spare = (folder / name for name in FILES)
    changes = generation(backup)
    try:
        kept = Store(folder).path
        changes += generation(kept) if kept else 0
    except UserError:
        kept = None
    try:
        if kept:
            copy(kept, _set_aside(main, "replaced"))
        for path in (main, spare):
            if not kept and path.exists():
                os.link(path, _set_aside(path, "damaged"))
        with _replacing(main) as scratch:
            copy(backup, scratch)
            with _opened(scratch) as store:  # newer than the spare, whatever happens next
                store.execute("UPDATE head SET generation = ?", [changes + 1])
        copy(main, spare)
    except (OSError, sqlite3.Error) as error:
        raise UserError(f"cannot write to {folder}: {cause(error)}") from None
