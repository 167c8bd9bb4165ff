"""Small copies of the pictures that a report speaks of, where they are at hand."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from framedrift.daemon.report.series import Label
from framedrift.daemon.sources.frame import picture_id
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.sources.opening import open_footage
from framedrift.daemon.sources.pictures import Unreadable, decode, read_bytes
from framedrift.estimators.image.pyramid import Pyramid, fitted

_SIDE_PX = 480
_MOST_FOLDERS = 200


def address(view: Pyramid) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(view.colour(fitted(view.size, _SIDE_PX)), 70)).decode()}"


def near(results: Path) -> list[Path]:
    """The folders that a results file's pictures are likely to be in."""
    folders = [results.parent, Path()]
    with suppress(OSError):
        folders += [each for folder in folders for each in islice(folder.glob("*/"), _MOST_FOLDERS)]
    return folders


def from_folders(wanted: dict[int, Label], folders: Iterable[Path]) -> dict[int, str]:
    """A file counts only if it holds the very picture that was measured."""
    found: dict[int, str] = {}
    for folder in folders:
        for index, label in wanted.items():
            with suppress(OSError, Unreadable, ValueError):
                if index not in found and label.file and (path := folder / label.file).is_file():
                    encoded = read_bytes(path)
                    found |= {index: address(decode(encoded).view)} if picture_id(encoded) == label.picture_id else {}
    return found


def from_video(wanted: dict[int, Label], video: Path) -> dict[int, str]:
    indexes, found = {label.pts: index for index, label in wanted.items() if label.pts is not None}, {}
    for frame in open_footage(video):
        if frame.view and frame.pts is not None and (index := indexes.pop(round(frame.pts, 4), None)) is not None:
            found[index] = address(frame.view)
        if not indexes:
            break
    return found
