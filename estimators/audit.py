"""The slower second opinions on a sighting: phase, features, light and frame quality."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from framedrift.estimators import features, light, quality
from framedrift.estimators.anchors import Sighting
from framedrift.estimators.arrays import Array
from framedrift.estimators.follow import phase_shift
from framedrift.estimators.geometry import px_per_unit, size_of, span, warp
from framedrift.estimators.prepared import Prepared

_SAMPLED = 3
"""A share is known well enough from every third keypoint."""


@dataclass(frozen=True)
class Audit:
    """A signal is None where it abstains."""

    phase_response: float | None = None
    inlier_ratio: float | None = None
    photometric: float | None = None
    light_change: bool = False
    infrared: bool = False
    dirty_lens: bool = False
    bend: float = 0.0
    """How far a rolling shutter bent the rows, in units."""
    feature_share: float = 1.0
    """The share of the anchor's keypoints that were found again."""
    feature_span: float = 1.0
    dissent: Array | None = None
    """Another homography that the features would rather have."""
    share: float = 1.0
    """Of the landmarks that agreed on the audited frame."""


def audit(anchor: Prepared, frame: Prepared, sighting: Sighting, with_features: bool) -> Audit:
    settings, reading, anchor_to_frame = anchor.settings, sighting.match.reading, sighting.match.fit.anchor_to_frame
    photometric = light.photometric(anchor.view, frame.view)
    # Something parked in view changes the histogram too, but leaves the contrast of the rest as it was.
    same_contrast = reading is not None and 0.75 < np.median(reading.gains[reading.agreeing]) < 1.33
    light_change = frame.infrared != anchor.infrared or (
        photometric < settings.thresholds.photometric and not same_contrast
    )
    inlier_ratio, feature_share, feature_span, dissent = None, 1.0, 1.0, None
    if with_features and not light_change:
        matches = features.match(anchor.keypoints, frame.keypoints, settings.features, _SAMPLED)
        offered = anchor.keypoints.points[::_SAMPLED]
        agreeing = matches.agreeing(anchor_to_frame)
        feature_share = float(agreeing.sum() / max(1, len(offered)))
        found = np.r_[matches.anchor[agreeing], offered]
        feature_span = span(found, np.arange(len(found)) < agreeing.sum(), np.ones(len(found), bool))
        if len(agreeing) >= max(settings.features.min_matches, 0.1 * len(offered)):
            inlier_ratio = float(agreeing.mean())
            if inlier_ratio <= settings.thresholds.inlier_ratio:
                dissent = features.consensus(matches, max(settings.features.min_matches, int(agreeing.sum())), 500)
    dirty_lens, bend = _flaws(anchor, frame, sighting) if sighting.share < 0.8 else (False, 0.0)
    shift = phase_shift(anchor, frame)
    return Audit(
        shift.response if shift else None, inlier_ratio, photometric, light_change, frame.infrared,
        dirty_lens, bend, feature_share, feature_span, dissent, sighting.share,
    )  # fmt: skip


def _flaws(anchor: Prepared, frame: Prepared, sighting: Sighting) -> tuple[bool, float]:
    """Whether the lens is dirty, and how far the rows are bent."""
    options, small, pose = anchor.settings.quality, anchor.view.small, sighting.match.fit.anchor_to_frame
    size, landmarks = size_of(small), anchor.landmarks
    aligned, usable = (
        warp(frame.view.small, pose, size),
        anchor.usable & warp(frame.usable, pose, size, cv2.BORDER_CONSTANT),
    )
    if frame.infrared == anchor.infrared and quality.blurred_share(small, aligned, usable) > options.dirty_share:
        return True, 0.0
    if landmarks is None:
        return False, 0.0
    found, flow_px = quality.sparse_flow(small, aligned, landmarks.points)
    unrest = anchor.unrest[landmarks.cells]
    static = found & (unrest <= max(0.05, np.quantile(unrest, 0.3)))
    bend = quality.row_bend_px(landmarks.points[static], flow_px[static]) / px_per_unit(size)
    return False, bend if bend * 960 > options.bend_px else 0.0
