"""A first site file for a camera, with ports that no other on the box has."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from framedrift.daemon.config.address import free_port
from framedrift.daemon.system.errors import UserError

SITE_FILES = Path("/etc/framedrift")
_FIRST_PORT = 9742
_TEXT = """\
# yaml-language-server: $schema=/opt/framedrift/site.schema.json
# docs/site-keys.md lists every key.
site: "{site}"
camera: "{camera}"
source:   # {why}
{source}
{state}{mqtt}
metrics:
  listen: "127.0.0.1:{metrics}"   # 0.0.0.0 lets Prometheus on another machine read it
web:
  listen: "127.0.0.1:{web}"   # 0.0.0.0, with a password, lets a phone see it
"""


def check_names(camera: str, site: str) -> None:
    if not all(re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,62}[A-Za-z0-9])?", name) for name in (camera, site)):
        raise UserError("the names of the camera, which is its file's, and of the site take letters, digits, - and _")


def site_text(
    path: Path, site: str, source: Mapping[str, str | None], broker: str | None, state_dir: str | None, why: str
) -> str:
    others = path.parent.glob("*.y*ml")
    taken = {int(port) for other in others for port in re.findall(rb":(\d{4,5})\b", other.read_bytes())}
    ports = (port for port in count(_FIRST_PORT) if port not in taken and free_port(port) == port)
    host, _, port = (broker or "").partition(":")
    mqtt = f'mqtt:\n  host: "{host}"' + f"\n  port: {port}" * bool(port)
    return _TEXT.format(
        site=site, camera=path.stem, why=why, metrics=next(ports), web=next(ports),
        source="\n".join(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in source.items() if value),
        state=f'state_dir: "{state_dir}"   # the reference and the history; back it up\n' if state_dir else "",
        mqtt=mqtt if broker else "mqtt: null   # to publish results, write: mqtt: {host: 127.0.0.1}",
    )  # fmt: skip


def add_camera(folder: Path, camera: str, site: str) -> str:
    """For `make camera` without an address: a file to fill in."""
    check_names(camera, site)
    if (path := folder / f"{camera}.yaml").exists():
        return f"{path} is there already, and is left as it is."
    hint = "add username and password if the camera has them"
    text = site_text(path, site, {"url": "rtsp://CAMERA-ADDRESS/stream1"}, "127.0.0.1", None, hint)
    path.touch(0o640)
    path.write_text(text)
    return (
        f"Put the camera's address in {path}, then:\n  sudo framedrift check {path}\n"
        f"  sudo systemctl enable --now framedrift@{camera}"
    )


if __name__ == "__main__":
    try:
        print(add_camera(Path(sys.argv[1]), *sys.argv[2:]))
    except UserError as error:
        print(f"framedrift: {error}", file=sys.stderr)
        sys.exit(2)
