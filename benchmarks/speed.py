"""Every speed figure as a ratio of processor times, in one run on one core. `--board` needs no test servers."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import av
import click
import cv2
import numpy as np
import requests

from benchmarks import rig
from benchmarks.peers import Framedrift, LucasKanade, Method, Recipe, SiftMagsac
from benchmarks.scenarios import FULL_HD, SCENARIOS, render, shots
from benchmarks.scoring import print_table
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.opening import open_footage
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.tracking.tracker import TrackingLoop
from framedrift.models.runtime import OnnxModel

Row = tuple[str, str, str, str]
_LIVE_S = 12


def _cpu_ms(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return 1000 * (time.process_time() - started)


def frame_ms(methods: list[Method], frames: Iterable[Frame]) -> Array:
    """(frames, methods). Each comes straight after the decoder in turn, since that leaves the caches cold."""
    rows = []
    for index, frame in enumerate(frames):
        order = np.roll(np.arange(len(methods)), index).tolist()
        times = {which: _cpu_ms(partial(methods[which], frame)) for which in order}
        rows.append([times[which] for which in range(len(methods))])
    return np.array(rows)


def _child(*arguments: object) -> tuple[float, float]:
    """Processor seconds and peak megabytes of one command."""
    process = subprocess.Popen(
        [*rig.FRAMEDRIFT, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak_mb = 0.0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:  # the kernel's own peak includes what was forked
        found = [
            line.split()[1]
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
            if line.startswith("VmHWM")
        ]
        peak_mb = int(found[0]) / 1024 if found else peak_mb
        time.sleep(0.01)
    process.returncode = ended[1]
    if process.returncode:
        raise RuntimeError(f"framedrift {arguments[0]} failed")
    return ended[2].ru_utime + ended[2].ru_stime, peak_mb


def _faster(what: str, ours: float, theirs: float, target: str, unit: str = "ms") -> Row:
    return what, f"{ours:.3g} {unit} against {theirs:.3g}", f"{theirs / ours:.1f} times faster", target


def _within(what: str, ours: float, theirs: float, target: str, unit: str = "ms") -> Row:
    return what, f"{ours:.3g} {unit} against {theirs:.3g}", f"{ours / theirs:.2f} times", target


class Bench:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed, self.network = folder, seed, OnnxModel()
        self.network.load()

    def ours(self) -> Method:
        return Framedrift(None, self.network)

    def clip(self, name: str, size: Size = FULL_HD, count: int = 100) -> Path:
        path = self.folder / f"{name}-{size[0]}.mp4"
        if not path.exists():
            render(name, path, self.seed, size, count)
        return path

    def live_clip(self, seconds: int) -> Path:
        """1080p25 of a camera that sways a little, in a loop with no seam."""
        short, camera = self.folder / "sway.mp4", SimulatedCamera(FULL_HD, self.seed)
        if not short.exists():
            poses = (
                camera.turn(np.sin(phase), np.cos(phase)) for phase in np.linspace(0, 2 * np.pi, 50, endpoint=False)
            )
            encode((camera.shoot(Conditions(pose, grain=3)) for pose in poses), short, FULL_HD, 25)
        return rig.repeat(short, self.folder / f"sway-{seconds}.mp4", seconds // 2)

    def steady(self) -> Iterator[Row]:
        times = np.median(frame_ms([self.ours(), LucasKanade()], open_footage(self.clip("calm"))), axis=0)
        recipe_ms = float(np.median(frame_ms([Recipe()], islice(open_footage(self.clip("calm")), 20))))
        yield _faster("steady 1080p frame, median, against Lucas-Kanade", times[0], times[1], "4, then 10")
        yield _faster("the same, against the published recipe", times[0], recipe_ms, "75")
        camera = SimulatedCamera(FULL_HD, self.seed)
        reference, moved = (
            camera.shoot(now) for now in (Conditions(), Conditions(camera.turn(300, 90, 12), infrared=True))
        )
        tracker = TrackingLoop(load_for_footage(None), None, self.network)
        tracker.update(Pyramid.of(reference), 0)

        def fall_back() -> None:
            assert tracker.measure(Pyramid.of(moved), 60).estimate.reason is None

        yield _within(
            "one whole search, against a frame of the recipe",
            float(np.median([_cpu_ms(fall_back) for _ in range(5)])),
            recipe_ms,
            "2",
        )

    def scenarios(self) -> Iterator[Row]:
        means = np.mean(
            [frame_ms([self.ours(), LucasKanade()], open_footage(self.clip(name))).mean(0) for name in SCENARIOS],
            axis=0,
        )
        yield _faster("mean over every scenario, against Lucas-Kanade", means[0], means[1], "2")
        yield from self._sizes()
        steady_ms = float(frame_ms([self.ours()], open_footage(self.live_clip(40))).mean())
        camera = SimulatedCamera(FULL_HD, self.seed)
        for name, now in (
            ("dark", Conditions(exposure=0, grain=4)),
            ("pointing elsewhere", Conditions(load=1)),
        ):
            views = [Pyramid.of(camera.shoot(now)) for _ in range(10)]
            frames = enumerate(open_footage(self.live_clip(80)))  # decoded all the same, for the cold caches
            lost = (
                replace(frame, view=Pyramid(views[index % 10].luma, views[0].colour)) if index > 25 else frame
                for index, frame in frames
            )
            yield _within(
                f"a long TRACK_LOST ({name}) at 25 fps, against steady",
                float(frame_ms([self.ours()], lost)[500:].mean()),
                steady_ms,
                "2",
            )
        for name, now in (
            ("wind", Conditions(wind_px=4)),
            ("infrared against a day anchor", Conditions(infrared=True, grain=6)),
            ("fog too grainy for landmarks", Conditions(fog=1.3, grain=8)),
            ("unbroken vibration", Conditions(bend_px=4)),
        ):
            stills = (camera.shoot(now if index else Conditions()) for index in range(75))
            times = frame_ms(
                [self.ours()], (Frame(Pyramid.of(still), index / 25) for index, still in enumerate(stills))
            )
            yield _within(f"mean in {name}, against steady", float(times[25:].mean()), steady_ms, "")

    def _sizes(self) -> Iterator[Row]:
        """Decoding 4K flushes more of the caches, which slows whatever runs next. The second row takes that out."""
        large, small, rounds = self.clip("calm", (3840, 2160)), self.clip("calm"), []
        for _ in range(5):
            flushed = (frame for _, frame in zip(open_footage(large), open_footage(small), strict=True))
            feeds = open_footage(large), open_footage(small), flushed
            rounds.append([np.median(frame_ms([self.ours()], frames)) for frames in feeds])
        large_ms, small_ms, flushed_ms = np.median(rounds, axis=0)
        yield _within("steady 4K frame, against 1080p", large_ms, small_ms, "1.5")
        yield _within("the same, with 4K decoded before the 1080p frame too", large_ms, flushed_ms, "")

    def _decoding_s(self, source: str, seconds: float | None = None) -> float:
        """Processor seconds for each second of video."""
        with av.open(source, options={"rtsp_transport": "tcp"}) as container:
            stream, started, played_s = container.streams.video[0], time.process_time(), 0.0
            stream.thread_count = 1
            for frame in container.decode(stream):
                played_s = frame.time or 0.0
                if seconds and played_s > seconds:
                    break
            return (time.process_time() - started) / played_s

    def live(self) -> Iterator[Row]:
        with ExitStack() as stack:
            camera, broker, daemon = (
                stack.enter_context(closing(kind(self.folder))) for kind in (rig.RtspServer, rig.Broker, rig.Daemon)
            )
            assert (
                isinstance(camera, rig.RtspServer) and isinstance(broker, rig.Broker) and isinstance(daemon, rig.Daemon)
            )
            camera.start(self.live_clip(80))
            broker.start()
            bare, loads = 100 * self._decoding_s(camera.url, _LIVE_S), {}
            for decode in ("keyframes", "all"):
                daemon.configure(source={"url": camera.url, "decode": decode}, mqtt={"port": broker.port})
                daemon.start(MALLOC_ARENA_MAX="2")
                daemon.tracking()
                time.sleep(2)
                before = daemon.metric("process_cpu_seconds_total") or 0
                time.sleep(_LIVE_S)
                loads[decode] = 100 * ((daemon.metric("process_cpu_seconds_total") or 0) - before) / _LIVE_S
            yield _within(
                "whole daemon on live 1080p25, against bare decoding", loads["all"], bare, "1.5", "% of a core"
            )
            yield _within(
                "whole daemon on keyframes, against all frames", loads["keyframes"], loads["all"], "0.25", "% of a core"
            )
            for name, url in (
                ("a scrape", f"http://127.0.0.1:{daemon.port}/metrics"),
                *(
                    (f"the page's {path}", f"{daemon.page}/{path}")
                    for path in ("status.json", "preview.jpg", "rectified.jpg")
                ),
            ):
                seconds = [requests.get(url, timeout=10).elapsed.total_seconds() for _ in range(9)]
                yield name, f"{1000 * np.median(seconds):.2g} ms", "", ""

    def commands(self) -> Iterator[Row]:
        short, long, results = self.live_clip(20), self.live_clip(200), self.folder / "results.jsonl"
        (_, short_mb), (long_s, long_mb) = (_child("analyze", clip, "--output", results) for clip in (short, long))
        yield _within(
            "`analyze` on 5,000 frames, against bare decoding", long_s, 200 * self._decoding_s(str(long)), "1.5", "s"
        )
        yield _within("its memory, against 500 frames", long_mb, short_mb, "flat", "MB")
        large = self.folder / "large"
        large.mkdir()
        for index, (picture, _) in enumerate(shots("shadows", SimulatedCamera((3648, 2736), self.seed), 24)):
            cv2.imwrite(str(large / f"{index}.jpg"), picture)
        sift = SiftMagsac()

        def by_sift(path: Path) -> None:
            sift(Frame(Pyramid(np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))), 0))

        sift_s = np.mean([_cpu_ms(partial(by_sift, path)) for path in sorted(large.iterdir())[:4]]) / 1000
        yield _faster(
            "`analyze` on 10-megapixel pictures, each, against SIFT",
            _child("analyze", large)[0] / 24,
            float(sift_s),
            "5",
            "s",
        )
        lines, million = [json.loads(line) for line in results.read_text().splitlines()], self.folder / "million.jsonl"
        with million.open("w") as file:
            file.writelines(
                json.dumps(lines[index % len(lines)] | {"pts": index / 25}) + "\n" for index in range(10**6)
            )
        page = self.folder / "report.html"
        commands: dict[str, list[object]] = {
            "`--help`": ["--help"],
            "`pair`, 10 megapixels": ["pair", large / "0.jpg", large / "20.jpg"],
            "`--rectified`, 500 frames of 1080p to video": [
                "analyze",
                short,
                "--rectified",
                self.folder / "steady.mp4",
            ],
            "`--rectified`, 24 pictures of 10 megapixels": ["analyze", large, "--rectified", self.folder / "steady"],
            "`report`, 5,000 results": ["report", results, "--output", page],
            "`report`, a million results": ["report", million, "--output", page],
            "`tune`, 500 frames of 1080p": ["tune", short],
            "`tune`, 24 pictures of 10 megapixels": ["tune", large],
        }
        for name, arguments in commands.items():
            yield name, "{:.3g} s, {:.0f} MB".format(*_child(*arguments)), "", ""

    def board(self) -> Iterator[Row]:
        decoding_ms, tracking_ms = (
            40 * self._decoding_s(str(self.live_clip(20))),
            frame_ms([self.ours()], open_footage(self.live_clip(20))).mean(),
        )
        yield (
            "1080p on one core of this board",
            f"{decoding_ms:.3g} ms to decode, {tracking_ms:.3g} to track",
            f"{1000 / (decoding_ms + tracking_ms):.0f} frames a second",
            "",
        )


@click.command(help=__doc__)
@click.option("--board", is_flag=True, help="Only the steady frame, and the frame rate that this machine can keep up.")
@click.option("--only", multiple=True, type=click.Choice(["steady", "scenarios", "live", "commands", "board"]))
@click.option("--seed", default=7, show_default=True)
def main(board: bool, only: tuple[str, ...], seed: int) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    parts = only or (("steady", "board") if board else ("steady", "scenarios", "live", "commands", "board"))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), seed)
        print_table(("what", "measured", "ratio", "target"), (row for part in parts for row in getattr(bench, part)()))
    print(f"\nPython {sys.version.split()[0]}, OpenCV {cv2.__version__}, av {av.__version__}, numpy {np.__version__}")


if __name__ == "__main__":
    main()
