"""What the tracker makes of one frame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import Drift, project, px_per_unit, to_units
from framedrift.estimators.geometry.warp import Warp, as_points
from framedrift.estimators.solving.bound import Solution
from framedrift.estimators.solving.registration import LandmarkSupport

Grade = Literal["high", "medium", "low", "none"]
_STATUS = {"high": "TRACKING", "medium": "DEGRADED", "low": "DEGRADED", "none": "TRACK_LOST"}
STATUSES = tuple(dict.fromkeys(_STATUS.values()))
SIGNALS = ("phase_response", "inlier_ratio", "flow_consistency", "coverage", "photometric")
FLAWS = ("dirty_lens", "rolling_shutter", "low_coverage")
"""A frame with one of these is never graded high, and never becomes an anchor."""
FLAGS = (*FLAWS, "light_change", "infrared", "lens")
ANCHOR_REASONS = (
    "first_frame", "shift", "valid_area", "resolution", "inlier_ratio", "light", "daily_check", "age",
    "better_match", "provisional", "matched", "tie",
)  # fmt: skip
_NO_SIGNALS: Mapping[str, float | None] = MappingProxyType({})


class AnchorChange(NamedTuple):
    action: Literal["added", "switched", "tied"]
    anchor_id: int
    reason: str


class Diagnostics(NamedTuple):
    """The one set of findings from which a frame's grade, flags and published signals all come."""

    anchor_id: int | None
    method: str
    rms: float | None = None
    flow: float | None = None
    """The mean motion left on firm landmarks, in units."""
    flags: tuple[str, ...] = ()
    signals: Mapping[str, float | None] = _NO_SIGNALS
    """The latest value of each."""
    fresh: tuple[str, ...] = ()
    """The signals that are published with this frame."""
    reference_to_anchor_px: Array | None = None
    landmarks: LandmarkSupport | None = None


class Basis(NamedTuple):
    """What an estimate's methods work from."""

    solution: Solution
    measured_as: Size
    """The shape that the frame was stretched to, if it came squeezed."""
    landmarks: LandmarkSupport | None


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where one frame lies in the reference, and how sure that is. Distances are in the reference's pixels.

    While the track is lost there is a `reason`, `H` is None, and the methods raise ValueError.
    """

    size: Size | None
    reason: str | None = None
    grade: Grade = "none"
    confidence: float = 0.0
    """The chance that the error of `H` is within the tolerance."""
    H: Array | None = None
    """3x3, read-only: the homography nearest to `warp`."""
    error_px: float | None = None
    """The error of `H` is under this, 19 times in 20."""
    warp: Warp | None = field(default=None, repr=False)
    """The mapping from the frame to the reference, with the lens in it."""
    warp_error_px: float | None = None
    flags: tuple[str, ...] = ()
    drift: Drift | None = None
    valid_ratio: float | None = None
    anchor_id: int | None = None
    frame_to_anchor_px: Array | None = field(default=None, repr=False)
    method: str | None = None
    reprojection_px: float | None = None
    flow_residual_px: float | None = None
    signals: Mapping[str, float | None] = field(default_factory=dict, repr=False)
    changes: tuple[AnchorChange, ...] = ()
    _basis: Basis | None = field(default=None, repr=False)
    _added_error: float = field(default=0.0, repr=False)

    @property
    def status(self) -> str:
        """`TRACKING`, `DEGRADED` or `TRACK_LOST`."""
        return _STATUS[self.grade]

    def _held(self) -> tuple[Warp, Basis]:
        if self.warp is None or self._basis is None:
            raise ValueError(f"the track is lost ({self.reason}), so this frame has no place in the reference")
        return self.warp, self._basis

    def to_reference(self, points: ArrayLike) -> Array:
        """Where N x 2 pixels of the frame lie in the reference."""
        return self._held()[0].to_reference(points)

    def from_reference(self, points: ArrayLike) -> Array:
        """Where N x 2 pixels of the reference lie in the frame."""
        return self._held()[0].from_reference(points)

    def rectify(self, image: Array, *, border: str = "black") -> Array:
        """The frame as the reference saw the scene. What it does not cover is `black`, or `replicate`s its edge."""
        return self._held()[0].rectify(image, border=border)

    def error_at(self, points: ArrayLike) -> Array:
        """For N x 2 pixels of the reference, what the warp's error there stays within 19 times in 20."""
        (warp, basis), given = self._held(), as_points(points)
        errors = basis.solution.remembered_errors_at(project(to_units(warp.reference.size), given.reshape(-1, 2)))
        return np.asarray(np.hypot(errors, self._added_error) * px_per_unit(warp.reference.size)).reshape(
            given.shape[:-1]
        )

    def landmarks(self) -> Array:
        """(N, 3): x and y in the frame's pixels, and trust from 0 to 1, of the landmarks in view."""
        if self._basis is None or (support := self._basis.landmarks) is None:
            return np.empty((0, 3))
        size, measured_as = np.array(self.size), self._basis.measured_as
        places = support.fit.pose.warp(support.landmarks.patches.points) * px_per_unit(measured_as) * size / measured_as
        trust = support.matched * np.clip(8 * support.inliers * support.firmness, 0.1, 1)
        return np.asarray(np.c_[places + (size - 1) / 2, trust][support.visible])

    @classmethod
    def of(cls, fields: dict[str, object]) -> Estimate:
        """From fields in a dict that it keeps. A frozen dataclass's constructor is a twentieth of a steady frame."""
        made = object.__new__(cls)
        object.__setattr__(made, "__dict__", fields)
        return made
