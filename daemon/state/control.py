"""The socket in the state folder through which commands reach a running daemon. One JSON line goes each way."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.logs import log

NAME = "control.sock"
_ANSWER_TIMEOUT_S = 60


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """By way of a descriptor, since a socket's path may not be longer than 107 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{NAME}"
    finally:
        os.close(descriptor)


class Listener:
    """Polled by the work loop, so that an action never runs beside a frame."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._socket: socket.socket | None = socket.socket(socket.AF_UNIX)
        try:
            self._path.unlink(missing_ok=True)
            with _address(folder) as address:
                self._socket.bind(address)
            self._path.chmod(0o600)
            self._socket.listen()
            self._socket.setblocking(False)
        except OSError as error:
            log.warning("`framedrift anchor` cannot reach this daemon: %s: %s", self._path, cause(error))
            self.close()

    def serve(self, handle: Callable[[dict[str, Any]], str]) -> None:
        if self._socket is None:
            return
        with suppress(OSError, json.JSONDecodeError), self._socket.accept()[0] as client:
            client.settimeout(1)
            request = json.loads(client.makefile("rb").readline(1 << 16))
            try:
                answer = {"done": handle(request)}
            except UserError as error:
                answer = {"refused": str(error)}
            client.sendall(json.dumps(answer).encode() + b"\n")

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
            with suppress(OSError):
                self._path.unlink()


def ask(folder: Path, request: dict[str, Any]) -> str:
    try:
        with socket.socket(socket.AF_UNIX) as client, _address(folder) as address:
            client.settimeout(_ANSWER_TIMEOUT_S)
            client.connect(address)
            client.sendall(json.dumps(request).encode() + b"\n")
            answer = json.loads(client.makefile("rb").readline())
    except (OSError, ValueError) as error:
        raise UserError(f"the process that holds {folder} does not answer: {cause(error)}") from None
    if "refused" in answer:
        raise UserError(answer["refused"])
    return str(answer["done"])
