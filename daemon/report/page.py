"""The report's plots and page. The plots are inline SVG, so the page needs no script and no network."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from importlib.resources import files
from pathlib import Path

import click
import jinja2
import numpy as np

from framedrift.daemon.config.loading import load, load_for_footage
from framedrift.daemon.report import reading
from framedrift.daemon.report.boxes import Steadiness
from framedrift.daemon.report.series import Note, Series
from framedrift.daemon.results import REASONS
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.files import OutputGuard, beginning, replacing
from framedrift.estimators.arrays import Array
from framedrift.estimators.tracking.estimate import STATUSES

_WIDTH, _HEIGHT = 1000, 100
_MAX_NOTES = 200


@dataclass(frozen=True)
class Plot:
    title: str
    low: float
    high: float
    lines: list[tuple[str, str, str]]
    """The label, style and SVG path of each."""


class Axis:
    """Lays results out by their time, or by their order if some have none or it runs backwards."""

    def __init__(self, at_s: Array, dated: bool) -> None:
        timed = bool(np.isfinite(at_s).all() and (np.diff(at_s) >= 0).all() and np.ptp(at_s) > 0)
        places = at_s if timed else np.arange(len(at_s))
        self.columns = ((places - places[0]) / max(np.ptp(places), 1e-9) * (_WIDTH - 1)).astype(int)
        ticks = np.linspace(places[0], places[-1], 3)
        self.labels = [f"{tick:.0f} s" if timed else f"frame {tick:.0f}" for tick in ticks]
        if timed and dated:
            self.labels = [f"{datetime.fromtimestamp(tick, timezone.utc):%Y-%m-%d %H:%M} UTC" for tick in ticks]

    def _starts(self, columns: Array) -> Array:
        return np.flatnonzero(np.diff(columns, prepend=-1))

    def plot(
        self, title: str, lines: list[tuple[str, str, Array]], limits: tuple[float, ...] = (), at: Array | None = None
    ) -> Plot:
        """Each column shows its least and greatest value, so that no spike is averaged away."""
        columns = self.columns if at is None else self.columns[at]
        starts, drawn = self._starts(columns), []
        low = min(float(np.fmin.reduce(values, initial=0)) for *_, values in lines)
        high = max(1e-3, *limits, *(float(np.fmax.reduce(values, initial=0)) for *_, values in lines))

        def y(value: float) -> str:
            return f"{2 + (_HEIGHT - 4) * (high - value) / (high - low):.1f}"

        for label, style, values in lines:
            steps, pen = [], "M"
            for x, least, most in zip(
                columns[starts], np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts), strict=True
            ):
                steps.append("" if np.isnan(least) else f"{pen}{x} {y(least)}V{y(most)}")
                pen = "M" if np.isnan(least) else "L"
            drawn.append((label, style, "".join(steps)))
        return Plot(
            title, low, high, drawn + [(f"{limit:g} px", "limit faint", f"M0 {y(limit)}H{_WIDTH}") for limit in limits]
        )

    def marks(self, notes: list[Note]) -> str:
        return "".join(f"M{x} 0V{_HEIGHT}" for x in sorted({int(self.columns[note.index]) for note in notes}))

    def statuses(self, statuses: Array) -> list[tuple[int, int, str]]:
        """Start, width and name of each stretch, by the worst status in each column."""
        starts = self._starts(self.columns)
        worst = np.maximum.reduceat(statuses, starts).astype(int)
        changes = self._starts(worst)
        lefts = self.columns[starts][changes].tolist()
        return [
            (left, right - left, STATUSES[status])
            for left, right, status in zip(lefts, [*lefts[1:], _WIDTH], worst[changes], strict=True)
        ]


def _render(series: Series, steadiness: Steadiness | None, title: str) -> str:
    values = series.columns()
    axis = Axis(values["at_s"], series.dated)
    drift = axis.plot(
        "Drift, px",
        [
            ("across", "TRACKING", values["x_px"]),
            ("down", "DEGRADED", values["y_px"]),
            ("largest corner", "accent", values["max_px"]),
        ],
    )
    drift.lines.append(("knock", "limit TRACK_LOST", axis.marks(series.knocks)))
    bound = axis.plot("Error bound, px", [("error_px", "accent", values["error_px"])])
    bound.lines.append(("anchor change", "limit faint", axis.marks(series.changes)))
    residuals = [
        ("reprojection", "accent", values["reprojection_px"]),
        ("flow", "DEGRADED", values["flow_residual_px"]),
    ]
    plots, overlap = [drift, bound, axis.plot("Residuals, px", residuals, (1.5, 3))], None
    if steadiness:
        if not steadiness.overlaps:
            raise UserError(
                f"{steadiness.path} has no boxes on two tracked frames; its seq or file must match the results'"
            )
        at, before, after = np.array(steadiness.overlaps).T
        plots.append(
            axis.plot(
                "Boxes, frame-to-frame IoU",
                [("before", "DEGRADED", before), ("after", "accent", after)],
                at=at.astype(int),
            )
        )
        overlap = before.mean(), after.mean()
    held = ~np.isnan(values["max_px"])
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
        (files("framedrift.daemon.report") / "report.html").read_text("utf-8")
    )
    return template.render(
        title=title,
        series=series,
        axis=axis,
        plots=plots,
        statuses=axis.statuses(values["status"]),
        overlap=overlap,
        held=held.mean(),
        drift_px=values["max_px"][held],
        error_px=np.median(values["error_px"][held]) if held.any() else None,
        reasons=REASONS,
        max_notes=_MAX_NOTES,
        style=(files("framedrift.daemon.outputs") / "static" / "page.css").read_text("utf-8"),
    )


def report(results: Path, output: Path, boxes: Path | None, force: bool) -> None:
    if output.suffix.lower() not in (".html", ".htm", ""):
        raise UserError(f"the report is a web page, so {output} should end in .html")
    OutputGuard([results, boxes], force=force).allow(
        output, lambda old: b": framedrift report</title>" in beginning(old)
    )
    of_daemon = results.suffix.lower() in (".yaml", ".yml")
    site = load(results) if of_daemon else load_for_footage(None)
    series, steadiness = Series(site), Steadiness(boxes) if boxes else None
    for row in reading.from_history(site.state_folder) if of_daemon else reading.from_file(results):
        index = series.count
        try:
            series.add(row)
            if steadiness and series.count > index:
                steadiness.add(row, index)
        except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError):
            raise UserError(f"{results}: result {index + 1} is not as framedrift writes them") from None
    if not series.count:
        raise UserError(f"{results} holds no results")
    page = _render(series, steadiness, series.name if of_daemon else results.name)
    with replacing(output) as scratch:
        scratch.write_text(page, "utf-8", "replace")
    click.echo(f"wrote {output}: {series.count} results, {len(series.knocks)} knocks", err=True)
