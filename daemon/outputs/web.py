"""The camera's read-only page, and the pictures behind it."""

from __future__ import annotations

import base64
import binascii
import hmac
import re
from collections import deque
from email.message import Message
from importlib.resources import files
from threading import Lock
from typing import Any

from framedrift.daemon.config import site
from framedrift.daemon.config.address import is_loopback
from framedrift.daemon.outputs.live_stream import LiveStream
from framedrift.daemon.outputs.output import Output, StateReader
from framedrift.daemon.outputs.rectify import Rectifier
from framedrift.daemon.outputs.serving import Reply, Server
from framedrift.daemon.results import REASONS, Result, to_json
from framedrift.daemon.sources.pictures import as_jpeg, decode
from framedrift.daemon.zones.measuring import FIELDS as ZONE_FIELDS
from framedrift.estimators.image.pyramid import Pyramid, fitted

_STATIC = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_SAFETY = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_PREVIEW_PX = 1280
_TRAIL_POINTS = 360
_LONGEST_TRAIL_STEP_S = 240


class CameraPage(Output):
    def __init__(self, options: site.Web, camera: StateReader) -> None:
        self._options, self._camera, self._password = options, camera, options.secret()
        self._trail: deque[tuple[float, float | None]] = deque(maxlen=_TRAIL_POINTS)
        self._trail_step_s = 0.5
        self._drawing = Lock()  # one picture at a time bounds the memory and the load
        self._stream = LiveStream()
        self._server = Server(options.listen, "web.listen", self._respond)

    def reloaded(self) -> None:
        self._password = self._options.secret()

    def result(self, result: Result) -> None:
        """Keeps the recent drift: finely at first, and more coarsely until it spans a day."""
        self._stream.result(result)
        clock_s, drift = result.frame.clock_s, result.estimate.drift
        if not result.frame.late and (not self._trail or clock_s - self._trail[-1][0] >= self._trail_step_s):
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
        if not re.fullmatch(r"/(rectified|frame|preview|reference|anchors/\d{1,9})\.jpg", path):
            return Reply(b"No such page.\n", status=404)
        with self._drawing:
            return self._picture(path[1:-4])

    def _picture(self, name: str) -> Reply:
        settings, epoch, latest, *_ = self._camera()
        view: Pyramid | None = latest.frame.view if latest else None
        picture = None
        if name == "rectified" and latest:
            picture = Rectifier(settings.rectified).picture(latest)
        elif name in ("frame", "preview") and view:
            picture = view.colour(view.size if name == "frame" else fitted(view.size, _PREVIEW_PX))
        elif name == "reference" and epoch:
            picture = decode(epoch.picture).view.colour(epoch.size)
        elif epoch and (anchor := next((each for each in epoch.map.anchors if name == f"anchors/{each.id}"), None)):
            picture = anchor.view.colour(fitted(anchor.view.size, 320))
        if picture is None:
            return Reply(f"{latest.summary if latest else 'No frame yet'}\n".encode(), status=503)
        described = (
            {"X-Framedrift-Result": to_json(latest.fields | dict.fromkeys(ZONE_FIELDS))}
            if latest and name in ("rectified", "frame", "preview")
            else {}
        )
        return Reply(as_jpeg(picture, 75 if name == "preview" else 92), "image/jpeg", headers=described)

    def _status(self) -> dict[str, Any]:
        (settings, epoch, latest, *_), trail = self._camera(), list(self._trail)
        return {
            "name": f"{settings.site} / {settings.camera}",
            "result": latest and latest.fields,
            "why": REASONS.get(latest.estimate.reason or "") if latest else "Waiting for the first frame.",
            "landmarks": latest.estimate.landmarks().round(1).tolist() if latest else [],
            "trail": [(round(clock_s - trail[-1][0], 1), drift_px) for clock_s, drift_px in trail],
            "drift_limit_px": settings.tracking.drift_limit_px,
            "anchors": epoch.listing() if epoch else [],
        }

    def close(self) -> None:
        self._stream.close()
        self._server.close()
