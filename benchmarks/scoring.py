"""Answers against the truth, pooled over clips."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from benchmarks.peers import Answer
from benchmarks.scenarios import Truth
from framedrift.estimators.arrays import Size
from framedrift.estimators.geometry.homography import corners_px, lengths, project

TOLERANCE_PX = 3.0
_NOTICED_PX = 1.5
COLUMNS = (
    "held",
    "wrong",
    "median px",
    "p95 px",
    "covers",
    "median bound px",
    "flags raised",
    "false flags",
    "drift recall",
    "residual flow px",
)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


class Score:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.errors_px: list[float] = []
        self.bounds_px: list[float] = []
        self.flows_px: list[float] = []

    def add(self, answer: Answer, truth: Truth, size: Size) -> None:
        """Wrong is an answer out of tolerance that did not warn of it, or any answer with no scene in view."""
        counts, found = self.counts, answer.homography
        grid = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 7) for side in size)), 2)
        points = grid[1:-1, 1:-1].reshape(-1, 2) if truth.at_rest else corners_px(size)
        true, grid = truth.at_rest or partial(project, truth.pose), grid.reshape(-1, 2)
        due, drifted = truth.visible and not truth.excused, lengths(true(points) - points).mean() > _NOTICED_PX
        counts.update(
            frames=1,
            due=due,
            drifted=bool(due and drifted),
            flags_due=truth.flag is not None,
            flagged=truth.flag in answer.flags,
        )
        counts["false_flags"] += due and not {"dirty_lens", "rolling_shutter"}.isdisjoint(answer.flags)
        if found is None:
            return
        warped = truth.at_rest and answer.warp
        mapped, bound_px = warped or partial(project, found), answer.warp_error_px if warped else answer.error_px
        error_px = float(lengths(mapped(points) - true(points)).mean())
        allowed_px = TOLERANCE_PX if answer.sure else max(TOLERANCE_PX, bound_px or 0)
        counts["wrong"] += not (truth.visible and error_px <= allowed_px)
        if due:
            noticed = lengths(mapped(points) - points).mean() > _NOTICED_PX
            counts.update(held=error_px <= TOLERANCE_PX, recalled=bool(drifted and noticed))
            self.errors_px.append(error_px)
            self.bounds_px += [] if bound_px is None else [bound_px]
            # What a static point still moves after correction, over a grid that fills the frame.
            self.flows_px.append(float(lengths(mapped(grid) - true(grid)).mean()))

    def share(self, part: str, whole: str) -> float:
        return self.counts[part] / max(1, self.counts[whole])

    def row(self) -> list[str]:
        errors, bounded = np.array(self.errors_px or [np.inf]), bool(self.bounds_px)
        return [
            f"{self.share('held', 'due'):.1%}",
            f"{self.share('wrong', 'frames'):.1%}",
            f"{np.median(errors):.2f}",
            f"{np.quantile(errors, 0.95, method='higher'):.2f}",
            f"{np.mean(errors <= self.bounds_px):.0%}" if bounded else "",
            f"{np.median(self.bounds_px):.2f}" if bounded else "",
            f"{self.share('flagged', 'flags_due'):.0%}" if bounded and self.counts["flags_due"] else "",
            f"{self.share('false_flags', 'due'):.1%}" if bounded else "",
            f"{self.share('recalled', 'drifted'):.1%}",
            f"{np.median(self.flows_px or [np.inf]):.2f}",
        ]
