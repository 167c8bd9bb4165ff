"""A picture redrawn through a mapping."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import project, size_of, to_pixels, to_units
from framedrift.estimators.geometry.ray_warp import RayWarp

_KNOT_SPACING, _WIDEST_SPACING_PX = 0.73, 32
"""Times the root of the long side. The mapping is worked out at knots, and is linear between them to about 0.02 px."""
_BAND_PIXELS = 2_100_000
_PROBE_STEPS, _FLAT_PX, _MOST_SQUARES = 8, 0.05, 24
"""A mapping is drawn in squares, each affine to within this, if that takes no more across. It is the quicker way."""
_GAUSS = 0.5 + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 12**0.5
"""The affine map through these places of a square fits a quadratic one best."""


def places(locate_px: Callable[[Array], Array], size: Size, rows: slice = slice(None)) -> Array:
    """For each pixel in these rows of a picture of `size`, where `locate_px` puts it."""
    step, (top, bottom, _) = min(_WIDEST_SPACING_PX, round(_KNOT_SPACING * max(size) ** 0.5)), rows.indices(size[1])
    across, down = ((np.arange(-(-side // step) + 2) - 0.5) * step - 0.5 for side in (size[0], bottom - top))
    knots = np.stack(np.meshgrid(across, down + top), 2)
    located = np.clip(locate_px(knots.reshape(-1, 2)), -3e4, 3e4).astype(np.float32).reshape(knots.shape)
    return cv2.resize(located, None, fx=step, fy=step)[step : step + bottom - top, step : step + size[0]]


def _squares_across(locate_px: Callable[[Array], Array], size: Size) -> float:
    """How many it takes, by the mapping's second differences."""
    probes = np.indices((_PROBE_STEPS + 1,) * 2).T * size / _PROBE_STEPS
    there = locate_px(probes.reshape(-1, 2)).reshape(probes.shape)
    down, across, both = (
        np.abs(np.diff(np.diff(there, axis=one), axis=other)).max() for one, other in ((0, 0), (1, 1), (0, 1))
    )
    return float(_PROBE_STEPS * np.sqrt(((down + across) / 12 + both / 4) / _FLAT_PX))


def _in_squares(
    picture: Array, locate_px: Callable[[Array], Array], size: Size, count: int, border: int, fill: int
) -> Array:
    drawn, sides = np.empty((*size[::-1], *picture.shape[2:]), picture.dtype), -(-np.array(size) // count)
    origins = np.stack(np.meshgrid(*map(np.arange, (0, 0), size, sides)), 2).reshape(-1, 2)
    within = _GAUSS * sides - 0.5
    there = locate_px((origins[:, None] + within).reshape(-1, 2)).reshape(-1, len(_GAUSS), 2)
    matrices = np.linalg.pinv(np.c_[within, np.ones(len(within))]) @ there
    for (left, top), matrix in zip(origins.tolist(), matrices, strict=True):
        square = drawn[top : top + sides[1], left : left + sides[0]]
        cv2.warpAffine(
            picture, matrix.T, size_of(square), square, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border, (fill,) * 4
        )
    return drawn


def resampled(picture: Array, locate_px: Callable[[Array], Array], size: Size, border: int, fill: int = 0) -> Array:
    """A picture of `size`, each pixel taken from where `locate_px` says. Large ones go in bands, to spare memory."""
    if (count := _squares_across(locate_px, size)) < _MOST_SQUARES:
        return _in_squares(picture, locate_px, size, int(count) + 1, border, fill)
    fills, height = (fill,) * 4, max(1, _BAND_PIXELS // size[0])
    bands = [
        cv2.remap(
            picture, places(locate_px, size, slice(top, top + height)), None, cv2.INTER_LINEAR, None, border, fills
        )
        for top in range(0, size[1], height)
    ]
    return np.asarray(bands[0] if len(bands) == 1 else np.concatenate(bands))


def aligned(picture: Array, usable: Array, warp: RayWarp, size: Size) -> tuple[Array, Array]:
    """The warp's target picture as its source, of `size`, would see it; and 255 where that is `usable`."""
    to_picture = to_pixels(size_of(picture))
    where = places(lambda points: project(to_picture, warp(project(to_units(size), points))), size)
    seen = cv2.remap(usable, where, None, cv2.INTER_NEAREST)
    return cv2.remap(picture, where, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), seen
