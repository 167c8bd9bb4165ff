"""The rule that turns a placed frame and its diagnostics into a status, a grade and a confidence."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import homography
from framedrift.estimators.geometry.homography import MOTIONS, inverse, px_per_unit, to_pixels, to_units
from framedrift.estimators.geometry.warp import Sensor, Warp
from framedrift.estimators.mapping.audit import Audit
from framedrift.estimators.settings import Settings, Thresholds
from framedrift.estimators.solving.bound import Solution
from framedrift.estimators.solving.calibration import focal_length_known
from framedrift.estimators.tracking.estimate import FLAWS, AnchorChange, Basis, Diagnostics, Estimate, Grade

UNAUDITED_SIGNALS = ("flow_consistency", "coverage")
_TAIL = 3
"""The power of the log-logistic law that errors follow, fitted on the simulator and on real cameras."""
_DIVISORS = np.repeat([8, 17], 9)
"""Of the two published homographies, laid end to end: the last entry of each."""
_FAR_PX = 2
"""A shorter move changes the matrices linearly, and the share in view hardly at all."""


class Sizes(NamedTuple):
    frame: Size
    measured_as: Size
    """The shape that the frame was stretched to, if it came squeezed."""
    reference: Size


def confidence(error_px: float, room_px: float) -> float:
    """The chance of being within `room_px`, from a heavy-tailed law whose 95% point is `error_px`.

    The room is the tolerance, less what `H` is known to miss of the lens.
    """
    return 1 / (1 + (error_px / max(room_px, error_px / 20, 1e-9)) ** _TAIL / 19)


def flags(audit: Audit, coverage: float | None, thresholds: Thresholds) -> tuple[str, ...]:
    raised = {
        "dirty_lens": audit.dirty_lens,
        "rolling_shutter": audit.bend > 0,
        "low_coverage": coverage is not None and coverage < thresholds.coverage,
        "light_change": audit.light_change,
        "infrared": audit.infrared,
    }
    return tuple(name for name, on in raised.items() if on)


def flawed(raised: tuple[str, ...]) -> bool:
    return any(flag in FLAWS for flag in raised)


def _grade(signals: Mapping[str, float | None], raised: tuple[str, ...], limits: Thresholds) -> Grade:
    """Every signal that did not abstain must pass for `high`. Keypoints count for more than phase and flow."""

    def fails(name: str) -> bool:
        return (value := signals.get(name)) is not None and value <= getattr(limits, name)

    if (raised and flawed(raised)) or fails("inlier_ratio"):
        return "low"
    return "medium" if fails("flow_consistency") or fails("phase_response") else "high"


@lru_cache(16)
def _to_units(size: Size, measured_as: Size) -> Array:
    across, down = measured_as[0] / size[0], measured_as[1] / size[1]
    return np.asarray(to_units(measured_as) @ [[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


class Grader:
    """Spells out a solution as an estimate, and likewise the frames that have moved only a little from it."""

    def __init__(self, solution: Solution, found: Diagnostics, sizes: Sizes, settings: Settings) -> None:
        self._solution = solution
        self._found = found
        self._sizes = sizes
        self._tolerance_px = settings.tracking.tolerance_px
        self._scale_px = px_per_unit(sizes.reference)
        warp, lens = solution.to_reference, solution.to_reference.lens
        self._sensors = (
            Sensor.of(sizes.frame, sizes.measured_as, lens, warp.source_zoom),
            Sensor.of(sizes.reference, sizes.reference, lens, warp.target_zoom),
        )
        known = focal_length_known(lens, solution.pose.lens_covariance)
        self._inverse_focal = math.sqrt(lens.focal_term) if known else None
        self._k = lens[:-4]
        self._matrices = self._spelt_out(solution.homography, warp.matrix).ravel()
        self._signals = {name: found.signals[name] for name in found.fresh if name in UNAUDITED_SIGNALS}
        self._shared = {
            "size": sizes.frame,
            "grade": _grade(found.signals, found.flags, settings.thresholds),
            "flags": found.flags,
            "valid_ratio": homography.overlap(solution.homography.tolist(), sizes.measured_as, sizes.reference),
            "anchor_id": found.anchor_id,
            "method": found.method,
            "_basis": Basis(solution, sizes.measured_as, found.landmarks),
        }
        """The fields that a small move seldom changes."""

    @property
    def frame_size(self) -> Size:
        return self._sizes.frame

    def _spelt_out(self, in_units: Array, of_rays: Array) -> Array:
        """(..., 4, 3, 3): `H`, the same to the anchor and in units, and the warp's matrix. All are linear."""
        sizes = self._sizes
        to_anchor = self._found.reference_to_anchor_px
        centring = self._solution.pose.warp.lens.to_centred()
        in_pixels = to_pixels(sizes.reference) @ in_units @ _to_units(sizes.frame, sizes.measured_as)
        from_anchor = in_pixels if to_anchor is None else to_anchor @ in_pixels
        return np.stack([in_pixels, from_anchor, in_units, centring @ of_rays @ inverse(centring)], -3)

    @cached_property
    def _changes(self) -> Array:
        return self._spelt_out(self._solution.linear[0], -MOTIONS @ self._solution.to_reference.matrix).reshape(8, -1)

    def estimate(self, changes: tuple[AnchorChange, ...] = ()) -> Estimate:
        found = self._found
        signals = {name: found.signals[name] for name in found.fresh}
        return self._estimate(self._matrices, 0.0, 0.0, found.rms, found.flow, signals, changes)

    def moved(self, step: Array, added_error: float, rms: float, flow: float) -> Estimate | None:
        """For a frame that is eight small motions of the reference away.

        None if the `added_error` takes the bound past the tolerance: a short cut is no reason for a lower grade.
        """
        error, scale_px = self._solution.warp_error, self._scale_px
        if error * scale_px <= self._tolerance_px < math.hypot(error, added_error) * scale_px:
            return None
        travel = math.hypot(step.item(0), step.item(1))
        step = step - homography.curvature(step) if travel * scale_px > _FAR_PX else step
        matrices = self._matrices + step.dot(self._changes)
        return self._estimate(matrices, travel, added_error, rms, flow, self._signals.copy(), ())

    def _estimate(
        self, matrices: Array, travel: float, added_error: float, rms: float | None, flow: float | None,
        signals: Mapping[str, float | None], changes: tuple[AnchorChange, ...],
    ) -> Estimate:  # fmt: skip
        solution, scale_px, tolerance_px = self._solution, self._scale_px, self._tolerance_px
        _, measured_as, reference = self._sizes
        error_px = (
            math.hypot(solution.homography_error + (travel and travel * solution.linear[1]), added_error) * scale_px
        )
        warp_error_px = math.hypot(solution.warp_error, added_error) * scale_px
        scaled = matrices[:18] / matrices[_DIVISORS]
        scaled.setflags(write=False)
        in_pixels = scaled.reshape(2, 3, 3)
        in_units, (across, down, depths) = matrices[18:].reshape(2, 3, 3).tolist()
        pan_deg = tilt_deg = None
        if self._inverse_focal:
            x, y, depth = self._inverse_focal * across[2], self._inverse_focal * down[2], depths[2]
            pan_deg, tilt_deg = math.degrees(math.atan2(x, depth)), math.degrees(math.atan2(y, math.hypot(x, depth)))
        fields = self._shared | {
            "confidence": confidence(warp_error_px, tolerance_px - (error_px - warp_error_px)),
            "H": in_pixels[0],
            "error_px": error_px,
            "warp": Warp(*self._sensors, self._k, (tuple(across), tuple(down), tuple(depths))),
            "warp_error_px": warp_error_px,
            "drift": homography.drift(in_units, measured_as, reference, pan_deg, tilt_deg),
            "frame_to_anchor_px": None if self._found.anchor_id is None else in_pixels[1],
            "reprojection_px": rms and rms * scale_px,
            "flow_residual_px": flow and flow * scale_px,
            "signals": signals,
            "changes": changes,
            "_added_error": added_error,
        }
        if error_px > tolerance_px:
            fields |= {"grade": "low", "flags": self._found.flags + ("lens",) * (warp_error_px <= tolerance_px)}
        if travel * scale_px > _FAR_PX:
            fields["valid_ratio"] = homography.overlap(in_units, measured_as, reference)
        return Estimate.of(fields)


def unplaced(graded_: Estimate, reason: str) -> Estimate:
    """The camera is steady on an anchor, but its place in the reference is not known well enough."""
    return Estimate(
        graded_.size,
        reason,
        anchor_id=graded_.anchor_id,
        frame_to_anchor_px=graded_.frame_to_anchor_px,
        changes=graded_.changes,
    )
