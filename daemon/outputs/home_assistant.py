"""What Home Assistant is told. Its recorder stores every change, so it gets a summary that seldom changes."""

from __future__ import annotations

import hashlib
import math
from importlib.metadata import version

from framedrift.daemon.config.site import Site
from framedrift.daemon.outputs.output import CameraState
from framedrift.daemon.results import to_json
from framedrift.daemon.verdict import CODES

BIRTH_TOPIC = "homeassistant/status"
_MEASURED = {"platform": "sensor", "unit_of_measurement": "px", "state_class": "measurement"}
_PROBLEM = {"platform": "binary_sensor", "device_class": "problem"}
_COMPONENTS = {
    "verdict": ("Verdict", {"platform": "sensor"}),
    "status": ("Status", {"platform": "sensor"}),
    "reason": ("Reason", {"platform": "sensor"}),
    "drift": ("Drift", _MEASURED),
    "error": ("Error bound", _MEASURED),
    "lost": ("Track lost", _PROBLEM),
    "dirty_lens": ("Dirty lens", _PROBLEM),
}
_KNOCK = "{{ {'event_type': 'knock', 'jump_px': value_json.detail.jump_px} | to_json if value_json.event == 'KNOCK' }}"
_ROUTINE_S, _NEWS_S = 300, 10
"""Between summaries, and the same when the verdict has changed."""


class Summaries:
    def __init__(self) -> None:
        self._code, self._at_s = "", -math.inf

    def due(self, state: CameraState, now_s: float) -> str | None:
        if now_s - self._at_s < _NEWS_S or state.latest is None:
            return None
        verdict, estimate = state.verdict, state.latest.estimate
        if verdict.code == self._code and now_s - self._at_s < _ROUTINE_S:
            return None
        self._code, self._at_s = verdict.code, now_s
        return to_json(
            {
                "verdict": CODES[verdict.code][1],
                "status": estimate.status,
                "reason": estimate.reason or "ok",
                "drift": estimate.drift and round(estimate.drift.max_px, 1),
                "error": estimate.error_px and round(estimate.error_px, 1),
                "lost": "ON" if estimate.reason else "OFF",
                "dirty_lens": "ON" if "dirty_lens" in estimate.flags else "OFF",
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
