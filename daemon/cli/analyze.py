"""`framedrift analyze`."""

from __future__ import annotations

import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import click

from framedrift.daemon.analysis import footage_camera
from framedrift.daemon.cli.progress import progress
from framedrift.daemon.config.loading import load_for_footage, without_unset
from framedrift.daemon.outputs.footage import VIDEO_FORMATS, RectifiedFolder, RectifiedVideo
from framedrift.daemon.outputs.output import Output
from framedrift.daemon.outputs.tables import JsonLines, ResultsCsv, table_file
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.results import Result
from framedrift.daemon.sources.opening import open_footage
from framedrift.daemon.sources.pictures import SUFFIXES
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.files import OutputGuard, replacing
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.grading import flawed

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


def analyze(
    source: Path, config: Path | None, output: Path | None, state: Path | None, reference: Path | None,
    rectified: Path | None, border: str | None, masks: bool, tolerance_px: float | None,
    include: tuple[str, ...], exclude: tuple[str, ...], force: bool,
) -> None:  # fmt: skip
    if (border or masks) and not rectified:
        raise UserError("--border and --masks go with --rectified")
    given = {
        "rectified": {"border": border, "masks": masks or None},
        "tracking": {"tolerance_px": tolerance_px},
        "source": {"include": list(include) or None, "exclude": list(exclude) or None},
        "reference": reference,
    }
    site = load_for_footage(config, without_unset(given) | {"state_dir": state})
    footage, summary = open_footage(source, site.source), Summary(site.tracking.tolerance_px)
    guard = OutputGuard([source, config, site.reference], force=force)
    if output and output.suffix.lower() in _NOT_RESULTS:
        raise UserError("--output takes the results as .jsonl or .csv; see also --rectified, and `framedrift report`")
    with ExitStack() as stack:
        camera = stack.enter_context(footage_camera(site, state))
        resumed = state is not None and camera.resumed
        outputs: list[Output] = [summary]
        if rectified and rectified.suffix.lower() in VIDEO_FORMATS:
            scratch = stack.enter_context(replacing(guard.allow(rectified, RectifiedVideo.wrote)))
            video = RectifiedVideo(scratch, VIDEO_FORMATS[rectified.suffix.lower()], footage.fps, site.rectified)
            outputs.append(stack.enter_context(closing(video)))
        elif rectified:
            outputs.append(RectifiedFolder(rectified, source, site.rectified))
        if output and output != Path("-"):
            kind = ResultsCsv if output.suffix.lower() == ".csv" else JsonLines
            outputs.append(stack.enter_context(table_file(guard.allow(output, kind.wrote), kind, resumed=resumed)))
        else:
            outputs.append(JsonLines(sys.stdout))
        results_on_screen = not output and sys.stdout.isatty()
        try:
            frames = footage if results_on_screen else progress(footage, footage.count, "Tracking")
            for _ in Pipeline(camera).pump(frames, outputs):
                pass
        except KeyboardInterrupt:
            click.echo(f"interrupted after {summary}", err=True)
            raise
    click.echo(f"{summary}{f'; in order {footage.order}' if footage.order else ''}", err=True)
