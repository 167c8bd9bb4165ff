"""How soon `state` tells the truth about each fault, and how soon tracking resumes, against the real servers."""

from __future__ import annotations

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from benchmarks import rig
from benchmarks.scenarios import encode
from benchmarks.scoring import print_table
from daemon.config.site import Mqtt
from daemon.simulator.camera import Conditions, SimulatedCamera

_LASTING_S = 12
Action = Callable[[], object]


def _seconds(*steps: Action) -> str:
    started_s = time.monotonic()
    for step in steps:
        step()
    return f"{time.monotonic() - started_s:.1f}"


def rows(folder: Path, camera: rig.RtspServer, broker: rig.Broker, daemon: rig.Daemon) -> Iterator[list[str]]:
    lens = SimulatedCamera((1280, 720))
    encode((lens.shoot(Conditions()) for _ in range(20)), folder / "short.mp4", lens.size, 10)
    clip = rig.repeat(folder / "short.mp4", folder / "long.mp4", 200)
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

        faults: dict[str, tuple[Action, Action, Action]] = {
            "camera killed": (camera.kill, lost, mended),
            "camera frozen": (lambda: camera.send(signal.SIGSTOP), lost, lambda: camera.send(signal.SIGCONT)),
            "password refused": (lambda: camera.start(clip, "--password", "other"), lost, mended),
            "broker restarted": (broker.stop, cut_off, broker.start),
            "broker frozen": (lambda: broker.send(signal.SIGSTOP), cut_off, lambda: broker.send(signal.SIGCONT)),
        }
        for name, (begin, noticed, end) in faults.items():
            told_s = _seconds(begin, noticed)
            time.sleep(max(0, _LASTING_S - float(told_s)))
            yield [
                name,
                told_s,
                _seconds(end, lambda: subscriber.next("result", status="TRACKING", reference_id=reference_id)),
            ]
        yield [
            "SIGTERM, to `offline` and exit",
            _seconds(
                lambda: daemon.send(signal.SIGTERM),
                lambda: daemon.process and daemon.process.wait(),
                lambda: rig.until(lambda: subscriber.heard["availability"][-1] == "offline"),
            ),
            "",
        ]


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
