"""The bounded set of anchors, each tied to the one permanent reference."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from framedrift.estimators import masks, sensor
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import IDENTITY, corners, distance, inverse, project, same_aspect, through
from framedrift.estimators.landmarks import FIRST_UNREST, cell_of, first_unrest, grid
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.settings import Settings
from framedrift.estimators.verify import Match
from framedrift.estimators.view import View

_MAX_PROVISIONAL = 2
_WARM_ANCHORS = 3


@dataclass(eq=False)
class Anchor:
    """A stored picture and what has been learnt about it."""

    id: int
    view: View
    reason: str
    to_reference: Array
    error: float
    """The corner error of `to_reference`, in units. It is infinite for a provisional anchor, whose tie is a guess."""
    unrest: Array
    """Each grid cell's running squared residual, from which its static weight follows."""
    best_share: float = 0.0
    usual_span: float = 0.0

    @property
    def tied(self) -> bool:
        return math.isfinite(self.error)


@dataclass
class Memory:
    """All that a tracker keeps across restarts. The first anchor defines the reference."""

    anchors: list[Anchor] = field(default_factory=list)
    next_id: int = 1
    active_id: int = 1
    frame_to_reference: Array = field(default_factory=IDENTITY.copy)
    """The last known pose, which is only ever used as a guess."""
    sensor_evidence: Array = field(default_factory=lambda: np.zeros(sensor.EVIDENCE_SIZE[::-1], np.float32))
    since_added_s: float = 0.0
    since_checked_s: float = 0.0


class Sighting:
    """A frame matched to an anchor. What follows from the anchor's tie is not kept, since ties tighten."""

    def __init__(self, anchor: Anchor, match: Match, lens_misfit: float) -> None:
        self.anchor, self.match, self._lens_misfit = anchor, match, lens_misfit
        self.frame_to_anchor = inverse(match.fit.anchor_to_frame)
        (_, _, x), (_, _, y), (_, _, w) = self.frame_to_anchor.tolist()
        self.shift = math.hypot(x, y) / abs(w) if w else math.inf
        """How far the centre has moved from the anchor, in units."""
        self.link_error = math.hypot(match.fit.error, match.doubt, lens_misfit * self.shift)

    @property
    def frame_to_reference(self) -> Array:
        return np.asarray(self.anchor.to_reference.dot(self.frame_to_anchor))

    @property
    def error(self) -> float:
        return math.hypot(self.anchor.error, self.link_error)

    @property
    def share(self) -> float:
        return self.match.reading.share if self.match.reading else 0.0

    def rematched(self, match: Match) -> Sighting:
        return Sighting(self.anchor, match, self._lens_misfit)

    def doubted(self, doubt: float) -> Sighting:
        return self.rematched(self.match._replace(doubt=max(doubt, self.match.doubt)))

    def undoubted(self) -> Sighting:
        return self.rematched(self.match._replace(doubt=0.0))


def blend(homographies: list[Array], weights: list[float], size: Size) -> Array:
    """The homography that puts the corners at the weighted mean of where these put them."""
    outline = corners(size)
    return through(outline, np.average([project(each, outline) for each in homographies], axis=0, weights=weights))


