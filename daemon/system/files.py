"""Files that appear whole or not at all, and never in place of someone else's."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from framedrift.daemon.system.errors import UserError, cause

SCRATCH_PREFIX = ".partial-"
_TELLING_BYTES = 1 << 16


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """An empty scratch file that becomes `path` only if all goes well. A pipe or a device is written directly.

    A `durable` rename is on the disk before this returns.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    path = path.resolve()
    scratch = path.with_name(f"{SCRATCH_PREFIX}{secrets.token_hex(4)}{path.suffix}")
    scratch.touch()
    try:
        if path.exists():
            shutil.copymode(path, scratch)
        yield scratch
        scratch.replace(path)
        if durable:
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
    finally:
        scratch.unlink(missing_ok=True)


class OutputGuard:
    """Checks each of a command's output files before any work is done."""

    def __init__(self, inputs: Iterable[Path | None], *, force: bool) -> None:
        self._inputs, self._force = [each for each in inputs if each and each.exists()], force
        self._outputs: set[Path] = set()

    def allow(self, path: Path, is_ours: Callable[[Path], bool]) -> Path:
        """`is_ours` says whether a file that exists is an earlier output of the same kind."""
        if path.is_dir():
            raise UserError(f"{path} is a folder; name a file")
        if path.exists() and not path.is_file():
            return path
        if path.resolve() in self._outputs:
            raise UserError(f"{path} is named for two outputs; give each its own name")
        self._outputs.add(path.resolve())
        try:
            os.stat(path.resolve().parent)
            if not os.access(path.resolve().parent, os.W_OK):
                raise UserError(f"cannot write {path}: its folder is read-only")
            if path.exists() and any(path.samefile(each) for each in self._inputs):
                raise UserError(f"{path} is also an input; choose another name for the output")
            if path.exists() and path.stat().st_size and not (self._force or is_ours(path)):
                raise UserError(f"{path} is not an earlier output of this kind; choose another name, or add --force")
        except OSError as error:
            raise UserError(f"cannot write {path}: {cause(error)}") from None
        return path


def beginning(path: Path) -> bytes:
    """Enough of a file to tell who wrote it."""
    with path.open("rb") as file:
        return file.read(_TELLING_BYTES)
