"""The steady state: predict where the anchor lies in the next frame, and let the landmarks correct it."""

from __future__ import annotations

from estimators import phase
from estimators.anchors import Anchor, AnchorSet, Sighting
from estimators.arrays import Array
from estimators.geometry import IDENTITY, inverse, px_per_unit, size_of, translation
from estimators.prepared import Prepared
from estimators.verify import Match

_MOMENTUM_PX = 0.6
_KNOCK_PX = 20


def phase_shift(anchor: Prepared, frame: Prepared) -> phase.Shift | None:
    return phase.correlate(anchor.phase, frame.phase) if anchor.phase.shape == frame.phase.shape else None


class Track:
    """Follows one anchor from a verified sighting on, and knows what its support normally looks like."""

    def __init__(self, anchors: AnchorSet, anchor: Anchor, anchor_to_frame: Array, motion: Array = IDENTITY) -> None:
        self._anchors, self.anchor = anchors, anchor
        self.anchor_to_frame, self.motion = anchor_to_frame, motion
        self._doubt = 0.0
        self._usual: tuple[float, float, float] | None = None

    def follow(self, frame: Prepared, jumps: bool) -> Sighting | None:
        """With `jumps`, phase correlation bridges a move that is beyond the landmarks' reach."""
        found = self._read(frame, self.motion @ self.anchor_to_frame)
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
        if reading is None:
            return None
        return Sighting(
            self.anchor,
            Match("landmarks", reading.fit, reading, doubt=self._doubt),
            self._anchors.settings.tracking.lens_misfit,
        )

    def doubts(self, sighting: Sighting) -> bool:
        """True if support has changed enough to want a second opinion. A jump of one crop row shows as mismatch."""
        reading, ratio = sighting.match.reading, self._anchors.settings.landmarks.doubt_ratio
        if reading is None:
            return True
        if self._usual is None:  # the first frame after the anchor itself
            return reading.support < ratio / 2
        share, support, mismatch = self._usual
        changed = not ratio**3 < reading.share / share < 1 / ratio**3
        return changed or reading.support < ratio * support or reading.mismatch > 2 * mismatch + 0.02

    def advance(self, sighting: Sighting, verified: bool, continuous: bool) -> None:
        """Take a sighting of this track's anchor as the new state, and learn from it."""
        fit, reading = sighting.match.fit, sighting.match.reading
        motion = fit.anchor_to_frame @ inverse(self.anchor_to_frame)
        motion /= motion[2, 2]
        moved_px = abs(motion - IDENTITY).max() * px_per_unit(self.anchor.view.luma_size)
        if not continuous or moved_px > _KNOCK_PX:
            self.motion = IDENTITY
        else:  # a small move is partly noise, which averaging keeps from being carried forward
            self.motion = motion if moved_px > _MOMENTUM_PX else 0.6 * self.motion + 0.4 * motion
        self.anchor_to_frame, self._doubt = fit.anchor_to_frame, sighting.match.doubt
        if reading is None:
            self._usual = 1e-6, 1.0, 1.0
            return
        share, support, mismatch = reading.share, reading.support, reading.mismatch
        if self._usual and not verified:
            # The share stays as last verified, so that a slow loss of support is checked too.
            share, was_support, was_mismatch = self._usual
            support, mismatch = 0.7 * was_support + 0.3 * support, 0.8 * was_mismatch + 0.2 * mismatch
        self._usual = share, support, mismatch
        reading.teach(self.anchor.unrest, self._anchors.settings.landmarks.learning_rate)
