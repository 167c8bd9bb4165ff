"""A picture redrawn through a mapping."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import NamedTuple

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
_LANES, _MOST_LANE_PX = 4, 0.025
"""OpenCV warps four channels in twice the time of one. So neighbours in a plane's row share one look-up, if that
misplaces them by less than this. It comes out of `_FLAT_PX`."""
_OVERHANG = _LANES - 1
_SIDES = [*range(_OVERHANG), *range(-_OVERHANG, 0)]
_GAUSS = 0.5 + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 12**0.5
"""The affine map through these places of a square fits a quadratic one best."""
_GAUSS_SLOPES = np.linalg.pinv(_GAUSS - 0.5).T


def places(locate_px: Callable[[Array], Array], size: Size, rows: slice = slice(None)) -> Array:
    """For each pixel in these rows of a picture of `size`, where `locate_px` puts it."""
    step, (top, bottom, _) = min(_WIDEST_SPACING_PX, round(_KNOT_SPACING * max(size) ** 0.5)), rows.indices(size[1])
    across, down = ((np.arange(-(-side // step) + 2) - 0.5) * step - 0.5 for side in (size[0], bottom - top))
    knots = np.stack(np.meshgrid(across, down + top), 2)
    located = np.clip(locate_px(knots.reshape(-1, 2)), -3e4, 3e4).astype(np.float32).reshape(knots.shape)
    return cv2.resize(located, None, fx=step, fy=step)[step : step + bottom - top, step : step + size[0]]


class _Survey(NamedTuple):
    """How many squares a mapping takes across, if each is a shift and if affine; and whether lanes will do."""

    shifted_across: float
    affine_across: float
    suits_lanes: bool

    @classmethod
    def of(cls, locate_px: Callable[[Array], Array], size: Size) -> _Survey:
        """By the mapping's first and second differences."""
        probes = np.indices((_PROBE_STEPS + 1,) * 2).T * size / _PROBE_STEPS
        moves = locate_px(probes.reshape(-1, 2)).reshape(probes.shape) - probes
        down, across = moves[1:] - moves[:-1], moves[:, 1:] - moves[:, :-1]
        most_down, most_across = (np.abs(each).max((0, 1)) for each in (down, across))
        seconds = down[1:] - down[:-1], across[:, 1:] - across[:, :-1], across[1:] - across[:-1]
        curve = np.dot([np.abs(each).max() for each in seconds], (1 / 12, 1 / 12, 1 / 4))
        slope, lane_px = (most_down + most_across).max() / 2, most_across.max() * _PROBE_STEPS / size[0] * _OVERHANG / 2
        suits_lanes = bool(lane_px < _MOST_LANE_PX)
        affine_across = _PROBE_STEPS * np.sqrt(curve / (_FLAT_PX - lane_px if suits_lanes else _FLAT_PX))
        return cls(float(_PROBE_STEPS * slope / _FLAT_PX), float(affine_across), suits_lanes)


