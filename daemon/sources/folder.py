"""Folders of pictures, read as cameras write them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import datetime, tzinfo
from pathlib import Path

from natsort import natsort_keygen, ns

from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.pictures import OutOfLimits, Tags, Unreadable, decode, read_bytes, taken_at
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
_UNREAD_SUFFIXES = (".avif", ".bmp", ".gif", ".heic", ".heif", ".webp")
MASK_FOLDER = "valid-masks"
_STRAY = (".", "@", "$", "__MACOSX", MASK_FOLDER)
_LEAST_STEP_S = 60.0
_UNTIMED_STEP_S = 3600.0
_natural = natsort_keygen(alg=ns.IGNORECASE)


def picture_names(root: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[str]:
    """Relative names of the pictures, subfolders included, unsorted. Hidden files and thumbnail folders are not."""
    names = []
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith(_STRAY)]
        inside = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        names += [inside + name for name in files if name.lower().endswith(suffixes) and not name.startswith(_STRAY)]
    return names


def in_order(names: list[str]) -> list[str]:
    """img2 comes before img10."""
    return sorted(names, key=lambda name: ([_natural(part) for part in name.rpartition(".")[0].split("/")], name))


class PictureReader:
    """Turns a folder's files into frames. Their clock always steps far, so that each may have a full search."""

    def __init__(self, root: Path, zone: tzinfo | None) -> None:
        self._root, self._zone = root, zone
        self._clock_s = 0.0
        self._last: datetime | None = None

    def read(self, name: str) -> tuple[Frame, Unreadable | None]:
        view = encoded = failure = None
        tags: Tags = {}
        converting_s = 0.0
        try:
            encoded = read_bytes(self._root / name)
            view, tags, converting_s = decode(encoded)
        except Unreadable as error:
            failure = error
        time, time_source = taken_at(tags, name, self._zone)
        step_s = (time - self._last).total_seconds() if time and self._last else _UNTIMED_STEP_S
        self._clock_s, self._last = self._clock_s + max(_LEAST_STEP_S, step_s), time or self._last
        shown = os.fsencode(name).decode(errors="replace")
        problem = "damaged_frame" if failure else None
        return Frame(
            view,
            self._clock_s,
            time,
            time_source,
            file=shown,
            problem=problem,
            encoded=encoded,
            converting_s=converting_s,
        ), failure


class Folder:
    """Every picture in a folder, once."""

    fps = 10.0

    def __init__(self, root: Path, zone: tzinfo | None) -> None:
        self._root, self._zone, self._names = root, zone, in_order(picture_names(root))
        if self._names and (unread := picture_names(root, _UNREAD_SUFFIXES)):
            log.warning("only JPEG, PNG and TIFF are read; left out: %s (%d in all)", min(unread), len(unread))
        if not self._names:
            raise UserError(f"{root} holds no pictures ({', '.join(SUFFIXES)})")
        self.count: int | None = len(self._names)

    def thin(self, most: int) -> None:
        """Keep no more than `most` pictures, evenly spaced."""
        self._names = self._names[:: -(-len(self._names) // most)]
        self.count = len(self._names)

    def __iter__(self) -> Iterator[Frame]:
        reader = PictureReader(self._root, self._zone)
        for name in self._names:
            frame, failure = reader.read(name)
            if isinstance(failure, OutOfLimits) and name == self._names[0]:
                raise UserError(f"cannot use {self._root / name}: {failure}")
            if failure:
                log.warning("%s: %s", frame.file, failure)
            yield frame
