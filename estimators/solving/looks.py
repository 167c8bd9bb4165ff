"""The last few looks at an anchor's landmarks, from which firm ground and parallax are told."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.matching.correspondences import whitened
from framedrift.estimators.matching.landmarks import Landmarks
from framedrift.estimators.solving.prior import departures
from framedrift.estimators.solving.registration import LandmarkSupport

_LOOKS, _BRIEF_S = 8, 120
NOISE_PX2 = 0.04**2, 0.1**2
"""The limits of a landmark's noise, in judging companies. Firm ground in H.264 at CRF 23 shows 0.03 to 0.1 px."""
WITHIN_NOISE = 4
"""Times its noise: the squared residual up to which a landmark counts as rigid."""
_STEADY = 3, 4
"""A steady residual stands this many deviations clear of its changes, and of its noise."""
_PLAINLY_RIGID, _OF_INLIERS = 0.5, 0.8
"""Shares of the landmarks in view, and of the inliers. A company this large and exact is no crest of a wave."""


def off_turn(support: LandmarkSupport) -> Array:
    """The motions that the fitted pose has beyond a pure turn."""
    return np.concatenate([np.zeros(3), departures(support.fit.pose.warp)[0][:5]])


def _is_rigid(support: LandmarkSupport) -> bool:
    """Whether so much of the picture fits within its noise that nothing else can be the ground."""
    exact = support.matched & (support.fit.squared_px < WITHIN_NOISE * np.maximum(support.noise_px2, NOISE_PX2[0]))
    least = max(_PLAINLY_RIGID * np.count_nonzero(support.visible), _OF_INLIERS * np.count_nonzero(support.inliers))
    return bool(np.count_nonzero(exact) > least)


class Look(NamedTuple):
    """What the landmarks showed in one frame."""

    residuals_px: Array
    """(2, 2, N): under the fitted pose, and under the pure turn that is nearest to it."""
    noise_px2: Array
    matched: Array
    moves_px: Array
    """(2, N): how far each has moved on the sensor, which no pose has a say in."""
    rigid: bool
    clock_s: float


class Looks(NamedTuple):
    landmarks: Landmarks | None = None
    looks: tuple[Look, ...] = ()
    lead: float = 0.0
    """By how much, in the log of their scores, the held company has lately beaten the others."""

    def including(self, support: LandmarkSupport, clock_s: float) -> Looks:
        earlier = self.looks[1 - _LOOKS :] if support.landmarks is self.landmarks else ()
        fit, marks = support.fit, support.landmarks.patches
        turned = fit.residuals_px + fit.jacobian_px[:, :8].dot(off_turn(support)).reshape(2, -1)
        moves_px = (
            whitened(marks.whitening, (support.places - marks.points) * marks.px_per_unit) + support.sample.shifts_px
        )
        both = np.array([fit.residuals_px, turned], np.float32)
        look = Look(both, support.noise_px2, support.matched, moves_px, _is_rigid(support), clock_s)
        return Looks(support.landmarks, (*earlier, look), self.lead * bool(earlier))

    @property
    def all_rigid(self) -> bool:
        return all(look.rigid for look in self.looks)

    @property
    def brief(self) -> bool:
        """Whether they span too short a time for anything to have grown or crept."""
        return self.looks[-1].clock_s - self.looks[0].clock_s < _BRIEF_S

    def steady_residuals_px(self) -> Array:
        """Each landmark's residual if it holds steady, as that of parallax does and that of wind does not; else 0."""
        residuals, count = np.array([look.residuals_px[0] for look in self.looks]), len(self.looks)
        lasting, whole = np.square(residuals.sum(0) / count).sum(0), np.square(residuals).sum((0, 1)) / count
        steady = lasting - _STEADY[0] ** 2 * (whole - lasting) - _STEADY[1] ** 2 * self.looks[-1].noise_px2
        return np.asarray(np.sqrt(np.maximum(steady, 0)) * np.array([look.matched for look in self.looks]).all(0))
