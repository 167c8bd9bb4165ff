"""The one loop that `run`, `demo` and `analyze` share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from framedrift.daemon.camera import Camera
from framedrift.daemon.results import Event, Result
from framedrift.daemon.sources.frame import Frame


class Output:
    """Somewhere that results go. Each overrides what it needs."""

    def result(self, result: Result) -> None:
        """Once for each frame, and now and then while none come."""

    def event(self, event: Event) -> None:
        """After the result that raised it."""

    def tick(self) -> None:
        """After each frame, and several times a second while waiting for one."""

    def reloaded(self) -> None:
        """After the site file has been read again."""

    def close(self) -> None:
        """Once, at the end."""


def pump(frames: Iterable[Frame | None], camera: Camera, outputs: Sequence[Output]) -> None:
    """A None among the frames is a moment without one."""
    for frame in frames:
        if frame:
            result = camera.process(frame)
            for output in outputs:
                output.result(result)
        while camera.events:
            event = camera.events.pop(0)
            for output in outputs:
                output.event(event)
        for output in outputs:
            output.tick()
