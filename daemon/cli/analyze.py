"""`framedrift analyze`."""

from __future__ import annotations

import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from framedrift.daemon.analysis import footage_camera
from framedrift.daemon.camera import Camera
from framedrift.daemon.cli.progress import progress
from framedrift.daemon.config.loading import load_for_footage, without_unset
from framedrift.daemon.config.site import Site, Zones
from framedrift.daemon.outputs.footage import VIDEO_FORMATS, RectifiedFolder, check_new_folder
from framedrift.daemon.outputs.output import Output
from framedrift.daemon.outputs.rectify import Rectifier, shared_window
from framedrift.daemon.outputs.tables import JsonLines, ResultsCsv, StatsCsv, Table, table_file
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.results import Result
from framedrift.daemon.sources.opening import footage_for
from framedrift.daemon.sources.pictures import SUFFIXES
from framedrift.daemon.system import heap
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.files import OutputGuard, replacing
from framedrift.daemon.system.logs import silenced
from framedrift.daemon.zones.shapes import masks_in_words
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.grading import flawed
from framedrift.models.runtime import OnnxModel

if TYPE_CHECKING:
    from framedrift.daemon.outputs.rectified_video import RectifiedVideo
    from framedrift.daemon.sources.folder import Folder
    from framedrift.daemon.sources.video import Video

_NOT_RESULTS = (*SUFFIXES, *VIDEO_FORMATS, ".xlsx", ".xls", ".ods", ".html")


class Summary(Output):
    def __init__(self, tolerance_px: float) -> None:
        self._started_s, self._max_drift_px, self._tolerance_px = time.monotonic(), 0.0, tolerance_px
        self._doubts: Counter[str] = Counter()
        self._statuses: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()

    def result(self, result: Result) -> None:
        estimate = result.estimate
        self._statuses[estimate.status] += 1
        if estimate.reason:
            self._reasons[estimate.reason] += 1
        elif estimate.drift:
            if estimate.status == "DEGRADED":
                self._doubts[self._doubt(estimate)] += 1
            self._max_drift_px = max(self._max_drift_px, estimate.drift.max_px)

    def _doubt(self, estimate: Estimate) -> str:
        if "lens" in estimate.flags and not flawed(estimate.flags):
            return "only for H, which cannot follow the lens; zones and rectified pictures are within tolerance"
        if (estimate.error_px or 0) > self._tolerance_px:
            return "error_px over the tolerance"
        return estimate.flags[0] if flawed(estimate.flags) else "a weak signal"

    def __str__(self) -> str:
        def listed(counts: Counter[str], why: dict[str, str]) -> str:
            return ", ".join(f"{count} {name}{why.get(name, '')}" for name, count in counts.most_common())

        why = {"DEGRADED": f" ({listed(self._doubts, {})})", "TRACK_LOST": f" ({listed(self._reasons, {})})"}
        frames, seconds = self._statuses.total(), time.monotonic() - self._started_s
        drift = f"; largest drift {self._max_drift_px:.1f} px" if self._reasons.total() < frames else ""
        return f"{frames} frame{'s' * (frames != 1)} in {seconds:.1f} s: {listed(self._statuses, why)}{drift}"


@dataclass(frozen=True)
class Options:
    source: Path
    config: Path | None
    output: Path | None
    stats: Path | None
    state: Path | None
    reference: Path | None
    rectified: Path | None
    border: str | None
    masks: bool
    fps: float | None
    keep_lost: bool
    tolerance_px: float | None
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    force: bool

    @property
    def to_video(self) -> bool:
        return self.rectified is not None and self.rectified.suffix.lower() in VIDEO_FORMATS

    def check(self) -> None:
        if (self.border or self.masks) and not self.rectified:
            raise UserError("--border and --masks go with --rectified")
        if (self.fps or self.keep_lost) and not self.to_video:
            raise UserError("--fps and --keep-lost go with a --rectified video, such as steady.mp4")
        if self.masks and self.to_video:
            raise UserError("valid masks go with a folder of pictures, not a video; give --rectified a folder")
        if self.output and self.output.suffix.lower() in _NOT_RESULTS:
            raise UserError(
                "--output takes the results as .jsonl or .csv; see also --rectified, and `framedrift report`"
            )
        if self.stats and self.stats.suffix.lower() in (*_NOT_RESULTS, ".json", ".jsonl"):
            raise UserError("--stats writes a table, so its name should end in .csv")
        if self.rectified and not self.to_video:
            check_new_folder(self.rectified, self.source)

    def site(self) -> Site:
        given = {
            "rectified": {"border": self.border, "masks": self.masks or None},
            "tracking": {"tolerance_px": self.tolerance_px},
            "source": {"include": list(self.include) or None, "exclude": list(self.exclude) or None},
            "reference": self.reference,
        }
        return load_for_footage(self.config, without_unset(given) | {"state_dir": self.state})


