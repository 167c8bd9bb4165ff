"""The tracker: `measure` a frame, which changes nothing, then `commit` it."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import same_aspect
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.image import masks
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchor_features import AnchorFeatures
from framedrift.estimators.mapping.anchors import Map
from framedrift.estimators.matching.landmarks import first_variances
from framedrift.estimators.settings import Settings
from framedrift.estimators.solving.calibration import GivenLens
from framedrift.estimators.solving.ensemble import Model
from framedrift.estimators.tracking import following, pacing, transitions
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.job import Job
from framedrift.estimators.tracking.states import Initialising, Lost, State, Tracking, Untied


class Snapshot(NamedTuple):
    """Everything that the tracker remembers."""

    state: State
    map: Map
    buckets: dict[pacing.Work, float]
    clock_s: float = -math.inf
    aged_at_s: float = -math.inf
    """When the map's ages were last brought up to date, which fast updates leave for later."""
    network_runs: int = 0


class Step(NamedTuple):
    estimate: Estimate
    snapshot: Snapshot
    """What the tracker will remember if this is committed."""


class TrackingLoop:
    def __init__(self, settings: Settings, map_: Map | None = None, model: Model | None = None) -> None:
        self._model = model
        self.snapshot = Snapshot(Initialising(), Map(), {})
        self.configure(settings)
        self.snapshot = self.starting(map_ or Map())

    @property
    def map(self) -> Map:
        return self.snapshot.map

    def configure(self, settings: Settings, lens: GivenLens | None = None) -> None:
        """Take other settings, and keep the track."""
        self._settings, self._lens = settings, lens and lru_cache(4)(lens)
        self._features, self._rates = AnchorFeatures(settings), pacing.rates(settings)
        state = self.snapshot.state
        if isinstance(state, Tracking | Untied):
            state = state._replace(track=state.track._replace(fast=None, usual=None, audit_at_s=-math.inf))
        self.snapshot = self.snapshot._replace(state=state, map=self._regridded(self.map))

    def _regridded(self, map_: Map) -> Map:
        for anchor in map_.anchors:
            if len(fresh := first_variances(anchor.view.size, self._settings.landmarks.count)) != len(anchor.variances):
                map_ = map_.updated(anchor._replace(variances=fresh))
        return map_

    def starting(self, map_: Map) -> Snapshot:
        """A snapshot with another map, in which the next frame gets a full search."""
        state = Lost("no_match") if map_.anchors else Initialising()
        return Snapshot(state, self._regridded(map_), {}, network_runs=self.snapshot.network_runs)

    def job(self, view: Pyramid, clock_s: float, map_: Map, *, intact: bool = True) -> Job:
        buckets = pacing.TokenBuckets(self._rates, self.snapshot.buckets, clock_s)
        elapsed_s = clock_s - self.snapshot.clock_s
        parts = self._settings, self._features, self._model, self._lens
        return Job(*parts, view, view.size, clock_s, elapsed_s, intact, map_, buckets)

    def _after(self, job: Job, state: State) -> Snapshot:
        network_runs = self.snapshot.network_runs + job.network_runs
        return Snapshot(state, job.map, job.buckets.full_at_s, job.clock_s, job.clock_s, network_runs)

    def _shaped(self, view: Pyramid) -> Pyramid:
        """A frame of a shape that no tied anchor has may be the same view, squeezed."""
        anchors = self.map.anchors
        if not anchors or view.size == anchors[0].view.size:
            return view
        known = any(each.tied and same_aspect(each.view.size, view.size) for each in anchors)
        return view if known else view.stretched(anchors[0].view.size)

    def measure(self, view: Pyramid, clock_s: float, *, intact: bool = True) -> Step:
        """A long step of the clock means that anything may have happened. Only an `intact` frame is kept."""
        state, map_, buckets, before_s, aged_at_s, network_runs = self.snapshot
        shaped, continuous = self._shaped(view), clock_s - before_s < self._settings.tracking.max_gap_s
        track = state.track if continuous and isinstance(state, Tracking) else None
        steady = track and not track.audit_due(clock_s, intact=intact)
        if track and steady and (fast := following.fast_update(track, shaped, view.size, clock_s)):
            return Step(fast[1], Snapshot(Tracking(fast[0]), map_, buckets, clock_s, aged_at_s, network_runs))
        job = self.job(
            view, clock_s, map_.aged(clock_s - aged_at_s) if math.isfinite(aged_at_s) else map_, intact=intact
        )
        job.view = shaped
        state, estimate = transitions.advance(job, self.snapshot.state)
        return Step(estimate, self._after(job, state))

    def commit(self, step: Step) -> Estimate:
        self.snapshot = step.snapshot
        return step.estimate

    def update(self, view: Pyramid, clock_s: float, *, intact: bool = True) -> Estimate:
        return self.commit(self.measure(view, clock_s, intact=intact))

    def with_anchor(self, job: Job, reason: str, tie: Pose | None = None) -> Snapshot:
        """A snapshot that follows the job's frame as one more anchor. Only the reference needs no `tie`."""
        error = tie.error(job.view.size) if tie else 0.0
        return self._after(job, Tracking(transitions.adopt(job, reason, tie or transitions.first_pose(job), error)))

    def overlays(self, view: Pyramid) -> Array:
        """A small mask that is 255 on what is surely a caption, or otherwise on the sensor."""
        return masks.surely_on_sensor(self._settings, self.map.sensor_evidence, view)
