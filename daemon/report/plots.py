"""The report's plots, as paths for inline SVG, so that the page needs no network."""

from __future__ import annotations

import math
from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np

from framedrift.daemon.report.series import Series
from framedrift.estimators.arrays import Array
from framedrift.estimators.tracking.estimate import STATUSES

WIDTH, HEIGHT = 1000, 100
_STRIP_COLUMNS = 200
_GAP_PER_INTERVAL = 3
"""A wait of this many times the longer of the usual ones is a gap."""


class Line(NamedTuple):
    label: str
    style: str
    """CSS classes. With `dots` among them, the values are not joined."""
    at: Array
    """The index of each value's result."""
    values: Array


class Plot(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]
    """The height and text of each."""
    paths: list[tuple[str, str, str]]
    """The label, style and SVG path of each."""
    readings: list[tuple[int, str]]
    """What is shown for a pointer near each column."""


def _ticks(low: float, high: float) -> Array:
    """Round values that enclose the range."""
    rough = (high - low) / 4
    step = next(each for factor in (1, 2, 5, 10) if (each := factor * 10 ** math.floor(math.log10(rough))) >= rough)
    return np.asarray(step * np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1))


def _starts(columns: Array) -> Array:
    return np.flatnonzero(np.diff(columns, prepend=-1))


class Axis:
    """Lays results out by their time, or by their order if they have none."""

    def __init__(self, series: Series) -> None:
        self._series, places = series, series.clock_s - series.clock_s[0]
        self._shares = places / max(places[-1], 1e-9)
        self._columns = (self._shares * (WIDTH - 1)).astype(int)
        waits = np.diff(self._shares)
        self._gap = _GAP_PER_INTERVAL * float(np.quantile(waits, 0.9, method="lower")) if len(waits) else 1.0
        ticks = np.linspace(series.clock_s[0], series.clock_s[-1], 3)
        form = "%Y-%m-%d" if places[-1] > 5 * 86400 else "%Y-%m-%d %H:%M UTC"
        if series.timed_s is None:
            self.labels = [f"picture {tick:.0f}" for tick in np.linspace(1, len(series), 3)]
        elif series.dated:
            self.labels = [datetime.fromtimestamp(tick, timezone.utc).strftime(form) for tick in ticks]
        else:
            self.labels = [f"{tick:.0f} s" for tick in ticks]

    def plot(self, title: str, lines: list[Line], least: tuple[float, float], marks: list[int]) -> Plot:
        """The scale spans `least` and more, so that noise does not look like drift. `marks` are the knocks."""
        values = np.concatenate([least, *(line.values for line in lines)])
        ticks = _ticks(np.nanmin(values), np.nanmax(values))
        readings: dict[int, str] = {}

        def y(value: float) -> float:
            return round(float(HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0])), 1)

        paths = [("", "zero" if tick == 0 else "grid", f"M0 {y(tick)}H{WIDTH}") for tick in ticks]
        for line in (each for each in lines if len(each.at)):
            columns, steps, pen = self._columns[line.at], [], "M"
            starts, apart = _starts(columns), np.diff(self._shares[line.at], prepend=-1) > self._gap
            extremes = np.fmin.reduceat(line.values, starts), np.fmax.reduceat(line.values, starts)
            for start, low, high in zip(starts.tolist(), *extremes, strict=True):
                x = int(columns[start])
                if not np.isnan(low):  # each column shows its least and greatest value, so no spike is averaged away
                    pen = "M" if "dots" in line.style or (apart[start] and "summary" not in line.style) else pen
                    joint = "h0M" + str(x) + " " if "dots" in line.style else "V"
                    steps.append(f"{pen}{x} {y(low)}{joint}{y(high)}h0")
                    figure = f"{low:.4g}" if f"{low:.3g}" == f"{high:.3g}" else f"{low:.3g} to {high:.3g}"
                    readings[x] = f"{readings.get(x, self._series.where(line.at[start]))} · {line.label} {figure}"
                pen = "M" if np.isnan(low) else "L"
            paths.append((line.label, line.style, "".join(steps)))
        if marks:
            paths.append(("knock", "knock", "".join(f"M{x} 0V{HEIGHT}" for x in set(self._columns[marks].tolist()))))
        return Plot(title, [(y(tick), f"{tick + 0:g}") for tick in ticks], paths, sorted(readings.items()))

    def strip(self) -> list[tuple[int, float, float, str]]:
        """Column, top, height and status of each bar. Bars show shares; a time without pictures has none."""
        columns = np.minimum(self._shares * _STRIP_COLUMNS, _STRIP_COLUMNS - 1).astype(int)
        statuses, counts = self._series.column("status").astype(int), np.zeros((_STRIP_COLUMNS, len(STATUSES)))
        np.add.at(counts, (columns, statuses), 1)
        for column in np.flatnonzero(counts.sum(1) == 0):
            before = int(np.searchsorted(columns, column)) - 1
            counts[column, statuses[before]] = (np.r_[self._shares, 1][before + 1] - self._shares[before]) <= self._gap
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        return [
            (
                int(column),
                round(1 - shares[column, : kind + 1].sum(), 3),
                round(shares[column, kind], 3),
                STATUSES[kind],
            )
            for column, kind in np.argwhere(shares)
        ]


def three_day_percentile(at_s: Array, values: Array) -> tuple[Array, Array]:
    """PhenoCam's summary: the 90th percentile in each three days of a year. Also the middle one of each three days."""
    days = at_s.astype("datetime64[s]").astype("datetime64[D]")
    years = days.astype("datetime64[Y]")
    starts = _starts(200 * years.astype(int) + (days - years).astype(int) // 3)
    summaries = [np.quantile(block, 0.9) for block in np.split(values, starts[1:])]
    return (starts + np.r_[starts[1:], len(values)] - 1) // 2, np.array(summaries)
