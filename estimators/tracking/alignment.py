"""The alignment of two single pictures, about which nothing is known: not the camera, nor the move."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Literal

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import (
    corners,
    distance,
    plausible,
    project,
    translation,
)
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image import masks, overlays
from framedrift.estimators.image.pyramid import Pyramid, fitted, resized
from framedrift.estimators.matching import keypoints, phase
from framedrift.estimators.matching.feature_cache import FeatureCache
from framedrift.estimators.matching.landmarks import first_variances
from framedrift.estimators.settings import Settings
from framedrift.estimators.solving import ensemble, proposals, rigidity, rivals
from framedrift.estimators.solving.bound import Solution
from framedrift.estimators.solving.calibration import LensEstimate
from framedrift.estimators.solving.looks import Looks
from framedrift.estimators.solving.prior import ANY_CAMERA, Prior
from framedrift.estimators.solving.registration import Registrar, Registration
from framedrift.estimators.tracking import grading
from framedrift.estimators.tracking.estimate import Diagnostics, Estimate

Method = Literal["auto", "features", "phase", "cnn"]
_SIFT_PX, _RANSAC_ITERATIONS = 1280, 10000
_BOUND_PER_HALVES, _BOUND_PER_GATE = 1.5, 1 / 6
"""Two halves of the inliers, each fitted alone, differ by about twice the error of the whole, less what they share."""
_CLEAR_PEAK = 20
"""Over the root of the pixels: about ten times what chance gives phase correlation."""
_UNSEEN_ROLL_DEG, _UNSEEN_PER_SHIFT = 1.0, 0.3
"""A shift cannot see roll or perspective, and its bound says so."""
_CLEAN_MISMATCH = 0.03
_UNKNOWN_CAMERA = 1.5
"""With no history, fits come out this much worse than they look."""
_FLAT_CHANCE = 0.9
"""That the lens does not bend. Two pictures from different cameras share no lens that could be learnt."""


class _Pair:
    def __init__(self, a: Pyramid, b: Pyramid, settings: Settings, model: ensemble.Model | None) -> None:
        def on_sensor(size: Size) -> Array:
            return masks.on_sensor(settings, np.zeros(overlays.EVIDENCE_SIZE[::-1]), size)

        self._settings, self._model = settings, model
        self.a = FeatureCache(
            a, settings, lambda size: on_sensor(size) | masks.in_scene(settings.masks, a.size, RayWarp(), size)
        )
        self.b = FeatureCache(b, settings, on_sensor)

    def _matches(self) -> keypoints.Matches:
        def described(picture: FeatureCache) -> keypoints.Keypoints:
            size = fitted(picture.view.luma_size, _SIFT_PX)
            usable = cv2.resize(picture.usable, size, interpolation=cv2.INTER_NEAREST)
            return keypoints.sift(resized(picture.view.luma, size), usable, self._settings.features)

        return keypoints.match(described(self.a), described(self.b), self._settings.features)

    def _proposal(self) -> ensemble.Proposal | None:
        return self._model and ensemble.propose(self._model, self.a.view, self.b.view, self._settings.ensemble)

    def features(self) -> tuple[Array, float] | None:
        matches, outline = self._matches(), corners(self.a.view.size)
        found = keypoints.consensus(matches, self._settings.features.min_matches, _RANSAC_ITERATIONS)
        if found is None or not plausible(found, outline):
            return None
        inliers = matches.inliers(partial(project, found))
        halves = [cv2.findHomography(matches.anchor[inliers][k::2], matches.frame[inliers][k::2])[0] for k in (0, 1)]
        if halves[0] is None or halves[1] is None:
            return None
        return found, _BOUND_PER_HALVES * distance(halves[0], halves[1], outline) + _BOUND_PER_GATE * matches.gate

    def phase(self) -> tuple[Array, float] | None:
        a, b = self.a.view, self.b.view
        if a.luma_size != b.luma_size:
            return None
        shift = phase.correlate(phase.spectrum(a.luma), phase.spectrum(b.luma))
        chance = _CLEAR_PEAK / math.sqrt(a.luma.size)
        if shift.response < max(self._settings.thresholds.phase_response, chance):
            return None
        error = math.radians(_UNSEEN_ROLL_DEG) + _UNSEEN_PER_SHIFT * math.hypot(*shift.units)
        return translation(*shift.units), error

    def cnn(self) -> tuple[Array, float] | None:
        proposal = self._proposal()
        return (proposal.anchor_to_frame, proposal.error) if proposal else None

    def verified(self, lens: LensEstimate | None) -> Registration | str:
        """Or the reason that there is none."""
        size, known = self.a.view.size, lens or LensEstimate()
        prior = Prior(size, known.evidence, ANY_CAMERA, 0 if lens else _FLAT_CHANCE)
        forth, back = (
            Registrar(one, other, first_variances(one.view.size, self._settings.landmarks.count), prior)
            for one, other in ((self.a, self.b), (self.b, self.a))
        )
        if (coarse := proposals.search(forth, RayWarp(lens=known.lens), cache(self._matches), self._proposal)) is None:
            return "no_match"
        if (best := rivals.unrivalled(forth, coarse)) is None:
            return "conflict"
        found: Registration = rigidity.on_firm_ground(forth, forth.polished(best), Looks(), 0).registration
        # Patches of the softer picture are better found in the sharper one than the other way round.
        turned = found.landmarks and back.by_landmarks(found.pose.warp.inverse())
        if not (turned and turned.landmarks and found.landmarks):
            return found
        mismatch, pose = turned.landmarks.mismatch, turned.pose.inverse()
        surer = mismatch < _CLEAN_MISMATCH or pose.error(size) < found.pose.error(size)
        return found._replace(pose=pose) if surer and mismatch <= found.landmarks.mismatch else found


def align(
    a: Pyramid,
    b: Pyramid,
    settings: Settings,
    method: Method = "auto",
    model: ensemble.Model | None = None,
    lens: LensEstimate | None = None,
) -> Estimate:
    """An estimate that takes `b` to `a`. Only `auto` verifies its answer, and knows of lenses."""
    pair, name = _Pair(a, b, settings, model), str(method)
    if method == "auto":
        found = pair.verified(lens)
        if isinstance(found, str):
            return Estimate(b.size, found, method=method)
        pose, name = found.pose.widened(found.doubt), found.method
        pose = pose._replace(covariance=_UNKNOWN_CAMERA**2 * pose.covariance)
    elif guess := getattr(pair, method)():
        pose = Pose.roughly(RayWarp(guess[0] / guess[0][2, 2]), guess[1], a.size)
    else:
        return Estimate(b.size, "no_match", method=method)
    sizes = grading.Sizes(b.size, b.size, a.size)
    return grading.Grader(Solution(pose, b.size, reference=pair.a), Diagnostics(None, name), sizes, settings).estimate()
