"""Zones in one frame: where they lie, how much of each shows, and the colour of just those pixels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from framedrift.daemon.config.site import Site
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.zones.shapes import Zone
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import size_of
from framedrift.estimators.geometry.polygons import subdivided
from framedrift.estimators.geometry.resampling import places
from framedrift.estimators.geometry.warp import Warp
from framedrift.estimators.tracking.estimate import Estimate

FIELDS = ("zones", "zone_error_px", "zone_in_view", "zone_stats")
LEAST_IN_VIEW = 0.9
_MOST_ERROR_SHARE = 0.05
"""Of a large zone's side. Such an error changes at most a tenth of its pixels, as LEAST_IN_VIEW allows."""
_SAMPLES = 400
"""Spread over a zone, to tell the share of it in view."""
_LONGEST_SIDE_PX = 48
_SUBPIXEL_BITS = 4
_RECHECK_S, _RECHECK_PX, _RECHECK_SHARE = 10.0, 1.5, 0.03
"""On video, the share in view is worked out again after this long, or a move of these pixels and share of a zone."""


def usable(stats: dict[str, Any] | None, error_px: float | None, in_view: float | None, tolerance_px: float) -> bool:
    """Whether a zone's measurement may stand in a summary."""
    if not stats or error_px is None or (in_view or 0) < LEAST_IN_VIEW:
        return False
    return error_px <= max(tolerance_px, _MOST_ERROR_SHARE * math.sqrt(stats["pixels"]))


class Patch(NamedTuple):
    """A region as a mask, and where that mask's top-left pixel lies."""

    left: int
    top: int
    mask: Array

    def of(self, picture: Array) -> Array:
        return picture[self.top : self.top + len(self.mask), self.left : self.left + self.mask.shape[1]]


def _box(points: Array, size: Size) -> tuple[Array, Array]:
    """The top-left pixel and the extent of the part of a picture that `points` span."""
    first, last = np.clip([np.floor(points.min(0)), np.ceil(points.max(0)) + 1], 0, size).astype(int)
    return first, last - first


def _filled(rings: list[Array], size: Size) -> Patch:
    first, extent = _box(np.concatenate(rings), size)
    mask = np.zeros(extent[::-1], np.uint8)
    if mask.size:
        exact = [np.rint((ring - first) * 2**_SUBPIXEL_BITS).astype(np.int32) for ring in rings]
        cv2.fillPoly(mask, exact, (255,), shift=_SUBPIXEL_BITS)
    return Patch(first[0], first[1], mask)


