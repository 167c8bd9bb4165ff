"""A frame redrawn in the reference's coordinates."""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.daemon.config.site import Rectified
from framedrift.daemon.results import Result
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.resampling import resampled


def rectified_size(reference: Size, options: Rectified) -> Size:
    cut = options.crop if options.border == "crop" else 0
    return reference[0] - 2 * round(cut * reference[0]), reference[1] - 2 * round(cut * reference[1])


def _resampled(result: Result, picture: Array, options: Rectified, border: int) -> Array:
    assert result.epoch and result.estimate.warp
    size, warp = rectified_size(result.epoch.size, options), result.estimate.warp
    inset = (np.array(result.epoch.size) - size) / 2
    return resampled(picture, lambda points: warp.from_reference(points + inset), size, border)


def rectified(result: Result, options: Rectified, picture: Array | None = None) -> Array | None:
    """The frame in BGR, or this `picture` of it; None for a lost frame, which is never passed off as rectified."""
    if result.estimate.reason or result.frame.view is None:
        return None
    picture = result.frame.view.colour(result.frame.view.size) if picture is None else picture
    return _resampled(
        result, picture, options, cv2.BORDER_REPLICATE if options.border == "replicate" else cv2.BORDER_CONSTANT
    )


def valid_mask(result: Result, options: Rectified) -> Array:
    """255 where the rectified picture shows the frame, 0 where it is filled in."""
    assert result.estimate.size
    return _resampled(result, np.full(result.estimate.size[::-1], 255, np.uint8), options, cv2.BORDER_CONSTANT)
