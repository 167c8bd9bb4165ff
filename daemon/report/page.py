"""`framedrift report`: the findings, as JSON or as one page."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import Path

import click
import jinja2
import numpy as np

from framedrift.daemon import verdict
from framedrift.daemon.config.loading import load, load_for_footage
from framedrift.daemon.config.site import Site
from framedrift.daemon.report import pictures, reading
from framedrift.daemon.report.boxes import Steadiness
from framedrift.daemon.report.findings import Findings
from framedrift.daemon.report.plots import Axis, Line, Plot, three_day_percentile
from framedrift.daemon.report.series import Series
from framedrift.daemon.sources.pictures import decode
from framedrift.daemon.state.store import Store
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.files import OutputGuard, beginning, replacing
from framedrift.estimators.tracking.estimate import STATUSES

_MAX_ROWS, _MAX_ILLUSTRATED, _MAX_ZONES = 200, 12, 50


def _drift_plots(series: Series, axis: Axis, knocks: list[int]) -> list[Plot]:
    def line(label: str, style: str, name: str) -> Line:
        return Line(label, style, np.arange(len(series)), series.column(name))

    drifts = [line("worst corner", "main", "max_px"), line("right", "second", "x_px"), line("down", "third", "y_px")]
    bounds = [line("zones and corrected pictures", "main", "error_px")]
    if np.nanmax(series.column("h_error_px") - series.column("error_px")) > 1:
        bounds.append(line("the matrix H, which cannot follow the lens", "second", "h_error_px"))
    return [
        axis.plot("Distance from the reference picture, px", drifts, (0, 5), knocks),
        axis.plot("Roll, degrees clockwise", [line("roll", "main", "roll_deg")], (-0.2, 0.2), knocks),
        axis.plot("How far positions may be wrong, px", bounds, (0, 1), []),
    ]


def _zone_plot(name: str, series: Series, axis: Axis, knocks: list[int]) -> Plot:
    indexes, gcc, fixed, usable = np.frombuffer(series.zones[name]).reshape(-1, 4).T
    at, good, middle = indexes.astype(int), usable > 0, float(np.median(gcc))
    lines = [
        Line("each picture", "dots main", at[good], gcc[good]),
        Line("left out", "dots poor", at[~good], gcc[~good]),
    ]
    for label, style, values, kept in (
        ("3-day 90th percentile", "main", gcc, good),
        ("fixed pixels, had the zone stayed put", "second", fixed, fixed > 0),
    ):
        if series.dated and series.timed_s is not None and kept.any() and np.ptp(series.timed_s) > 3 * 86400:
            middles, summary = three_day_percentile(series.timed_s[at[kept]], values[kept])
            lines.append(Line(label, f"summary {style}", at[kept][middles], summary))
        elif values is fixed:
            lines.append(Line(label, style, at, fixed))
    return axis.plot(f"Greenness (gcc) of {name}", lines, (middle - 0.01, middle + 0.01), knocks)


def _pictures(series: Series, findings: Findings, results: Path, site: Site, source: Path | None) -> dict[int, str]:
    """By the index of their results; the reference is -1."""
    largest = sorted(findings.moves, key=lambda each: -each.jump.jump_px)[:_MAX_ILLUSTRATED]
    longest = sorted(findings.lost, key=lambda each: (each.reason == "dark", each.first - each.last))[:_MAX_ILLUSTRATED]
    shown = [index for each in largest for index in (each.before, each.after)] + [
        (each.first + each.last) // 2 for each in longest
    ]
    wanted = {index: series.labels[index] for index in shown}
    reference_id = series.references[-1][1] if series.references else None
    unmoved = (label for label, px in zip(series.labels, series.column("max_px"), strict=True) if px == 0)
    if label := next((each for each in unmoved if each.picture_id in (None, reference_id)), None):
        wanted[-1] = label
    if source and not source.is_dir():
        return pictures.from_video(wanted, source)
    folders = [source] if source else [Path(site.source.url), *pictures.near(results)]
    found = pictures.from_folders(wanted, folders)
    if site.named and (epoch := Store(site.state_folder).load()) and epoch.reference_id == reference_id:
        found[-1] = pictures.address(decode(epoch.picture).view)
    return found


def _render(
    series: Series, findings: Findings, steadiness: Steadiness | None, title: str, shown: dict[int, str]
) -> str:
    axis, knocks = Axis(series), [each.after for each in findings.knocks]
    plots = _drift_plots(series, axis, knocks) if len(findings.held) else []
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
        (files("framedrift.daemon.report") / "report.html").read_text("utf-8")
    )
    return template.render(
        title=title, series=series, findings=findings, axis=axis, plots=plots, pictures=shown, boxes=steadiness,
        zone_plots=[_zone_plot(name, series, axis, knocks) for name in list(series.zones)[:_MAX_ZONES]],
        drift_px=series.column("max_px")[findings.held], of_loss=verdict.of_loss, max_rows=_MAX_ROWS,
        vague=np.count_nonzero(series.column("status") == STATUSES.index("DEGRADED")),
        style=(files("framedrift.daemon.outputs") / "static" / "page.css").read_text("utf-8"),
    )  # fmt: skip


def _is_ours(old: Path) -> bool:
    return b": framedrift report</title>" in beginning(old) or beginning(old).startswith(b'{\n "verdict": ')


def report(results: Path, output: Path, boxes: Path | None, source: Path | None, force: bool) -> None:
    if (kind := output.suffix.lower()) not in (".html", ".htm", ".json", ""):
        raise UserError(f"the report is a web page or its findings, so {output} should end in .html or .json")
    OutputGuard([results, boxes], force=force).allow(output, _is_ours)
    of_daemon = results.suffix.lower() in (".yaml", ".yml")
    site = load(results) if of_daemon else load_for_footage(None)
    series, steadiness = Series(site.tracking.tolerance_px), Steadiness(boxes) if boxes else None
    for row in reading.from_history(site.state_folder) if of_daemon else reading.from_file(results):
        try:
            if series.add(row) and steadiness:
                steadiness.add(row)
        except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError):
            raise UserError(f"{results}: result {len(series) + 1} is not as framedrift writes them") from None
    if not len(series):
        raise UserError(f"{results} holds no results")
    if steadiness:
        click.echo(steadiness.matching(), err=True)
    findings = Findings(series, site)
    if kind == ".json":
        text = json.dumps(findings.as_json(), indent=1) + "\n"
    else:
        title, shown = series.name if of_daemon else results.name, _pictures(series, findings, results, site, source)
        text = _render(series, findings, steadiness, title, shown)
    with replacing(output) as scratch:
        scratch.write_text(text, "utf-8", "replace")
    click.echo(f"wrote {output}: {len(series)} results, {len(findings.knocks)} knocks\n{findings.verdict}", err=True)
