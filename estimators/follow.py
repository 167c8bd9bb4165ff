"""The steady state: predict where the anchor lies in the next frame, and let the landmarks correct it."""

from __future__ import annotations

import math

import numpy as np

from framedrift.estimators import phase
from framedrift.estimators.anchors import Anchor, AnchorSet, Sighting
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry import IDENTITY, inverse, px_per_unit, size_of, translation
from framedrift.estimators.glance import Glance
from framedrift.estimators.landmarks import Reading
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.verify import Match
from framedrift.estimators.view import View

_MOMENTUM_PX = 0.6
_KNOCK_PX = 20
_GLANCE_TOLERANCE_SHARE = 0.15


def phase_shift(anchor: Prepared, frame: Prepared) -> phase.Shift | None:
    return phase.correlate(anchor.phase, frame.phase) if anchor.phase.shape == frame.phase.shape else None


class Track:
    """Follows one anchor from a verified sighting on, and knows what its support normally looks like."""

    def __init__(self, anchors: AnchorSet, anchor: Anchor, anchor_to_frame: Array, motion: Array = IDENTITY) -> None:
        self._anchors, self.anchor = anchors, anchor
        self.anchor_to_frame, self.motion = anchor_to_frame, motion
        self._doubt = 0.0
        self._usual: tuple[float, float, float] | None = None
        self._glance: Glance | None = None
        self._glances_end_s, self._glanced = -math.inf, 0

    def rely_on(self, sighting: Sighting, view: View, clock_s: float, audit_at_s: float) -> None:
        """Let glances stand in for full readings for a while, if this one was rigid and had precision to spare."""
        reading, landmarks = sighting.match.reading, self._anchors.prepared(self.anchor).landmarks
        if not (reading and landmarks and clock_s >= self._glances_end_s and reading.rigid):
            return
        settings, scale_px = self._anchors.settings, px_per_unit(self._anchors.reference.view.size)
        spare = sighting.link_error * scale_px < _GLANCE_TOLERANCE_SHARE * settings.tracking.tolerance_px
        if spare and settings.landmarks.reading_interval_s and view.luma_size == self.anchor.view.luma_size:
            self._glance = Glance(landmarks, reading)
            self._glances_end_s = min(audit_at_s, clock_s + settings.landmarks.reading_interval_s)

    def glance(self, view: View, clock_s: float) -> Sighting | None:
        """None means that the frame needs `follow`. After a failure, so do all until the glances would have ended."""
        usable = clock_s < self._glances_end_s and view.luma_size == self.anchor.view.luma_size
        reading = self._glance.read(view.luma, self._predicted) if self._glance and usable else None
        if reading is None:
            self._glance = None
            return None
        self._move_to(reading.fit.anchor_to_frame, continuous=True)
        self._glanced += 1
        return self._sighting(reading)

    @property
    def fresh(self) -> bool:
        """True until a frame after the anchor itself has been taken."""
        return self._usual is None

    @property
    def _predicted(self) -> Array:
        return np.asarray(self.motion.dot(self.anchor_to_frame))

    def follow(self, frame: Prepared, jumps: bool) -> Sighting | None:
        """With `jumps`, phase correlation bridges a move that is beyond the landmarks' reach."""
        found = self._read(frame, self._predicted)
        if not jumps or (found and not self.doubts(found)):
            return found
        shift = phase_shift(self._anchors.prepared(self.anchor), frame)
        if shift is None or shift.response < self._anchors.settings.thresholds.phase_response:
            return found
        scale, (x, y, w) = px_per_unit(size_of(frame.view.thumbnail)), self.anchor_to_frame[:, 2]
        jumped = self._read(
            frame, translation(shift.x_px / scale - x / w, shift.y_px / scale - y / w) @ self.anchor_to_frame
        )
        return jumped if jumped and not self.doubts(jumped) else found

    def _read(self, frame: Prepared, guess: Array) -> Sighting | None:
        reading = self._anchors.prepared(self.anchor).read(frame, guess)
        return reading and self._sighting(reading)

    def _sighting(self, reading: Reading) -> Sighting:
        return self._anchors.sighting(self.anchor, Match.of(reading, self._doubt))

    def doubts(self, sighting: Sighting) -> bool:
        """True if support has changed enough to want a second opinion. A jump of one crop row shows as mismatch."""
        reading, ratio = sighting.match.reading, self._anchors.settings.landmarks.doubt_ratio
        if reading is None:
            return True
        if self._usual is None:
            return reading.support < ratio / 2
        share, support, mismatch = self._usual
        changed = not ratio**3 < reading.share / share < 1 / ratio**3
        return changed or reading.support < ratio * support or reading.mismatch > 2 * mismatch + 0.02

    def _move_to(self, anchor_to_frame: Array, continuous: bool) -> None:
        motion = anchor_to_frame.dot(inverse(self.anchor_to_frame))
        motion /= motion[2, 2]
        moved_px = max(map(abs, (motion - IDENTITY).ravel().tolist())) * px_per_unit(self.anchor.view.luma_size)
        if not continuous or moved_px > _KNOCK_PX:
            self.motion = IDENTITY
        else:  # a small move is partly noise, which averaging keeps from being carried forward
            self.motion = motion if moved_px > _MOMENTUM_PX else 0.6 * self.motion + 0.4 * motion
        self.anchor_to_frame = anchor_to_frame

    def advance(self, sighting: Sighting, verified: bool, continuous: bool) -> None:
        """Take a sighting of this track's anchor as the new state, and learn from it."""
        self._move_to(sighting.match.fit.anchor_to_frame, continuous)
        reading, self._doubt = sighting.match.reading, sighting.match.doubt
        if reading is None:
            self._usual = 1e-6, 1.0, 1.0
            return
        share, support, mismatch = reading.share, reading.support, reading.mismatch
        if self._usual and not verified:
            # The share stays as last verified, so that a slow loss of support is checked too.
            share, was_support, was_mismatch = self._usual
            support, mismatch = 0.7 * was_support + 0.3 * support, 0.8 * was_mismatch + 0.2 * mismatch
        self._usual = share, support, mismatch
        reading.teach(self.anchor.unrest, self._anchors.settings.landmarks.learning_rate, 1 + self._glanced)
        self._glanced = 0
