"""`framedrift selftest`."""

from __future__ import annotations

import tempfile
from pathlib import Path

import click

import framedrift
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.system.errors import UserError

_PANS_PX = 0, 1, 2, 25, 25


def selftest() -> None:
    camera = SimulatedCamera((640, 360))
    pictures = [camera.shoot(Conditions(camera.turn(pan_px, 0))) for pan_px in _PANS_PX]
    with tempfile.TemporaryDirectory() as scratch:
        video = Path(scratch) / "clip.mp4"
        encode(pictures, video, camera.size)
        (folder := Path(scratch) / "pictures").mkdir()
        for index, picture in enumerate(pictures):
            (folder / f"{index}.jpg").write_bytes(as_jpeg(picture))
        for name, source in (("video", video), ("pictures", folder)):
            found_px = [result["drift"] and round(result["drift"]["x_px"]) for result in framedrift.analyze(source)]
            if found_px != list(_PANS_PX):
                raise UserError(f"in {name}, pans of {list(_PANS_PX)} px were measured as {found_px}")
            click.echo(f"ok    {name}: decoded and tracked")
