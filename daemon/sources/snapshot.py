"""A camera on HTTP: one picture for each request, or an MJPEG stream of them."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from types import SimpleNamespace
from typing import Any

import av
import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.decoding import open_input
from framedrift.daemon.sources.frame import Busy, Frame, Link, Refused, SourceError, Unreachable, Untrusted
from framedrift.daemon.sources.pictures import OutOfLimits, Unreadable, decode
from framedrift.daemon.system import tls
from framedrift.daemon.system.errors import cause

DEFAULT_INTERVAL_S = 10.0
_MAX_BYTES = 64_000_000


class _Trusting(HTTPAdapter):
    def __init__(self, options: Source) -> None:
        pin = tls.pinned(options.ca_file, options.address().place, options.timeout_s)
        self.verify = not pin
        self._trust: dict[str, Any] = (
            {"assert_fingerprint": pin} if pin else {"ssl_context": tls.context(options.ca_file, "source.ca_file")}
        )
        super().__init__()

    def init_poolmanager(self, connections: int, maxsize: int, block: bool = False, **settings: Any) -> None:
        super().init_poolmanager(connections, maxsize, block, **settings, **self._trust)


def _frame(encoded: bytes, clock_s: float) -> Frame:
    frame = Frame(None, clock_s, datetime.now(timezone.utc), "arrival")
    try:
        view, converting_s = decode(encoded)
    except OutOfLimits as error:
        raise SourceError(f"cannot use the camera's picture: {error}") from None
    except Unreadable:
        if (text := encoded[:2000].decode("utf-8-sig", "replace").strip()).startswith(("<", "{", "[")) or (
            text and text.isascii() and encoded[0]
        ):
            words = " ".join(re.sub(r"<[^>]*>?|[^ -~]", " ", text).split())[:120]
            raise SourceError(f'the camera answered "{words}", which is not a picture; check source.url') from None
        return frame._replace(problem="damaged_frame")
    return frame._replace(view=view, converting_s=converting_s)


class Snapshots:
    keeps_every_frame = False

    def __init__(self, options: Source) -> None:
        self._options, self._interval_s = options, options.interval_s or DEFAULT_INTERVAL_S
        self.patience_s = max(3 * self._interval_s, options.timeout_s)

    def frames(self, link: Link) -> Iterator[Frame]:
        try:
            with requests.Session() as session:
                session.trust_env = False  # a proxy would be shown the address, and any password in it
                if self._options.address().url.startswith("https"):
                    session.mount("https://", trusting := _Trusting(self._options))
                    session.verify = trusting.verify
                while not link.stop.is_set():
                    asked_s = time.monotonic()
                    with self._ask(session) as reply:
                        if reply.headers.get("Content-Type", "").lower().startswith("multipart/"):
                            yield from self._streamed(reply, link)
                            raise SourceError("the camera closed the stream")
                        encoded = reply.raw.read(_MAX_BYTES + 1, decode_content=True)
                    if len(encoded) > _MAX_BYTES:
                        raise SourceError(f"the camera's picture is past the limit of {_MAX_BYTES // 10**6} MB")
                    link.heard()
                    yield _frame(encoded, asked_s).with_file(encoded)
                    link.stop.wait(asked_s + self._interval_s - time.monotonic())
        except av.FFmpegError as error:
            raise SourceError(f"cannot read the camera's MJPEG stream: {cause(error)}") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            if found := re.search(r"certificate verify failed: ([\w ,.-]+)", str(error)):
                raise Untrusted(found[1].strip()) from None
            raise Unreachable(f"no answer from the camera ({type(error).__name__})") from None

    def _streamed(self, reply: requests.Response, link: Link) -> Iterator[Frame]:
        self.patience_s, due_s = max(3 * (self._options.interval_s or 0), self._options.timeout_s), 0.0
        arriving = SimpleNamespace(read=reply.raw.read1)  # a plain read would wait for the next picture
        with open_input(arriving, format="mpjpeg", options={"probesize": "32"}) as parts:
            for packet in parts.demux():
                link.heard()
                if packet.size and link.heard_at_s >= due_s:
                    due_s = link.heard_at_s + (self._options.interval_s or 0)
                    yield _frame(bytes(packet), link.heard_at_s)

    def _ask(self, session: requests.Session) -> requests.Response:
        address = self._options.address()
        reply = session.get(address.url, timeout=2.5 * self._options.timeout_s, stream=True)
        if reply.ok:
            return reply
        reply.close()
        if reply.status_code == 401 and address.username and not session.auth:
            digest = "digest" in reply.headers.get("WWW-Authenticate", "").lower()
            login = address.username, address.password or ""
            session.auth = HTTPDigestAuth(*login) if digest else HTTPBasicAuth(*(part.encode() for part in login))
            return self._ask(session)
        if reply.status_code in (401, 403):
            raise Refused
        if reply.status_code in (429, 503):
            raise Busy
        raise SourceError(f"the camera answered {reply.status_code}; check the path in source.url")
