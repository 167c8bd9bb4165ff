"""Chooses which results go into the history, and marks those that the broker has missed."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

from framedrift.daemon.outputs.mqtt import MqttPublisher
from framedrift.daemon.outputs.output import Output
from framedrift.daemon.results import Event, Result
from framedrift.daemon.state.history import History

_COMMIT_INTERVAL_S = 1800
"""Routine results are written in batches, to spare the SD card."""
_CHANGE_SHARE = 0.1
"""A loss or return of the track is recorded sooner than the interval, but no sooner than this share of it."""

Done = Callable[[], None]


class Recorder(Output):
    def __init__(self, history: History, mqtt: MqttPublisher | None) -> None:
        self._history, self._mqtt = history, mqtt
        self._recorded_at_s = self._committed_at_s = self._measured_at_s = -math.inf
        self._reason: str | None = None
        self._unconfirmed: deque[tuple[int, str, bool, Done | None]] = deque()
        """Results that await proof of delivery, each with the number of states sent before it, or -1 if unsent."""
        self._unstored: list[Done] = []
        """What marks a picture as done, once the history that holds its result is on the disk."""

    def result(self, result: Result) -> None:
        frame, changed = result.frame, result.estimate.reason != self._reason
        wait_s = result.site.history.interval_s * (_CHANGE_SHARE if changed else 1)
        measured = result.fields["zone_stats"]
        if measured:  # on video, the result that is kept is one whose zones were measured
            self._measured_at_s, wait_s = frame.clock_s, wait_s * (result.site.zones.stats_interval_s < wait_s)
        elif not changed and frame.clock_s - self._measured_at_s < result.site.zones.stats_interval_s <= wait_s:
            return
        if frame.clock_s - self._recorded_at_s < wait_s and not frame.file and frame.problem != "stopped":
            return
        self._recorded_at_s, self._reason = frame.clock_s, result.estimate.reason
        if self._mqtt and frame.arrived:
            states_before = self._mqtt.states_sent if self._mqtt.live and not frame.late else -1
            self._unconfirmed.append((states_before, result.json, not changed, frame.done))
        else:
            self._settle()
            self._add(result.json, frame.done, owed=False, routine=not changed)

    def _add(self, payload: str, done: Done | None, *, owed: bool, routine: bool) -> None:
        self._history.add("result", payload, owed=owed, routine=routine, urgent=done is not None)
        self._unstored += [done] if done else []

    def _flush(self, *, force: bool) -> None:
        if self._history.flush(force=force):
            while self._unstored:
                self._unstored.pop(0)()

    def _settle(self, now: bool = False) -> None:
        """A result went out for sure once a later state is acknowledged. A link that dies first leaves it owed."""
        while self._unconfirmed and self._mqtt:
            states_before, payload, routine, done = self._unconfirmed[0]
            confirmed = 0 <= states_before < self._mqtt.states_acknowledged
            if not (confirmed or now or states_before < 0) and self._mqtt.live:
                return
            self._add(payload, done, owed=not confirmed, routine=routine)
            self._unconfirmed.popleft()

    def event(self, event: Event) -> None:
        self._settle()
        self._history.add("event", event.json, owed=self._mqtt is not None)

    def tick(self) -> None:
        self._settle()
        due = self._recorded_at_s - self._committed_at_s >= _COMMIT_INTERVAL_S
        self._flush(force=due)
        if due:
            self._committed_at_s = self._recorded_at_s

    def close(self) -> None:
        self._settle(now=True)
        self._flush(force=True)
