"""The camera's read-only page, and the pictures behind it."""

from __future__ import annotations

import base64
import binascii
import hmac
import math
import re
import time
from collections import deque
from email.message import Message
from importlib.resources import files
from threading import Lock
from typing import Any

import numpy as np

from framedrift.daemon.config import site
from framedrift.daemon.config.address import is_loopback
from framedrift.daemon.outputs.live_stream import LiveStream
from framedrift.daemon.outputs.output import Output, StateReader
from framedrift.daemon.outputs.rectify import Rectifier
from framedrift.daemon.outputs.serving import Reply, Server
from framedrift.daemon.results import Result, to_json
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.sources.pictures import decode
from framedrift.daemon.verdict import way_back
from framedrift.daemon.zones.measuring import FIELDS as ZONE_FIELDS
from framedrift.estimators.geometry.lens import Lens
from framedrift.estimators.image.pyramid import Pyramid, fitted

_STATIC = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/drawing.js": ("drawing.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_SAFETY = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_PREVIEW_PX = {"preview": 1280, "small": 400}
_LOOKING_S = 15
_TRAIL_POINTS = 360
_LONGEST_TRAIL_STEP_S = 240


def _lens_in_words(latest: Result | None) -> str:
    if latest is None or (warp := latest.estimate.warp) is None or latest.estimate.drift is None:
        return "Shown while a picture is being followed."
    if latest.estimate.drift.pan_deg is None:
        return "It is learnt as the camera moves; not enough is known yet."
    lens, edge = Lens(*warp.k), np.array([[warp.reference.size[0] / 2 / warp.reference.scale[0], 0]])
    across, _, depth = lens.rays(edge)[:, 0]
    squeezed = 1 - float(edge[0, 0] * depth / across)
    return (
        "It bends little or not at all."
        if abs(squeezed) < 0.02
        else f"It bends the edges by {abs(squeezed):.0%}, which is allowed for."
    )


