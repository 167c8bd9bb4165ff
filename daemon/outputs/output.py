"""What an output is, and what it may know of its camera."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from framedrift.daemon.config.site import Site
from framedrift.daemon.results import Event, Result
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.verdict import Standing, Verdict, judge
from framedrift.daemon.zones.shapes import Zone


class CameraState(NamedTuple):
    """At one moment. It is safe to read from any thread."""

    site: Site
    epoch: Epoch | None
    latest: Result | None
    latest_intact: Result | None
    """The last whose pixels are fit to show or keep; None once frames have stopped."""
    standing: Standing | None
    """None while the track is lost."""
    store_healthy: bool | None
    network_runs: int
    zones: list[Zone] | None
    """As they lie in the present reference; None while they are withheld."""
    zone_stats: dict[str, Any]
    """As last measured; none while the track is lost."""

    @property
    def verdict(self) -> Verdict:
        return judge(self.latest, self.standing, self.epoch)

    @property
    def unacknowledged_px(self) -> float | None:
        return self.standing and self.standing.moved_px


StateReader = Callable[[], CameraState]


class Output:
    """Somewhere that results go. Each overrides what it needs."""

    @property
    def shows_pictures(self) -> bool:
        """Whether someone is looking at the frames just now. It is read from the source's thread."""
        return False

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
