"""The network's proposal: one batch of colour-perturbed pairs a pass, a homography from each, and their aggregate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from framedrift.estimators.aggregates import aggregate
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.cells import CENTRES, SIDE_PX
from framedrift.estimators.geometry import (
    IDENTITY,
    corners_px,
    distance,
    in_units,
    inverse,
    lengths,
    plausible,
    project,
    through,
    to_pixels,
    to_units,
    warp,
)
from framedrift.estimators.settings import Ensemble
from framedrift.estimators.view import View

Model = Callable[[Array, Array], "Array | None"]
"""(N, 3, 128, 128) moving and fixed BGR in 0-1, to (N, 256, 3) cell displacements and spreads; None if it failed."""

SWATCH_SIZE = SIDE_PX, SIDE_PX
_CELLS = project(to_units(SWATCH_SIZE), CENTRES)
_SETTLED_PX = 0.4


@dataclass(frozen=True)
class Proposal:
    anchor_to_frame: Array
    spread: float
    """The members' mean distance from the aggregate on the last pass, in units."""
    last_step: float

    @property
    def error(self) -> float:
        """A bound on the corner error, in units: wide if the members disagree or the passes had not settled."""
        return 4 * self.spread + self.last_step + 1 / SIDE_PX


def perturbed(picture: Array, options: Ensemble, rng: np.random.Generator) -> Array:
    """(members, 3, height, width) floats: the picture itself, then its copies under other gamma, gain and tone."""
    count = options.members
    gamma = np.exp(rng.uniform(np.log(options.gamma[0]), np.log(options.gamma[1]), (count, 1, 1)))
    gain = rng.uniform(*options.brightness, (count, 1, 1)) * rng.uniform(*options.tone, (count, 3, 1))
    gamma[0], gain[0] = 1, 1
    tables = np.clip(np.linspace(0, 1, 256) ** gamma * gain, 0, 1).astype(np.float32)
    planes = cv2.split(picture)
    return np.array([[cv2.LUT(plane, row) for plane, row in zip(planes, table, strict=True)] for table in tables])


def member_homographies(output: Array, seen: Array) -> Array:
    """(members, 3, 3), moving to fixed, by reweighted least squares on the cells that are `seen`."""
    output = output.astype(float)
    flow, spread = output[..., :2] * (2 / SIDE_PX), output[..., 2] * (2 / SIDE_PX)
    landing = _CELLS + flow
    rows: Array = np.zeros((len(output), len(_CELLS), 2, 8))
    rows[:, :, 0, :3] = rows[:, :, 1, 3:6] = np.c_[_CELLS, np.ones(len(_CELLS))]
    rows[..., 6:] = -landing[..., None] * _CELLS[:, None]
    rows, flow = rows.reshape(len(output), -1, 8), flow.reshape(len(output), -1, 1)
    trust = weights = (seen + 1e-6) / spread**3
    for _ in range(5):
        weighted = (rows * np.repeat(weights / weights.sum(1, keepdims=True), 2, 1)[..., None]).transpose(0, 2, 1)
        motion = np.linalg.solve(weighted @ rows + 1e-5 * np.eye(8), weighted @ flow)
        misses = lengths((rows @ motion - flow).reshape(len(output), -1, 2))
        weights = trust / (1 + (misses / (2 * spread)) ** 2)
    return np.asarray(IDENTITY + np.c_[motion[..., 0], np.zeros(len(output))].reshape(-1, 3, 3))


def _squeeze(size: Size) -> Array:
    """From a picture's units to those of its swatch."""
    return np.diag([max(size) / size[0], max(size) / size[1], 1])


def propose(model: Model, anchor: View, frame: View, options: Ensemble) -> Proposal | None:
    """Each pass warps the frame by the estimate so far, and measures what is left."""
    rng, outline_px = np.random.default_rng(options.seed), corners_px(SWATCH_SIZE)
    anchor_to_frame, spread_px, moved_px = IDENTITY, 0.0, 0.0
    for _ in range(options.passes):
        moving = warp(frame.swatch, anchor_to_frame, SWATCH_SIZE)
        output = model(perturbed(moving, options, rng), perturbed(anchor.swatch, options, rng))
        if output is None or not np.isfinite(output).all():
            return None
        seen = np.abs(project(anchor_to_frame, _CELLS)).max(1) < 1
        members = to_pixels(SWATCH_SIZE) @ member_homographies(output, seen) @ to_units(SWATCH_SIZE)
        votes_px = np.stack([project(member, outline_px) for member in members])
        agreed_px = aggregate(votes_px, options.aggregate)
        step_px = through(agreed_px, outline_px)
        refined = anchor_to_frame @ in_units(step_px, SWATCH_SIZE, SWATCH_SIZE)
        if not plausible(refined, SWATCH_SIZE):
            return None
        anchor_to_frame, spread_px = refined, float(lengths(votes_px - agreed_px).mean())
        moved_px = distance(step_px, IDENTITY, outline_px)
        if moved_px < _SETTLED_PX:
            break
    return Proposal(
        inverse(_squeeze(frame.size)) @ anchor_to_frame @ _squeeze(anchor.size),
        spread_px * 2 / SIDE_PX,
        moved_px * 2 / SIDE_PX,
    )
