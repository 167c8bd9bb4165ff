"""Telling the ground from a crop that sways or grows, when the crop fills most of the picture.

A fit that has been dragged along with the crop learns that the ground is restless, and so cannot right itself.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from framedrift.estimators import quality, sensor
from framedrift.estimators.anchors import AnchorSet, Sighting
from framedrift.estimators.arrays import Array
from framedrift.estimators.fit import tightness, unlike_a_turn
from framedrift.estimators.geometry import IDENTITY, lengths, px_per_unit, size_of, translation, warp
from framedrift.estimators.landmarks import MAX_UNREST, Landmarks
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.verify import Match

_RESTING_SHARE = 0.15
_RESTING_REACH = 0.02
_LOOK_INTERVAL_S = 0.75
_HURRIED_INTERVAL_S = 0.15
_LEAST_SWAY_PX, _MOST_SWAY_PX = 1.5, 8
_LOOKS = 3
_TURN_DEVIATIONS = 5
_CLEARLY_MORE = 1.25


def _right_across(points: Array, chosen: Array) -> bool:
    return bool(points[chosen, 0].std() >= 0.75 * points[:, 0].std())


class Ground:
    def __init__(self, anchors: AnchorSet) -> None:
        self._anchors = anchors
        self._flows_px: deque[Array] = deque(maxlen=_LOOKS)
        self._flows_of: Landmarks | None = None
        self._look_at_s = self._looked_at_s = -math.inf
        self._swaying = False
        self._last_turn: Sighting | None = None
        self._turn_look_at_s = -math.inf

    def kept_to(self, frame: Prepared, held: Sighting, clock_s: float, continuous: bool) -> Sighting:
        """`held` itself, unless the ground says otherwise."""
        return self._by_rigidity(frame, self._by_turn(frame, held, clock_s), clock_s, continuous)

    def _by_turn(self, frame: Prepared, held: Sighting, clock_s: float) -> Sighting:
        """A crop that leans slowly passes for a drone's shear. The last pure turn then fits more of the picture."""
        reading, before = held.match.reading, self._last_turn
        if unlike_a_turn(held.match.fit.anchor_to_frame) < _TURN_DEVIATIONS:
            self._last_turn = held
            return held
        if not (reading and before and before.anchor is held.anchor and clock_s >= self._turn_look_at_s):
            return held
        self._turn_look_at_s = clock_s + _HURRIED_INTERVAL_S
        landmarks, following = self._anchors.prepared(held.anchor).landmarks, reading.tight * reading.visible.sum()
        if landmarks is None or _CLEARLY_MORE * following > reading.visible.sum():
            return held
        pose, still = landmarks.as_one(frame.view.luma, before.match.fit.anchor_to_frame)
        enough = still.sum() > max(self._anchors.settings.landmarks.min_agreeing, _CLEARLY_MORE * following)
        if not (enough and _right_across(landmarks.points, still)):
            return held
        return self._restarted(frame, held, pose, np.where(still, 0, MAX_UNREST))

    def by_rest(self, frame: Prepared, held: Sighting) -> Sighting:
        """Most cameras stand still. If a band right across the picture has not moved at all, this one does."""
        anchor = self._anchors.prepared(held.anchor)
        if anchor.landmarks is None or held.shift > _RESTING_REACH:
            return held
        middle = sensor.in_middle(anchor.landmarks.points, anchor.view.size)
        resting = anchor.landmarks.resting(frame.view.luma, held.match.fit.anchor_to_frame)
        # Mud or a web on the lens has not moved either, but it is a patch, and the scene around it outnumbers it.
        points, following = anchor.landmarks.points, held.match.reading.agreeing.sum() if held.match.reading else 0
        if (resting & middle).sum() <= max(anchor.settings.landmarks.min_agreeing, _RESTING_SHARE * middle.sum()):
            return held
        if resting.sum() < 0.35 * following or not _right_across(points, resting):
            return held
        return self._restarted(frame, held, IDENTITY, np.where(resting, 0, MAX_UNREST))

    def _by_rigidity(self, frame: Prepared, held: Sighting, clock_s: float, continuous: bool) -> Sighting:
        """In one frame the crest of a wave moves as one, too; only the ground does so look after look."""
        reading = held.match.reading
        if reading is None or reading.mismatch > 0.15 or reading.rigid:
            return held
        # When the trusted landmarks desert a fit, it has probably just been carried off, so that cannot wait.
        if clock_s < (self._looked_at_s + _HURRIED_INTERVAL_S if reading.support < 0.6 else self._look_at_s):
            return held
        anchor, pose = self._anchors.prepared(held.anchor), held.match.fit.anchor_to_frame
        landmarks, small = anchor.landmarks, anchor.view.small
        if landmarks is None:
            return held
        if landmarks is not self._flows_of:
            self._flows_px.clear()
        found, flow_px = quality.sparse_flow(small, warp(frame.view.small, pose, size_of(small)), landmarks.points)
        scale = landmarks.layout.px_per_unit / px_per_unit(size_of(small))
        self._flows_px.append(np.where(found[:, None], scale * flow_px, np.nan))
        self._flows_of, self._looked_at_s, self._look_at_s = landmarks, clock_s, clock_s + _LOOK_INTERVAL_S
        # Between every two landmarks, the mean squared difference of their flows.
        tracks = np.nan_to_num(np.hstack(self._flows_px).astype(float), nan=1e3)
        squares = np.square(tracks).sum(1)
        apart = np.abs(squares[:, None] + squares - 2 * tracks @ tracks.T) / len(self._flows_px)
        company = (squares < 1e5) * tightness(apart / 3).sum(1) * (len(self._flows_px) > 1)
        flows_px = lengths(self._flows_px[-1])
        best, enough, ours = int(company.argmax()), 0.07 * len(company), company.max(where=flows_px < 0.4, initial=0)
        if ours >= max(enough, company[best] / 1.6):
            self._look_at_s += 2 * _LOOK_INTERVAL_S * (len(self._flows_px) == _LOOKS)
            was_swaying, self._swaying = self._swaying, False
            return held.undoubted() if was_swaying else held
        # Until some part has proved rigid, the fit may be riding a wave, and be as far off as the wave is high.
        swaying = flows_px < _MOST_SWAY_PX  # flow beyond it is noise, from something that covers the scene
        sway_px = float(np.quantile(flows_px[swaying], 0.8)) if swaying.any() else 0.0
        self._swaying = continuous and sway_px > _LEAST_SWAY_PX
        self._look_at_s = clock_s + _HURRIED_INTERVAL_S if self._swaying else self._look_at_s
        if company[best] < enough:
            return held.doubted(1.5 * sway_px / landmarks.layout.px_per_unit) if self._swaying else held
        shift = self._flows_px[-1][best] / landmarks.layout.px_per_unit
        return self._restarted(frame, held, pose @ translation(*shift), np.minimum(apart[best] / 10, MAX_UNREST))

    def _restarted(self, frame: Prepared, held: Sighting, guess: Array, unrest: Array) -> Sighting:
        """Read again from `guess` with each landmark's `unrest` as given, and keep those weights if that works."""
        landmarks = self._anchors.prepared(held.anchor).landmarks
        assert landmarks
        relearnt = held.anchor.unrest.copy()
        relearnt[landmarks.cells] = unrest
        reading = landmarks.read(frame.view.luma, guess, relearnt, turning=True)
        if reading is None:
            return held
        held.anchor.unrest[:] = relearnt
        return held.rematched(Match.of(reading))
