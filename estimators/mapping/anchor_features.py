"""The features of the map's anchors. It is only a cache: emptying it changes no result."""

from __future__ import annotations

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.image import masks, overlays
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Anchor, Map
from framedrift.estimators.matching.feature_cache import FeatureCache
from framedrift.estimators.settings import Settings


class AnchorFeatures:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cached: dict[tuple[int, Pyramid, bool], FeatureCache] = {}
        self._searched: list[int] = []
        self._evidence: Array | None = None

    def of_frame(self, view: Pyramid, map_: Map) -> FeatureCache:
        return FeatureCache(
            view, self._settings, lambda size: masks.on_sensor(self._settings, map_.sensor_evidence, size)
        )

    def shed(self) -> None:
        """Free the large parts of the anchors', when no search is likely to need them."""
        for features in self._cached.values():
            features.shed()

    def make_room(self, anchor: Anchor, warm: int) -> None:
        """For a search. Only the last few anchors to be searched stay `warm`, and keep the large parts that it uses."""
        self._searched = [*(each for each in self._searched if each != anchor.id), anchor.id][-warm:]
        for (id_, _, _), features in self._cached.items():
            if id_ not in self._searched:
                features.shed()

    def of(self, anchor: Anchor, map_: Map) -> FeatureCache:
        evidence, settings = map_.sensor_evidence, self._settings
        if evidence is not self._evidence:
            if self._evidence is not None and overlays.changed_share(evidence, self._evidence):
                self._cached.clear()
            self._evidence = evidence
        key, reference_size = (anchor.id, anchor.view, anchor.tied), map_.reference.view.size

        def ignored(size: Size) -> Array:
            on_sensor = masks.on_sensor(settings, evidence, size)
            return (
                on_sensor | masks.in_scene(settings.masks, reference_size, anchor.tie.warp, size)
                if anchor.tied
                else on_sensor
            )

        views = {each.view for each in (anchor, *map_.anchors)}
        self._cached = {each: features for each, features in self._cached.items() if features.view in views}
        if key not in self._cached:
            self._cached[key] = FeatureCache(anchor.view, settings, ignored)
        return self._cached[key]