def _squares(size: Size, count: float) -> tuple[Array, Array]:
    """A picture cut into more than `count` across and down: the top-left pixel of each part, and its size."""
    most = -(-np.array(size) // (int(count) + 1))
    most[0] = max(_LANES, most[0] - most[0] % _LANES)
    origins = np.array(list(product(range(0, size[0], most[0]), range(0, size[1], most[1]))))
    return origins, np.minimum(most, size - origins)


def _parts(drawn: Array, origins: Array, sizes: Array) -> list[Array]:
    return [drawn[y : y + height, x : x + width] for x, y, width, height in np.hstack([origins, sizes]).tolist()]


def _lanes(plane: Array, into: Array | None = None) -> Array:
    """A picture whose channels are each pixel and those to its right, as far as there are enough."""
    return cv2.merge([plane[:, lane : plane.shape[1] - _OVERHANG + lane] for lane in range(_LANES)], into)


def _in_lanes(plane: Array, matrices: Array, border: int, fills: tuple[int, ...]) -> tuple[Array, Array]:
    """The plane's lanes, with those that overhang its sides; and the maps to them, from groups of pixels."""
    lanes = np.empty((len(plane), plane.shape[1] + _OVERHANG, _LANES), plane.dtype)
    _lanes(plane, lanes[:, _OVERHANG:-_OVERHANG])
    sides = cv2.copyMakeBorder(plane[:, _SIDES], 0, 0, _OVERHANG, _OVERHANG, border, value=fills)
    lanes[:, _SIDES] = _lanes(sides)[:, _SIDES]
    grouped = matrices.dot([[_LANES, 0, _OVERHANG / 2], [0, 1, 0], [0, 0, 1]])
    grouped[:, 0, 2] += _OVERHANG / 2
    return lanes, grouped


class Resampler:
    """Draws pictures of `size`, each pixel taken from where `locate_px` says. Several share the working out."""

    def __init__(self, locate_px: Callable[[Array], Array], size: Size, survey: _Survey | None = None) -> None:
        self._locate_px, self._size, self._survey = locate_px, size, survey or _Survey.of(locate_px, size)

    def halved(self) -> Resampler:
        """For planes of colour, where both pictures have half the size."""
        shifted_across, affine_across, suits_lanes = self._survey
        return Resampler(
            lambda points: (self._locate_px(2 * points + 0.5) - 0.5) / 2,
            (self._size[0] // 2, self._size[1] // 2),
            _Survey(shifted_across / 2, affine_across / 2**0.5, suits_lanes),
        )

    def draw(self, picture: Array, border: int, fill: int = 0, into: Array | None = None) -> Array:
        drawn = np.empty((*self._size[::-1], *picture.shape[2:]), picture.dtype) if into is None else into
        if self._survey.shifted_across < _MOST_SHIFTED_SQUARES and picture.ndim == 2 and picture.dtype == np.uint8:
            self._by_shifts(picture, drawn, border, fill)
        elif self._survey.affine_across < _MOST_SQUARES:
            self._by_affine_maps(picture, drawn, border, (fill,) * 4)
        else:
            self._in_bands(picture, drawn, border, (fill,) * 4)
        return drawn

    @cached_property
    def _shifts(self) -> tuple[Array, Array, Array]:
        """The squares, and where the middle of each lies."""
        origins, sizes = _squares(self._size, self._survey.shifted_across)
        return origins, sizes, self._locate_px(origins + (sizes - 1) / 2)

    def _by_shifts(self, picture: Array, drawn: Array, border: int, fill: int) -> None:
        origins, sizes, centres = self._shifts
        framed = cv2.copyMakeBorder(picture, 1, 1, 1, 1, border, value=(fill,))  # OpenCV repeats the frame beyond it
        # OpenCV 4 gives a wrong value to a square that lies wholly outside, so each is kept touching.
        centres = (centres + 1).clip((1 - sizes) / 2, size_of(framed) + (sizes - 3) / 2)
        for square, size, centre in zip(_parts(drawn, origins, sizes), sizes.tolist(), centres.tolist(), strict=True):
            cv2.getRectSubPix(framed, size, centre, square)

    @cached_property
    def _affine_maps(self) -> tuple[Array, Array, Array]:
        """The squares, and the 2x3 matrix of each. Each is fitted within itself: a lens's map ends with the picture."""
        origins, sizes = _squares(self._size, self._survey.affine_across)
        within = _GAUSS * sizes[:, None] - 0.5
        there = self._locate_px((origins[:, None] + within).reshape(-1, 2)).reshape(-1, len(_GAUSS), 2)
        slopes = there.transpose(0, 2, 1).dot(_GAUSS_SLOPES) / sizes[:, None]
        return origins, sizes, np.dstack([slopes, there.mean(1) - (slopes * within.mean(1)[:, None]).sum(2)])

    def _by_affine_maps(self, picture: Array, drawn: Array, border: int, fills: tuple[int, ...]) -> None:
        (origins, sizes, matrices), way = self._affine_maps, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        squares = _parts(drawn, origins, sizes)
        if picture.ndim == 2 and self._survey.suits_lanes and self._size[0] % _LANES == 0:
            picture, matrices = _in_lanes(picture, matrices, border, fills)
            squares = [square.reshape(len(square), -1, _LANES) for square in squares]
        for square, matrix in zip(squares, matrices, strict=True):
            cv2.warpAffine(picture, matrix, size_of(square), square, way, border, fills)

    def _in_bands(self, picture: Array, drawn: Array, border: int, fills: tuple[int, ...]) -> None:
        """To spare memory."""
        height = max(1, _BAND_PIXELS // self._size[0])
        for rows in (slice(top, top + height) for top in range(0, len(drawn), height)):
            where = places(self._locate_px, self._size, rows)
            cv2.remap(picture, where, None, cv2.INTER_LINEAR, drawn[rows], border, fills)


def aligned(picture: Array, usable: Array, warp: RayWarp, size: Size) -> tuple[Array, Array]:
    """The warp's target picture as its source, of `size`, would see it; and 255 where that is `usable`."""
    to_picture = to_pixels(size_of(picture))
    where = places(lambda points: project(to_picture, warp(project(to_units(size), points))), size)
    seen = cv2.remap(usable, where, None, cv2.INTER_NEAREST)
    return cv2.remap(picture, where, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), seen
