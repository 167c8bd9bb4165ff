"""Camera addresses and listening addresses, as people type them."""

from __future__ import annotations

import ipaddress
import re
import socket
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from framedrift.daemon.system.logs import PASSWORD_FIELD

_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
SCHEMES = tuple(_PORTS)
_HOST_THEN_PATH = re.compile(r"[\w.\-]+(:\d+)?/")
_ADDRESS_LIKE = re.compile(
    rf"(?i)({'|'.join(SCHEMES)})[:/]|[^/]*:.*@|/*([\d.]{{7,15}}|[\w.-]+\.(local|lan|com|net|org)|[\w.-]+:\d+)(/|$)|.*\?\w+="
)


def looks_like_address(text: str) -> bool:
    """True for what was meant as a camera's address, with or without its scheme. It may hold a password."""
    return bool(_ADDRESS_LIKE.match(text) or PASSWORD_FIELD.search(text))


@dataclass(frozen=True)
class CameraAddress:
    """`url` has no user or password before its host. Its path or query may still hold one."""

    url: str = field(repr=False)
    username: str | None
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> CameraAddress:
        """A password typed into the address may hold `#`, `/` or `@`, so it runs to the last `@`."""
        scheme, _, rest = text.partition("://")
        if scheme.lower() not in SCHEMES:
            raise ValueError("must start with rtsp://, rtsps://, http:// or https://, or be a path")
        login, _, place = ("", "", rest) if _HOST_THEN_PATH.match(rest) else rest.rpartition("@")
        username, colon, password = login.partition(":")
        url = f"{scheme.lower()}://{place}"
        try:
            parts = urlsplit(url)
            sound = bool(parts.hostname) and parts.port != 0
        except ValueError:
            sound = False
        if not sound:
            raise ValueError("has no valid host and port; put the password under `password`")
        return cls(url, unquote(username) or None, unquote(password) if colon else None)

    @property
    def place(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _PORTS[parts.scheme]

    @property
    def secrets(self) -> list[str]:
        return [*filter(None, [self.password]), *PASSWORD_FIELD.findall(self.url)]

    @property
    def with_login(self) -> str:
        if self.username is None:
            return self.url
        login = f"{quote(self.username, safe='')}:{quote(self.password or '', safe='')}"
        return self.url.replace("://", f"://{login}@", 1)


def host_and_port(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError('must be a host and a port, such as "127.0.0.1:9742", or "0.0.0.0:9742" for every network')
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def free_port(preferred: int = 0) -> int:
    """`preferred` if nothing on loopback has it, else any."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
