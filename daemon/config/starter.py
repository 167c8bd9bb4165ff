"""Writes a first site file for a camera, with ports that no other on the box has. `make camera` runs it."""

from __future__ import annotations

import re
import sys
from itertools import count
from pathlib import Path

from framedrift.daemon.config.address import free_port
from framedrift.daemon.system.errors import UserError

_FIRST_PORT = 9742
_TEXT = """\
# yaml-language-server: $schema=/opt/framedrift/site.schema.json
# Every key is in /opt/framedrift/docs/site-keys.md.
site: "{site}"
camera: "{camera}"
source:
  url: rtsp://CAMERA-ADDRESS/stream1
  # username: viewer
  # password: "in quotes"
mqtt:
  host: 127.0.0.1
metrics:
  listen: "127.0.0.1:{metrics}"   # 0.0.0.0 lets Prometheus on another machine read it
web:
  listen: "127.0.0.1:{web}"   # 0.0.0.0, with a password, lets a phone see it
"""


def add_camera(folder: Path, camera: str, site: str) -> str:
    if not all(re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,62}[A-Za-z0-9])?", name) for name in (camera, site)):
        raise UserError("CAMERA and SITE take letters, digits, - and _, as in: sudo make camera CAMERA=orchard-1")
    path = folder / f"{camera}.yaml"
    if path.exists():
        return f"{path} is there already, and is left as it is."
    taken = {int(port) for other in folder.glob("*.y*ml") for port in re.findall(rb":(\d{4,5})\b", other.read_bytes())}
    ports = (port for port in count(_FIRST_PORT) if port not in taken and free_port(port) == port)
    path.touch(0o640)
    path.write_text(_TEXT.format(site=site, camera=camera, metrics=next(ports), web=next(ports)))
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
