"""framedrift and its peers behind one call: a frame in, its homography to the first frame out."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from framedrift.daemon.camera import Camera
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.sources.frame import Frame
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import IDENTITY, inverse, project, size_of, translation
from framedrift.models.runtime import OnnxModel


class Answer(NamedTuple):
    homography: Array | None
    error_px: float | None = None
    sure: bool = True
    flags: tuple[str, ...] = ()
    warp: Callable[[Array], Array] | None = None
    """From the frame's pixels to the reference's, if the method knows better than its homography."""
    warp_error_px: float | None = None


class Method(Protocol):
    def __call__(self, frame: Frame) -> Answer: ...


class Framedrift:
    """Everything that `analyze` does between a decoded frame and its result."""

    def __init__(self, options: dict[str, Any] | None = None, network: OnnxModel | None = None) -> None:
        self.pipeline = Pipeline(Camera(load_for_footage(None, options), None, network or OnnxModel()))

    def __call__(self, frame: Frame) -> Answer:
        found = self.pipeline.process(frame).estimate
        self.pipeline.events.clear()
        sure = found.grade == "high" or found.confidence >= 0.9
        return Answer(found.H, found.error_px, sure, found.flags, found.to_reference, found.warp_error_px)


class Peer:
    """Keeps what `start` makes of the first frame, and compares each later one with it."""

    def __init__(self) -> None:
        self._started = False

    def start(self, grey: Array) -> None:
        raise NotImplementedError

    def compare(self, grey: Array) -> Array | None:
        raise NotImplementedError

    def __call__(self, frame: Frame) -> Answer:
        if frame.view is None:
            return Answer(None)
        if not self._started:
            self._started = True
            self.start(frame.view.luma)
            return Answer(IDENTITY)
        with suppress(cv2.error):
            return Answer(self.compare(frame.view.luma))
        return Answer(None)


def _matched(anchor: tuple[Any, Array], frame: tuple[Any, Array], norm: int) -> tuple[Array, Array]:
    pairs = cv2.BFMatcher(norm).knnMatch(frame[1], anchor[1], k=2)
    good = [pair[0] for pair in pairs if len(pair) == 2 and pair[0].distance < 0.75 * pair[1].distance]
    return np.array([frame[0][each.queryIdx].pt for each in good]), np.array(
        [anchor[0][each.trainIdx].pt for each in good]
    )


class LucasKanade(Peer):
    """Pyramidal flow at 300 corners, started from the last answer, then RANSAC."""

    def start(self, grey: Array) -> None:
        self._anchor, self._last = grey.copy(), IDENTITY
        self._corners = cv2.goodFeaturesToTrack(grey, 300, 0.01, len(grey) / 50)[:, 0]

    def compare(self, grey: Array) -> Array | None:
        guess = project(inverse(self._last), self._corners)
        found, ok, _ = cv2.calcOpticalFlowPyrLK(
            self._anchor, grey, self._corners, guess, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        homography, inliers = cv2.findHomography(found[ok[:, 0] > 0], self._corners[ok[:, 0] > 0], cv2.RANSAC, 3)
        if homography is None or inliers.sum() < 0.25 * len(self._corners):
            return None
        self._last = np.asarray(homography, float)
        return homography


class SiftMagsac(Peer):
    def start(self, grey: Array) -> None:
        self._sift = cv2.SIFT.create(4000)
        self._anchor = self._sift.detectAndCompute(grey, None)

    def compare(self, grey: Array) -> Array | None:
        here, there = _matched(self._anchor, self._sift.detectAndCompute(grey, None), cv2.NORM_L2)
        return cv2.findHomography(here, there, cv2.USAC_MAGSAC, 3)[0] if len(here) >= 12 else None


class Ecc(Peer):
    """At half size, started from the last answer."""

    def start(self, grey: Array) -> None:
        self._anchor, self._warp = cv2.pyrDown(grey), np.eye(3, dtype=np.float32)

    def compare(self, grey: Array) -> Array | None:
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-4
        self._warp = cv2.findTransformECC(
            self._anchor, cv2.pyrDown(grey), self._warp.copy(), cv2.MOTION_HOMOGRAPHY, criteria
        )[1]  # type: ignore[assignment]
        return np.asarray(np.diag([2, 2, 1]) @ inverse(self._warp.astype(float)) @ np.diag([0.5, 0.5, 1]))


class Recipe(Peer):
    """The published three signals and their rule, at full size, with grey differences for the static mask."""

    def start(self, grey: Array, to_reference: Array = IDENTITY) -> None:
        self._orb = cv2.ORB.create(1200, 1.2)
        self._anchor = grey.copy()
        self._previous = grey.copy()
        self._to_reference = to_reference
        self._keypoints, self._motion = self._orb.detectAndCompute(grey, None), np.zeros(grey.shape, np.float32)
        self._window = cv2.createHanningWindow(size_of(grey), cv2.CV_32F)

    def compare(self, grey: Array) -> Array | None:
        cv2.accumulateWeighted(cv2.absdiff(grey, self._previous), self._motion, 0.05)
        self._previous, static = grey.copy(), (self._motion < 15).astype(np.uint8)
        shift, response = cv2.phaseCorrelate(grey.astype(np.float32), self._anchor.astype(np.float32), self._window)
        corners = cv2.goodFeaturesToTrack(self._anchor, 300, 0.01, 10, mask=static)
        cv2.calcOpticalFlowPyrLK(self._anchor, grey, corners, corners.copy())  # it lowers the grade, not the answer
        here, there = _matched(self._keypoints, self._orb.detectAndCompute(grey, static), cv2.NORM_HAMMING)
        found = translation(*shift) if response > 0.03 else None
        if len(here) >= 12:
            homography, inliers = cv2.findHomography(here, there, cv2.RANSAC, 3)
            if (
                homography is not None
                and inliers.mean() > 0.5
                and (np.ptp(here[inliers[:, 0] > 0], axis=0) > 0.7 * np.array(size_of(grey))).all()
            ):
                found = homography
        if found is None:
            return None
        to_reference = np.asarray(self._to_reference @ found)
        if np.hypot(*found[:2, 2]) > 50:
            self.start(grey, to_reference)
        return to_reference


class Stabilo(Peer):
    def start(self, grey: Array) -> None:
        from stabilo import Stabilizer

        self._stabilizer = Stabilizer(mask_use=False)
        logging.getLogger("stabilo.stabilo").setLevel(logging.ERROR)
        self._stabilizer.set_ref_frame(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))

    def compare(self, grey: Array) -> Array | None:
        self._stabilizer.stabilize(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))
        return self._stabilizer.get_cur_trans_matrix()  # type: ignore[no-any-return]


METHODS: dict[str, Callable[[], Method]] = {
    "framedrift": Framedrift,
    "recipe": Recipe,
    "lucas-kanade": LucasKanade,
    "sift-magsac": SiftMagsac,
    "ecc": Ecc,
    **({"stabilo": Stabilo} if find_spec("stabilo") else {}),
}
