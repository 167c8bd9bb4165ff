"""A bounded sample of some footage, spread over its length."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from framedrift.daemon.cli.progress import progress
from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.folder import Folder
from framedrift.daemon.sources.opening import open_footage
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.image.pyramid import Pyramid

T = TypeVar("T")
_LEAST_FRAMES = 8


def sample(source: Path, options: Source, most: int, keep: Callable[[Pyramid], T]) -> list[tuple[float, T]]:
    """The clock and what `keep` makes of up to `most` evenly spaced frames."""
    footage, kept = open_footage(source, options), []
    if isinstance(footage, Folder):
        footage.thin(most)
    stride = -(-(footage.count or 1) // most)
    for index, frame in enumerate(progress(footage, footage.count, "Reading")):
        if index % stride == 0 and frame.view:
            kept.append((frame.clock_s, keep(frame.view)))
            if len(kept) > most:  # the file did not know its own length
                kept, stride = kept[::2], 2 * stride
    if len(kept) < _LEAST_FRAMES:
        raise UserError(f"{source} has {len(kept)} sound frames; this needs {_LEAST_FRAMES} or more")
    return kept
