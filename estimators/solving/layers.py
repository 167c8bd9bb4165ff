"""Seeing past what is fixed to the camera, such as a cage, a net or an overlay.

It can hold every landmark and tile at rest while the scene moves behind it. Then windows all over the picture show two
layers, and the second has one shift. A crop moves too, but it shares few windows with the ground, and they disagree.
"""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import project, px_per_unit, size_of, to_pixels
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.matching import phase
from framedrift.estimators.matching.landmarks import cell_centres

_WINDOWS, _SIDE_PX = 15, 64
_LEAST_IN_PLACE, _SPILL = 0.08, 0.5
"""The response of the first layer: more than a codec's block grid gives, and than a short shift spills back."""
_SUMMIT = 0.6
_SURE_DEVIATIONS, _LEAST_WINDOWS = 4, 7
"""A window's vote is full when its peak is this far above chance. Five lie along a crop's edge, and five may be sky."""
_LEAST_PX = 2.5
"""A shorter shift cannot be told from the first layer's own jitter."""
_AT_REST_PX = 0.5


def at_rest(warp: RayWarp, view: Pyramid) -> bool:
    """Whether a pose is that of something fixed to the camera."""
    return warp.shift * px_per_unit(view.luma_size) < _AT_REST_PX


def _second_layer(anchor: Array, frame: Array) -> float:
    """How far it has moved, in units, between two grey pictures; 0 if none has. It reaches a third of a window."""
    size, votes = size_of(anchor), np.zeros((_SIDE_PX, _SIDE_PX), np.float32)
    origins = project(to_pixels(size), cell_centres(size, _WINDOWS)) - _SIDE_PX / 2
    for left, top in origins.clip(0, np.array(size) - _SIDE_PX).astype(int).tolist():
        window = np.s_[top : top + _SIDE_PX, left : left + _SIDE_PX]
        in_place, moved = phase.layers(phase.spectrum(anchor[window]), phase.spectrum(frame[window]))
        if in_place > _LEAST_IN_PLACE + _SPILL * moved.max():
            summits = moved > _SUMMIT * cv2.dilate(moved, np.ones((5, 5)))  # a short shift has a wide foot
            deviations = np.where(summits, moved, np.minimum(moved, 0)) / (cv2.meanStdDev(moved)[1].item() + 1e-6)
            votes += (deviations / _SURE_DEVIATIONS).clip(-1, 1)
    lengths_px = np.hypot(*np.indices(votes.shape) - _SIDE_PX // 2)
    best = (votes * (lengths_px > _LEAST_PX)).argmax()
    return float(lengths_px.flat[best]) / px_per_unit(size) if votes.flat[best] > _LEAST_WINDOWS else 0.0


def moved_behind(anchor: Pyramid, frame: Pyramid, held: RayWarp) -> float:
    """How far, in units, the scene has moved behind whatever gives the `held` pose; 0 if it has not."""
    if anchor.luma_size != frame.luma_size or min(frame.thumbnail.shape) < _SIDE_PX or not at_rest(held, frame):
        return 0.0
    return _second_layer(anchor.luma, frame.luma) or _second_layer(anchor.thumbnail, frame.thumbnail)
