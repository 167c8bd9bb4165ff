"""One process to a state folder."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from framedrift.daemon.system.errors import UserError, cause


class InUse(UserError):
    """Another process holds the folder."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder and hold it. The lock is on the folder itself, so it works on a read-only disk."""
    try:
        folder.mkdir(0o750, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UserError(f"cannot use the state folder {folder}: {cause(error)}; use sudo, or set state_dir") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(f"another framedrift is using {folder}; give each camera a state_dir of its own") from None
        try:
            yield
        finally:
            hand_over(folder)
    finally:
        os.close(descriptor)


def hand_over(folder: Path) -> None:
    """Give what root wrote to the folder's owner, so that a command run with sudo does not lock the service out."""
    if os.geteuid() == 0:
        owner = folder.stat()
        for path in folder.iterdir():
            with suppress(OSError):
                if path.lstat().st_nlink == 1:
                    os.lchown(path, owner.st_uid, owner.st_gid)
