"""A result and an event: the objects that users receive."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import pydantic_core

from framedrift.daemon.config.site import Site
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.system.clock import iso
from framedrift.estimators.arrays import Array, Rows
from framedrift.estimators.geometry.homography import Drift
from framedrift.estimators.geometry.warp import Sensor
from framedrift.estimators.tracking.estimate import SIGNALS, Estimate

REASONS = (
    "no_frames", "dark", "obscured", "damaged_frame", "frozen", "no_match", "conflict", "no_anchor", "view_changed",
    "reference_mismatch", "stopped",
)  # fmt: skip
_MATRIX_STEPS, _WARP_STEPS = ((1e8, 1e8, 1e4), (1e8, 1e8, 1e4), (1e12, 1e12, 1.0)), ((1e7,) * 3,) * 3
_DRIFT_STEPS = [1e6 if name == "scale" else 1e4 for name in Drift._fields]


to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def rounded(value: float | None, steps: float = 1e4) -> float | None:
    """To so many `steps` in a unit, and never a negative zero. Python's own rounding to digits goes through text."""
    return None if value is None else round(value * steps) / steps


def _rounded_rows(rows: Iterable[Sequence[float]], steps: Iterable[Sequence[float]]) -> Rows:
    """Spelt out, since a call for each number would be a twentieth of a steady frame."""
    return [
        [round(a * x) / x, round(b * y) / y, round(c * z) / z] for (a, b, c), (x, y, z) in zip(rows, steps, strict=True)
    ]


def matrix(homography: Array | None) -> Rows | None:
    """Rounded to well under a thousandth of a pixel."""
    return None if homography is None else _rounded_rows(homography.tolist(), _MATRIX_STEPS)


def warp_fields(estimate: Estimate) -> dict[str, Any] | None:
    """All that it takes to map a point. docs/consuming.md has the formula."""
    if (warp := estimate.warp) is None:
        return None
    rows = _rounded_rows(warp.matrix, _WARP_STEPS)
    return {"error_px": rounded(estimate.warp_error_px), "M": rows, **_lens_fields(warp.k, warp.frame, warp.reference)}


@lru_cache(1)
def _lens_fields(k: tuple[float, ...], *sensors: Sensor) -> dict[str, Any]:
    frame, reference = (
        {"centre": [round(each, 3) for each in sensor.centre], "scale": [round(each, 3) for each in sensor.scale]}
        for sensor in sensors
    )
    return {"k": [rounded(each, 1e7) for each in k], "frame": frame, "reference": reference}


@dataclass
class Result:
    frame: Frame
    estimate: Estimate
    fields: dict[str, Any]
    epoch: Epoch | None
    overlays: Callable[[], Array] | None
    """Gives a small mask that is nonzero on the frame's captions, and on whatever else is on the sensor."""
    site: Site
    zone_names: tuple[str, ...]
    made_at_s: float

    @cached_property
    def json(self) -> str:
        """By a quicker encoder than `to_json`, which refuses half a surrogate pair and writes NaN as null."""
        return pydantic_core.to_json(self.fields, ensure_ascii=True, inf_nan_mode="null").decode()

    def pinned(self) -> Result:
        """With its overlays worked out now, so that another thread can draw it after the camera has moved on."""
        if self.overlays is None or self.estimate.warp is None:
            return self
        mask = self.overlays()
        return replace(self, overlays=lambda: mask)

    def without_picture(self) -> Result:
        """For keeping. Each picture that is held while others are decoded costs the decoder one more, for good."""
        return replace(self, frame=self.frame._replace(view=None), overlays=None)

    def is_shown_for(self, later: Result) -> bool:
        """Whether this intact picture stands in for a later one that is not."""
        return not later.frame.intact and self.fields["reference_id"] == later.fields["reference_id"]

    @property
    def when_s(self) -> float:
        """Unix time: the picture's own, the end of its day if only that is known, or else when it was measured."""
        frame = self.frame
        taken = frame.time or (datetime.combine(frame.day, datetime.max.time()) if frame.day else None)
        return taken.timestamp() if taken else self.made_at_s

    @property
    def summary(self) -> str:
        """One line for a person."""
        estimate = self.estimate
        if estimate.drift is None:
            return f"{estimate.status} ({estimate.reason})"
        flags = "".join(f", {flag}" for flag in estimate.flags)
        figures = f"drift {estimate.drift.max_px:.1f} px, error under {estimate.warp_error_px:.2f} px"
        return f"{estimate.status}: {figures}{flags}"


class ResultMaker:
    """Numbers the results of one run, and spells them out."""

    def __init__(self) -> None:
        self._run_id, self._seq = secrets.token_hex(4), -1

    def count(self, frame: Frame) -> None:
        self._seq += frame.arrived

    def fields(
        self, site: Site, frame: Frame, estimate: Estimate, epoch: Epoch | None, zones: dict[str, Any], elapsed_s: float
    ) -> dict[str, Any]:
        drift, to_reference = estimate.drift, estimate.H
        return {
            "schema": 1,
            "site": site.site,
            "camera": site.camera,
            "run_id": self._run_id,
            "seq": max(0, self._seq),
            "time": frame.time and iso(frame.time),
            "time_source": frame.time_source,
            "pts": rounded(frame.pts),
            "file": frame.file,
            "size": estimate.size,
            "status": estimate.status,
            "grade": estimate.grade,
            "confidence": rounded(min(0.9999, estimate.confidence)),
            "reason": estimate.reason,
            "flags": estimate.flags,
            "reference_id": epoch and (epoch.expected_id or epoch.reference_id),
            "reference_size": epoch and epoch.size,
            "epoch": epoch.number if epoch else 1,
            "H": matrix(to_reference),
            "error_px": rounded(estimate.error_px),
            "drift": drift and dict(zip(drift._fields, map(rounded, drift, _DRIFT_STEPS), strict=True)),
            "valid_ratio": rounded(estimate.valid_ratio),
            "anchor": estimate.anchor_id and {"id": estimate.anchor_id, "H": matrix(estimate.frame_to_anchor_px)},
            "method": estimate.method,
            "reprojection_px": rounded(estimate.reprojection_px),
            "flow_residual_px": rounded(estimate.flow_residual_px),
            "signals": {name: rounded(estimate.signals.get(name)) for name in SIGNALS},
            "warp": warp_fields(estimate),
            **zones,
            "elapsed_ms": rounded(1000 * elapsed_s, 1e3),
            "date": frame.day and frame.day.isoformat(),
            "picture_id": frame.picture_id,
            "late": frame.late,
        }


@dataclass(frozen=True)
class Event:
    name: str
    detail: dict[str, Any]
    reference_id: str | None
    time: datetime | None = None

    @cached_property
    def json(self) -> str:
        fields = {
            "event": self.name,
            "id": secrets.token_hex(8),
            "time": iso(self.time),
            "reference_id": self.reference_id,
        }
        return to_json(fields | {"detail": self.detail})