class _Region:
    """One zone, prepared for measuring."""

    def __init__(self, zone: Zone) -> None:
        self.zone, rings = zone, [zone.vertices, *zone.rings]
        if zone.mask is not None:
            left, top, width, height = cv2.boundingRect(zone.mask)
            rings = [np.array([[0, 0], [width, 0], [width, height], [0, height]]) + np.array([left, top]) - 0.5]
        self.rings = [subdivided(ring, _LONGEST_SIDE_PX) for ring in rings]

    @cached_property
    def samples(self) -> Array:
        """Points of the reference, spread evenly over the zone."""
        first, extent = np.concatenate(self.rings).min(0), np.ptp(np.concatenate(self.rings), axis=0)
        step = max(0.5, math.sqrt(extent.prod() / (4 * _SAMPLES)), extent.max() / _SAMPLES)
        count = (extent // step).astype(int) + 1
        points = first + (extent - step * (count - 1)) / 2 + step * np.indices(count[::-1])[::-1].reshape(2, -1).T
        if self.zone.mask is None:
            inside = _filled([(ring - points[0]) / step for ring in self.rings], (count[0], count[1]))
            kept = np.zeros(count[::-1], np.uint8)
            inside.of(kept)[:] = inside.mask
        else:
            kept = self.zone.mask[
                tuple(np.clip(np.rint(points), 0, np.array(size_of(self.zone.mask)) - 1).astype(int).T[::-1])
            ]
        return np.asarray(points[kept.ravel() > 0] if kept.any() else self.zone.vertices)

    def seen_in(self, rings: list[Array], to_reference: Callable[[Array], Array], size: Size) -> Patch:
        """Its pixels in a picture of `size`, where its `rings` lie."""
        if self.zone.mask is None:
            return _filled(rings, size)
        first, extent = _box(rings[0], size)
        if not extent.all():
            return Patch(0, 0, np.zeros((0, 0), np.uint8))
        where = places(lambda points: to_reference(points + first), (extent[0], extent[1]))
        return Patch(first[0], first[1], cv2.remap(self.zone.mask, where, None, cv2.INTER_NEAREST))


def _means(picture: Array, patch: Patch, shown: Array, area_px: float, *, infrared: bool) -> dict[str, Any] | None:
    mask: Array = patch.mask & patch.of(shown)
    if not mask.size or not (count := cv2.countNonZero(mask)):
        return None
    blue, green, red, _ = cv2.mean(patch.of(picture), mask)
    gcc = None if infrared or not green + red + blue else round(green / (red + green + blue), 5)
    return {"r": round(red, 3), "g": round(green, 3), "b": round(blue, 3), "gcc": gcc, "pixels": round(count * area_px)}


class ZoneMeter:
    """The zone fields of one camera's results."""

    def __init__(self, zones: list[Zone], size: Size, site: Site) -> None:
        self._regions = [_Region(zone) for zone in zones]
        self._size = size
        self._interval_s = site.zones.stats_interval_s
        self._masked = [subdivided(np.array(outline) * size - 0.5, _LONGEST_SIDE_PX) for outline in site.masks.scene]
        self._names, self._carried_px = [zone.name for zone in zones], np.array([zone.carried_px for zone in zones])
        self._vertices = np.concatenate([np.empty((0, 2)), *(zone.vertices for zone in zones)])
        self._starts = np.cumsum([0, *(len(zone.vertices) for zone in zones)]).tolist()
        self._in_view: dict[str, float] = {}
        self._checked: tuple[float, Array] = -math.inf, self._vertices
        sides_px = [np.ptp(zone.vertices, axis=0).min() for zone in zones]
        self._recheck_px = max(_RECHECK_PX, _RECHECK_SHARE * min(sides_px, default=0))
        self._measured_at_s = -math.inf
        self._fixed: tuple[Size, list[Patch]] = (0, 0), []

    def fields(self, frame: Frame, estimate: Estimate, overlays: Callable[[], Array]) -> dict[str, Any]:
        """`overlays` gives a small mask that is nonzero on captions and on whatever else is on the sensor."""
        if not self._names or estimate.warp is None or frame.view is None:
            return {name: {} for name in FIELDS}
        warp, single = estimate.warp, frame.encoded is not None or frame.file is not None
        here, stats = warp.from_reference(self._vertices), None
        stats_due = frame.intact and (single or frame.clock_s - self._measured_at_s >= self._interval_s)
        checked_at_s, checked = self._checked
        if stats_due or frame.clock_s - checked_at_s > _RECHECK_S or np.abs(here - checked).max() > self._recheck_px:
            shown = cv2.bitwise_not(overlays())
            for outline in self._masked:
                patch = _filled(
                    [(warp.from_reference(outline) + 0.5) * size_of(shown) / warp.frame.size - 0.5], size_of(shown)
                )
                patch.of(shown)[patch.mask > 0] = 0
            self._checked, self._in_view = (frame.clock_s, here), self._shares(warp, shown)
            if stats_due:
                picture = frame.view.colour(frame.view.luma_size)
                stats = self._stats(picture, warp, shown, "infrared" in estimate.flags)
                self._measured_at_s = frame.clock_s
        errors_px = np.maximum.reduceat(estimate.error_at(self._vertices), self._starts[:-1])
        rounded, starts = here.round(2).tolist(), self._starts
        return {
            "zones": {
                name: rounded[start:end] for name, start, end in zip(self._names, starts, starts[1:], strict=False)
            },
            "zone_error_px": dict(
                zip(self._names, np.hypot(errors_px, self._carried_px).round(3).tolist(), strict=True)
            ),
            "zone_in_view": dict(self._in_view),
            "zone_stats": stats,
        }

    def _shares(self, warp: Warp, shown: Array) -> dict[str, float]:
        samples = [region.samples for region in self._regions]
        x, y = (
            np.floor((warp.from_reference(np.concatenate(samples)) + 0.5) * size_of(shown) / warp.frame.size)
            .astype(int)
            .T
        )
        inside = (x >= 0) & (x < shown.shape[1]) & (y >= 0) & (y < len(shown))
        seen = inside & (shown[y * inside, x * inside] > 0)
        counts = np.array([len(each) for each in samples])
        shares = np.add.reduceat(seen, counts.cumsum() - counts, dtype=int) / counts
        return dict(zip(self._names, shares.round(3).tolist(), strict=True))

    def _patches(
        self, to_frame: Callable[[Array], Array], to_reference: Callable[[Array], Array], scale: Array, size: Size
    ) -> list[Patch]:
        """Each zone's pixels in the frame as decoded, which may be `scale` times its nominal size."""
        rings = [ring for region in self._regions for ring in region.rings]
        moved = iter(
            np.split((to_frame(np.concatenate(rings)) + 0.5) * scale - 0.5, np.cumsum([len(each) for each in rings]))
        )
        return [
            region.seen_in(
                [next(moved) for _ in region.rings], lambda points: to_reference((points + 0.5) / scale - 0.5), size
            )
            for region in self._regions
        ]

    def _stats(self, picture: Array, warp: Warp, shown: Array, infrared: bool) -> dict[str, Any]:
        size, scale = size_of(picture), np.array(size_of(picture)) / warp.frame.size
        shown, stats = cv2.resize(shown, size, interpolation=cv2.INTER_NEAREST), {}
        if self._fixed[0] != size:
            self._fixed = size, self._patches(np.asarray, np.asarray, np.array(size) / self._size, size)
        followed = self._patches(warp.from_reference, warp.to_reference, scale, size)
        for name, patch, fixed in zip(self._names, followed, self._fixed[1], strict=True):
            means, blue, green, red = _means(picture, patch, shown, 1 / scale.prod(), infrared=infrared), 0.0, 0.0, 0.0
            if means and fixed.mask.size and not infrared:
                blue, green, red, _ = cv2.mean(fixed.of(picture), fixed.mask)
            stats[name] = means and means | {"fixed_gcc": round(green / (red + green + blue), 5) if green else None}
        return stats
