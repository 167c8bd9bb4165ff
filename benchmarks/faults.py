"""How soon `state` tells the truth about each fault, and how soon tracking resumes, against the real servers."""

from __future__ import annotations

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from benchmarks import rig
from benchmarks.scoring import print_table
from framedrift.daemon.config.site import Mqtt
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.estimators.arrays import Size
from framedrift.estimators.image.pyramid import resized

_LASTING_S = 12
_SMALLER = 640, 360
Action = Callable[[], object]


def _seconds(*steps: Action) -> str:
    started_s = time.monotonic()
    for step in steps:
        step()
    return f"{time.monotonic() - started_s:.1f}"


def _clip(folder: Path, size: Size) -> Path:
    lens = SimulatedCamera((1280, 720))
    encode((resized(lens.shoot(Conditions()), size) for _ in range(20)), folder / "short.mp4", size, 10)
    return rig.repeat(folder / "short.mp4", folder / f"{size[0]}.mp4", 200)


def rows(folder: Path, camera: rig.RtspServer, broker: rig.Broker, daemon: rig.Daemon) -> Iterator[list[str]]:
    clip, smaller = _clip(folder, (1280, 720)), _clip(folder, _SMALLER)
    camera.start(clip, "--password", "right")
    broker.start()
    daemon.configure(source={"url": camera.url, "username": "viewer", "password": "right"}, mqtt={"port": broker.port})
    with closing(rig.Subscriber(Mqtt(port=broker.port))) as subscriber:
        daemon.start()
        reference_id = subscriber.next("state", status="TRACKING")["reference_id"]

        def lost() -> None:
            subscriber.next("state", reason="no_frames")

        def cut_off() -> None:
            rig.until(lambda: daemon.metric("mqtt_connected") == 0)

        def mended() -> None:
            camera.start(clip, "--password", "right")

        def shrunk() -> None:
            subscriber.next("state", size=list(_SMALLER), status="TRACKING", reference_id=reference_id)

        def resumed() -> None:
            subscriber.next("result", status="TRACKING", reference_id=reference_id)

        def gone() -> None:
            assert daemon.process
            daemon.process.wait()
            rig.until(lambda: subscriber.heard["availability"][-1] == "offline")

        def boot_alone() -> None:
            broker.stop()
            daemon.start()

        faults: dict[str, tuple[Action, Action, Action]] = {
            "camera killed": (camera.kill, lost, mended),
            "camera frozen": (lambda: camera.send(signal.SIGSTOP), lost, lambda: camera.send(signal.SIGCONT)),
            "password refused": (lambda: camera.start(clip, "--password", "other"), lost, mended),
            "every packet lost": (lambda: camera.start(clip, "--password", "right", "--loss", "1"), lost, mended),
            "resolution changed": (lambda: camera.start(smaller, "--password", "right"), shrunk, mended),
            "broker down at boot": (boot_alone, cut_off, broker.start),
            "broker restarted": (broker.stop, cut_off, broker.start),
            "broker frozen": (lambda: broker.send(signal.SIGSTOP), cut_off, lambda: broker.send(signal.SIGCONT)),
        }
        for name, (begin, noticed, end) in faults.items():
            told_s = _seconds(begin, noticed)
            time.sleep(max(0, _LASTING_S - float(told_s)))
            yield [name, told_s, _seconds(end, resumed)]
        yield ["SIGTERM, to `offline` and exit", _seconds(lambda: daemon.send(signal.SIGTERM), gone), ""]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (
            closing(rig.RtspServer(folder)) as camera,
            closing(rig.Broker(folder)) as broker,
            closing(rig.Daemon(folder)) as daemon,
        ):
            print_table(
                (f"fault, lasting {_LASTING_S} s", "told in, s", "resumed in, s"), rows(folder, camera, broker, daemon)
            )


if __name__ == "__main__":
    main()
