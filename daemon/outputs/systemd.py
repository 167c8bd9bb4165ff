"""What systemd is told: readiness, a status line, reloads, and that the work loop is alive."""

from __future__ import annotations

import math
import os
import time

from framedrift.daemon.outputs.output import Output, StateReader
from framedrift.daemon.results import Event
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log


class SystemdNotifier(Output):
    """Also writes the events to the log, which is all that a quiet journal needs."""

    def __init__(self, camera: StateReader) -> None:
        self._notify, self._camera = None, camera
        if "NOTIFY_SOCKET" in os.environ:
            try:
                from systemd.daemon import notify
            except ImportError:
                raise UserError("under systemd, framedrift needs its `systemd` extra; `make install` adds it") from None
            self._notify = notify
        self._interval_s = min(2.0, int(os.environ.get("WATCHDOG_USEC", 10**7)) / 4e6)
        self._fed_at_s = -math.inf

    def say(self, message: str) -> None:
        if self._notify:
            self._notify(message)

    def reloading(self) -> None:
        self.say(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def event(self, event: Event) -> None:
        if event.name != "ANCHOR_CHANGED":  # the camera has logged it
            detail = ", ".join(f"{name} {value}" for name, value in event.detail.items() if name != "H")
            log.info("%s %s", event.name, detail, extra={"FRAMEDRIFT_EVENT": event.name})

    def tick(self) -> None:
        if self._notify and time.monotonic() - self._fed_at_s >= self._interval_s:
            self._fed_at_s = time.monotonic()
            state = self._camera()
            said = [state.latest.summary if state.latest else "", state.verdict.headline, state.verdict.advice]
            self.say(f"WATCHDOG=1\nSTATUS={'. '.join(filter(None, said))}")
