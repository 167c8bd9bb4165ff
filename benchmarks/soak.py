"""The whole daemon for a million frames, as fast as it will go, with faults in the camera, the broker and the file.

Its clock runs ahead, so the frames stand for more than a day. It fails if memory, threads or descriptors grow.
"""

from __future__ import annotations

import logging
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import click
import cv2
import numpy as np

from benchmarks import rig
from benchmarks.scenarios import FULL_HD
from benchmarks.scoring import print_table
from framedrift.daemon.config.loading import load
from framedrift.daemon.outputs.output import Output
from framedrift.daemon.results import Result
from framedrift.daemon.service import Service
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources import stream  # noqa: F401 (a camera's libraries count, too)
from framedrift.daemon.sources.frame import Frame, Link, SourceError
from framedrift.daemon.system import logs
from framedrift.estimators.arrays import Array
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.solving.ensemble import propose

_FPS = 10
_DAY = 86400 * _FPS
_SAMPLES = 10


def _pictures(folder: Path) -> None:
    """Luma and swatches of each sight, on disk so that they are not counted as the daemon's memory."""
    camera = SimulatedCamera(FULL_HD, 5)
    sights = {
        "day": Conditions(),
        "wind": Conditions(wind_px=2),
        "night": Conditions(infrared=True, grain=6),
        "fog": Conditions(fog=0.9),
        "covered": Conditions(covered=True),
        "elsewhere": Conditions(load=1),
        "knocked": Conditions(camera.turn(90, 30, 1)),
    }
    for name, now in sights.items():
        views = [Pyramid.of(camera.shoot(replace(now, grain=now.grain / 3))) for _ in range(2)]
        np.savez(folder / f"{name}.npz", luma=[view.luma for view in views], swatch=[view.swatch for view in views])


class Days:
    """Each day has night, fog, wind, a covered lens, a spell of pointing elsewhere, and a knock."""

    keeps_every_frame, patience_s = True, 5.0
    _HOURS = (
        ["night"] * 6
        + ["fog"] * 2
        + ["day"] * 4
        + ["wind"] * 3
        + ["covered", "elsewhere"]
        + ["day"] * 4
        + ["night"] * 3
    )

    def __init__(self, folder: Path) -> None:
        self._folder, self._index = folder, _DAY // 3
        self._rng = np.random.default_rng(0)
        self._grain = self._rng.integers(0, 8, FULL_HD[::-1], np.uint8)

    def _grainy(self, luma: Array) -> Array:
        """No two frames may be the same, or one would match an anchor perfectly."""
        grain = self._grain[self._rng.permutation(len(luma))]
        return cv2.add(luma, grain, dst=grain)

    def frames(self, link: Link) -> Iterator[Frame]:
        shown, luma, swatch = "", np.empty((0, 0, 0)), np.empty((0, 0, 0))
        while True:
            self._index += 1
            hour = self._index * 24 // _DAY % 24
            sight = "knocked" if hour > 12 and self._HOURS[hour] == "day" else self._HOURS[hour]
            if sight != shown:
                del luma  # or the peak would count two sights at once
                with np.load(self._folder / f"{sight}.npz") as stored:
                    shown, luma, swatch = sight, stored["luma"], stored["swatch"]
            if self._index % 50_021 == 0:
                raise SourceError("the camera closed the stream")
            view = (
                None
                if self._index % 9973 == 0
                else Pyramid.tinted(self._grainy(luma[self._index % 2]), swatch[self._index % 2], FULL_HD)
            )
            yield Frame(
                view,
                self._index / _FPS,
                datetime.now(timezone.utc),
                "arrival",
                problem=None if view else "damaged_frame",
            )


def _proc(name: str) -> dict[str, str]:
    return dict(line.split(":", 1) for line in Path(f"/proc/self/{name}").read_text().splitlines())


def _written_mb() -> float:
    return int(_proc("io")["write_bytes"]) / 1e6


