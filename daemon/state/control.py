"""The socket in the state folder through which commands reach a running daemon. One JSON line goes each way."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from framedrift.daemon.state.epoch import Owner
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.logs import log

NAME = "control.sock"
_ANSWER_TIMEOUT_S = 60


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    action: Literal["reset", "revert", "acknowledge", "tie", "restore"]
    owner: Owner | None
    """The camera that is meant; None for whichever has this folder."""
    pairs: list[tuple[float, float, float, float]] = []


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

    def __init__(self, folder: Path, owner: Owner) -> None:
        self._path, self._owner = folder / NAME, owner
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

    def serve(self, handle: Callable[[Request], str]) -> None:
        if self._socket is None:
            return
        with suppress(OSError), self._socket.accept()[0] as client:
            client.settimeout(1)
            try:
                request = Request.model_validate_json(client.makefile("rb").readline(1 << 16))
                if request.owner not in (None, self._owner):
                    raise UserError(
                        f"{self._path.parent} is in use by {self._owner}, not {request.owner}; "
                        "give each camera a state_dir of its own"
                    )
                answer = {"done": handle(request)}
            except ValidationError:
                answer = {
                    "refused": "the daemon does not know this request; restart it if it is older than the command"
                }
            except UserError as error:
                answer = {"refused": str(error)}
            client.sendall(json.dumps(answer).encode() + b"\n")

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
            with suppress(OSError):
                self._path.unlink()


def ask(folder: Path, request: Request) -> str:
    try:
        with socket.socket(socket.AF_UNIX) as client, _address(folder) as address:
            client.settimeout(_ANSWER_TIMEOUT_S)
            client.connect(address)
            client.sendall(request.model_dump_json().encode() + b"\n")
            answer = json.loads(client.makefile("rb").readline())
    except (OSError, ValueError) as error:
        raise UserError(f"the process that holds {folder} does not answer: {cause(error)}") from None
    if "refused" in answer:
        raise UserError(answer["refused"])
    return str(answer["done"])
