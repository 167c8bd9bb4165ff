"""The map: a bounded set of anchors, each tied to the one reference. It never changes; each edit is a new map."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import inner_corners, inverse, same_aspect
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image import overlays
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.solving.calibration import LensEstimate, fresh_share
from framedrift.estimators.solving.registration import Registration

_MAX_PROVISIONAL = 2
_AIM_PER_LOOK = 2
"""In judging how alike two anchors are: a unit of difference in aim counts as much as looking wholly unlike twice."""


class Anchor(NamedTuple):
    """A stored picture and what has been learnt about it."""

    id: int
    view: Pyramid
    reason: str
    tie: Pose
    """From the reference to this picture."""
    error: float
    """The tie's corner error, in units. It is infinite for a provisional anchor, whose tie is a guess."""
    variances: Array
    """Each grid cell's running squared residual, from which its firmness follows."""
    best_inlier_ratio: float = 0.0
    usual_span: float = 0.0
    usual_area: float = 0.0

    @property
    def tied(self) -> bool:
        return math.isfinite(self.error)


@dataclass(frozen=True, eq=False)
class Measurement:
    """A frame's registration to one anchor, and what follows from that anchor's tie."""

    anchor: Anchor
    registration: Registration
    pose: Pose
    """From the reference to the frame."""
    tie: Pose
    """The anchor's, through the lens as this frame has shown it."""

    @classmethod
    def of(cls, anchor: Anchor, registration: Registration, misfit_per_shift: float) -> Measurement:
        link = registration.pose
        link = link.widened(math.hypot(registration.doubt, misfit_per_shift * link.warp.shift))
        tie = anchor.tie.through(link.warp.lens)
        return cls(anchor, registration, tie.then(link) if anchor.error else link, tie)

    @cached_property
    def error(self) -> float:
        return self.pose.error(self.anchor.view.size) if self.anchor.tied else math.inf


class Map(NamedTuple):
    """All that a tracker keeps across restarts. The first anchor defines the reference."""

    anchors: tuple[Anchor, ...] = ()
    next_id: int = 1
    active_id: int = 1
    last_warp: RayWarp = RayWarp()
    """From the reference to the last frame that was placed. It is only ever used as a guess."""
    lens: LensEstimate = LensEstimate()
    sensor_evidence: Array = np.zeros(overlays.EVIDENCE_SIZE[::-1], np.float32)
    since_added_s: float = 0.0
    since_checked_s: float = 0.0

    @property
    def reference(self) -> Anchor:
        return self.anchors[0]

    def anchor(self, id_: int) -> Anchor | None:
        return next((anchor for anchor in self.anchors if anchor.id == id_), None)

    def ranked(self, view: Pyramid, first_id: int | None = None) -> list[Anchor]:
        """The anchors of the frame's shape: one that is to come first, then those that look most like it."""
        shaped = [anchor for anchor in self.anchors if same_aspect(anchor.view.size, view.size)]
        return sorted(shaped, key=lambda each: (each.id != first_id, -float(each.view.descriptor @ view.descriptor)))

    def aged(self, elapsed_s: float) -> Map:
        return self._replace(
            since_added_s=self.since_added_s + elapsed_s, since_checked_s=self.since_checked_s + elapsed_s
        )

    def updated(self, anchor: Anchor) -> Map:
        return self._replace(anchors=tuple(anchor if each.id == anchor.id else each for each in self.anchors))

    def added(self, anchor: Anchor, max_count: int) -> Map:
        """With one more anchor, whose id is `next_id`, and without those that it makes too many."""
        anchors = [*self.anchors, anchor]
        provisional, tied = ([each for each in anchors if each.tied == kind] for kind in (False, True))
        dropped = {each.id for each in provisional[:-_MAX_PROVISIONAL]}
        while len(tied) > max_count:
            dropped.add(_most_redundant(tied, {anchors[0].id, anchor.id, self.active_id}).id)
            tied = [each for each in tied if each.id not in dropped]
        kept = tuple(each for each in anchors if each.id not in dropped)
        return self._replace(anchors=kept, next_id=anchor.id + 1, since_added_s=0.0)

    def tightened(self, measurements: list[Measurement]) -> Map:
        """With ties improved from anchors that matched one frame: the surer teach the less sure."""
        tightened = self
        for anchor, registration in ((each.anchor, each.registration) for each in measurements):
            surer = [other for other in measurements if other.anchor.error < anchor.error]
            if surer:
                guide = min(surer, key=lambda other: other.error)
                tie = guide.pose.then(registration.pose.widened(registration.doubt).inverse())
                tie = _mixed(anchor.tie, tie) if anchor.tied else tie
                tightened = tightened.updated(anchor._replace(tie=tie, error=tie.error(anchor.view.size)))
        return tightened


def _mixed(old: Pose, new: Pose) -> Pose:
    """Repeated measurements share the anchors' own noise, so a tie gets no surer than the best of them."""
    old = old.through(new.warp.lens)
    was, now = (inverse(each.covariance + 1e-14 * np.eye(8)) for each in (old, new))
    share = fresh_share(was, now)
    covariance = inverse((1 - share) * was + share * now)
    gain = share * covariance @ now
    sensitivity = old.sensitivity + gain @ (new.sensitivity - old.sensitivity)
    return Pose(old.warp.stepped(gain @ old.step_to(new)), covariance, sensitivity, new.lens_covariance)


def _most_redundant(tied: list[Anchor], protected_ids: set[int]) -> Anchor:
    """Of the two that are most alike in look and aim, the less sure. Rare sights, such as snow, stay."""
    places = {anchor.id: anchor.tie.warp(inner_corners(tied[0].view.size)) for anchor in tied}

    def redundancy(anchor: Anchor) -> float:
        return max(
            float(anchor.view.descriptor @ other.view.descriptor)
            - _AIM_PER_LOOK * float(np.abs(places[anchor.id] - places[other.id]).max())
            for other in tied
            if other is not anchor and (other.error <= anchor.error or other.id in protected_ids)
        )

    return max((anchor for anchor in tied if anchor.id not in protected_ids), key=redundancy)