class Meter(Output, logging.Handler):
    """Samples the process, counts the log, and injects the other faults."""

    def __init__(self, frames: int, broker: rig.Broker, daemon: rig.Daemon, service: Service) -> None:
        logging.Handler.__init__(self)
        self._frames, self._broker, self._daemon, self._service = frames, broker, daemon, service
        self.count = self.lines = 0
        self._before_mb = _written_mb()
        self.references: set[str] = set()
        self.samples: list[tuple[int, float, int, int, float, int]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines += 1

    def result(self, result: Result) -> None:
        self.count += 1
        self.references.add(result.fields["reference_id"])
        period = self._frames // _SAMPLES
        match self.count % period * 20 / period:
            case 2:
                self._broker.stop()
            case 4:
                self._broker.start()
            case 8:
                self._broker.send(signal.SIGSTOP)
            case 10:
                self._broker.send(signal.SIGCONT)
            case 12 | 13 as step:
                self._daemon.configure(thresholds={"coverage": 70 if step == 12 else 0.7})
                os.kill(os.getpid(), signal.SIGHUP)
            case 15:
                self._daemon.scrape()
                self._daemon.result()
            case 17 if result.frame.view and self._service.pipeline.state().network_runs:
                # A whole batch is the peak, and on these sights a search may never go beyond one pair.
                propose(self._service.model, result.frame.view, result.frame.view, result.site.ensemble)
            case 0:
                resident_mb, descriptors = int(_proc("status")["VmRSS"].split()[0]) // 1024, os.listdir("/proc/self/fd")
                written_mb = round(_written_mb() - self._before_mb, 1)
                self.samples.append(
                    (self.count, resident_mb, threading.active_count(), len(descriptors), written_mb, self.lines)
                )
                click.echo(f"{self.count:,} frames: {resident_mb} MB resident, {written_mb} MB written", err=True)
        if self.count == self._frames:
            os.kill(os.getpid(), signal.SIGTERM)

    def close(self) -> None:
        logging.Handler.close(self)


@click.command(help=__doc__)
@click.option("--frames", default=1_000_000, show_default=True, help="A multiple of 200.")
def main(frames: int) -> None:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, closing(rig.Broker(Path(scratch))) as broker:
        folder = Path(scratch)
        if (child := os.fork()) == 0:
            _pictures(folder)
            os._exit(0)
        os.waitpid(child, 0)
        broker.start()
        daemon = rig.Daemon(folder)
        daemon.configure(source={"url": "simulated"}, mqtt={"port": broker.port})
        service = Service(lambda: load(daemon.site_file), Days(folder))
        meter = Meter(frames, broker, daemon, service)
        logs.start(logging.INFO)
        logs.log.addHandler(meter)
        logs.log.propagate = False
        service.run(load(daemon.site_file), [meter])
    print_table(("frames", "resident MB", "threads", "descriptors", "MB written", "log lines"), meter.samples)
    _, memory, threads, descriptors, written, lines = np.array(meter.samples).T
    days = meter.count / _DAY
    print(f"\n{days:.1f} days: {written[-1] / days:.1f} MB written and {lines[-1] / days:.0f} log lines a day")
    print(f"the highest resident memory at any moment: {int(_proc('status')['VmHWM'].split()[0]) // 1024} MB")
    half = _SAMPLES // 2
    checks = {
        "one reference": len(meter.references - {None}) == 1,
        "the network ran": service.network.provider is not None and service.pipeline.state().network_runs > 0,
        "under 300 MB": memory.max() < 300,
        "flat memory": memory[half:].max() < 1.1 * memory[:half].max(),
        "flat threads and descriptors": all(each[half:].min() <= each[:half].max() for each in (threads, descriptors)),
        "under 20 MB written a day": written[-1] / days < 20,
    }
    if failed := [name for name, passed in checks.items() if not passed]:
        raise click.ClickException(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
