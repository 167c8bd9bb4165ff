"""Every speed figure as a ratio, in one run, as the worst of several scenes. `--board` needs no test servers."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import av
import click
import cv2
import numpy as np
import requests

import framedrift
from benchmarks import rig
from benchmarks.peers import Framedrift, LucasKanade, Method
from benchmarks.scenarios import COSTLY, FIELD, FULL_HD, SCENARIOS, render, shots
from benchmarks.scoring import print_table
from benchmarks.timing import CORES, Command, in_turns, memory_mb, stolen_s
from benchmarks.zones import plots
from framedrift.daemon.camera import Camera
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.outputs.heap import HeapTrimmer
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.opening import open_footage
from framedrift.daemon.state.store import Store
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.models.runtime import OnnxModel

T = TypeVar("T")
_LIVE_S = 32
"""It spans two audits, wherever it begins."""
_HOUR_FRAMES = 90_100
_TURN_S, _SWAY_FRAMES = 0.4, 50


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


class Row(NamedTuple):
    what: str
    ours: float
    theirs: float | None = None
    unit: str = "ms"
    target: str = ""
    faster: bool = False
    """Whether the ratio is told as so many times faster."""
    where: str = ""

    @property
    def cost(self) -> float:
        return self.ours / (self.theirs or 1)

    def cells(self) -> tuple[str, ...]:
        against = f" against {self.theirs:.3g}" if self.theirs else ""
        ratio = f"{1 / self.cost:.3g} times faster" if self.faster else f"{self.cost:.2f} times" * bool(self.theirs)
        return self.what + self.where, f"{self.ours:.3g} {self.unit}{against}", ratio, self.target


@contextmanager
def _plainly(source: Path | str) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    """A stream that decodes as it is, on one thread."""
    with av.open(str(source), options={"rtsp_transport": "tcp"}) as container:
        container.streams.video[0].codec_context.thread_count = 1
        yield container, container.streams.video[0]


def _against_decoding(command: Command, video: Path) -> tuple[float, float]:
    """The command's wall time, and the processor time of plainly decoding all of a video that is a loop."""
    with closing(command), _plainly(video) as (container, stream):
        frames, loops, loops_ms = container.decode(stream), stream.frames // _SWAY_FRAMES, list[float]()
        while command.take_turn(_TURN_S):
            if len(loops_ms) < loops:
                loops_ms.append(_cpu_ms(lambda: deque(islice(frames, _SWAY_FRAMES), 0)))
    return command.wall_s, loops * float(np.mean(loops_ms)) / 1000


def _rectifying(video: Path, target: Path) -> list[object]:
    return ["analyze", video, "--rectified", target.with_suffix(".mp4")]


def _load(daemon: rig.Daemon, meanwhile: Callable[[], T]) -> tuple[float, T]:
    """In per cent of a core, with what was done meanwhile."""
    before, started_s = daemon.metric("process_cpu_seconds_total") or 0, time.monotonic()
    done = meanwhile()
    return 100 * ((daemon.metric("process_cpu_seconds_total") or 0) - before) / (time.monotonic() - started_s), done


def _watch(url: str) -> None:
    until_s = time.monotonic() + _LIVE_S
    with requests.get(url, stream=True, timeout=10) as reply:
        next(_ for _ in reply.iter_content(1 << 16) if time.monotonic() > until_s)


