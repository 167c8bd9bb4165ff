"""Keypoint matching and its robust homography. It copes with any move, but not with a change of light."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import lengths, project, px_per_unit, size_of, to_units
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.settings import FeatureSettings

_SAMPLING = 3
"""The share that agree with a pose is known well enough from one keypoint in this many."""


@dataclass(frozen=True)
class Keypoints:
    points: Array
    descriptors: Array
    px_per_unit: float
    """Of the picture in which the inlier distance is given."""

    def thinned(self) -> Keypoints:
        return replace(self, points=self.points[::_SAMPLING], descriptors=self.descriptors[::_SAMPLING])


@dataclass(frozen=True)
class Matches:
    """Pairs of points in units, and the distance within which a pair agrees with a homography."""

    anchor: Array
    frame: Array
    gate: float

    def inliers(self, anchor_to_frame: Callable[[Array], Array]) -> Array:
        return lengths(anchor_to_frame(self.anchor) - self.frame) < self.gate


def _describe(detector: cv2.Feature2D, grey: Array, usable: Array) -> Keypoints:
    keypoints, descriptors = detector.detectAndCompute(grey, usable)
    points_px = np.array(cv2.KeyPoint.convert(keypoints), float).reshape(-1, 2)
    return Keypoints(project(to_units(size_of(grey)), points_px), descriptors, px_per_unit(size_of(grey)))


def _orb(count: int, levels: int, options: FeatureSettings) -> cv2.ORB:
    return cv2.ORB.create(count, options.scale_factor, levels, 16, fastThreshold=12, scoreType=cv2.ORB_FAST_SCORE)


def orb(grey: Array, usable: Array, options: FeatureSettings) -> Keypoints:
    """Quick keypoints, for a search. Four levels span the zoom that a mounted camera sees."""
    return _describe(_orb(options.count, 4, options), grey, usable)


def few_orb(view: Pyramid, usable: Array, options: FeatureSettings) -> Keypoints:
    """Fewer, from the thumbnail, to audit a pose that is not in doubt. They are blind to an error of a few pixels."""
    found = _describe(_orb(options.count // _SAMPLING, 1, options), view.thumbnail, usable)
    return replace(found, px_per_unit=px_per_unit(size_of(view.small)))


def sift(grey: Array, usable: Array, options: FeatureSettings) -> Keypoints:
    """Slow keypoints that survive strong zoom and viewpoint, for single pairs."""
    return _describe(cv2.SIFT.create(3 * options.count, contrastThreshold=0.015), grey, usable)


def match(anchor: Keypoints, frame: Keypoints, options: FeatureSettings) -> Matches:
    """Nearest neighbours that pass the ratio test."""
    gate, points = options.ransac_px / frame.px_per_unit, anchor.points
    if min(len(points), len(frame.points)) < 2:
        return Matches(np.empty((0, 2)), np.empty((0, 2)), gate)
    kind, norm = (cv2.CV_32S, cv2.NORM_HAMMING) if frame.descriptors.dtype == np.uint8 else (cv2.CV_32F, cv2.NORM_L2)
    distances, nearest = cv2.batchDistance(anchor.descriptors, frame.descriptors, kind, normType=norm, K=2)
    distinct = distances[:, 0] < options.ratio_test * distances[:, 1]
    return Matches(points[distinct], frame.points[nearest[distinct, 0].astype(int)], gate)


def consensus(matches: Matches, min_inliers: int, iterations: int = 2000) -> Array | None:
    """The homography from anchor to frame by USAC; None if too few agree, or they lie along one line."""
    if len(matches.anchor) < max(4, min_inliers):
        return None
    to_px = np.diag([3 / matches.gate, 3 / matches.gate, 1])  # USAC's degeneracy checks expect pixel-sized numbers
    source, target = project(to_px, matches.anchor), project(to_px, matches.frame)
    found = cv2.findHomography(source, target, cv2.USAC_DEFAULT, 3, maxIters=iterations, confidence=0.999)[0]
    if found is None:
        return None
    homography = np.asarray(np.linalg.inv(to_px) @ found @ to_px)
    inliers = matches.inliers(partial(project, homography))
    if inliers.sum() < max(4, min_inliers):
        return None
    thinnest = min(np.linalg.eigvalsh(np.cov(points[inliers].T))[0] for points in (matches.anchor, matches.frame))
    return homography if thinnest > matches.gate**2 else None
