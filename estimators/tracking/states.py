"""The tracker is in one of four states, each with its own data. None of it ever changes; a frame makes a new state."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Motions
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Measurement
from framedrift.estimators.mapping.audit import Audit
from framedrift.estimators.solving.looks import Looks
from framedrift.estimators.tracking.fast_update import FastUpdate
from framedrift.estimators.tracking.pacing import BackOff

STILL: Motions = (0.0,) * 8
_KEYFRAME_WAIT_S = 10


class Usual(NamedTuple):
    """What a track's landmarks normally show. A change from it calls for a second opinion."""

    inlier_ratio: float
    firm_ratio: float
    mismatch: float
    coarse: bool = False
    """Whether only the coarse landmarks hold."""


class Track(NamedTuple):
    """One anchor, followed from frame to frame."""

    anchor_id: int
    pose: Pose
    """From the anchor to the frame, at the last full update."""
    audit: Audit
    audit_at_s: float
    usual: Usual | None = None
    fast: FastUpdate | None = None
    fast_until_s: float = -math.inf
    history: Looks = Looks()
    look_at_s: float = -math.inf
    """When to look for firm ground again."""
    doubt: float = 0.0
    held_since_s: float = math.inf
    """Since when the looks have shown the same ground, and as calm."""
    furthest: float = 0.0
    """From the anchor, in units, that a full update has seen the camera."""
    step: Motions = STILL
    """The motions that fast updates have found since the full one."""
    velocity: Motions = STILL
    fast_frames: int = 0

    def audit_due(self, clock_s: float, *, intact: bool) -> bool:
        """It waits a while for a frame that could become an anchor."""
        return clock_s >= self.audit_at_s + (0 if intact else _KEYFRAME_WAIT_S)

    def awaiting_intact(self, clock_s: float) -> Track:
        """With an audit due on the next frame that could become an anchor."""
        return self._replace(audit_at_s=min(self.audit_at_s, clock_s))

    @property
    def predicted(self) -> RayWarp:
        return self.pose.warp.stepped(np.add(self.step, self.velocity))


class Initialising(NamedTuple):
    """No frame has been good enough for a reference yet."""

    reason: str = "no_anchor"
    poor_since_s: float | None = None
    clarity: float = 0.0
    """Of the last picture that was out of focus or blown out."""


class Tracking(NamedTuple):
    track: Track
    spare: tuple[Pyramid, Measurement] | None = None
    """The last single picture, if it was sound. It becomes an anchor if the next matches nothing else."""


class Untied(NamedTuple):
    """Steady on a provisional anchor, whose place in the reference is not known."""

    track: Track
    reason: str
    back_off: BackOff


class Lost(NamedTuple):
    reason: str
    track: Track | None = None
    """As it was last held."""
    back_off: BackOff = BackOff()
    unmatched_s: float = 0.0
    """For how long a clear view has matched nothing."""


State = Initialising | Tracking | Untied | Lost
