"""Keypoint matching and its robust homography. It copes with any move, but not with a change of light."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from estimators.arrays import Array
from estimators.geometry import lengths, project, px_per_unit, size_of, to_units
from estimators.settings import Features


@dataclass(frozen=True)
class Keypoints:
    points: Array
    descriptors: Array
    px_per_unit: float


@dataclass(frozen=True)
class Matches:
    """Pairs of points in units, and the distance within which a pair agrees with a homography."""

    anchor: Array
    frame: Array
    gate: float

    def agreeing(self, anchor_to_frame: Array) -> Array:
        return lengths(project(anchor_to_frame, self.anchor) - self.frame) < self.gate


def _describe(detector: cv2.Feature2D, grey: Array, usable: Array | None) -> Keypoints:
    keypoints, descriptors = detector.detectAndCompute(grey, usable)
    points_px = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
    return Keypoints(project(to_units(size_of(grey)), points_px), descriptors, px_per_unit(size_of(grey)))


def orb(grey: Array, usable: Array | None, options: Features) -> Keypoints:
    """Quick keypoints, for the tracker. Four levels span the zoom that a mounted camera sees."""
    detector = cv2.ORB.create(
        options.count, options.scale_factor, 4, 16, fastThreshold=12, scoreType=cv2.ORB_FAST_SCORE
    )
    found = _describe(detector, grey, usable)
    if not len(found.points):
        return found
    # As signs, Hamming distances come from one matrix product, which is several times faster than a matcher.
    signs = np.unpackbits(found.descriptors, axis=1).astype(np.float32) / 8 - 1 / 16
    return Keypoints(found.points, signs, found.px_per_unit)


def sift(grey: Array, options: Features) -> Keypoints:
    """Slow keypoints that survive strong zoom and viewpoint, for single pairs."""
    found = _describe(cv2.SIFT.create(3 * options.count, contrastThreshold=0.015), grey, None)
    if not len(found.points):
        return found
    rooted = np.sqrt(found.descriptors / (found.descriptors.sum(1, keepdims=True) + 1e-6))
    return Keypoints(found.points, rooted, found.px_per_unit)


def match(anchor: Keypoints, frame: Keypoints, options: Features) -> Matches:
    """Nearest neighbours among unit-length descriptors that pass the ratio test."""
    gate = options.ransac_px / frame.px_per_unit
    if min(len(anchor.points), len(frame.points)) < 2:
        return Matches(np.empty((0, 2)), np.empty((0, 2)), gate)
    likeness = anchor.descriptors @ frame.descriptors.T
    rows, nearest = np.arange(len(likeness)), likeness.argmax(1)
    best = 1 - likeness[rows, nearest]
    likeness[rows, nearest] = -1
    distinct = best < options.ratio_test * (1 - likeness.max(1))
    return Matches(anchor.points[distinct], frame.points[nearest[distinct]], gate)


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
    inliers = matches.agreeing(homography)
    if inliers.sum() < max(4, min_inliers):
        return None
    thinnest = min(np.linalg.eigvalsh(np.cov(points[inliers].T))[0] for points in (matches.anchor, matches.frame))
    return homography if thinnest > matches.gate**2 else None