def _rectifier(camera: Camera, footage: Folder | Video) -> Rectifier:
    """To crop to what all frames share, they are first tracked once by a camera that keeps nothing."""
    options = camera.site.rectified
    if options.border != "crop" or "crop" in options.model_fields_set:
        return Rectifier(options)
    trial = Camera(camera.site.model_copy(update={"zones": Zones()}), None, OnnxModel(camera.site.model))
    if camera.epoch:
        trial.take_up(camera.epoch, camera.tracker.snapshot)
    with silenced():
        window = shared_window(Pipeline(trial).pump(progress(footage, footage.count, "Finding the shared area"), ()))
    if window is None and trial.epoch:
        raise UserError("the frames share no area to crop to; use --border black, or --exclude those that point away")
    return Rectifier(options, window)


def _tables(options: Options) -> list[tuple[Path, type[Table]]]:
    tables: list[tuple[Path, type[Table]]] = [(options.stats, StatsCsv)] if options.stats else []
    if options.output and options.output != Path("-"):
        tables.append((options.output, ResultsCsv if options.output.suffix.lower() == ".csv" else JsonLines))
    return tables


def _check_names(options: Options, site: Site) -> None:
    """Before any file is begun."""
    guard = OutputGuard([options.source, options.config, site.reference], force=options.force)
    for path, kind in _tables(options):
        guard.allow(path, kind.wrote)
    if options.rectified and options.to_video:
        from framedrift.daemon.outputs.rectified_video import RectifiedVideo

        guard.allow(options.rectified, RectifiedVideo.wrote)


@contextmanager
def _writer(
    options: Options, camera: Camera, footage: Folder | Video
) -> Iterator[RectifiedVideo | RectifiedFolder | None]:
    if (path := options.rectified) is None:
        yield None
    elif options.to_video:
        from framedrift.daemon.outputs.rectified_video import RectifiedVideo

        fps, rectifier = options.fps or footage.fps, _rectifier(camera, footage)
        with (
            replacing(path) as scratch,
            closing(RectifiedVideo(scratch, path, fps, rectifier, keep_lost=options.keep_lost)) as video,
        ):
            yield video
    else:
        yield RectifiedFolder(path, _rectifier(camera, footage), camera.site.rectified)


def analyze(options: Options) -> None:
    options.check()
    site = options.site()
    heap.keep_freed(block_bytes=32_000_000, top_bytes=128_000_000)  # the next picture needs the same again
    footage = footage_for(options.source, site, exact=bool(options.rectified))
    summary = Summary(site.tracking.tolerance_px)
    with footage_camera(site, options.state) as camera, ExitStack() as stack:
        if options.stats and not camera.zones:
            raise UserError("--stats needs zones: name them under `zones` in a file, and give that with --config")
        _check_names(options, site)
        writer = stack.enter_context(_writer(options, camera, footage))
        tables = [stack.enter_context(table_file(*each, resumed=camera.resumed)) for each in _tables(options)]
        printed = options.output == Path("-") or not tables
        outputs = [summary, *[JsonLines(sys.stdout)] * printed, *tables]
        on_screen = not (options.output or options.stats) and sys.stdout.isatty()
        results = Pipeline(camera).pump(footage if on_screen else progress(footage, footage.count, "Tracking"), outputs)
        try:
            if writer:
                writer.write(results)
            else:
                deque(results, 0)
        except KeyboardInterrupt:
            click.echo(f"interrupted after {summary}", err=True)
            raise
    for line in masks_in_words(camera.zones):
        click.echo(line, err=True)
    click.echo(f"{summary}; in order {footage.order}" if footage.order else summary, err=True)