class Bench:
    def __init__(self, folder: Path, seed: int, before: str | None) -> None:
        self.folder, self.seed, self.before, self.network = folder, seed, before, OnnxModel()
        folder.mkdir(parents=True, exist_ok=True)
        self.network.load()

    def ours(self) -> Method:
        return Framedrift(None, self.network)

    def clip(self, name: str, size: Size = FULL_HD, count: int = 100) -> Path:
        path = self.folder / f"{name}-{size[0]}.mp4"
        if not path.exists():
            render(name, path, self.seed, size, count)
        return path

    def live_clip(self, seconds: int, roll_deg: float = 0) -> Path:
        """1080p25 of a camera that sways a little, in a loop with no seam. Its two keyframes differ in their grain."""
        name = f"roll-{roll_deg}" if roll_deg else "sway"
        short, camera = self.folder / f"{name}.mp4", SimulatedCamera(FULL_HD, self.seed)
        if not short.exists():
            phases = np.linspace(0, 4 * np.pi, 2 * _SWAY_FRAMES, endpoint=False)
            poses = (camera.turn(np.sin(phase), np.cos(phase), roll_deg * np.sin(phase / 2) ** 2) for phase in phases)
            encode((camera.shoot(Conditions(pose, grain=3)) for pose in poses), short, FULL_HD, 25)
        path = self.folder / f"{name}-{seconds}.mp4"
        return path if path.exists() else rig.repeat(short, path, seconds // 4)

    def large_pictures(self) -> Path:
        """120 of 10 megapixels: 16 that creep, forth and back."""
        if not (folder := self.folder / "large").exists():
            folder.mkdir()
            for index, (picture, _) in enumerate(shots("shadows", SimulatedCamera((3648, 2736), self.seed), 16)):
                cv2.imwrite(str(folder / f"{index}.jpg"), picture)
            for index in range(16, 120):
                os.link(folder / f"{abs((index + 15) % 30 - 15)}.jpg", folder / f"{index}.jpg")
        return folder

    def steady(self) -> Iterator[Row]:
        ours, theirs = np.median(frame_ms([self.ours(), LucasKanade()], open_footage(self.clip("steady-wide"))), 0)
        yield Row("a steady frame through a wide lens, against Lucas-Kanade", ours, theirs, "ms", "15", faster=True)

    def scenarios(self) -> Iterator[Row]:
        rows = [
            Row("the worst scenario", ours, theirs, "ms", "3", faster=True, where=f" ({name})")
            for name in [*SCENARIOS, *FIELD, *COSTLY]
            for ours, theirs in [frame_ms([self.ours(), LucasKanade()], open_footage(self.clip(name))).mean(0)]
        ]
        ours, theirs = np.mean([(row.ours, row.theirs or 0) for row in rows], 0)
        yield Row("mean over every scenario, against Lucas-Kanade", ours, theirs, "ms", "10", faster=True)
        yield max(rows, key=lambda row: row.cost)
        yield from (row._replace(what="hard weather") for row in rows if "grainy" in row.where or "shak" in row.where)

    def hour(self) -> Iterator[Row]:
        """Two seconds of frames, from memory, again and again. The hourly save and the sweeps of the heap count too."""
        with _plainly(self.live_clip(20)) as (container, stream):
            keyframes = [_cpu_ms(packet.decode) for packet in container.demux(stream) if packet.is_keyframe]
        loop = list(islice(open_footage(self.live_clip(20)), _SWAY_FRAMES))
        frames = (
            frame._replace(view=Pyramid(frame.view.luma, frame.view.colour), clock_s=index / 25)
            for index, frame in zip(range(1 + _HOUR_FRAMES), cycle(loop))
            if frame.view
        )
        with tempfile.TemporaryDirectory() as state:
            camera = Camera(load_for_footage(None, None), Store(Path(state)), self.network)
            results = Pipeline(camera).pump(frames, [HeapTrimmer()])
            next(results)
            slowest_ms = max(_cpu_ms(results.__next__) for _ in range(_HOUR_FRAMES))
        what = "slowest frame of a steady hour, against decoding a keyframe"
        yield Row(what, slowest_ms, float(np.median(keyframes)), "ms", "2")

    def _decoding_s(self, source: str, seconds: float | None = None) -> float:
        """Processor seconds for each second of video."""
        with _plainly(source) as (container, stream):
            started, played_s = time.process_time(), 0.0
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
            camera.start(self.live_clip(200))
            broker.start()
            loads = {}
            for decode in ("keyframes", "all"):
                daemon.configure(source={"url": camera.url, "decode": decode}, mqtt={"port": broker.port})
                daemon.start(MALLOC_ARENA_MAX="2")
                daemon.tracking()
                time.sleep(4)
                # Side by side, since a virtual core's speed drifts by a third from one minute to the next.
                loads[decode] = _load(daemon, lambda: 100 * self._decoding_s(camera.url, _LIVE_S))
            assert daemon.process
            load = "% of a core"
            yield Row("the live daemon on 1080p25, against plain decoding", *loads["all"], load, "1.0")
            yield Row("the same on keyframes only", *loads["keyframes"], load)
            yield Row("its resident memory", memory_mb(daemon.process.pid, "VmRSS"), None, "MB", "140")
            for name, url in (
                ("a scrape", f"http://127.0.0.1:{daemon.port}/metrics"),
                *(
                    (f"the page's {path}", f"{daemon.page}/{path}")
                    for path in ("status.json", "preview.jpg", "rectified.jpg")
                ),
            ):
                seconds = [requests.get(url, timeout=10).elapsed.total_seconds() for _ in range(9)]
                yield Row(name, 1000 * float(np.median(seconds)))
            watched, _ = _load(daemon, partial(_watch, f"{daemon.page}/rectified.mjpg"))
            yield Row("the daemon with a viewer of rectified.mjpg", watched, loads["all"][1], load)
            written = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "camera.yaml"
            yield Row(
                "`init` on that camera, by the clock",
                Command("init", camera.url, "--output", written).finished().wall_s,
                None,
                "s",
            )

    def archives(self) -> Iterator[Row]:
        video, results, large = self.live_clip(200), self.folder / "results.jsonl", self.large_pictures()
        for cores in (1, 2):
            what = f"`analyze` on 5,000 frames and {cores} core{'s' * (cores > 1)}, against plain decoding"
            command = Command("analyze", video, "--output", results, cores=cores)
            yield Row(what, *_against_decoding(command, video), "s", "0.95")
        one, two = in_turns(*((Command("analyze", large, cores=cores), 2 * _TURN_S / cores) for cores in (1, 2)))
        yield Row("120 pictures of 10 megapixels, two cores against one", two, one, "s", "1.7", faster=True)
        yield self._against_before("`pair` on 10 megapixels", lambda _: ["pair", large / "0.jpg", large / "12.jpg"])
        for name, roll_deg in ("`--rectified`, 500 frames of 1080p to video", 0), ("the same, rolling by 0.2°", 0.2):
            yield self._against_before(name, partial(_rectifying, self.live_clip(20, roll_deg)))

    def _against_before(self, name: str, arguments: Callable[[Path], list[object]]) -> Row:
        """`arguments` is given a path at which to write."""
        with tempfile.TemporaryDirectory() as scratch:
            ours = Command(*arguments(Path(scratch, "ours")), cores=2)
            if self.before is None:
                return Row(name, ours.finished().wall_s, None, "s", "2")
            theirs = Command(*arguments(Path(scratch, "theirs")), cores=2, program=[self.before])
            ours_s, theirs_s = in_turns((ours, _TURN_S), (theirs, 2 * _TURN_S))
        return Row(f"{name}, against `--before`", ours_s, theirs_s, "s", "2", faster=True)

    def commands(self) -> Iterator[Row]:
        short, few, many = self.live_clip(20), self.folder / "few.jsonl", self.folder / "million.jsonl"
        Command("analyze", short, "--output", few).finished()
        lines = [json.loads(line) for line in few.read_text().splitlines()]
        with many.open("w") as file:
            file.writelines(json.dumps(lines[index % 500] | {"pts": index / 25}) + "\n" for index in range(10**6))
        boxes, zones = self.folder / "boxes.csv", self.folder / "zones.yaml"
        boxes.write_text(
            "frame,id,x,y,w,h\n" + "".join(f"{n // 400},{n % 400},{4 * (n % 400)},9,30,30\n" for n in range(200_000))
        )
        zones.write_text(json.dumps(plots(FULL_HD)))
        page = ["--output", self.folder / "report.html"]
        commands: dict[str, list[object]] = {
            "`--help`": ["--help"],
            "`--stats`, 20 zones on 500 frames": [
                "analyze",
                short,
                "--config",
                zones,
                "--stats",
                self.folder / "z.csv",
            ],
            "`report`, 500 results": ["report", few, *page],
            "`report`, with 400 boxes in each": ["report", few, "--boxes", boxes, *page],
            "`report`, a million results": ["report", many, *page],
            "`tune`, 500 frames of 1080p": ["tune", short],
        }
        for name, arguments in commands.items():
            took = Command(*arguments).finished()
            yield Row(name, took.processor_s, None, f"s, {took.peak_mb:.0f} MB")
        many.unlink()
        tracker = framedrift.Tracker()
        pictures = (frame.view.colour(FULL_HD) for frame in open_footage(short) if frame.view)
        times = [
            _cpu_ms(partial(tracker.update, picture, index / 25)) for index, picture in enumerate(islice(pictures, 100))
        ]
        yield Row("`Tracker.update` on a steady 1080p BGR array", float(np.median(times)))

    def board(self) -> Iterator[Row]:
        decoding_ms = 40 * self._decoding_s(str(self.live_clip(20)))
        tracking_ms = frame_ms([self.ours()], open_footage(self.live_clip(20))).mean()
        yield Row("1080p on one core of this board", 1000 / (decoding_ms + tracking_ms), None, "frames a second")


_PARTS = ("scenarios", "steady", "hour", "live", "archives", "commands", "board")
_ONCE = ("commands", "board")


@click.command(help=__doc__)
@click.option("--board", is_flag=True, help="Only the steady frame, and the frame rate that this machine can keep up.")
@click.option("--only", multiple=True, type=click.Choice(_PARTS))
@click.option("--seed", "seeds", multiple=True, default=(51, 52, 53), show_default=True)
@click.option("--before", help="The `framedrift` command of an earlier release, to compare with.")
@click.option("--keep", type=click.Path(path_type=Path), help="A folder in which to keep the clips for another run.")
def main(board: bool, only: tuple[str, ...], seeds: tuple[int, ...], before: str | None, keep: Path | None) -> None:
    os.sched_setaffinity(0, CORES[-1:])
    rows: list[Row] = []
    started_s, stolen_before_s = time.monotonic(), stolen_s()
    with tempfile.TemporaryDirectory() as scratch:
        benches = [Bench((keep or Path(scratch)) / str(seed), seed, before) for seed in seeds[: 1 if board else None]]
        for part in only or (("steady", "board") if board else _PARTS):
            runs = [list(getattr(bench, part)()) for bench in benches[: 1 if part in _ONCE else None]]
            rows += [max(same, key=lambda row: row.cost) for same in zip(*runs, strict=True)]
    print_table(("what", "measured", "ratio", "target"), (row.cells() for row in rows))
    print(f"\nPython {sys.version.split()[0]}, OpenCV {cv2.__version__}, av {av.__version__}, numpy {np.__version__}")
    stolen = (stolen_s() - stolen_before_s) / (time.monotonic() - started_s)
    print(f"The host withheld {stolen:.1%} of a core, which counts against whatever is timed by the clock.")


if __name__ == "__main__":
    main()
