"""Rectified pictures that the daemon saves at an interval, in a folder of bounded size."""

from __future__ import annotations

import math
from collections import deque
from pathlib import Path

from framedrift.daemon.outputs import picture_files
from framedrift.daemon.outputs.output import Output, StateReader
from framedrift.daemon.results import Result
from framedrift.daemon.sources.listing import MASK_FOLDER
from framedrift.daemon.system.errors import cause
from framedrift.daemon.system.logs import log


class RectifiedArchive(Output):
    """It deletes only files that bear its own camera's name pattern."""

    def __init__(self, state: StateReader) -> None:
        self._state, self._saved_at_s = state, -math.inf
        self._folder: Path | None = None
        self._files: deque[tuple[Path, int]] = deque()
        self._bytes = 0

    def result(self, result: Result) -> None:
        site, frame = self._state().site, result.frame
        options, prefix = site.rectified, f"rectified_{site.site}_{site.camera}_"
        if not options.folder or result.estimate.reason or frame.clock_s - self._saved_at_s < options.interval_s:
            return
        self._saved_at_s = frame.clock_s
        stamp = f"{frame.time:%Y-%m-%dT%H%M%S}Z" if frame.time else "untimed"
        name = f"{prefix}{stamp}_{result.fields['run_id']}-{result.fields['seq']}.jpg"
        try:
            if self._folder != options.folder:
                self._files, self._bytes = deque(), 0
                found = [
                    path
                    for where in ("", f"{MASK_FOLDER}/")
                    for stamp in ("????-??-??T??????Z", "untimed")
                    for path in options.folder.glob(f"{where}{prefix}{stamp}_*-*.jpg*")
                ]
                self._count(sorted(found, key=lambda path: path.stat().st_mtime))
                self._folder = options.folder
            written = picture_files.write(result, options.folder, name, options)
            self._count(written)
            while self._bytes > 1e6 * options.max_megabytes and len(self._files) > len(written):
                oldest, size = self._files.popleft()
                oldest.unlink(missing_ok=True)
                self._bytes -= size
        except OSError as error:
            log.warning("cannot save a rectified picture in %s: %s", options.folder, cause(error))

    def _count(self, paths: list[Path]) -> None:
        for path in paths:
            self._files.append((path, path.stat().st_size))
            self._bytes += self._files[-1][1]