class AnchorSet:
    """Prepares, ranks, adds, evicts and re-ties the anchors in a `Memory`."""

    def __init__(self, memory: Memory, settings: Settings) -> None:
        self.memory, self.settings = memory, settings
        self._prepared: dict[Anchor, Prepared] = {}
        self._warm: list[Anchor] = []
        for anchor in memory.anchors:
            fresh = first_unrest(anchor.view.size, settings.landmarks.count)
            if len(anchor.unrest) != len(fresh):
                anchor.unrest = fresh

    @property
    def reference(self) -> Anchor:
        return self.memory.anchors[0]

    def prepare_frame(self, view: View) -> Prepared:
        return Prepared(view, self.settings, self._on_sensor)

    def sighting(self, anchor: Anchor, match: Match) -> Sighting:
        return Sighting(anchor, match, self.settings.tracking.lens_misfit)

    def prepared(self, anchor: Anchor) -> Prepared:
        if anchor not in self._prepared:
            self._prepared[anchor] = Prepared(
                anchor.view, self.settings, partial(self._ignored_in, anchor), anchor.unrest
            )
        if anchor not in self._warm:
            self._warm.append(anchor)
            self._warm.sort(key=lambda each: each.id == self.memory.active_id)  # the active one cools last
            if len(self._warm) > _WARM_ANCHORS and (cold := self._prepared.get(self._warm.pop(0))):
                cold.shed()
        return self._prepared[anchor]

    def _on_sensor(self, size: Size) -> Array:
        return masks.on_sensor(self.settings, self.memory.sensor_evidence, size)

    def _ignored_in(self, anchor: Anchor, size: Size) -> Array:
        ignored = self._on_sensor(size)
        if anchor.tied:
            ignored |= masks.in_scene(self.settings.masks, self.reference.view.size, inverse(anchor.to_reference), size)
        return ignored

    def learn_sensor(self, evidence: Array) -> None:
        """Keep new evidence of what is on the sensor, and prepare the anchors afresh if the mask changed much."""
        changed = np.count_nonzero((evidence > 0.5) != (self.memory.sensor_evidence > 0.5))
        if changed > 0.002 * evidence.size:
            self._prepared.clear()
        if changed == 0 or not self._prepared:
            self.memory.sensor_evidence = evidence

    def ranked(self, view: View, first: list[Anchor]) -> list[Anchor]:
        """The anchors of this aspect: those in `first`, then the rest by how much they look like the frame."""
        rest = sorted(self.memory.anchors, key=lambda anchor: -float(anchor.view.glimpse @ view.glimpse))
        alive = [anchor for anchor in dict.fromkeys(first + rest) if anchor in self.memory.anchors]
        return [anchor for anchor in alive if same_aspect(anchor.view.size, view.size)]

    def add(self, view: View, reason: str, to_reference: Array, error: float, parent: Sighting | None = None) -> Anchor:
        """Keep a frame. It inherits the static weights of the anchor that it was measured against."""
        memory, unrest = self.memory, first_unrest(view.size, self.settings.landmarks.count)
        anchor = Anchor(memory.next_id, view.detached(), reason, to_reference, error, unrest)
        memory.anchors.append(anchor)
        memory.next_id += 1
        if parent and (landmarks := self.prepared(anchor).landmarks):
            size = parent.anchor.view.size
            cells = cell_of(
                project(parent.frame_to_anchor, landmarks.points), size, grid(size, self.settings.landmarks.count)
            )
            unrest[landmarks.cells] = np.maximum(parent.anchor.unrest[cells], FIRST_UNREST)
        provisional = [each for each in memory.anchors if not each.tied]
        if len(provisional) > _MAX_PROVISIONAL:
            self._evict(provisional[0])
        while sum(each.tied for each in memory.anchors) > self.settings.anchors.max_count:
            self._evict(self._most_redundant(anchor))
        return anchor

    def _evict(self, anchor: Anchor) -> None:
        self.memory.anchors.remove(anchor)
        self._prepared.pop(anchor, None)

    def _most_redundant(self, newest: Anchor) -> Anchor:
        """Of the two that are most alike in look and aim, the less sure. Rare sights, such as snow, stay."""
        tied = [anchor for anchor in self.memory.anchors if anchor.tied]
        protected = {self.reference.id, newest.id, self.memory.active_id}
        outline = corners(self.reference.view.size)

        def redundancy(anchor: Anchor) -> float:
            return max(
                float(anchor.view.glimpse @ other.view.glimpse)
                - 2 * distance(anchor.to_reference, other.to_reference, outline)
                for other in tied
                if other is not anchor and (other.error <= anchor.error or other.id in protected)
            )

        return max((anchor for anchor in tied if anchor.id not in protected), key=redundancy)

    def tighten(self, sightings: list[Sighting]) -> list[Anchor]:
        """Improve ties from anchors that matched one frame. Returns those that were provisional until now.

        Repeated measurements share the anchors' own noise, so a tie's error never falls below its best single one.
        """
        newly_tied = []
        for sighting in sorted(sightings, key=lambda each: each.anchor.error):
            anchor = sighting.anchor
            surer = [other for other in sightings if other.anchor.error < anchor.error]
            if not surer:
                continue
            guide = min(surer, key=lambda other: other.error)
            measured = guide.frame_to_reference @ sighting.match.fit.anchor_to_frame
            error = math.hypot(guide.error, sighting.link_error)
            if not anchor.tied:
                anchor.to_reference, anchor.error = measured / measured[2, 2], error
                self._prepared.pop(anchor, None)  # the scene masks can be placed now
                newly_tied.append(anchor)
            elif error < 1.5 * anchor.error:
                pull = 1 / (1 + 2 * (error / anchor.error) ** 4)
                anchor.to_reference = blend([anchor.to_reference, measured], [1 - pull, pull], anchor.view.size)
                anchor.error = min(anchor.error, math.sqrt((1 - pull) * anchor.error**2 + pull * error**2))
        return newly_tied
