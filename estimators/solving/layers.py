"""Seeing past what is fixed to the camera, such as a cage, a net or an overlay.

It can hold every landmark and tile at rest while the scene moves behind it. If it is sparse, most of the picture
moves. If it is dense, windows all over the picture show two layers, and the second has one shift. A crop moves too,
but it shares few windows with the ground; and shadows that creep over the ground leave most of its pixels in place.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, quantile
from framedrift.estimators.geometry.homography import project, px_per_unit, size_of, to_pixels
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.matching import phase
from framedrift.estimators.matching.feature_cache import FeatureCache
from framedrift.estimators.matching.landmarks import cell_centres

_WINDOWS, _SIDE_PX = 15, 64
_LEAST_IN_PLACE, _SPILL = 0.08, 0.5
"""The response of the first layer: more than a codec's block grid gives, and than a short shift spills back."""
_SUMMIT = 0.6
_SURE_DEVIATIONS, _LEAST_WINDOWS = 4, 7
"""A window's vote is full when its peak is this far above chance. Five lie along a crop's edge, and five may be sky."""
_LEAST_PX = 2.5
"""A shorter shift cannot be told from the first layer's own jitter."""
_SAME_LEVELS, _LEAST_MOVED_AREA = 3, 0.15
"""Against the area that is in place. Simulated shadows gave 0.03 to 0.3, mostly under this; meshes, mostly over it."""
_ALL_IN_PLACE = 0.85
"""A response of the thumbnails that leaves no room for a second layer in them."""
_ALIKE_SHARE, _LEAST_QUARTERS = 0.6, 3
"""A crop seldom moves three quarters of a picture as one."""
PHASE_ERROR_PX = 1.5
"""Of the frame: how far the thumbnails' phase correlation is from a pose that is right."""
_AT_REST_PX = 0.5


def at_rest(warp: RayWarp, view: Pyramid) -> bool:
    """Whether a pose is that of something fixed to the camera."""
    return warp.shift * px_per_unit(view.luma_size) < _AT_REST_PX


def _whole(anchor: FeatureCache, frame: FeatureCache) -> float:
    """How far, in units, nearly the whole picture has moved as one; else 0."""
    whole, one, other = frame.shift_from(anchor), anchor.view.thumbnail, frame.view.thumbnail
    moved = math.hypot(*whole.units) if whole and whole.response >= phase.DOMINANT_RESPONSE else 0.0
    if whole is None or moved * px_per_unit(frame.view.luma_size) < PHASE_ERROR_PX:
        return 0.0
    height, width = (side // 2 for side in one.shape)
    quarters = (np.s_[top : top + height, left : left + width] for top in (0, height) for left in (0, width))
    shifts = (phase.correlate(phase.spectrum(one[each]), phase.spectrum(other[each])).units / 2 for each in quarters)
    return moved * (sum(math.dist(each, whole.units) < _ALIKE_SHARE * moved for each in shifts) >= _LEAST_QUARTERS)


def _explained(one: Array, other: Array, shift_px: tuple[int, int]) -> tuple[int, int]:
    """How many pixels of two windows keep their grey level only at a shift, and how many only in place."""
    changes = (other - each.astype(np.int16) for each in (np.roll(one, shift_px, (0, 1)), one))
    moved, still = (np.abs(each - quantile(each, 0.5)) for each in changes)
    only_moved, only_still = ((a <= _SAME_LEVELS) & (b > 2 * _SAME_LEVELS) for a, b in ((moved, still), (still, moved)))
    return int(only_moved.sum()), int(only_still.sum())


def _second_layer(anchor: Array, frame: Array) -> float:
    """How far it has moved, in units, between two grey pictures; 0 if none has. It reaches a third of a window."""
    size, votes, layered = size_of(anchor), np.zeros((_SIDE_PX, _SIDE_PX), np.float32), []
    origins = project(to_pixels(size), cell_centres(size, _WINDOWS)) - _SIDE_PX / 2
    shifts_px = np.indices(votes.shape) - _SIDE_PX // 2
    far = np.hypot(*shifts_px) > _LEAST_PX
    for done, (left, top) in enumerate(origins.clip(0, np.array(size) - _SIDE_PX).astype(int).tolist(), 1):
        one, other = (each[top : top + _SIDE_PX, left : left + _SIDE_PX] for each in (anchor, frame))
        in_place, moved = phase.layers(phase.spectrum(one), phase.spectrum(other))
        if in_place > _LEAST_IN_PLACE + _SPILL * moved.max():
            summits = moved > _SUMMIT * cv2.dilate(moved, np.ones((5, 5)))  # a short shift has a wide foot
            deviations = np.where(summits, moved, np.minimum(moved, 0)) / (cv2.meanStdDev(moved)[1].item() + 1e-6)
            votes += far * (deviations / _SURE_DEVIATIONS).clip(-1, 1)
            layered.append((one, other))
        if votes.max() + len(origins) - done <= _LEAST_WINDOWS:
            return 0.0
    (down, across), scale_px = shifts_px.reshape(2, -1)[:, votes.argmax()].tolist(), px_per_unit(size)
    moved_area, still_area = np.sum([_explained(*pair, (down, across)) for pair in layered], 0)
    return math.hypot(down, across) / scale_px if moved_area > _LEAST_MOVED_AREA * still_area else 0.0


def moved_behind(anchor: FeatureCache, frame: FeatureCache, held: RayWarp) -> float:
    """How far, in units, the scene has moved behind whatever gives the `held` pose; 0 if it has not."""
    one, other = anchor.view, frame.view
    if one.luma_size != other.luma_size or min(other.thumbnail.shape) < _SIDE_PX or not at_rest(held, other):
        return 0.0
    layered, whole = _second_layer(one.luma, other.luma), frame.shift_from(anchor)
    if not layered and whole and whole.response < _ALL_IN_PLACE:
        layered = _second_layer(one.thumbnail, other.thumbnail)
    return max(layered, _whole(anchor, frame))
