"""Chooses which results go into the history, and marks those that the broker has missed."""

from __future__ import annotations

import math

from daemon.camera import Camera
from daemon.loop import Output
from daemon.outputs.mqtt import Mqtt
from daemon.results import Event, Result
from daemon.state.history import History

_CHANGE_SHARE = 0.1
"""A loss or return of the track is recorded sooner than the interval, but no sooner than this share of it."""


class Recorder(Output):
    def __init__(self, history: History, camera: Camera, mqtt: Mqtt | None) -> None:
        self._history, self._camera, self._mqtt = history, camera, mqtt
        self._recorded_at_s = -math.inf
        self._reason: str | None = None
        self._unconfirmed: list[tuple[int, Result, bool]] = []

    def result(self, result: Result) -> None:
        interval_s, changed = self._camera.site.history.interval_s, result.estimate.reason != self._reason
        waited_s = result.frame.clock_s - self._recorded_at_s
        if (
            waited_s >= interval_s * (_CHANGE_SHARE if changed else 1)
            or result.frame.file
            or result.frame.problem == "stopped"
        ):
            self._recorded_at_s, self._reason = result.frame.clock_s, result.estimate.reason
            if self._mqtt and self._mqtt.live:
                self._unconfirmed.append((self._mqtt.states_sent, result, not changed))
            else:
                self._settle()
                self._history.add(
                    "result", result.json, owed=bool(self._mqtt and result.frame.arrived), routine=not changed
                )

    def _settle(self, closing: bool = False) -> None:
        """A result went out for sure once a later state is acknowledged. A link that dies first leaves it owed."""
        while self._unconfirmed and self._mqtt:
            states_before, result, routine = self._unconfirmed[0]
            confirmed = self._mqtt.states_acknowledged > states_before
            if not confirmed and self._mqtt.live and not closing:
                return
            self._history.add("result", result.json, owed=not confirmed and result.frame.arrived, routine=routine)
            self._unconfirmed.pop(0)

    def event(self, event: Event) -> None:
        self._settle()
        self._history.add("event", event.json, owed=self._mqtt is not None)

    def tick(self) -> None:
        self._settle()
        self._history.flush()

    def close(self) -> None:
        self._settle(closing=True)
        self._history.flush(force=True)
