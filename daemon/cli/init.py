"""`framedrift init`: from a camera's address to a checked site file."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import click
from pydantic import SecretStr

from framedrift.daemon.cli.check import check
from framedrift.daemon.config import starter
from framedrift.daemon.config.address import CameraAddress
from framedrift.daemon.config.loading import load
from framedrift.daemon.config.site import STATE_ROOT, Source
from framedrift.daemon.sources import discovery
from framedrift.daemon.sources.frame import Refused, SourceError
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import keep_secret, log

Keys = dict[str, str | None]


@dataclass(frozen=True)
class InitOptions:
    address: str
    username: str | None
    output: Path
    site: str
    broker: str | None
    ca_file: Path | None


def _password(username: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(f"The camera's password for {username}", hide_input=True, err=True))
    if password := sys.stdin.readline().rstrip("\r\n"):
        return password
    raise UserError("without a terminal, give the camera's password on standard input")


def _offers(address: CameraAddress, login: Source) -> list[discovery.Offer]:
    parts = urlsplit(address.url)
    try:
        if parts.path.strip("/") or parts.query or parts.scheme.startswith("http"):
            return [discovery.sampled(login)]
        host = parts.netloc.removesuffix(f":{parts.port}")
        port = parts.port or (address.place[1] if parts.scheme == "rtsps" else None)
        return discovery.find(login, parts.scheme, host, port, click.echo)
    except Refused as error:
        words = f"{error}; it was tried once, since cameras lock accounts"
        raise UserError(words if login.username else "the camera wants a login; give --username") from None
    except SourceError as error:
        raise UserError(str(error)) from None


def _camera(options: InitOptions, secret_file: Path) -> tuple[Keys, str | None, str]:
    """The keys of its `source`, its password, and why that stream was chosen."""
    try:
        address = CameraAddress.parse(options.address if "://" in options.address else f"rtsp://{options.address}")
    except ValueError as error:
        raise UserError(f"the address {error}") from None
    for secret in address.secrets:
        keep_secret(secret)
    username = options.username or address.username
    password = username and (address.password or _password(username))
    log.setLevel("CRITICAL")
    ca_file = options.ca_file and options.ca_file.absolute()
    login = Source(
        url=address.url, username=username, password=SecretStr(password) if password else None, ca_file=ca_file
    )
    chosen, why = discovery.choose(_offers(address, login))
    keys = {"url": chosen.source.url, "username": username, "password_file": password and secret_file.name}
    return (
        keys | {"transport": "udp" * (chosen.source.transport == "udp"), "ca_file": str(ca_file or "")},
        password,
        why,
    )


def _create(path: Path, text: str, mode: int) -> None:
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(text)


def init(options: InitOptions) -> None:
    output, secret_file = options.output, options.output.with_suffix(".password")
    installed = output.absolute().parent == starter.SITE_FILES
    if existing := next((each for each in (output, secret_file) if os.path.lexists(each)), None):
        raise UserError(f"{existing} is there already; init replaces nothing, so name another with --output")
    if not os.access(output.parent, os.W_OK):
        raise UserError(f"cannot write to {output.parent}")
    starter.check_names(output.stem, options.site)
    if options.broker and not re.fullmatch(r"[\w.\-]+(:\d{1,5})?", options.broker):
        raise UserError("--broker takes a host, or host:port")
    if Path(options.address).is_dir():
        keys: Keys = {"url": str(Path(options.address).absolute())}
        password, why = None, "each picture that arrives in this folder is measured"
    else:
        keys, password, why = _camera(options, secret_file)
    click.echo(f"Chosen: {why}.")
    state_dir = None if installed or os.access(STATE_ROOT, os.W_OK) else f"{output.stem}-state"
    text = starter.site_text(output, options.site, keys, options.broker, state_dir, why)
    if password:
        _create(secret_file, password + "\n", 0o600)
        if installed:
            with suppress(LookupError, OSError):
                shutil.chown(secret_file, "framedrift")
    _create(output, text, 0o640)
    click.echo(f"Wrote {output}.")
    check(site := load(output), output)
    start = (
        f"sudo systemctl enable --now framedrift@{site.camera}"
        if installed
        else f"framedrift run {shlex.quote(str(output))}"
    )
    click.echo(f"Next: {start}\nThen open http://{site.web and site.web.listen}/")
