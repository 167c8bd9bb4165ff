"""One reference, with all that hangs on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import IDENTITY, drift, px_per_unit
from framedrift.estimators.geometry.warp import Warp
from framedrift.estimators.mapping.anchors import Anchor, Map
from framedrift.estimators.solving.bound import Solution


class Owner(NamedTuple):
    site: str
    camera: str

    def __str__(self) -> str:
        return f"{self.site}/{self.camera}"


class Carry(NamedTuple):
    """One change of reference, by which a zone was moved."""

    old_to_new: Warp
    error_px: float


class Knock(NamedTuple):
    when_s: float
    """Unix time."""
    jump_px: float


@dataclass(frozen=True)
class Epoch:
    number: int
    picture: bytes = field(repr=False)
    """The reference, as an image file."""
    reference_id: str
    map: Map
    owner: Owner | None = None
    """None until a site file that names a camera has used it."""
    acknowledged: Array = field(default_factory=IDENTITY.copy)
    """The homography, in units, from which drift counts towards its limit."""
    knock: Knock | None = None
    """The last one since then."""
    created: Mapping[int, str] = field(default_factory=dict)
    """When each anchor was made. It is shown, and never used for ordering."""
    vouched: bool = False
    """True once an operator or the broker has confirmed that no other reference is in use."""
    expected_id: str | None = None
    """The other reference that the broker remembered, until an operator settles the matter."""
    named_id: str | None = None
    """The picture that the site file named when this epoch was last set by an operator."""
    previous: int | None = None
    """The epoch that this one was reset from."""
    zones: Mapping[str, tuple[Carry, ...] | None] = field(default_factory=dict)
    """By a digest of each zone as it was drawn, the way from there to this reference; None if that is not known."""

    @property
    def size(self) -> Size:
        return self.map.reference.view.size

    def holding(self, map_: Map, time: str) -> Epoch:
        """With another map, whose new anchors were made at `time`."""
        return replace(self, map=map_, created={each.id: self.created.get(each.id) or time for each in map_.anchors})

    def _drift_px(self, anchor: Anchor) -> float:
        return drift(Solution(anchor.tie, anchor.view.size).homography.tolist(), anchor.view.size, self.size).max_px

    def listing(self) -> list[dict[str, Any]]:
        """The anchors, as they are shown to people."""
        return [
            {
                "id": anchor.id,
                "created": self.created.get(anchor.id),
                "reason": anchor.reason,
                "drift_px": round(self._drift_px(anchor), 2) if anchor.tied else None,
                "error_px": round(anchor.error * px_per_unit(self.size), 3) if anchor.tied else None,
                "active": anchor.id == self.map.active_id,
            }
            for anchor in self.map.anchors
        ]
