"""`framedrift run`."""

from __future__ import annotations

import signal
from functools import partial
from pathlib import Path

from framedrift.daemon.config.loading import load
from framedrift.daemon.system import logs


def run(site_file: Path) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the service listens for it, it would be fatal
    site = load(site_file)
    logs.start(FRAMEDRIFT_SITE=site.site, FRAMEDRIFT_CAMERA=site.camera)
    from framedrift.daemon.service import Service  # after the file is known to be good, since it takes a second to load

    Service(partial(load, site_file)).run(site)
