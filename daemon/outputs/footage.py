"""Rectified footage from `analyze` as a folder of pictures, and what a video shares with that."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from framedrift.daemon.config.site import Rectified
from framedrift.daemon.outputs.rectify import Rectifier
from framedrift.daemon.results import Result
from framedrift.daemon.system.cores import mapped
from framedrift.daemon.system.errors import UserError

VIDEO_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov", ".avi": "avi"}
_LARGE_PIXELS, _ONE_LARGE_PICTURE = 13_000_000, threading.Lock()


def room_to_draw(result: Result) -> AbstractContextManager[object]:
    """Drawing takes about 15 bytes a pixel, so large pictures take turns."""
    large = result.frame.view and math.prod(result.frame.view.size) > _LARGE_PIXELS
    return _ONE_LARGE_PICTURE if large else nullcontext()


def check_new_folder(folder: Path, source: Path) -> None:
    one, other = folder.resolve(), source.resolve()
    if source.is_dir() and (one.is_relative_to(other) or other.is_relative_to(one)):
        raise UserError(f"--rectified {folder} overlaps the originals in {source}; choose a folder beside them")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"--rectified {folder} is not an empty folder; choose a new one, so that nothing is overwritten"
        )


class RectifiedFolder:
    """Pictures keep their names. A lost frame has no file."""

    def __init__(self, folder: Path, rectifier: Rectifier, options: Rectified) -> None:
        self._folder, self._rectifier, self._options = folder, rectifier, options

    def write(self, results: Iterable[Result]) -> None:
        deque(mapped(self._save, map(Result.pinned, results)), 0)

    def _save(self, result: Result) -> None:
        from framedrift.daemon.outputs import picture_files  # with Pillow, which a video never needs

        name = result.frame.file or f"frame_{result.fields['seq']:06d}.jpg"
        with room_to_draw(result):
            picture_files.write(result, self._folder, name, self._rectifier, self._options)
