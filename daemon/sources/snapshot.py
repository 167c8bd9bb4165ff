"""A camera that gives one picture for each HTTP request."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import datetime, timezone

import requests
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.frame import Frame, Link, Refused, SourceError
from framedrift.daemon.sources.pictures import OutOfLimits, Unreadable, decode
from framedrift.estimators.image.pyramid import Pyramid

_DEFAULT_INTERVAL_S = 10.0
_MAX_BYTES = 64_000_000


class Snapshots:
    keeps_every_frame = False

    def __init__(self, options: Source) -> None:
        self._options, self._interval_s = options, options.interval_s or _DEFAULT_INTERVAL_S
        self.patience_s = max(3 * self._interval_s, options.timeout_s)

    def frames(self, link: Link) -> Iterator[Frame]:
        view: Pyramid | None
        with requests.Session() as session:
            session.trust_env = False  # a proxy would be shown the address, and any password in it
            while not link.stop.is_set():
                asked_s = time.monotonic()
                encoded = self._fetch(session)
                link.heard()
                try:
                    (view, converting_s), problem = decode(encoded), None
                except OutOfLimits as error:
                    raise SourceError(f"cannot use the camera's picture: {error}") from None
                except Unreadable:
                    view, converting_s, problem = None, 0.0, "damaged_frame"
                yield Frame(
                    view,
                    asked_s,
                    datetime.now(timezone.utc),
                    "arrival",
                    problem=problem,
                    encoded=encoded,
                    converting_s=converting_s,
                )
                link.stop.wait(asked_s + self._interval_s - time.monotonic())

    def _fetch(self, session: requests.Session) -> bytes:
        address, timeout_s = self._options.address(), 2.5 * self._options.timeout_s
        try:
            with session.get(address.url, timeout=timeout_s, stream=True) as reply:
                if reply.status_code == 401 and address.username and not session.auth:
                    digest = "digest" in reply.headers.get("WWW-Authenticate", "").lower()
                    login = address.username, address.password or ""
                    session.auth = (
                        HTTPDigestAuth(*login) if digest else HTTPBasicAuth(*(part.encode() for part in login))
                    )
                    return self._fetch(session)
                if reply.status_code in (401, 403):
                    raise Refused
                if not reply.ok:
                    raise SourceError(f"the camera answered {reply.status_code}; check the path in source.url")
                if reply.headers.get("Content-Type", "").startswith(("text/html", "multipart/")):
                    raise SourceError(
                        "source.url gives a web page or an MJPEG stream; use the camera's snapshot address"
                    )
                body = bytearray()
                for chunk in reply.iter_content(1 << 16):
                    body += chunk
                    if len(body) > _MAX_BYTES:
                        raise SourceError(f"the camera's picture is past the limit of {_MAX_BYTES // 10**6} MB")
                return bytes(body)
        except requests.RequestException as error:
            raise SourceError(f"no answer from the camera ({type(error).__name__})") from None
