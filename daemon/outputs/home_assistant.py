"""What Home Assistant is told. Its recorder stores every change, so it gets a summary that seldom changes."""

from __future__ import annotations

import hashlib
import math
from collections import deque
from importlib.metadata import version

from framedrift.daemon.config.site import Site
from framedrift.daemon.events import Debounce
from framedrift.daemon.outputs.output import CameraState
from framedrift.daemon.results import to_json
from framedrift.daemon.verdict import CODES

BIRTH_TOPIC = "homeassistant/status"
_MEASURED = {"platform": "sensor", "unit_of_measurement": "px", "state_class": "measurement"}
_PROBLEM = {"platform": "binary_sensor", "device_class": "problem"}
_COMPONENTS = {
    "verdict": ("Verdict", {"platform": "sensor"}),
    "attention": ("Needs attention", _PROBLEM),
    "status": ("Status", {"platform": "sensor"}),
    "reason": ("Reason", {"platform": "sensor"}),
    "drift": ("Drift", _MEASURED),
    "error": ("Error bound", _MEASURED),
    "lost": ("Track lost", _PROBLEM),
    "dirty_lens": ("Dirty lens", _PROBLEM),
}
_KNOCK = (
    "{{ {'event_type': 'knock', 'jump_px': value_json.detail.jump_px, 'id': value_json.id, 'time': value_json.time}"
    " | to_json if value_json.event == 'KNOCK' }}"
)
_ROUTINE_S, _FIRST_ROUTINE_S, _NEWS_S = 300, 30, 10
"""Between summaries; before the second, since the reference has no drift; and between those that hold news."""
_NEWS_AN_HOUR = 6


def _switch(on: bool) -> str:
    return "ON" if on else "OFF"


class Summaries:
    """A change is news once it has lasted, and unless it is between two good verdicts."""

    def __init__(self) -> None:
        self._told: tuple[str, float] | None = None
        self._routine_at_s = -math.inf
        self._changed, self._news_at_s = Debounce(), deque([-math.inf], _NEWS_AN_HOUR)

    def _is_due(self, now_s: float, wait_s: float, *, changed: bool) -> bool:
        """News goes at once, within its allowance. The routine waits while a change has still to prove itself."""
        self._changed.flips(changed, now_s, wait_s if changed else 0)
        allowed = len(self._news_at_s) < _NEWS_AN_HOUR or now_s - self._news_at_s[0] > 3600
        if self._changed.on and allowed and now_s - self._news_at_s[-1] > _NEWS_S:
            self._news_at_s.append(now_s)
            return True
        return now_s >= self._routine_at_s and changed == self._changed.on

    def due(self, state: CameraState, now_s: float) -> str | None:
        """The summary to send now, if any."""
        if state.latest is None or state.latest.frame.problem == "stopped":  # `availability` tells of that
            return None
        verdict, estimate, site = state.verdict, state.latest.estimate, state.site
        gist = "good" if verdict.level == "good" else verdict.code
        drift_px = estimate.drift.max_px if estimate.drift else 0
        told_gist, told_px = self._told or (gist, drift_px)
        changed = gist != told_gist or abs(drift_px - told_px) > site.tracking.knock_px
        wait_s = site.events.lost_after_s if estimate.reason else site.events.settle_s
        if not self._is_due(now_s, wait_s, changed=changed):
            return None
        self._routine_at_s = now_s + (_ROUTINE_S if self._told else _FIRST_ROUTINE_S)
        self._told, self._changed = (gist, drift_px), Debounce()
        return to_json(
            {
                "verdict": CODES[verdict.code][1],
                "attention": _switch(verdict.level in ("warn", "bad")),
                "status": estimate.status,
                "reason": estimate.reason or "ok",
                "drift": estimate.drift and round(drift_px, 1),
                "error": estimate.warp_error_px and math.ceil(10 * estimate.warp_error_px) / 10,
                "lost": _switch(estimate.reason is not None and verdict.level != "idle"),
                "dirty_lens": _switch("dirty_lens" in estimate.flags),
            }
        )


def discovery(site: Site, root: str) -> tuple[str, str]:
    """The topic and the payload. The id is a hash, since Home Assistant allows fewer characters than names do."""
    device = f"framedrift_{hashlib.sha256(root.encode()).hexdigest()[:12]}"
    components = {
        key: {**kind, "name": name, "unique_id": f"{device}_{key}", "value_template": f"{{{{ value_json.{key} }}}}"}
        for key, (name, kind) in _COMPONENTS.items()
    }
    knock = {
        "platform": "event", "name": "Knock", "unique_id": f"{device}_knock", "event_types": ["knock"],
        "state_topic": f"{root}/event", "value_template": _KNOCK,
    }  # fmt: skip
    return f"homeassistant/device/{device}/config", to_json(
        {
            "device": {"identifiers": [device], "name": f"{site.site} {site.camera}"},
            "origin": {"name": "framedrift", "sw_version": version("framedrift")},
            "state_topic": f"{root}/summary",
            "availability_topic": f"{root}/availability",
            "components": {**components, "knock": knock},
        }
    )
