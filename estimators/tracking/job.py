"""The work on one frame. It drafts the next map and buckets, and changes nothing that outlives it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from framedrift.estimators.arrays import Size
from framedrift.estimators.geometry.homography import same_aspect
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchor_features import AnchorFeatures
from framedrift.estimators.mapping.anchors import Anchor, Map, Measurement
from framedrift.estimators.mapping.policy import AnchorPolicy
from framedrift.estimators.matching import landmarks
from framedrift.estimators.matching.feature_cache import FeatureCache
from framedrift.estimators.settings import Settings
from framedrift.estimators.solving.calibration import GivenLens, LensEstimate
from framedrift.estimators.solving.ensemble import Model
from framedrift.estimators.solving.prior import Prior
from framedrift.estimators.solving.registration import Registrar, Registration
from framedrift.estimators.tracking.estimate import AnchorChange
from framedrift.estimators.tracking.pacing import TokenBuckets

_WARM_ANCHORS = 3
"""Every single picture is searched for in about this many. On video, searches are too rare to keep them ready."""


@dataclass
class Job:
    settings: Settings
    features: AnchorFeatures
    model: Model | None
    given_lens: GivenLens | None
    view: Pyramid
    size: Size
    """The frame's own. That of `view` differs if it came squeezed."""
    clock_s: float
    elapsed_s: float
    """Since the last frame; infinite for the first."""
    intact: bool
    map: Map
    buckets: TokenBuckets
    changes: list[AnchorChange] = field(default_factory=list)
    network_runs: int = 0

    @property
    def continuous(self) -> bool:
        """Whether this is video, in which the last frame says where to look."""
        return self.elapsed_s < self.settings.tracking.max_gap_s

    @property
    def passed_s(self) -> float:
        return self.elapsed_s if math.isfinite(self.elapsed_s) else 0.0

    @cached_property
    def frame(self) -> FeatureCache:
        return self.features.of_frame(self.view, self.map)

    @property
    def given(self) -> LensEstimate | None:
        return self.given_lens and self.given_lens(self.map.reference.view.size if self.map.anchors else self.view.size)

    @cached_property
    def prior(self) -> Prior:
        return self.map.lens.prior(self.view.size, self.given)

    @property
    def policy(self) -> AnchorPolicy:
        return AnchorPolicy(self.map, self.view, self.settings, video=self.continuous)

    def followable(self, anchor_id: int) -> Anchor | None:
        anchor = self.map.anchor(anchor_id)
        return anchor if anchor and self.continuous and same_aspect(self.view.size, anchor.view.size) else None

    def features_of(self, anchor: Anchor) -> FeatureCache:
        return self.features.of(anchor, self.map)

    def registrar(self, anchor: Anchor) -> Registrar:
        return Registrar(self.features_of(anchor), self.frame, anchor.variances, self.prior)

    def searcher(self, anchor: Anchor) -> Registrar:
        """A registrar for work with tiles or whole pictures, whose spectra are megabytes for each anchor."""
        self.features.make_room(anchor, 1 if self.continuous else _WARM_ANCHORS)
        return self.registrar(anchor)

    def measurement(self, anchor: Anchor, registration: Registration) -> Measurement:
        return Measurement.of(anchor, registration, self.settings.tracking.lens_misfit)

    def guess(self, anchor: Anchor, reference_to_frame: RayWarp) -> RayWarp:
        """From an anchor to a frame that lies so in the reference."""
        return anchor.tie.through(reference_to_frame.lens).warp.inverse().then(reference_to_frame)

    def add_anchor(
        self, view: Pyramid, reason: str, tie: Pose, error: float, parent: Measurement | None = None
    ) -> Anchor:
        """Keep a picture. Its cells inherit the variances of the anchor that it was measured against."""
        count = self.settings.landmarks.count
        variances = landmarks.first_variances(view.size, count)
        if parent:
            size = parent.anchor.view.size
            places = parent.registration.pose.warp.inverse()(landmarks.cell_centres(view.size, count))
            inherited = (self.map.anchor(parent.anchor.id) or parent.anchor).variances
            variances = np.maximum(variances, inherited[landmarks.cell_of(places, size, landmarks.grid(size, count))])
        anchor = Anchor(self.map.next_id, view.detached(), reason, tie, error, variances)
        self.map = self.map.added(anchor, self.settings.anchors.max_count)
        if view is self.view:
            self.features_of(anchor).inherit(self.frame)
        self.changes.append(AnchorChange("added", anchor.id, reason))
        return anchor

    def learn_lens(self, registration: Registration) -> None:
        self.map = self.map._replace(lens=self.map.lens.learnt_from(registration.fit, self.prior.lens_information))

    def activate(self, anchor: Anchor, reason: str | None) -> None:
        """Without a `reason`, the change is no news."""
        if anchor.id != self.map.active_id:
            self.map = self.map._replace(active_id=anchor.id)
            self.changes += [AnchorChange("switched", anchor.id, reason)] if reason else []
