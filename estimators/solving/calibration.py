"""Learning the lens from the camera's own drift.

The lens matters in proportion to the drift, and shows in proportion to it, so what is not yet known does little harm.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.lens import CALIBRATED, NEVER_EXACT, PINHOLE, TERMS, Lens
from framedrift.estimators.geometry.ray_warp import LENS, PARAMETERS
from framedrift.estimators.solving.fit import Fit
from framedrift.estimators.solving.prior import NO_EVIDENCE, Evidence, Prior

_SHARES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])
_NEARLY_AS_SURE, _LEAST_SHARE = 1.0, 0.25
"""In log-determinants. Evidence that is nearly as sure as the other keeps this share, which wears a mistake away."""
_MOTION = np.delete(np.arange(PARAMETERS), LENS)
_KNOWN_FOCAL_TERM = 0.2
"""Its relative deviation when the focal length is known within a tenth."""
_DATA_SHEET_ERROR = 0.08
"""Of a field of view. Makers round it, and may give the diagonal's."""


class LensEstimate(NamedTuple):
    lens: Lens = PINHOLE
    evidence: Evidence = NO_EVIDENCE

    @classmethod
    def calibrated(cls, lens: Lens) -> LensEstimate:
        return cls(lens, Evidence(np.diag(CALIBRATED**-2.0), np.array(lens) / CALIBRATED**2))

    @classmethod
    def spanning(cls, degrees: float, half_width: float) -> LensEstimate:
        """Any lens that sees about this far across a picture: the wider it is, the more it is likely to bend."""
        radii, lenses = np.linspace(0.05, 1.1, 12) * half_width, []
        for edge in math.radians(degrees) / 2 * (1 + _DATA_SHEET_ERROR * np.array([-1.2, 0, 1.2])):
            for flatness in np.linspace(0.01, min(1, 1 / edge), 4):  # 0 is an equidistant fisheye, and 1 a pinhole
                angles = np.arctan(radii / half_width * math.tan(flatness * edge)) / flatness
                directions = np.c_[np.sin(angles), 0 * angles, np.cos(angles)]
                lenses.append(Lens.fitted(np.c_[radii, 0 * radii], directions, np.zeros(2), 1))
        mean = np.mean(lenses, 0)
        information = np.linalg.inv(np.cov(np.transpose(lenses)) + np.diag(NEVER_EXACT**2))
        return cls(Lens(*mean.tolist()), Evidence(information, information @ mean))

    def prior(self, size: Size, given: LensEstimate | None) -> Prior:
        """For a camera that is being tracked. What the user has `given` counts beside what has been learnt."""
        if given is None:
            return Prior(size, self.evidence)
        return Prior(size, Evidence(*map(np.add, self.evidence, given.evidence)), flat_chance=0)

    def learnt_from(self, fit: Fit, least_information: Array) -> LensEstimate:
        """With one more frame's evidence. `least_information` is the prior's."""
        information, pull = fit.measured.information + fit.turn.information, fit.measured.pull + fit.turn.pull
        through_motion = np.linalg.solve(information[np.ix_(_MOTION, _MOTION)], information[_MOTION, LENS]).T
        alone = information[LENS, LENS] - through_motion @ information[_MOTION, LENS]
        alone = (alone + alone.T) / 2
        fresh = Evidence(alone, pull[LENS] - through_motion @ pull[_MOTION] + alone @ fit.start.lens)
        share = fresh_share(self.evidence.information + least_information, alone + least_information)
        mixed = ((1 - share) * old + share * new for old, new in zip(self.evidence, fresh, strict=True))
        return LensEstimate(fit.pose.warp.lens, Evidence(*mixed))


GivenLens = Callable[[Size], LensEstimate]
"""What the user has said of the lens, for pictures of a size."""


def fresh_share(old: Array, new: Array) -> float:
    """How to mix two informations whose errors are partly the same ones: covariance intersection.

    Every frame is measured against the same few anchors, so a thousand frames know little more than the best of them.
    """
    certainty = np.linalg.slogdet(old + _SHARES[:, None, None] * (new - old))[1]
    nearly = certainty[-1] > certainty.max() - _NEARLY_AS_SURE
    alike = certainty[0] > certainty[-1] - _NEARLY_AS_SURE
    return float(np.clip(_SHARES[certainty.argmax()], _LEAST_SHARE * nearly, 1 - _LEAST_SHARE * alike))


def focal_length_known(lens: Lens, covariance: Array) -> bool:
    return bool(math.sqrt(abs(covariance[TERMS - 1, TERMS - 1])) < _KNOWN_FOCAL_TERM * lens.focal_term)
