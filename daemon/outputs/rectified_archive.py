"""Rectified pictures that the daemon saves at an interval, in a folder of bounded size."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from pathlib import Path

from framedrift.daemon.outputs.output import Output
from framedrift.daemon.outputs.rectify import Rectifier
from framedrift.daemon.results import Result
from framedrift.daemon.sources.listing import MASK_FOLDER
from framedrift.daemon.system.errors import cause
from framedrift.daemon.system.logs import log

_INDEX = ".framedrift-{}-{}"


class RectifiedArchive(Output):
    """It deletes only what it wrote: files that its hidden index lists, or that bear its camera's name pattern."""

    def __init__(self) -> None:
        self._saved_at_s = -math.inf
        self._folder: Path | None = None
        self._files: dict[Path, int] = {}
        """With their sizes, oldest first."""
        self._bytes = self._lines = 0

    def result(self, result: Result) -> None:
        site, frame = result.site, result.frame
        options, prefix = site.rectified, f"rectified_{site.site}_{site.camera}_"
        due = frame.file or frame.clock_s - self._saved_at_s >= options.interval_s
        if not options.folder or result.estimate.reason or not (due and frame.intact):
            return
        from framedrift.daemon.outputs import picture_files  # with Pillow, which most daemons never need

        self._saved_at_s, index = frame.clock_s, options.folder / _INDEX.format(site.site, site.camera)
        stamp = f"{frame.time:%Y-%m-%dT%H%M%S}Z" if frame.time else "untimed"
        name = f"{prefix}{stamp}_{result.fields['run_id']}-{result.fields['seq']}.jpg"
        try:
            if self._folder != options.folder:
                self._find_ours(options.folder, index, prefix)
            # A picture keeps its name, unless a file has it: someone else's, or an earlier upload's of that name.
            if frame.file and not (options.folder / frame.file).exists():
                name = frame.file
            written = picture_files.write(result, options.folder, name, Rectifier(options), options)
            self._count(written)
            while self._bytes > 1e6 * options.max_megabytes and len(self._files) > len(written):
                oldest = next(iter(self._files))
                oldest.unlink(missing_ok=True)
                self._bytes -= self._files.pop(oldest)
            if frame.file:
                self._note(index, written)
        except OSError as error:
            log.warning("cannot save a rectified picture in %s: %s", options.folder, cause(error))

    def _find_ours(self, folder: Path, index: Path, prefix: str) -> None:
        found = {
            path
            for where in ("", f"{MASK_FOLDER}/")
            for stamp in ("????-??-??T??????Z", "untimed")
            for path in folder.glob(f"{where}{prefix}{stamp}_*-*.jpg*")
        }
        lines = index.read_text().splitlines() if index.exists() else []
        for line in lines:
            with suppress(ValueError, OSError):
                name, size = json.loads(line)
                found |= {folder / name} if (folder / name).stat().st_size == size else set()
        self._folder, self._files, self._bytes, self._lines = folder, {}, 0, len(lines)
        self._count(sorted(found, key=lambda path: path.stat().st_mtime))

    def _count(self, paths: list[Path]) -> None:
        for path in paths:
            size = path.stat().st_size
            self._bytes += size - self._files.pop(path, 0)
            self._files[path] = size

    def _note(self, index: Path, written: list[Path]) -> None:
        """Add to the index, or write it afresh once it is mostly of files that have gone."""
        afresh = self._lines > 2 * len(self._files) + 100
        listed = list(self._files) if afresh else written
        self._lines = len(listed) + (0 if afresh else self._lines)
        with index.open("w" if afresh else "a") as file:
            file.writelines(
                json.dumps([str(path.relative_to(index.parent)), self._files[path]]) + "\n" for path in listed
            )
