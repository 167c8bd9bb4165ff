"""A picture redrawn through a mapping."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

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
_MOST_SHIFTED_SQUARES = 16
"""A mapping that hardly turns or scales is a shift in each square, which is several times quicker still."""
_GAUSS = 0.5 + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 12**0.5
"""The affine map through these places of a square fits a quadratic one best."""


def places(locate_px: Callable[[Array], Array], size: Size, rows: slice = slice(None)) -> Array:
    """For each pixel in these rows of a picture of `size`, where `locate_px` puts it."""
    step, (top, bottom, _) = min(_WIDEST_SPACING_PX, round(_KNOT_SPACING * max(size) ** 0.5)), rows.indices(size[1])
    across, down = ((np.arange(-(-side // step) + 2) - 0.5) * step - 0.5 for side in (size[0], bottom - top))
    knots = np.stack(np.meshgrid(across, down + top), 2)
    located = np.clip(locate_px(knots.reshape(-1, 2)), -3e4, 3e4).astype(np.float32).reshape(knots.shape)
    return cv2.resize(located, None, fx=step, fy=step)[step : step + bottom - top, step : step + size[0]]


def _squares_across(locate_px: Callable[[Array], Array], size: Size) -> tuple[float, float]:
    """How many it takes if each is a shift, by the mapping's first differences; and if affine, by its second."""
    probes = np.indices((_PROBE_STEPS + 1,) * 2).T * size / _PROBE_STEPS
    moves = locate_px(probes.reshape(-1, 2)).reshape(probes.shape) - probes
    down, across = moves[1:] - moves[:-1], moves[:, 1:] - moves[:, :-1]
    slope = (np.abs(down).max((0, 1)) + np.abs(across).max((0, 1))).max() / 2
    seconds = down[1:] - down[:-1], across[:, 1:] - across[:, :-1], across[1:] - across[:-1]
    curve = np.dot([np.abs(each).max() for each in seconds], (1 / 12, 1 / 12, 1 / 4))
    return float(_PROBE_STEPS * slope / _FLAT_PX), float(_PROBE_STEPS * np.sqrt(curve / _FLAT_PX))


def _squares(drawn: Array, count: float) -> tuple[list[Array], Array]:
    """A picture cut into more than `count` across and down, and the top-left pixel of each part."""
    width, height = (-(-side // (int(count) + 1)) for side in size_of(drawn))
    origins = list(product(range(0, drawn.shape[1], width), range(0, len(drawn), height)))
    return [drawn[top : top + height, left : left + width] for left, top in origins], np.array(origins)


def _by_shifts(
    picture: Array, locate_px: Callable[[Array], Array], drawn: Array, count: float, border: int, fill: int
) -> Array:
    squares, origins = _squares(drawn, count)
    sizes = list(map(size_of, squares))
    framed = cv2.copyMakeBorder(picture, 1, 1, 1, 1, border, value=(fill,))  # OpenCV repeats the frame beyond it
    halves = (np.array(sizes) - 1) / 2
    # OpenCV 4 gives a wrong value to a square that lies wholly outside, so each is kept touching.
    centres = (locate_px(origins + halves) + 1).clip(-halves, np.array(size_of(framed)) - 1 + halves)
    for square, size, centre in zip(squares, sizes, centres.tolist(), strict=True):
        cv2.getRectSubPix(framed, size, centre, square)
    return drawn


def _by_affine_maps(
    picture: Array, locate_px: Callable[[Array], Array], drawn: Array, count: float, border: int, fill: int
) -> Array:
    squares, origins = _squares(drawn, count)
    within = _GAUSS * size_of(squares[0]) - 0.5
    there = locate_px((origins[:, None] + within).reshape(-1, 2)).reshape(-1, len(_GAUSS), 2)
    matrices = np.linalg.pinv(np.c_[within, np.ones(len(within))]) @ there
    for square, matrix in zip(squares, matrices, strict=True):
        cv2.warpAffine(
            picture, matrix.T, size_of(square), square, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border, (fill,) * 4
        )
    return drawn


def resampled(picture: Array, locate_px: Callable[[Array], Array], size: Size, border: int, fill: int = 0) -> Array:
    """A picture of `size`, each pixel taken from where `locate_px` says. Large ones go in bands, to spare memory."""
    shifted, affine = _squares_across(locate_px, size)
    drawn = np.empty((*size[::-1], *picture.shape[2:]), picture.dtype)
    if shifted < _MOST_SHIFTED_SQUARES and picture.ndim == 2 and picture.dtype == np.uint8:
        return _by_shifts(picture, locate_px, drawn, shifted, border, fill)
    if affine < _MOST_SQUARES:
        return _by_affine_maps(picture, locate_px, drawn, affine, border, fill)
    fills, height = (fill,) * 4, max(1, _BAND_PIXELS // size[0])
    for rows in (slice(top, top + height) for top in range(0, size[1], height)):
        cv2.remap(picture, places(locate_px, size, rows), None, cv2.INTER_LINEAR, drawn[rows], border, fills)
    return drawn


def aligned(picture: Array, usable: Array, warp: RayWarp, size: Size) -> tuple[Array, Array]:
    """The warp's target picture as its source, of `size`, would see it; and 255 where that is `usable`."""
    to_picture = to_pixels(size_of(picture))
    where = places(lambda points: project(to_picture, warp(project(to_units(size), points))), size)
    seen = cv2.remap(usable, where, None, cv2.INTER_NEAREST)
    return cv2.remap(picture, where, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), seen
