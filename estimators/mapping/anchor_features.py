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
        self._cached: dict[tuple[Pyramid, bool], FeatureCache] = {}
        self._evidence: Array | None = None

    def of_frame(self, view: Pyramid, map_: Map) -> FeatureCache:
        return FeatureCache(
            view, self._settings, lambda size: masks.on_sensor(self._settings, map_.sensor_evidence, size)
        )

    def shed(self, but: Anchor | None = None) -> None:
        """Free the large parts of the anchors', when no search is likely to need them."""
        for features in self._cached.values():
            if but is None or features.view is not but.view:
                features.shed()

    def of(self, anchor: Anchor, map_: Map, warm: int) -> FeatureCache:
        """The last few that were asked for stay `warm`: they keep the large parts, which only searches use."""
        evidence, settings = map_.sensor_evidence, self._settings
        if evidence is not self._evidence:
            if self._evidence is not None and overlays.changed_share(evidence, self._evidence):
                self._cached.clear()
            self._evidence = evidence
        key, reference_size = (anchor.view, anchor.tied), map_.reference.view.size

        def ignored(size: Size) -> Array:
            on_sensor = masks.on_sensor(settings, evidence, size)
            return (
                on_sensor | masks.in_scene(settings.masks, reference_size, anchor.tie.warp, size)
                if anchor.tied
                else on_sensor
            )

        features = self._cached.pop(key) if key in self._cached else FeatureCache(anchor.view, settings, ignored)
        self._cached[key] = features
        if len(self._cached) > warm:
            ids = {each.view: each.id for each in map_.anchors}
            for view, tied in list(self._cached)[:-warm]:
                if view not in ids:
                    del self._cached[view, tied]
                elif ids[view] != map_.active_id:
                    self._cached[view, tied].shed()
        return features
