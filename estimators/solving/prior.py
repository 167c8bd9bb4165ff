"""What is expected of a camera before a frame is seen: that it only turns about itself, through a usual lens.

The prior is a mixture. Its narrow parts let a strip of horizon give good corners; its wide ones let the data prevail
when they contradict that, as a drone's, a zoom's or a fisheye's do.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import inverse, motion_of
from framedrift.estimators.geometry.lens import PINCUSHION, TERMS, usual_lenses
from framedrift.estimators.geometry.ray_warp import LENS, PARAMETERS, ZOOM, RayWarp

_LEAST_ZOOM, _LEAST_SKEW, _SKEW_PER_SHIFT = 3e-4, 1e-4, 0.022
"""In units: how far real mounts depart from a pure turn, at rest and for each unit that they have moved."""
_WIDTHS = np.array([1.0, 4, 16, 64, 1000, 2])
_ZOOMS = np.array([1e-5] * 5 + [0.2])
"""Five ever looser turns, and a turn with a change of zoom."""
MOUNTED = 0.89, 0.07, 0.015, 0.01, 0.005, 0.01
ANY_CAMERA = 0.2, 0.05, 0.05, 0.05, 0.6, 0.05
"""The chance of each, for a camera that is being tracked and for two pictures about which nothing is known."""
_UNLIKELY = 0.04
"""The bound is to hold 19 times in 20, so a part of the mixture that is less likely than this does not widen it."""
_TURN_ROWS, _WIDEST_TURN = 6, 4


class Evidence(NamedTuple):
    """A Gaussian likelihood in information form."""

    information: Array
    pull: Array
    """The information times the likeliest value."""


NO_EVIDENCE = Evidence(np.zeros((TERMS, TERMS)), np.zeros(TERMS))


class Posterior(NamedTuple):
    step: Array
    covariance: Array
    turn: Evidence
    """The likeliest part of the prior on the motion, as evidence on the step."""
    turning: float
    """The chance that the camera has only turned."""


def departures(warp: RayWarp) -> tuple[Array, Array]:
    """The six ways in which a warp can differ from a turn: their values, and their change with each parameter."""
    x, y, roll, zoom, stretch, shear, tilt_x, tilt_y = motion_of(warp.matrix).tolist()
    *_, cx, cy, squeeze, focal = warp.lens
    across, down, skew = x - roll * cy, y + roll * cx, shear + roll - cy * tilt_x
    values = [
        zoom - 1.5 * (cx * tilt_x + cy * tilt_y),
        stretch - (cx * tilt_x - cy * tilt_y) / 2,
        (shear - roll - cx * tilt_y + squeeze * skew) / 2,
        tilt_x + focal * across,
        tilt_y + focal * squeeze * down,
        math.log(warp.target_zoom / warp.source_zoom),
    ]
    half, wide = squeeze / 2, focal * squeeze
    rows = [
        [0, 0, 0, 1, 0, 0, -1.5 * cx, -1.5 * cy, 0, 0, 0, -1.5 * tilt_x, -1.5 * tilt_y, 0, 0, 0],
        [0, 0, 0, 0, 1, 0, -cx / 2, cy / 2, 0, 0, 0, -tilt_x / 2, tilt_y / 2, 0, 0, 0],
        [0, 0, half - 0.5, 0, 0, half + 0.5, -half * cy, -cx / 2, 0, 0, 0, -tilt_y / 2, -half * tilt_x, skew / 2, 0, 0],
        [focal, 0, -focal * cy, 0, 0, 0, 1, 0, 0, 0, 0, 0, -focal * roll, 0, across, 0],
        [0, wide, wide * cx, 0, 0, 0, 0, 1, 0, 0, 0, wide * roll, 0, focal * down, squeeze * down, 0],
        [0] * ZOOM + [1],
    ]
    return np.array(values), np.array(rows, float)


class _Mixture(NamedTuple):
    """A row for each part: every width of turn, with every kind of lens."""

    chances: Array
    widths: Array
    deviations: Array
    """Of the zoom and the lens's terms."""
    means: Array


@lru_cache(8)
def _mixture(size: Size, chances: tuple[float, ...], flat_chance: float) -> _Mixture:
    kinds = 2 if flat_chance else 1
    means, deviations = (np.repeat(each[:kinds], len(_WIDTHS), 0) for each in usual_lenses(size))
    joint = np.log(np.outer([1 - flat_chance, flat_chance][:kinds], chances)).ravel()
    return _Mixture(joint, np.tile(_WIDTHS, kinds), np.c_[np.tile(_ZOOMS, kinds), deviations], means)


class Prior:
    def __init__(
        self, size: Size, lens: Evidence, chances: tuple[float, ...] = MOUNTED, flat_chance: float = 0.5
    ) -> None:
        """`lens` is what is known of this camera's, and `flat_chance` the chance beforehand that it does not bend."""
        self.lens, self._parts = lens, _mixture(size, chances, flat_chance)
        self.lens_information = lens.information + np.diag(self._parts.deviations[0, 1:] ** -2.0)
        """How firmly the lens is held, at the least."""

    @cached_property
    def lens_covariance(self) -> Array:
        return inverse(self.lens_information)

    def posterior(self, warp: RayWarp, measured: Evidence) -> Posterior:
        """Weigh each part of the mixture by how well it explains the `measured` step from `warp`."""
        parts, (values, turn_rows) = self._parts, departures(warp)
        lens_rows, lens, slack = np.zeros((TERMS, PARAMETERS)), np.array(warp.lens), _SKEW_PER_SHIFT * warp.shift
        lens_rows[:, LENS] = warp.lens.independent_terms()
        rows = np.concatenate([turn_rows, lens_rows])
        misses, deviations = np.empty((2, len(parts.chances), len(rows)))
        misses[:, :_TURN_ROWS], misses[:, _TURN_ROWS:] = values, lens_rows[:, LENS] @ lens - parts.means
        deviations[:, :5] = parts.widths[:, None] * [
            math.hypot(_LEAST_ZOOM, slack),
            *[math.hypot(_LEAST_SKEW, slack)] * 4,
        ]
        deviations[:, 5:] = parts.deviations
        if warp.lens.bend > PINCUSHION:
            deviations[:, _TURN_ROWS] = np.minimum(deviations[:, _TURN_ROWS], 3 * PINCUSHION)
        information, pull, weights = measured.information.copy(), measured.pull.copy(), deviations**-2.0
        information[LENS, LENS] += self.lens.information
        pull[LENS] += self.lens.pull - self.lens.information @ lens
        precisions, pulls = information + (rows.T * weights[:, None]) @ rows, pull - (weights * misses) @ rows
        covariances = np.linalg.inv(precisions)
        steps = (covariances @ pulls[:, :, None])[:, :, 0]
        fits = (steps * pulls).sum(1) + (np.log(weights) - weights * misses * misses).sum(1)
        likelihoods = parts.chances + (fits - np.linalg.slogdet(precisions)[1]) / 2
        chances = np.exp(likelihoods - likelihoods.max())
        chances /= chances.sum()
        step, cautious = chances @ steps, np.maximum(chances - _UNLIKELY, 0)
        apart = steps - step
        spreads = (covariances + apart[:, :, None] * apart[:, None]).reshape(len(steps), -1)
        held = turn_rows.T * weights[chances.argmax(), :_TURN_ROWS]
        return Posterior(
            step,
            (cautious @ spreads / cautious.sum()).reshape(PARAMETERS, PARAMETERS),
            Evidence(held @ turn_rows, -held @ values),
            float(chances[parts.widths <= _WIDEST_TURN].sum()),
        )
