"""What happened to a camera over time: its knocks, and the creep between them. Events and the report both ask here.

A pose is where the picture's four corners lie in the reference. A knock is a change of pose that lasts, and that stands
out from the changes around it, so that neither a sway nor an even creep is one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framedrift.estimators.arrays import Array, median

LONGEST_KNOCK_GAP_S = 5 * 86400
"""Across a longer gap between pictures, a step may as well be creep."""
_OUTSTANDING = 3.5
"""Times the usual change. Gaussian sway passes this once in 5,000 pictures, and then seldom lasts."""
_PEERS, _REACH = 24, 200
_NEAREST_FIRST = np.outer(np.arange(1, _REACH + 1), [-1, 1]).ravel()
_LEVEL_POSES, _LEAST_SCATTER_PX = 5, 0.3
_ONE_KNOCK_S = 1.0
"""On video a knock takes several frames."""


class Poses(NamedTuple):
    clock_s: Array
    corners_px: Array
    """(N, 4, 2)."""
    bounds_px: Array


class Jump(NamedTuple):
    index: int  # type: ignore[assignment]
    """Of the first pose in the new place."""
    move_px: Array
    within_s: float
    lasted: bool
    """False if too little has followed to tell it from a stray picture."""

    @property
    def jump_px(self) -> float:
        return float(size_px(self.move_px))

    @property
    def is_knock(self) -> bool:
        return self.lasted and self.within_s <= LONGEST_KNOCK_GAP_S


def size_px(moves: Array) -> Array:
    """The mean length of the four corners' moves."""
    return np.asarray(np.hypot(moves[..., 0], moves[..., 1]).mean(-1))


def settling_s(video_settle_s: float, file: str | None) -> float:
    """How long a move must last. One in a picture's `file` need only be confirmed by the next picture."""
    return 0.0 if file else video_settle_s


def pose_interval_s(settle_s: float) -> float:
    """Poses closer together than this tell nothing more."""
    return max(0.2, settle_s / 10)


def _half_window(poses: Poses, settle_s: float) -> int:
    """A move must outlast this many poses."""
    usual_s = max(float(median(np.diff(poses.clock_s))), pose_interval_s(settle_s))
    return max(1, math.ceil(settle_s / usual_s - 0.01))


def _without_strays(corners_px: Array, half: int) -> Array:
    padded = np.pad(corners_px, ((half, half), (0, 0), (0, 0)), "edge")
    windows = sliding_window_view(padded, 2 * half + 1, 0)
    return np.concatenate(
        [median(np.moveaxis(windows[start : start + 4096], -1, 0)) for start in range(0, len(windows), 4096)]
    )


def _usual(changes: Array, gaps_s: Array, at: int) -> tuple[Array, float]:
    """The change that is usual around one, over gaps like its own, and the scatter about that."""
    near = at + _NEAREST_FIRST
    near = near[(near >= 0) & (near < len(changes))]
    alike = near[gaps_s[near] >= gaps_s[at] / 4]
    near = alike if len(alike) >= 4 else near
    if not len(near):
        return np.zeros((4, 2)), 0.0
    peers = changes[near[:_PEERS]]
    usual = median(peers)
    return usual, float(median(size_px(peers - usual)))


def _creep(poses: Poses, breaks: list[int]) -> Array:
    """Pixels a second: one slope through all the stretches between `breaks`. A vague pose counts for little."""
    pull, spread, all_weights = np.zeros((4, 2)), 0.0, 1 / (poses.bounds_px**2 + _LEAST_SCATTER_PX**2)
    stretches = (np.split(each, breaks) for each in (poses.clock_s, poses.corners_px, all_weights))
    for clock_s, corners_px, weights in zip(*stretches, strict=True):
        centred_s = clock_s - np.average(clock_s, weights=weights)
        pull, spread = pull + np.tensordot(weights * centred_s, corners_px, 1), spread + weights.dot(centred_s**2)
    return np.asarray(pull / (spread or math.inf))


def jumps(poses: Poses, least_px: float, settle_s: float) -> list[Jump]:
    """The lasting steps of at least `least_px`."""
    count = len(poses.clock_s)
    if count < 2:
        return []
    half, gaps_s = _half_window(poses, settle_s), np.diff(poses.clock_s)
    steady = poses._replace(corners_px=_without_strays(poses.corners_px, half))
    changes, steps = np.diff(poses.corners_px, axis=0), np.diff(steady.corners_px, axis=0)
    runs: list[tuple[int, int, float]] = []
    for at in np.flatnonzero(size_px(steps) > least_px / np.where(gaps_s < _ONE_KNOCK_S, 4, 2)).tolist():
        usual, scatter_px = _usual(changes, gaps_s, at)
        if size_px(steps[at] - usual) > max(0.75 * _OUTSTANDING * scatter_px, size_px(usual)):
            goes_on = runs and poses.clock_s[at + 1] - poses.clock_s[runs[-1][1]] < _ONE_KNOCK_S
            runs.append((runs.pop()[0] if goes_on else at + 1, at + 1, _OUTSTANDING * scatter_px))
    rate, found = _creep(steady, [first for first, _, _ in runs]), []
    for (_, since, _), (first, last, noise_px), (until, _, _) in zip(
        [(0, 0, 0.0), *runs], runs, [*runs[1:], (count, 0, 0.0)], strict=False
    ):
        sides = slice(max(since, first - _LEVEL_POSES), first), slice(last, min(until, last + _LEVEL_POSES))
        before, after = (median(steady.corners_px[each] - poses.clock_s[each, None, None] * rate) for each in sides)
        within_s = float(poses.clock_s[last] - poses.clock_s[first - 1])
        bound_px = math.hypot(*(median(poses.bounds_px[each]) for each in sides))
        if size_px(after - before) > max(least_px, noise_px, bound_px) + size_px(rate * within_s) / 2:
            found.append(Jump(first, after - before, within_s, last + half < count))
    return found


class Creep(NamedTuple):
    px_per_s: float
    total_px: float
    """What that comes to over the whole series."""
    sway_px: float
    """How far the camera otherwise strays from its path, beyond doubt, 19 times in 20."""


def creep(poses: Poses, found: list[Jump], settle_s: float) -> Creep:
    """What is left of the poses without their jumps."""
    if len(poses.clock_s) < 2:
        return Creep(0.0, 0.0, 0.0)
    breaks = [each.index for each in found]
    steady = poses._replace(corners_px=_without_strays(poses.corners_px, _half_window(poses, settle_s)))
    rate = _creep(steady, breaks)
    level = np.split(poses.corners_px - poses.clock_s[:, None, None] * rate, breaks)
    strays_px = np.concatenate([size_px(each - median(each)) for each in level])
    strays_px *= strays_px > poses.bounds_px
    px_per_s = float(size_px(rate))
    return Creep(px_per_s, px_per_s * float(np.ptp(poses.clock_s)), float(np.quantile(strays_px, 0.95, method="lower")))
