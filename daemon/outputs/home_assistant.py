"""The one message by which Home Assistant discovers a camera."""

from __future__ import annotations

import hashlib
from importlib.metadata import version

from framedrift.daemon.config.site import Site
from framedrift.daemon.results import to_json

BIRTH_TOPIC = "homeassistant/status"
_MEASURED = {"platform": "sensor", "unit_of_measurement": "px", "state_class": "measurement"}
_PROBLEM = {"platform": "binary_sensor", "device_class": "problem"}
_COMPONENTS = {
    "status": ("Status", {"platform": "sensor"}, "value_json.status"),
    "reason": ("Reason", {"platform": "sensor"}, "value_json.reason"),
    "drift": ("Drift", _MEASURED, "value_json.drift.max_px if value_json.drift else None"),
    "error": ("Error bound", _MEASURED, "value_json.error_px"),
    "lost": ("Track lost", _PROBLEM, "'ON' if value_json.status == 'TRACK_LOST' else 'OFF'"),
    "dirty_lens": ("Dirty lens", _PROBLEM, "'ON' if 'dirty_lens' in value_json.flags else 'OFF'"),
}


def discovery(site: Site, root: str) -> tuple[str, str]:
    """The topic and the payload. The id is a hash, since Home Assistant allows fewer characters than names do."""
    device = f"framedrift_{hashlib.sha256(root.encode()).hexdigest()[:12]}"
    components = {
        key: {**kind, "name": name, "unique_id": f"{device}_{key}", "value_template": f"{{{{ {value} }}}}"}
        for key, (name, kind, value) in _COMPONENTS.items()
    }
    return f"homeassistant/device/{device}/config", to_json(
        {
            "device": {"identifiers": [device], "name": f"{site.site} {site.camera}"},
            "origin": {"name": "framedrift", "sw_version": version("framedrift")},
            "state_topic": f"{root}/state",
            "availability_topic": f"{root}/availability",
            "components": components,
        }
    )
