"""Which files of a folder are pictures. What is left out is said once for each reason."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.pictures import SUFFIXES
from framedrift.daemon.system.errors import cause
from framedrift.daemon.system.logs import log

MASK_FOLDER = "valid-masks"
_HOUSEKEEPING = re.compile(
    rf"\..*|@eaDir|@Recycle|@Recently-Snapshot|#recycle|#snapshot|\$RECYCLE\.BIN|__MACOSX|lost\+found|{MASK_FOLDER}"
    r"|System Volume Information|Thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_THUMBNAIL = re.compile(r"(?<![a-z])thumb(nail)?s?(?![a-z])", re.IGNORECASE)
THUMBNAILS = "thumbnails (`include` can name them)"


def _matches(name: str, globs: list[str]) -> bool:
    """A glob may match the whole path, or its end from any folder on."""
    return any(fnmatch(f"/{name.lower()}", f"*/{glob.lower().lstrip('/')}") for glob in globs)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}@{status.st_mtime_ns}"


class Listing:
    def __init__(self, root: Path, options: Source) -> None:
        self._root, self._include, self._exclude = root, options.include, options.exclude
        self._skipped: dict[str, list[str]] = defaultdict(list)
        self._said: set[str] = set()

    def scan(self) -> dict[str, str]:
        """Each picture's path from the root, with a stamp that changes when the file does."""
        self._skipped.clear()
        stamps, inside, visited = {}, self._root.resolve(), set()
        folders = [""]
        while folders:
            folder = folders.pop()
            try:
                entries = list(os.scandir(self._root / folder))
            except OSError as error:
                self.skip(f"folders that cannot be read ({cause(error)})", folder or ".")
                continue
            for entry in entries:
                name = folder + entry.name
                target = Path(os.path.realpath(entry.path)) if entry.is_symlink() else None
                if _HOUSEKEEPING.fullmatch(entry.name):
                    self.skip("hidden and system files", name)
                elif target and (target.is_relative_to(inside) or inside.is_relative_to(target) or target in visited):
                    self.skip("links to what is read anyway", name)
                elif entry.is_dir():
                    folders.append(f"{name}/")
                elif self._wanted(name):
                    with suppress(OSError):  # it may have gone since the folder was read
                        if entry.is_file():
                            stamps[name] = _stamp(entry.stat())
                        else:
                            self.skip("broken links and special files", name)
                visited.add(target)
        return stamps

    def stamp(self, name: str) -> str | None:
        """One picture's, as it is now; None if it has gone."""
        with suppress(OSError):
            return _stamp((self._root / name).stat())
        return None

    def _wanted(self, name: str) -> bool:
        if _matches(name, self._exclude) or (self._include and not _matches(name, self._include)):
            return False
        if not name.lower().endswith(SUFFIXES):
            self.skip(f"{Path(name).suffix.lower() or 'unnamed kinds of'} files, which are not pictures it reads", name)
            return False
        if _THUMBNAIL.search(name) and not any(map(_THUMBNAIL.search, self._include)):
            self.skip(THUMBNAILS, name)
            return False
        return True

    def skip(self, why: str, name: str) -> None:
        self._skipped[why].append(name)

    def news(self) -> list[str]:
        """What has been left out for a reason that was not given before."""
        fresh = {why: names for why, names in self._skipped.items() if why not in self._said}
        self._said.update(fresh)
        return [f"{why}: {shown(min(names))}{_and_more(len(names) - 1)}" for why, names in fresh.items()]

    def say_news(self) -> None:
        for line in self.news():
            log.warning("left out %s", line)


def _and_more(count: int) -> str:
    return f" and {count} more" if count else ""


def shown(name: str) -> str:
    """A file's name as text, whatever its bytes."""
    return os.fsencode(name).decode(errors="replace")
