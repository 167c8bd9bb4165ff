"""Prometheus metrics. A frame only counts; the gauges are read from the latest result at each scrape."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from email.message import Message
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from framedrift.daemon import events
from framedrift.daemon.config import site
from framedrift.daemon.outputs.broker import CAUSES
from framedrift.daemon.outputs.output import CameraState, Output, StateReader
from framedrift.daemon.outputs.serving import Reply, Server
from framedrift.daemon.results import REASONS, Event, Result
from framedrift.daemon.verdict import CODES
from framedrift.estimators.tracking.estimate import ANCHOR_REASONS, FLAGS, STATUSES, Estimate

MAX_ZONES = 50
"""Each has six series."""
_BUCKETS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
Value = float | None
Labelled = tuple[str, Mapping[str, Value]]


class Health(NamedTuple):
    """Of the daemon around the camera."""

    keyframes_only: bool
    frames_dropped: Mapping[str, int]
    mqtt_connected: bool | None
    mqtt_dropped: int | None
    reload_succeeded: bool
    provider: str | None
    mqtt_problem: str | None


class MetricsServer(Output, Collector):
    def __init__(self, options: site.Metrics, camera: StateReader, health: Callable[[], Health]) -> None:
        self._camera, self._health, self._version = camera, health, version("framedrift")
        self._labels = {"site": camera().site.site, "camera": camera().site.camera}
        self._frames, self._events, self._changes = (
            Counter(dict.fromkeys(each, 0)) for each in (STATUSES, events.NAMES, ANCHOR_REASONS)
        )
        self._signals: dict[str, tuple[float, float]] = {}
        self._frame_at: Value = None
        self._seconds = Histogram(
            "framedrift_frame_seconds", "Time from a decoded picture to its result.", buckets=_BUCKETS_S, registry=None
        )
        self._process = ProcessCollector(registry=None)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._server = Server(options.listen, "metrics.listen", self._respond)

    def _respond(self, path: str, _headers: Message) -> Reply:
        if path != "/metrics":
            return Reply(b"See /metrics\n", status=404)
        return Reply(generate_latest(self._registry), "text/plain; version=0.0.4; charset=utf-8")

    def result(self, result: Result) -> None:
        if result.frame.arrived:
            self._frames[result.fields["status"]] += 1
            self._seconds.observe(result.fields["elapsed_ms"] / 1000)
            self._frame_at = time.time()
            for change in result.estimate.changes:
                self._changes[change.reason] += 1
            clock_s = result.frame.clock_s
            self._signals = self._signals | {
                name: (value, clock_s) for name, value in result.estimate.signals.items() if value is not None
            }

    def event(self, event: Event) -> None:
        self._events[event.name] += 1
        self._changes["tie"] += event.detail.get("reason") == "tie"

    def _gauges(self) -> Iterator[tuple[str, str, Value | Labelled]]:
        health, camera = self._health(), self._camera()
        latest, settings, verdict = camera.latest, camera.site, camera.verdict.code
        estimate = latest.estimate if latest else Estimate(None, "no_frames")
        # Some signals are computed only at audits; each stands until the next is overdue.
        since_s = (
            latest.frame.clock_s - 2 * settings.tracking.audit_interval_s if latest and not estimate.reason else None
        )
        signals = {
            name: value for name, (value, at_s) in self._signals.items() if since_s is not None and at_s >= since_s
        }
        yield "reprojection_error_pixels", "Weighted RMS residual of the fit.", estimate.reprojection_px
        yield (
            "flow_residual_pixels",
            "Mean motion left on static landmarks after correction.",
            estimate.flow_residual_px,
        )
        yield (
            "drift_pixels",
            "Largest corner movement from the reference.",
            estimate.drift.max_px if estimate.drift else None,
        )
        yield (
            "unacknowledged_drift_pixels",
            "Largest corner movement since the last acknowledgement.",
            camera.unacknowledged_px,
        )
        yield "drift_limit_pixels", "The site file's tracking.drift_limit_px.", settings.tracking.drift_limit_px
        yield "error_bound_pixels", "The corner error is below this 19 times in 20.", estimate.error_px
        yield (
            "warp_error_bound_pixels",
            "The same with the lens in it, as zones and rectified pictures have it.",
            estimate.warp_error_px,
        )
        yield from self._zone_gauges(camera)
        yield "tolerance_pixels", "The site file's tracking.tolerance_px.", settings.tracking.tolerance_px
        yield "confidence_ratio", "The chance that the corner error is within tolerance.", estimate.confidence
        yield "track_lost", "1 while there is no answer.", estimate.reason is not None
        yield "status", "1 for the present status.", ("status", {name: name == estimate.status for name in STATUSES})
        yield (
            "lost_reason",
            "1 for why the track is lost.",
            ("reason", {name: name == estimate.reason for name in REASONS}),
        )
        yield "verdict", "1 for what needs attention first.", ("verdict", {name: name == verdict for name in CODES})
        yield "flag", "1 for each raised flag.", ("flag", {name: name in estimate.flags for name in FLAGS})
        yield "signal_ratio", "The latest value of each signal.", ("signal", signals)
        yield "signal_threshold_ratio", "What each signal must exceed.", ("signal", settings.thresholds.model_dump())
        yield "last_frame_timestamp_seconds", "When the last frame arrived.", self._frame_at
        yield "source_up", "1 while frames are arriving.", latest is not None and latest.frame.arrived
        yield "keyframes_only", "1 while only keyframes are decoded.", health.keyframes_only
        yield "mqtt_connected", "1 while the broker answers.", health.mqtt_connected
        yield (
            "mqtt_problem",
            "1 for what is wrong there.",
            ("cause", {name: name == health.mqtt_problem for name in CAUSES}),
        )
        yield "config_reload_success", "0 if the last reload was rejected.", health.reload_succeeded
        yield (
            "store_healthy",
            "1 while both copies of the anchors can be written.",
            camera.store_healthy,
        )
        yield "anchors", "Anchors in the present epoch.", len(camera.epoch.map.anchors) if camera.epoch else 0
        yield "epoch", "The number of the present reference.", camera.epoch.number if camera.epoch else None
        yield "model_info", "The network's provider.", ("provider", {health.provider or "none": 1})
        yield "build_info", "The version of framedrift.", ("version", {self._version: 1})

    def _zone_gauges(self, camera: CameraState) -> Iterator[tuple[str, str, Value | Labelled]]:
        """While the track is lost, no zone has any."""
        fields = camera.latest.fields if camera.latest else {}
        names = list(fields.get("zones") or ())[:MAX_ZONES]
        yield (
            "zones_left_out",
            f"Zones beyond the first {MAX_ZONES}, which have no series.",
            len(fields.get("zones") or ()) - len(names),
        )
        for metric, field, meaning in (
            ("zone_error_bound_pixels", "zone_error_px", "A zone's vertices are within this 19 times in 20."),
            ("zone_in_view_ratio", "zone_in_view", "The share of a zone that shows the scene."),
        ):
            yield metric, meaning, ("zone", {name: fields[field][name] for name in names})
        for metric, field, meaning in (
            ("zone_gcc_ratio", "gcc", "A zone's green chromatic coordinate, as last measured."),
            *(
                (f"zone_{colour}_level", colour[0], f"A zone's mean {colour}, from 0 to 255.")
                for colour in ("red", "green", "blue")
            ),
        ):
            yield metric, meaning, ("zone", {name: (camera.zone_stats.get(name) or {}).get(field) for name in names})

    def _counters(self) -> Iterator[tuple[str, str, Value | Labelled]]:
        health = self._health()
        yield "frames", "Frames measured.", ("status", self._frames)
        yield "frames_dropped", "Frames decoded but not measured.", ("reason", health.frames_dropped)
        yield "fallback_runs", "Times that the network was asked.", self._camera().network_runs
        yield "anchor_changes", "Anchors added, switched to or tied in.", ("reason", self._changes)
        yield "events", "Events raised.", ("event", self._events)
        yield (
            "mqtt_dropped",
            "Results not sent live, for want of a broker.",
            health.mqtt_dropped,
        )

    def collect(self) -> Iterator[Metric]:
        families = [*self._seconds.collect(), *self._process.collect()]
        for kind, rows in ((GaugeMetricFamily, self._gauges()), (CounterMetricFamily, self._counters())):
            for name, meaning, value in rows:
                label, values = value if isinstance(value, tuple) else (None, {"": value})
                family = kind(f"framedrift_{name}", meaning, labels=[label] if label else [])
                for text, number in list(values.items()):
                    if number is not None:
                        family.add_metric([text], number)
                families.append(family)
        for each in families:
            each.samples = [
                sample._replace(labels=self._labels | sample.labels)
                for sample in each.samples
                if not sample.name.endswith("_created")
            ]
            yield each

    def close(self) -> None:
        self._server.close()
