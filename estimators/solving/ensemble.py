"""The network's proposal: one batch of colour-perturbed pairs a pass, a homography from each, and their aggregate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size, quantile
from framedrift.estimators.geometry.homography import (
    IDENTITY,
    corners,
    corners_px,
    distance,
    in_units,
    inverse,
    lengths,
    linear_rows,
    plausible,
    project,
    through,
    to_pixels,
    to_units,
    warped,
)
from framedrift.estimators.image.cells import CENTRES, SIDE_PX
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.matching.aggregates import aggregate
from framedrift.estimators.settings import EnsembleSettings
from framedrift.estimators.solving.fit import reweighted

Model = Callable[[Array, Array], "Array | None"]
"""(N, 3, 128, 128) moving and fixed BGR in 0-1, to (N, 256, 3) cell displacements and spreads; None if it failed."""

SWATCH_SIZE = SIDE_PX, SIDE_PX
_CELLS = project(to_units(SWATCH_SIZE), CENTRES)
_SETTLED_PX = 0.4
_BOUND_PER_SPREAD = 4
"""The members share one network, and so most of its error."""
_HOPELESS_PX, _SUREST_SHARE = (6, 3), 0.1
"""The spread that the network gives its surest cells: at first, and once the frame is warped by that first answer.
Hard matches had about 1, seldom 5, and then 1.2 at most. Most unrelated pictures had over 6, and nearly all the
rest stayed over 3."""
_SCALES_PER_SPREAD = 1e6, 5, 4, 3.5, 3.5


@dataclass(frozen=True)
class Proposal:
    anchor_to_frame: Array
    spread: float
    """The members' mean distance from the aggregate on the last pass, in units."""
    last_step: float

    @property
    def error(self) -> float:
        """A bound on the corner error, in units: wide if the members disagree or the passes had not settled."""
        return _BOUND_PER_SPREAD * self.spread + self.last_step + 1 / SIDE_PX


def perturbed(picture: Array, options: EnsembleSettings, rng: np.random.Generator) -> Array:
    """(members, 3, height, width) floats: the picture itself, then its copies under other gamma, gain and tone."""
    count = options.members
    gamma = np.exp(rng.uniform(np.log(options.gamma[0]), np.log(options.gamma[1]), (count, 1, 1)))
    gain = rng.uniform(*options.brightness, (count, 1, 1)) * rng.uniform(*options.tone, (count, 3, 1))
    gamma[0], gain[0] = 1, 1
    tables = np.clip(np.linspace(0, 1, 256) ** gamma * gain, 0, 1).astype(np.float32)
    planes = cv2.split(picture)
    return np.array([[cv2.LUT(plane, row) for plane, row in zip(planes, table, strict=True)] for table in tables])


def _member_homography(cells: Array, seen: Array) -> Array:
    """Moving to fixed, from one member's (256, 3) output at the cells that are `seen`."""
    flow, spread = cells[:, :2].T * (2 / SIDE_PX), cells[:, 2] * (2 / SIDE_PX)
    rows = linear_rows(_CELLS, _CELLS + flow.T)
    scales = [share * spread for share in _SCALES_PER_SPREAD]
    solved = reweighted(rows, flow, (seen + 1e-6) / spread**3, scales, 1e-5 * np.eye(8))
    return IDENTITY + np.append(solved[0], 0).reshape(3, 3) if solved else IDENTITY


def _squeeze(size: Size) -> Array:
    """From a picture's units to those of its swatch."""
    return np.diag([max(size) / size[0], max(size) / size[1], 1])


def _alone(picture: Array) -> Array:
    """As a batch of one."""
    return np.ascontiguousarray(picture.transpose(2, 0, 1)[None] / np.float32(255))


def hopeless(model: Model, anchor: Pyramid, frame: Pyramid) -> bool:
    """Whether the original pair alone shows nothing in common. That spares a lost camera most of its batches."""

    def sure_cells(moving: Array, most_px: float) -> Array | None:
        output = model(_alone(moving), _alone(anchor.swatch))
        if output is None or not quantile(output[..., 2], _SUREST_SHARE) < most_px:
            return None
        return np.asarray(output[0], float)

    if (cells := sure_cells(frame.swatch, _HOPELESS_PX[0])) is None:
        return True
    guess = inverse(_member_homography(cells, np.ones(len(cells))))
    sane = plausible(guess, corners(SWATCH_SIZE))
    return not sane or sure_cells(warped(frame.swatch, guess, SWATCH_SIZE), _HOPELESS_PX[1]) is None


def propose(model: Model, anchor: Pyramid, frame: Pyramid, options: EnsembleSettings) -> Proposal | None:
    """Each pass warps the frame by the estimate so far, and measures what is left."""
    rng, outline_px = np.random.default_rng(options.seed), corners_px(SWATCH_SIZE)
    anchor_to_frame, spread_px, moved_px = IDENTITY, 0.0, 0.0
    for _ in range(options.passes):
        moving = warped(frame.swatch, anchor_to_frame, SWATCH_SIZE)
        output = model(perturbed(moving, options, rng), perturbed(anchor.swatch, options, rng))
        if output is None or not np.isfinite(output).all():
            return None
        seen = np.abs(project(anchor_to_frame, _CELLS)).max(1) < 1
        members = (
            to_pixels(SWATCH_SIZE)
            @ np.array([_member_homography(each, seen) for each in output.astype(float)])
            @ to_units(SWATCH_SIZE)
        )
        votes_px = np.stack([project(member, outline_px) for member in members])
        agreed_px = aggregate(votes_px, options.aggregate)
        step_px = through(agreed_px, outline_px)
        refined = anchor_to_frame @ in_units(step_px, SWATCH_SIZE, SWATCH_SIZE)
        if not plausible(refined, corners(SWATCH_SIZE)):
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
