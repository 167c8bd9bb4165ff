"""Landmarks: patches on an anchor's best corners, spread over a grid whose cells remember how firm they are."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framedrift.estimators.arrays import Array, Size, quantile
from framedrift.estimators.geometry.homography import project, size_of, to_pixels
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.matching import patches
from framedrift.estimators.matching.patches import PATCH_PX, Patches
from framedrift.estimators.settings import LandmarkSettings

FIRST_VARIANCE, MAX_VARIANCE = 0.01, 1.0
"""Of a cell's residual, in squared pixels: before anything is known, and for what never holds still."""
_CALM_VARIANCE = 0.002
_FAINT_LEVELS, _FAINT_SHARE = 6, 0.3
"""The contrast at which a landmark counts half: in grey levels, or of the boldest in a dim picture."""
_MOST_CROWDING = 6
"""When masks leave little of the picture, its landmarks stand up to this many times closer."""


class Landmarks(NamedTuple):
    patches: Patches
    cells: Array
    """Each one's cell in the grid of variances."""
    boldness: Array
    """From 0 to 1. A starved codec does not move faint patches with the camera, so they prove little."""
    coarse: bool
    """Cut from a small copy, they reach further and see through grain, but are less precise."""

    def plane(self, view: Pyramid) -> Array:
        """The picture in which they are looked for."""
        return view.halved if self.coarse else view.luma


def firmness(variances: Array) -> Array:
    """From 0 to 1, measured against the calmest twelfth, so that a noisy night leaves them as they were."""
    calmest = max(_CALM_VARIANCE, float(np.partition(variances, len(variances) // 12)[len(variances) // 12]))
    return np.asarray(np.square(calmest / (calmest + variances)))


def grid(size: Size, count: int) -> Size:
    """Columns and rows of about `count` square cells."""
    side = math.sqrt(size[0] * size[1] / count)
    return max(1, round(size[0] / side)), max(1, round(size[1] / side))


def first_variances(size: Size, count: int) -> Array:
    return np.full(math.prod(grid(size, count)), FIRST_VARIANCE)


def cell_centres(size: Size, count: int) -> Array:
    """In units, row by row."""
    across, down = (
        ((np.arange(cells) + 0.5) / cells - 0.5) * side for cells, side in zip(grid(size, count), size, strict=True)
    )
    return np.asarray(np.stack(np.meshgrid(across, down), 2).reshape(-1, 2) * 2 / max(size))


def cell_of(points: Array, size: Size, cells: Size) -> Array:
    """The flat index of the grid cell that holds each point in units, or of the nearest one."""
    place = np.clip((project(to_pixels(size), points) * cells / size).astype(int), 0, np.array(cells) - 1)
    return np.asarray(place @ [1, cells[0]])


def _best_corners(view: Pyramid, plane: Array, usable: Array, count: int) -> Array:
    """The top-left pixel of the patch on the strongest corner of each cell, less the featureless cells."""
    small, size = view.small, np.array(size_of(plane))
    scale = size / size_of(small)
    window = max(3, round(0.7 * PATCH_PX / scale[0]) | 1)
    strength = cv2.cornerMinEigenVal(small, window, borderType=cv2.BORDER_REPLICATE)
    rim = math.ceil((PATCH_PX / 2 + 3) / scale[0])
    clear = cv2.erode(usable, np.ones((2 * rim + 1,) * 2), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    strength[clear == 0] = 0
    columns, rows = grid(
        view.size, round(count * min(_MOST_CROWDING, max(1, 0.5 * clear.size / max(1, cv2.countNonZero(clear)))))
    )
    across, down = np.linspace(0, small.shape[1], columns + 1), np.linspace(0, small.shape[0], rows + 1)
    inset = min(across[1], down[1]) / 8  # keeps neighbours from sharing one corner
    tops, lefts = ((edges[:-1] + inset).astype(int) for edges in (down, across))
    height, width = (max(1, int(edges[1] - 2 * inset + 1)) for edges in (down, across))
    cells = sliding_window_view(strength, (height, width))[tops[:, None], lefts].reshape(rows, columns, -1)
    y, x = np.divmod(cells.argmax(2), width)
    table = np.stack([cells.max(2), lefts + x, tops[:, None] + y], 2).reshape(-1, 3)
    strong = table[:, 0] > max(2e-6, 2e-3 * quantile(table[:, 0], 0.8))
    return np.asarray(np.clip(np.rint((table[strong, 1:] + 0.5) * scale - PATCH_PX / 2), 1, size - PATCH_PX - 1), int)


def find(view: Pyramid, usable: Array, options: LandmarkSettings, *, coarse: bool = False) -> Landmarks | None:
    """None for a picture with too few corners."""
    plane = view.halved if coarse else view.luma
    origins = _best_corners(view, plane, usable, options.count)
    if len(origins) < options.min_agreeing:
        return None
    found = patches.cut(plane, origins)
    faint = min(_FAINT_LEVELS * PATCH_PX, _FAINT_SHARE * quantile(found.contrasts, 0.9))
    boldness = 1 / (1 + (faint / found.contrasts) ** 4)
    return Landmarks(found, cell_of(found.points, view.size, grid(view.size, options.count)), boldness, coarse)


def firmness_around(points: Array, variances: Array, size: Size, count: int) -> Array:
    """The static weight in the neighbourhood of any points."""
    cells = grid(size, count)
    weights = cv2.GaussianBlur(firmness(variances).reshape(cells[::-1]), (3, 3), 0.6)
    return np.asarray(weights.ravel()[cell_of(points, size, cells)])
