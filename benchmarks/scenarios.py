"""Simulated clips with known truth: what happens to the camera at each share of the clip."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from framedrift.daemon.simulator.encoding import FPS, encode
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import corners_px, through

FULL_HD = 1920, 1080


@dataclass(frozen=True)
class Truth:
    pose: Array
    visible: bool = True
    flag: str | None = None
    excused: bool = False
    """Just after an upset, when either an answer or none will do."""
    at_rest: Callable[[Array], Array] | None = None
    """Through a wide lens no homography is the truth. This takes the frame's pixels to the reference's."""


def _ramp(t: float, start: float, end: float) -> float:
    return min(1.0, max(0.0, (t - start) / (end - start)))


def _calm(camera: SimulatedCamera, t: float) -> Conditions:
    unit = camera.size[0] / 1920
    return Conditions(camera.turn(-20 * unit * t, unit * (11 * t + math.sin(8 * t)), 0.4 * t))


def _hover(camera: SimulatedCamera, t: float) -> Conditions:
    outline, unit = corners_px(camera.size), camera.size[0] / 1920
    sway = 22 * unit * np.sin(np.arange(3, 11).reshape(4, 2) * t) * [[1, -1], [0.5, 1], [-1, 0.6], [0.8, -0.4]]
    return Conditions(through(outline, outline + sway) @ camera.turn(25 * unit * math.sin(7 * t), 0, 1.5 * t))


def _moved(camera: SimulatedCamera, t: float, pan: float, tilt: float, roll_deg: float) -> Conditions:
    return Conditions(_calm(camera, t).pose @ camera.turn(pan * camera.size[0], tilt * camera.size[0], roll_deg))


SCENARIOS: dict[str, Callable[[SimulatedCamera, float], Conditions]] = {
    "calm": _calm,
    "wind": lambda camera, t: replace(_calm(camera, t), wind_px=5 * _ramp(t, 0, 0.3)),
    "gusts": lambda camera, t: replace(_calm(camera, t), wind_px=4 * (0.3 < t < 0.5 or t > 0.75)),
    "shadows": lambda camera, t: replace(_calm(camera, t), shadow=0.6, exposure=1 + 0.4 * math.sin(12 * t)),
    "fog": lambda camera, t: replace(
        _calm(camera, t), fog=0.3 + 0.7 * _ramp(t, 0.1, 0.4), caption=f"EAST FIELD 06:41:{int(20 * t):02d}"
    ),
    "night": lambda camera, t: replace(
        _calm(camera, t), infrared=t > 0.4, exposure=1 - 2 * t * (t <= 0.4), grain=2 + 4 * _ramp(t, 0, 0.4)
    ),
    "knock": lambda camera, t: _moved(camera, t, *np.array([0.06, -0.035, -3.5]) * (t > 0.4)),
    "wander": lambda camera, t: _moved(camera, t, *np.array([0.12, 0.03, 1]) * math.sin(math.pi * t)),
    "hover": _hover,
    "load": lambda camera, t: replace(_calm(camera, t), load=0.58 * _ramp(t, 0.2, 0.4) + 0.02 * _ramp(t, 0.4, 0.8)),
    "blind": lambda camera, t: replace(_calm(camera, t), covered=0.25 < t <= 0.45, load=float(0.45 < t < 0.75)),
    "drops": lambda camera, t: replace(_calm(camera, t), drops=0.4 < t < 0.7),
    "vibration": lambda camera, t: replace(
        _calm(camera, t), bend_px=camera.size[0] / 400 * (t > 0.2 and t % 0.125 < 0.012)
    ),
}


WIDE_DEG = 105
FIELD: dict[str, Callable[[SimulatedCamera, float], Conditions]] = {
    "creep": lambda camera, t: _moved(camera, t, 0.025 * t, -0.01 * t, 0.5 * t),
    "creep-knock": lambda camera, t: _moved(camera, t, *np.array([0.02, -0.015, -1.5]) * (t > 0.6)),
    "growth": lambda camera, t: replace(_calm(camera, t), crop_px=(0, camera.size[0] / 64 * t)),
    "breeze": lambda camera, t: replace(_calm(camera, t), crop_px=(camera.size[0] / 480 * math.sin(5 * t) ** 2, 0)),
    "overlay": lambda camera, t: replace(_calm(camera, t), overlay=True, fog=0.8 * _ramp(t, 0.4, 0.7)),
}
"""Filmed through a wide lens, and scored at points."""


COSTLY: dict[str, Callable[[SimulatedCamera, float], Conditions]] = {
    "grainy-fog": lambda camera, t: replace(_calm(camera, t), fog=1.3 * (t > 0.05), grain=8 if t > 0.05 else 2),
    "shaking": lambda camera, t: replace(_calm(camera, t), bend_px=4 * (t > 0.05)),
    "fisheye": FIELD["creep-knock"],
    "steady-wide": lambda camera, t: Conditions(camera.turn(math.sin(6 * t), math.cos(6 * t))),
}
"""For the benchmark of speed."""
_FIELDS_OF_VIEW_DEG = dict.fromkeys([*FIELD, "steady-wide"], WIDE_DEG) | {"fisheye": 140}


def camera_for(name: str, size: Size, seed: int, world: Array | None = None) -> SimulatedCamera:
    return SimulatedCamera(size, seed, world, _FIELDS_OF_VIEW_DEG.get(name, 0))


def shots(name: str, camera: SimulatedCamera, count: int) -> Iterator[tuple[Array, Truth]]:
    """BGR frames with their truth."""
    grace = 0
    for index in range(count):
        now = (SCENARIOS | FIELD | COSTLY)[name](camera, index / (count - 1))
        visible = not now.covered and now.load < 1
        grace = max(0, grace - 1) if visible else FPS
        flag = "dirty_lens" if now.drops else "rolling_shutter" if now.bend_px else None
        at_rest = partial(camera.at_rest, now.pose) if name in _FIELDS_OF_VIEW_DEG else None
        yield camera.shoot(now), Truth(now.pose, visible, flag, bool(grace or flag), at_rest)


def render(
    name: str, path: Path, seed: int, size: Size = FULL_HD, count: int = 100, world: Array | None = None
) -> list[Truth]:
    truths = []

    def frames() -> Iterator[Array]:
        for frame, truth in shots(name, camera_for(name, size, seed, world), count):
            truths.append(truth)
            yield frame

    encode(frames(), path, size)
    return truths
