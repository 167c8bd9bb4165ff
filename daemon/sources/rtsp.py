"""Opening an RTSP stream, and naming the cause when a camera will not give it."""

from __future__ import annotations

import errno
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from urllib.parse import urlsplit

import av

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.decoding import AV_MAJOR, open_input
from framedrift.daemon.sources.frame import Busy, Refused, SourceError, Unreachable, Untrusted, WrongTransport
from framedrift.daemon.system import tls
from framedrift.daemon.system.errors import cause


def _connect(options: Source) -> socket.socket:
    address = options.address()
    if address.url.startswith("rtsps"):
        return tls.connect(address.place, options.ca_file, options.timeout_s)
    return socket.create_connection(address.place, options.timeout_s)


def _asks_for_sha256(options: Source) -> bool:
    """It asks without a password, which costs no try."""
    with suppress(OSError), _connect(options) as link:
        link.sendall(f"DESCRIBE {options.address().url} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
        return b"sha-256" in link.recv(4096).lower()
    return False


def _named(error: av.FFmpegError, options: Source) -> SourceError:
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        if AV_MAJOR < 19 and options.address().username and _asks_for_sha256(options):
            return Refused(
                "the camera asks for a SHA-256 digest, which needs av 19 and Python 3.12; or set the camera to MD5 only"
            )
        return Refused()
    if isinstance(error, av.error.HTTPNotFoundError | av.error.HTTPBadRequestError):
        return SourceError("the camera has no such stream; check the path in source.url")
    if isinstance(error, av.error.HTTPServerError | av.error.HTTPOtherClientError):
        return Busy()
    if error.errno == errno.EPROTONOSUPPORT:
        other = "udp" if options.transport == "tcp" else "tcp"
        return WrongTransport(f"the camera does not offer {options.transport.upper()}; set `source.transport: {other}`")
    if isinstance(error, av.error.ExitError):
        return Unreachable("the camera does not answer")
    kind = Unreachable if isinstance(error, OSError) else SourceError
    return kind(f"cannot read from the camera: {cause(error)}")


@contextmanager
def opened(options: Source) -> Iterator[av.container.InputContainer]:
    address, settings = options.address(), {"allowed_media_types": "video", "analyzeduration": "500000"}
    settings["rtsp_transport"] = options.transport
    with ExitStack() as stack:
        if address.url.startswith("rtsps"):
            try:
                port = stack.enter_context(tls.tunnel(tls.connect(address.place, options.ca_file, options.timeout_s)))
            except ssl.SSLCertVerificationError as error:
                raise Untrusted(getattr(error, "verify_message", None) or str(error)) from None
            except OSError as error:
                raise Unreachable(f"cannot reach the camera by TLS: {cause(error)}") from None
            inside = urlsplit(address.url)._replace(scheme="rtsp", netloc=f"127.0.0.1:{port}")
            address, settings["rtsp_transport"] = replace(address, url=inside.geturl()), "tcp"
        try:
            timeouts = 2 * options.timeout_s, options.timeout_s
            yield stack.enter_context(open_input(address.with_login, options=settings, timeout=timeouts))
        except av.FFmpegError as error:
            raise _named(error, options) from None
