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
_PROBES, _FLAT_PX = np.indices((5, 5)).reshape(2, -1).T / 4, 0.05
"""A mapping that is this near to a homography at these shares of the picture is drawn as one, which is quicker."""


def places(locate_px: Callable[[Array], Array], size: Size, rows: slice = slice(None)) -> Array:
    """For each pixel in these rows of a picture of `size`, where `locate_px` puts it."""
    step, (top, bottom, _) = min(_WIDEST_SPACING_PX, round(_KNOT_SPACING * max(size) ** 0.5)), rows.indices(size[1])
    across, down = ((np.arange(-(-side // step) + 2) - 0.5) * step - 0.5 for side in (size[0], bottom - top))
    knots = np.stack(np.meshgrid(across, down + top), 2)
    located = np.clip(locate_px(knots.reshape(-1, 2)), -3e4, 3e4).astype(np.float32).reshape(knots.shape)
    return cv2.resize(located, None, fx=step, fy=step)[step : step + bottom - top, step : step + size[0]]


def resampled(picture: Array, locate_px: Callable[[Array], Array], size: Size, border: int, fill: int = 0) -> Array:
    """A picture of `size`, each pixel taken from where `locate_px` says. Large ones go in bands, to spare memory."""
    here = _PROBES * size
    there, fills = locate_px(here), (fill,) * 4
    matrix = cv2.findHomography(here, there)[0] if np.isfinite(there).all() else None
    if matrix is not None and np.abs(project(matrix, here) - there).max() < _FLAT_PX:
        return cv2.warpPerspective(picture, matrix, size, None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border, fills)
    height = max(1, _BAND_PIXELS // size[0])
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
