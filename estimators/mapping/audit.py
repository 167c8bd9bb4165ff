"""The slower second opinions on a measurement: phase, keypoints, light and the frame's quality."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, quantile
from framedrift.estimators.geometry.homography import px_per_unit, size_of, span
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.geometry.resampling import aligned
from framedrift.estimators.image import light, quality
from framedrift.estimators.mapping.anchors import Measurement
from framedrift.estimators.matching import keypoints
from framedrift.estimators.solving import layers, rivals
from framedrift.estimators.solving.registration import LEAST_FIRMNESS, Registrar, Registration

_DOUBT_PER_MOVE = 2
"""What stands still draws the peak of a phase correlation towards itself, by up to half."""
_SAME_GAIN = 0.75, 1.33
SOUND_INLIER_RATIO = 0.8
"""With this many landmarks in place, the lens is clean and the rows are straight."""
_HIDDEN_SHARE, _SAME_LOOK = 0.55, 0.1
"""With fewer than this share of the usual inliers, and less mismatch in those left, something is in the way."""
_LEAST_MATCHED_SHARE = 0.1
"""Of the anchor's keypoints. Fewer match by chance, and say nothing."""
_CALM_VARIANCE, _CALMEST_SHARE = 0.05, 0.3
"""Rows are judged at landmarks that are this calm, or among the calmest, so that wind does not pass for vibration."""
_BEND_SIZE = 1920, 1080
"""The picture in which `quality.bend_px` is given."""


class Audit(NamedTuple):
    """A signal is None where it abstains."""

    phase_response: float | None = None
    inlier_ratio: float | None = None
    photometric: float | None = None
    light_change: bool = False
    infrared: bool = False
    dirty_lens: bool = False
    bend: float = 0.0
    """How far a rolling shutter bent the rows, in units."""
    hidden: bool = False
    """Much of the scene has suddenly gone, while the rest looks as it did."""
    landmark_ratio: float = 1.0
    doubt: float = 0.0
    """Error, in units, if the landmarks lie on something that is fixed to the camera."""
    feature_ratio: float = 1.0
    """The share of the anchor's keypoints that were found again."""
    feature_span: float = 1.0
    dissent: Array | None = None
    """Another homography that the keypoints would rather have."""


def audit(registrar: Registrar, measured: Measurement) -> Audit:
    """All but the keypoints' opinion."""
    anchor, frame, support = registrar.anchor, registrar.frame, measured.registration.landmarks
    photometric, ratio = light.photometric(anchor.view, frame.view), measured.registration.inlier_ratio
    # Something parked in view changes the histogram too, but leaves the contrast of the rest as it was.
    gains = support and (support.sample.amplitudes / support.landmarks.patches.contrasts)[support.inliers]
    same_gain = gains is not None and _SAME_GAIN[0] < quantile(gains, 0.5) < _SAME_GAIN[1]
    relit = frame.infrared != anchor.infrared or (
        photometric < anchor.settings.thresholds.photometric and not same_gain
    )
    warp, flawed = measured.registration.pose.warp, ratio < SOUND_INLIER_RATIO
    dirty_lens, bend = _flaws(registrar, warp) if flawed else (False, 0.0)
    same_look = support is not None and same_gain and support.mismatch < _SAME_LOOK
    hidden = same_look and ratio < _HIDDEN_SHARE * measured.anchor.usual_area
    shift, doubt = frame.shift_from(anchor), _DOUBT_PER_MOVE * layers.moved_behind(anchor, frame, warp)
    response = shift.response if shift else None
    return Audit(response, None, photometric, relit, frame.infrared, dirty_lens, bend, hidden, ratio, doubt)


def with_keypoints(found: Audit, registrar: Registrar, registration: Registration) -> Audit:
    """Each keypoint counts by the firmness of the ground under it. In another light they abstain."""
    if found.light_change:
        return found
    anchor, options = registrar.anchor, registrar.anchor.settings.features
    if rivals.phase_agrees(registrar, registration.pose.warp):
        sought, seen = anchor.few_keypoints, keypoints.few_orb(registrar.frame.view, anchor.coarse_usable, options)
    else:
        sought, seen = anchor.keypoints.thinned(), registrar.frame.keypoints
    matches = keypoints.match(sought, seen, options)
    offered, inliers = sought.points, matches.inliers(registration.pose.warp.__call__)
    both = np.r_[matches.anchor[inliers], offered]
    found = found._replace(
        feature_ratio=float(inliers.sum() / max(1, len(offered))),
        feature_span=span(both, np.arange(len(both)) < inliers.sum(), np.ones(len(both), bool)),
    )
    if len(inliers) < max(options.min_matches, _LEAST_MATCHED_SHARE * len(offered)):
        return found
    firmness = registrar.firmness_at(matches.anchor) - 0.98 * LEAST_FIRMNESS  # here a crop has all but no say
    if firmness.sum() < options.min_matches / 2 * registrar.firmness_at(offered).max() / 2:
        return found  # nearly all that matched is crop
    ratio = float(firmness.dot(inliers) / firmness.sum())
    outvoted = ratio <= anchor.settings.thresholds.inlier_ratio
    dissent = keypoints.consensus(matches, max(options.min_matches, int(inliers.sum()))) if outvoted else None
    return found._replace(inlier_ratio=ratio, dissent=dissent)


def _flaws(registrar: Registrar, warp: RayWarp) -> tuple[bool, float]:
    """Whether the lens is dirty; and if not, how far the rows are bent."""
    anchor, frame, small = registrar.anchor, registrar.frame, registrar.anchor.view.small
    seen, usable = aligned(frame.view.small, frame.usable, warp, size_of(small))
    blurred = quality.blurred_share(small, seen, anchor.usable & usable) if frame.infrared == anchor.infrared else 0
    return (True, 0.0) if blurred > anchor.settings.quality.dirty_share else (False, row_bend(registrar, warp))


def row_bend(registrar: Registrar, warp: RayWarp) -> float:
    """How far a rolling shutter has bent the frame's rows, in units; 0 if too little to flag."""
    anchor, frame = registrar.anchor.view.small, registrar.frame.view.small
    if (landmarks := registrar.anchor.landmarks) is None:
        return 0.0
    points, variances = landmarks.patches.points, registrar.variances[landmarks.cells]
    points = points[variances <= max(_CALM_VARIANCE, quantile(variances, _CALMEST_SHARE))]
    found, flow_px = quality.sparse_flow(anchor, frame, points, places := warp(points))
    bend = quality.row_bend_px(places[found], flow_px[found]) / px_per_unit(size_of(anchor))
    return bend if bend * px_per_unit(_BEND_SIZE) > registrar.anchor.settings.quality.bend_px else 0.0
