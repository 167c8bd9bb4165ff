"""What an output is, and what it may know of its camera."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from framedrift.daemon.config.site import Site
from framedrift.daemon.results import Event, Result
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.verdict import Verdict, judge
from framedrift.daemon.zones.shapes import Zone


class CameraState(NamedTuple):
    """At one moment. It is safe to read from any thread."""

    site: Site
    epoch: Epoch | None
    latest: Result | None
    unacknowledged_px: float | None
    store_healthy: bool | None
    network_runs: int
    knock: tuple[float, float] | None
    zones: list[Zone] | None
    """As they lie in the present reference; None while they are withheld."""
    zone_stats: dict[str, Any]
    """As last measured; none while the track is lost."""

    @property
    def verdict(self) -> Verdict:
        return judge(self.latest, self.unacknowledged_px, self.knock)


StateReader = Callable[[], CameraState]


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
