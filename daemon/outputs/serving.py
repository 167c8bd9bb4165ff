"""A small HTTP server on a thread, for the metrics and for the page."""

from __future__ import annotations

import select
import socket
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from framedrift.daemon.config.address import host_and_port
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.logs import log

_MAX_CLIENTS = 16
_TCP_NOTSENT_LOWAT = 25
"""Linux's number. A Python that was built for old systems, as uv's are, has no name for it."""


@dataclass(frozen=True)
class Reply:
    body: bytes | Generator[bytes, None, None]
    """A generator is sent part by part, for as long as the client stays."""
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Server(ThreadingHTTPServer):
    """Answers GET requests with `respond(path, headers)`, a bounded number at a time."""

    def __init__(self, listen: str, key: str, respond: Callable[[str, Message], Reply]) -> None:
        host, port = host_and_port(listen)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.respond, self._clients = respond, threading.BoundedSemaphore(_MAX_CLIENTS)
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(f"cannot listen on {listen}: {cause(error)}; give this camera a {key} of its own") from None
        self._open = True
        threading.Thread(target=self._serve, name=key, daemon=True).start()

    def _serve(self) -> None:
        while self._open:
            self.handle_request()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # the default also looks the host up, which stalls on a box with no DNS

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._clients.acquire(timeout=1)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the client went away
        except Exception:
            log.exception("a request failed")
        finally:
            self._clients.release()

    def close(self) -> None:
        self._open = False
        self.socket.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        reply = self.server.respond(self.path.partition("?")[0], self.headers)
        self.send_response(reply.status)
        length = {"Content-Length": str(len(reply.body))} if isinstance(reply.body, bytes) else {}
        fixed = {"Content-Type": reply.content_type, "Cache-Control": "no-store", **length}
        for name, value in (fixed | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(reply.body, bytes):
            self.wfile.write(reply.body)
            return
        # With a small buffer, a slow client misses frames rather than being sent old ones.
        self.connection.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, 1 << 14)
        with closing(reply.body) as parts:
            for part in parts:
                self.wfile.write(part)
                gone, room, _ = select.select([self.connection], [self.connection], [], self.timeout)
                if not room or (gone and not self.connection.recv(1 << 10)):
                    return

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not worth a line of the journal."""
