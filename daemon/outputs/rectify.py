"""A frame redrawn in the reference's coordinates."""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.daemon.config.site import Rectified
from framedrift.daemon.results import Result
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import corners_px, project, translation


def rectified_size(reference: Size, options: Rectified) -> Size:
    cut = options.crop if options.border == "crop" else 0
    return reference[0] - 2 * round(cut * reference[0]), reference[1] - 2 * round(cut * reference[1])


def _placement(result: Result, options: Rectified) -> tuple[Array, Size]:
    assert result.epoch and result.estimate.frame_to_reference_px is not None
    size = rectified_size(result.epoch.size, options)
    inset = (np.array(size) - result.epoch.size) / 2
    return translation(*inset) @ result.estimate.frame_to_reference_px, size


def rectified(result: Result, options: Rectified, picture: Array | None = None) -> Array | None:
    """The frame in BGR, or this `picture` of it; None for a lost frame, which is never passed off as rectified."""
    if result.estimate.reason or result.frame.view is None:
        return None
    homography, size = _placement(result, options)
    border = cv2.BORDER_REPLICATE if options.border == "replicate" else cv2.BORDER_CONSTANT
    picture = result.frame.view.colour(result.frame.view.size) if picture is None else picture
    return cv2.warpPerspective(picture, homography, size, borderMode=border)


def valid_mask(result: Result, options: Rectified) -> Array:
    """255 where the rectified picture shows the frame, 0 where it is filled in."""
    assert result.estimate.size
    homography, size = _placement(result, options)
    outline = np.rint(256 * project(homography, corners_px(result.estimate.size))).astype(np.int32)
    return cv2.fillConvexPoly(np.zeros(size[::-1], np.uint8), outline, (255,), shift=8)
