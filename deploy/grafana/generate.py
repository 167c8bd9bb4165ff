"""Writes the two dashboards. `make generated` runs it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from framedrift.daemon.verdict import CODES

FOLDER = Path(__file__).with_name("dashboards")
_SOURCE = models.DataSourceRef("prometheus", "${datasource}")
_FLEET = '{site=~"$site"}'
_CAMERA = 'site="$site", camera="$camera"'
_STATUS = (("TRACKING", "green"), ("DEGRADED", "orange"), ("TRACK_LOST", "red"))


def _each(metric: str, over: str = "") -> str:
    """One series for each camera of the fleet, however often it is scraped."""
    return f"max by (site, camera) ({over.format(f'framedrift_{metric}{_FLEET}') or f'framedrift_{metric}{_FLEET}'})"


def _one(metric: str, by: str = "", also: str = "") -> str:
    return f"max by ({by}) (framedrift_{metric}{{{_CAMERA}{also}}})"


def _rate(metric: str, by: str = "") -> str:
    return f"sum by ({by}) (rate(framedrift_{metric}{{{_CAMERA}}}[$__rate_interval]))"


def _steps(*steps: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    return (
        dashboard.ThresholdsConfig()
        .mode(models.ThresholdsMode.ABSOLUTE)
        .steps([models.Threshold(*step) for step in steps])
    )


def _panel(kind: Any, title: str, width: int, height: int, queries: dict[str, str], instant: bool = False) -> Any:
    panel = kind.Panel().title(title).span(width).height(height).datasource(_SOURCE)
    for letter, (legend, expression) in zip("ABCDEFGHIJ", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        query = query.instant() if instant else query.range()
        panel.with_target(query.format(PromQueryFormat.TABLE) if kind is table else query)
    return panel


def _plot(title: str, unit: str, queries: dict[str, str], width: int = 12) -> Any:
    legend = common.VizLegendOptions().show_legend(True).placement(choices.LegendPlacement.BOTTOM)
    return (
        _panel(timeseries, title, width, 8, queries)
        .unit(unit)
        .min(0)
        .legend(legend.display_mode(choices.LegendDisplayMode.LIST))
    )


def _count(title: str, condition: str, colour: str) -> Any:
    panel = _panel(stat, title, 4, 4, {title: f"count({condition}) or vector(0)"}, instant=True)
    return panel.thresholds(_steps((None, "green"), (1, colour))).reduce_options(
        common.ReduceDataOptions().calcs(["lastNotNull"])
    )


def _named(*states: tuple[str, str]) -> list[Any]:
    results = {
        str(value): models.ValueMappingResult(text, colour, index=value) for value, (text, colour) in enumerate(states)
    }
    return [models.ValueMap(options=results)]


def _board(uid: str, title: str, *variables: dashboard.QueryVariable) -> dashboard.Dashboard:
    board = dashboard.Dashboard(title).uid(uid).tags(["framedrift"]).refresh("1m").time("now-2d", "now")
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for variable in variables:
        board.with_variable(variable.datasource(_SOURCE).refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED))
    return board


def fleet() -> dashboard.Dashboard:
    known, up = _each("source_up", "last_over_time({}[7d])"), _each("source_up")
    silent = f"({known} unless {up} == 1)"
    drift = _each("unacknowledged_drift_pixels", "last_over_time({}[20h])")
    limit = _each("drift_limit_pixels")
    dirty = 'max by (site, camera) (framedrift_flag{site=~"$site", flag="dirty_lens"})'
    blind = 'max by (site, camera) (framedrift_lost_reason{site=~"$site", reason!~"dark|no_frames|stopped"})'
    knocks = 'round(sum by (site, camera) (increase(framedrift_events_total{site=~"$site", event="KNOCK"}[24h])))'
    # The first that applies is the camera's need; `or` keeps only that one.
    conditions = (silent, f"({blind} == 1)", f"({drift} > {limit})", f"({dirty} == 1)", f"({knocks} > 0)", known)
    needs = " or ".join(
        f"({condition} * 0 + {len(conditions) - 1 - rank})" for rank, condition in enumerate(conditions)
    )
    advice = _named(
        ("Nothing", "green"),
        ("Knocked: check the mount", "yellow"),
        ("Dirty: wipe the lens", "yellow"),
        ("Drifted: re-aim, or acknowledge", "orange"),
        ("Lost: see its page", "red"),
        ("Silent: check power and link", "red"),
    )
    columns = {
        "To do": needs,
        "Drift px": drift,
        "Limit px": limit,
        "Error bound px": _each("error_bound_pixels"),
        "Knocks today": knocks,
    }
    names = {f"Value #{letter}": name for letter, name in zip("ABCDE", columns, strict=True)}
    link = {
        "title": "Open",
        "url": "/d/framedrift-camera?var-site=${__data.fields.site:percentencode}"
        "&var-camera=${__data.fields.camera:percentencode}&${datasource:queryparam}",
    }
    worst_first = (
        _panel(table, "Cameras, worst first", 24, 14, columns, instant=True)
        .with_transformation(models.DataTransformerConfig("merge", options={}))
        .with_transformation(
            models.DataTransformerConfig("organize", options={"excludeByName": {"Time": True}, "renameByName": names})
        )
        .sort_by([common.TableSortByFieldState().display_name(name).desc(True) for name in ("To do", "Drift px")])
        .override_by_name(
            "To do",
            [
                models.DynamicConfigValue("mappings", advice),
                models.DynamicConfigValue("custom.cellOptions", {"type": "color-background"}),
            ],
        )
        .override_by_name("camera", [models.DynamicConfigValue("links", [link])])
    )
    sites = (
        dashboard.QueryVariable("site")
        .query("label_values(framedrift_build_info, site)")
        .multi(True)
        .include_all(True)
        .all_value(".+")
    )
    board = _board(
        "framedrift-fleet", "framedrift: fleet", sites.current(models.VariableOption(text="All", value="$__all"))
    )
    for panel in (
        _count("Cameras", known, "green"),
        _count("Silent", silent, "red"),
        _count("Track lost", f"{blind} == 1", "red"),
        _count("Past the drift limit", f"{drift} > {limit}", "orange"),
        _count("Dirty lens", f"{dirty} == 1", "yellow"),
        _count("Knocked today", f"{knocks} > 0", "yellow"),
        worst_first,
        _plot(
            "The ten largest drifts", "suffix: px", {"{{site}}/{{camera}}": f"topk(10, {_each('drift_pixels')})"}, 24
        ),
    ):
        board.with_panel(panel)
    return board


def camera() -> dashboard.Dashboard:
    sites = dashboard.QueryVariable("site").query("label_values(framedrift_build_info, site)")
    cameras = dashboard.QueryVariable("camera").query('label_values(framedrift_build_info{site="$site"}, camera)')
    rank = " + ".join(
        f"{value} * " + _one("status", also=f', status="{name}"') for value, (name, _) in enumerate(_STATUS)
    )
    dashed = common.GraphThresholdsStyleConfig().mode(choices.GraphThresholdsStyleMode.DASHED)
    seconds = f"histogram_quantile(0.95, {_rate('frame_seconds_bucket', 'le')})"
    changes = f"sum by (reason) (increase(framedrift_anchor_changes_total{{{_CAMERA}}}[$__rate_interval]))"
    board = _board("framedrift-camera", "framedrift: camera", sites, cameras)
    colours = {"good": "green", "idle": "blue", "warn": "orange", "bad": "red"}
    verdicts = " or ".join(
        f"{value} * (" + _one("verdict", also=f', verdict="{code}"') + " == 1)" for value, code in enumerate(CODES)
    )
    for panel in (
        _panel(statetimeline, "Verdict", 24, 4, {"verdict": verdicts}).mappings(
            _named(*((words, colours[level]) for level, words in CODES.values()))
        ),
        _panel(statetimeline, "Status", 24, 4, {"status": rank}).mappings(_named(*_STATUS)),
        _plot(
            "Drift",
            "suffix: px",
            {
                "from the reference": _one("drift_pixels"),
                "since acknowledged": _one("unacknowledged_drift_pixels"),
                "limit": _one("drift_limit_pixels"),
            },
        ),
        _plot(
            "Error bound",
            "suffix: px",
            {
                "H": _one("error_bound_pixels"),
                "zones": _one("warp_error_bound_pixels"),
                "tolerance": _one("tolerance_pixels"),
            },
        ),
        _plot("Zones: greenness (gcc)", "none", {"{{zone}}": _one("zone_gcc_ratio", "zone")}).min(None),
        _plot("Zones: share in view", "percentunit", {"{{zone}}": _one("zone_in_view_ratio", "zone")}),
        _plot("Reprojection error", "suffix: px", {"reprojection": _one("reprojection_error_pixels")})
        .thresholds(_steps((None, "green"), (1.5, "orange"), (3, "red")))
        .thresholds_style(dashed)
        .axis_soft_max(3.5),
        _plot("Flow residual", "suffix: px", {"flow": _one("flow_residual_pixels")}),
        *(
            _plot(
                name.replace("_", " ").capitalize(),
                "none",
                {
                    label: _one(metric, also=f', signal="{name}"')
                    for label, metric in (("value", "signal_ratio"), ("threshold", "signal_threshold_ratio"))
                },
                8,
            )
            for name in ("phase_response", "inlier_ratio", "flow_consistency", "coverage", "photometric")
        ),
        _plot("Anchor changes", "none", {"{{reason}}": changes}, 8).draw_style(choices.GraphDrawStyle.BARS),
        _panel(
            statetimeline,
            "Why lost, and flags",
            24,
            10,
            {"{{reason}}": _one("lost_reason", "reason"), "{{flag}}": _one("flag", "flag")},
        ).mappings(_named((" ", "transparent"), ("yes", "orange"))),
        _plot("Load: time a frame, 95%", "s", {"tracking": seconds}, 8),
        _plot(
            "Load: frames a second",
            "none",
            {
                "measured": _rate("frames_total"),
                "dropped, {{reason}}": _rate("frames_dropped_total", "reason"),
                "fallbacks": _rate("fallback_runs_total"),
            },
            8,
        ),
        _plot(
            "Load: share of a core",
            "percentunit",
            {"daemon": f"sum(rate(process_cpu_seconds_total{{{_CAMERA}}}[$__rate_interval]))"},
            8,
        ),
    ):
        board.with_panel(panel)
    return board


def dashboards() -> dict[str, str]:
    encoder = JSONEncoder(sort_keys=True, indent=1)
    return {f"{make.__name__}.json": encoder.encode(make().build()) + "\n" for make in (fleet, camera)}


if __name__ == "__main__":
    for name, text in dashboards().items():
        (FOLDER / name).write_text(text)