class CameraPage(Output):
    def __init__(self, options: site.Web, camera: StateReader) -> None:
        self._options, self._camera, self._password = options, camera, options.secret()
        self._trail: deque[tuple[float, float | None]] = deque(maxlen=_TRAIL_POINTS)
        self._trail_step_s, self._heard_at_s = 0.5, time.monotonic()
        self._asked_at_s = -math.inf
        self._drawing = Lock()  # one picture at a time bounds the memory and the load
        self._stream = LiveStream()
        self._server = Server(options.listen, "web.listen", self._respond)

    def reloaded(self) -> None:
        self._password = self._options.secret()

    @property
    def shows_pictures(self) -> bool:
        return self._stream.shows_pictures or time.monotonic() - self._asked_at_s < _LOOKING_S

    def result(self, result: Result) -> None:
        """Keeps the recent drift: finely at first, and more coarsely until it spans a day."""
        self._stream.result(result)
        if not result.frame.late:
            self._heard_at_s = time.monotonic()
        clock_s, drift = result.when_s if result.frame.file else result.frame.clock_s, result.estimate.drift
        if not result.frame.late and (not self._trail or abs(clock_s - self._trail[-1][0]) >= self._trail_step_s):
            if len(self._trail) == _TRAIL_POINTS and self._trail_step_s < _LONGEST_TRAIL_STEP_S:
                self._trail, self._trail_step_s = deque(list(self._trail)[::2], _TRAIL_POINTS), 2 * self._trail_step_s
            self._trail.append((clock_s, round(drift.max_px, 2) if drift else None))

    def _refusal(self, headers: Message) -> Reply | None:
        if self._password is None:
            # Another site can point its own name at 127.0.0.1, and so read this page through a browser on the box.
            host = re.sub(r":\d+$", "", headers.get("Host", "localhost")).strip("[]")
            return (
                None if is_loopback(host) else Reply(b"Set web.password to reach this page by that name.\n", status=403)
            )
        try:
            offered = base64.b64decode(headers.get("Authorization", "").partition(" ")[2]).partition(b":")[2]
        except (binascii.Error, ValueError):
            offered = b""
        if hmac.compare_digest(offered, self._password.encode()):
            return None
        return Reply(
            b"Any user name, and the password under `web`.\n",
            status=401,
            headers={"WWW-Authenticate": 'Basic realm="framedrift", charset="UTF-8"'},
        )

    def _respond(self, path: str, headers: Message) -> Reply:
        reply = self._refusal(headers) or self._route(path)
        return Reply(reply.body, reply.content_type, reply.status, reply.headers | _SAFETY)

    def _route(self, path: str) -> Reply:
        if path in _STATIC:
            name, kind = _STATIC[path]
            return Reply((files("framedrift.daemon.outputs") / "static" / name).read_bytes(), f"{kind}; charset=utf-8")
        if path == "/rectified.mjpg":
            return self._stream.reply()
        if path == "/status.json":
            return Reply(to_json(self._status()).encode(), "application/json")
        if path == "/shapes.json":
            return Reply(to_json(self._shapes()).encode(), "application/json")
        if not re.fullmatch(r"/(rectified|frame|preview|small|reference|small-reference|anchors/\d{1,9})\.jpg", path):
            return Reply(b"No such page.\n", status=404)
        with self._drawing:
            return self._picture(path[1:-4])

    def _picture(self, name: str) -> Reply:
        settings, epoch, latest, kept, *_ = self._camera()
        self._asked_at_s = time.monotonic()
        if latest and kept and kept.is_shown_for(latest):
            latest = kept  # the last keyframe, until the decoder takes care over every frame
        view: Pyramid | None = latest.frame.view if latest else None
        picture = None
        if name == "rectified" and latest:
            picture = Rectifier(settings.rectified).picture(latest)
        elif name in ("frame", *_PREVIEW_PX) and view:
            picture = view.colour(view.size if name == "frame" else fitted(view.size, _PREVIEW_PX[name]))
        elif name.endswith("reference") and epoch:
            size = epoch.size if name == "reference" else fitted(epoch.size, _PREVIEW_PX["preview"])
            picture = decode(epoch.picture).view.colour(size)
        elif epoch and (anchor := next((each for each in epoch.map.anchors if name == f"anchors/{each.id}"), None)):
            picture = anchor.view.colour(fitted(anchor.view.size, 320))
        if picture is None:
            return Reply(f"{latest.summary if latest else 'No frame yet'}\n".encode(), status=503)
        described = (
            {"X-Framedrift-Result": to_json(latest.fields | dict.fromkeys(ZONE_FIELDS))}
            if latest and name in ("rectified", "frame", "preview")
            else {}
        )
        described["X-Framedrift-Age"] = to_json(latest and self._age_s(latest))
        described["X-Framedrift-Reference"] = epoch.reference_id if epoch else ""
        quality = 92 if name in ("rectified", "frame", "reference") else 70
        return Reply(as_jpeg(picture, quality), "image/jpeg", headers=described)

    def _age_s(self, latest: Result) -> float:
        """A file is as old as its picture, however lately it was read."""
        present = self._camera().latest or latest
        since_s = time.monotonic() - self._heard_at_s + max(0, present.frame.clock_s - latest.frame.clock_s)
        return round(max(since_s, time.time() - latest.when_s if latest.frame.file else 0), 1)

    def _status(self) -> dict[str, Any]:
        state, trail = self._camera(), list(self._trail)
        settings, epoch, latest, *_ = state
        return {
            "name": f"{settings.site} / {settings.camera}",
            "result": latest and latest.fields,
            "why": state.verdict.advice if latest is None or latest.estimate.reason else None,
            "verdict": state.verdict._asdict(),
            "age_s": latest and self._age_s(latest),
            "old_after_s": 3 * (settings.source.interval_s or (3600 if latest and latest.frame.file else 5)),
            "way_back": way_back(latest) if latest else [],
            "unacknowledged_px": state.unacknowledged_px,
            "zone_stats": state.zone_stats,
            "lens": _lens_in_words(latest),
            "reference": epoch and {"id": epoch.reference_id, "size": epoch.size},
            "landmarks": latest.estimate.landmarks().round(1).tolist() if latest else [],
            "trail": [(round(clock_s - trail[-1][0], 1), drift_px) for clock_s, drift_px in trail],
            "drift_limit_px": settings.tracking.drift_limit_px,
            "anchors": epoch.listing() if epoch else [],
        }

    def _shapes(self) -> dict[str, Any]:
        """The site file's `zones` and `masks`, for the present reference. Withheld zones are left out."""
        state = self._camera()
        options, placed = state.site.zones, {zone.name: zone.vertices.round(1).tolist() for zone in state.zones or ()}
        zones = options.model_dump(mode="json", exclude_defaults=True, exclude={"reference_id"})
        if state.zones is None:
            zones = {name: value for name, value in zones.items() if name == "stats_interval_s"}
        zones |= {"polygons": {name: placed[name] for name in options.polygons if name in placed}}
        zones |= {"points": {name: placed[name][0] for name in options.points if name in placed}}
        if state.epoch and not any(zone.carried_px for zone in state.zones or () if zone.origin):
            zones["reference_id"] = state.epoch.reference_id
        withheld = state.zones is None and bool(state.latest and state.latest.zone_names)
        return {"zones": zones, "masks": state.site.masks.model_dump(), "withheld": withheld}

    def close(self) -> None:
        self._stream.close()
        self._server.close()
