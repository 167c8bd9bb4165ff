"""`framedrift check`: tries each thing that a site file points at."""

from __future__ import annotations

import math
import os
import shlex
import ssl
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from framedrift.daemon.camera import Camera, check_owner
from framedrift.daemon.cli.check_broker import round_trip
from framedrift.daemon.config import site as sections
from framedrift.daemon.config.loading import load, trusted_file
from framedrift.daemon.config.site import Site
from framedrift.daemon.outputs.mqtt import STATE_INTERVAL_S, topic_root
from framedrift.daemon.outputs.serving import Reply, Server
from framedrift.daemon.sources.feed import Feed
from framedrift.daemon.sources.frame import Untrusted
from framedrift.daemon.sources.opening import open_live, present_frame
from framedrift.daemon.sources.snapshot import DEFAULT_INTERVAL_S
from framedrift.daemon.state.lock import InUse, locked
from framedrift.daemon.state.store import Store
from framedrift.daemon.system import tls
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log, redact
from framedrift.daemon.zones.shapes import masks_in_words, read_zones
from framedrift.models.runtime import OnnxModel

_MONTH_S = 30 * 86400
_RESULT_BYTES, _PACKET_BYTES = 1400, 140
_SAMPLE_S = 2.5
_USUAL_INTERVALS_S = {"folder": 600, "snapshot": DEFAULT_INTERVAL_S}


def check(site: Site, site_file: Path, trust: str | None = None) -> None:
    log.setLevel("CRITICAL")  # each finding is printed once, below
    trials: dict[str, Callable[[Site], str]] = {
        **({"zones": _zones} if site.zones != sections.Zones() else {}),
        "camera": partial(_trusted_camera, site_file, trust),
        "broker": _broker,
        "state folder": _state,
        "model": _model,
    }
    failed = []
    for name, trial in trials.items():
        try:
            click.echo(f"ok    {name}: {trial(site)}")
        except UserError as error:
            failed.append(name)
            click.echo(f"FAIL  {name}: {redact(str(error))}")
    if failed:
        raise UserError(f"fix the {', the '.join(failed)}")


def _zones(site: Site) -> str:
    zones = read_zones(site.zones)
    return "; ".join([f"{len(zones)} in all", *masks_in_words(zones)])


def _trusted_camera(site_file: Path, trust: str | None, site: Site) -> str:
    try:
        return _camera(site)
    except UserError as error:
        if not isinstance(error.__cause__, Untrusted):
            raise
        why = str(error).partition(";")[0]
    shown = ssl.get_server_certificate(site.source.address().place, timeout=site.source.timeout_s)
    if site.source.ca_file not in (None, trusted_file(site_file)):
        raise UserError(f"{why}. Its SHA-256 is {tls.fingerprint(shown)}; check source.ca_file")
    if (trust or "").replace(":", "").lower() != tls.fingerprint(shown):
        command = f"framedrift check {shlex.quote(str(site_file))} --trust {tls.fingerprint(shown)}"
        raise UserError(f"{why}. If the camera's own pages show this SHA-256, run:\n      {command}")
    trusted_file(site_file).write_text(shown)
    return f"{_camera(load(site_file))}; its certificate is kept in {trusted_file(site_file)}"


def _camera(site: Site) -> str:
    if site.source.kind == "folder" and not any(os.scandir(site.source.url)):
        return f"{site.source.url} is empty so far{_traffic(site, _frames_per_second(site))}"
    frame = present_frame(site.source)
    assert frame.view
    reason = Camera(site, None, None).estimate(frame).reason
    sight = "good for tracking" if reason is None else f"but just now the result is {reason}"
    return f"{frame.view.size[0]}x{frame.view.size[1]}, {sight}{_traffic(site, _frames_per_second(site))}"


def _frames_per_second(site: Site) -> float:
    """As measured; for a source too slow for that, as it is asked."""
    source, stamps = site.source, []
    if source.kind != "folder":
        feed, until_s = Feed(open_live(source, None)), time.monotonic() + _SAMPLE_S
        while time.monotonic() < until_s:
            if frame := feed.take(0.1):
                stamps.append((frame.pts, frame.clock_s))
        feed.close()
    times_s = [pts for pts, _ in stamps if pts is not None] or [arrived_s for _, arrived_s in stamps]
    if len(times_s) > 1 and times_s[-1] > times_s[0]:
        return min((len(times_s) - 1) / (times_s[-1] - times_s[0]), source.max_fps or math.inf)
    return 1 / (source.interval_s or _USUAL_INTERVALS_S.get(source.kind, _SAMPLE_S))


def bytes_a_month(site: Site, options: sections.Mqtt, frames_per_second: float) -> float:
    """For a camera that stands still, with topics, acknowledgements and TCP headers."""
    each = _RESULT_BYTES + _PACKET_BYTES + sum(60 + 18 * len(zone.vertices) for zone in read_zones(site.zones))
    if options.results == "all":
        return _MONTH_S * each * (frames_per_second + 1 / STATE_INTERVAL_S)
    return (
        _MONTH_S * (each + _PACKET_BYTES) * (min(frames_per_second, 1 / options.heartbeat_s) + 1 / options.heartbeat_s)
    )


def _traffic(site: Site, frames_per_second: float) -> str:
    if site.mqtt is None:
        return ""
    now, least = (
        bytes_a_month(site, site.mqtt.model_copy(update={"results": mode}), frames_per_second) / 1e6
        for mode in (site.mqtt.results, "changes")
    )
    advice = f" ({least:,.0f} MB with `mqtt.results: changes`)" if site.mqtt.results == "all" else ""
    return f"; {frames_per_second:.3g} frames a second make about {now:,.0f} MB a month of MQTT{advice}"


def _broker(site: Site) -> str:
    if site.mqtt is None:
        return "turned off"
    return round_trip(site.mqtt, topic_root(site.mqtt, site))


def _state(site: Site) -> str:
    """It makes no folder: one made by root would shut the service out."""
    folder = site.state_folder
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"cannot write to {nearest}; run this with sudo, or set state_dir")
    epoch = Store(folder).load()
    check_owner(epoch, site, str(folder))
    holds = f"{folder}, " + (f"reference {epoch.reference_id}" if epoch else "no reference yet")
    try:
        if nearest == folder:
            with locked(folder):
                pass
    except InUse:
        return f"{holds}; its daemon is running"
    for key, section in (("metrics.listen", site.metrics), ("web.listen", site.web)):
        if section:
            Server(section.listen, key, lambda *_: Reply(b"")).close()
    return f"{holds}; its ports are free"


def _model(site: Site) -> str:
    network = OnnxModel(site.model, wary=True)
    if site.ensemble.enabled and not network.load():
        raise UserError(str(network.failure))
    return network.provider or "turned off"
