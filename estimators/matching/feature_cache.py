"""A picture with everything that the matchers derive from it, each part made once and only when needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size, quantile
from framedrift.estimators.geometry.homography import size_of
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image import light, overlays, quality
from framedrift.estimators.image.pyramid import Pyramid, resized
from framedrift.estimators.matching import keypoints, landmarks, phase, sweep
from framedrift.estimators.matching.keypoints import Keypoints
from framedrift.estimators.matching.landmarks import Landmarks
from framedrift.estimators.matching.tiles import Tiles, field_under, orientation_field
from framedrift.estimators.settings import Settings

_BLANK_SHARE = 0.15
"""Of `quality.min_detail`. Fog that hides all but a few outlines has more."""
_LEAST_REDUCTION = 2
_INHERITED = ("landmarks", "keypoints", "phases", "detail", "infrared")
"""None of these shares memory with the picture, which may be a caller's or a decoder's."""


class FeatureCache:
    def __init__(self, view: Pyramid, settings: Settings, ignored: Callable[[Size], Array]) -> None:
        """`ignored` draws, at a given size, a mask that is nonzero where the picture must not be used."""
        self.view, self.settings, self._ignored = view, settings, ignored
        self._shifts: dict[Pyramid, phase.Shift] = {}

    @cached_property
    def usable(self) -> Array:
        """255 where the small picture shows scene that may be measured, else 0."""
        ignored = self._ignored(size_of(self.view.small))
        if self.settings.quality.find_captions and max(ignored.shape) >= overlays.LEAST_CAPTIONED_PX:
            ignored = ignored | cv2.threshold(self.view.derived(overlays.captions), 0, 255, cv2.THRESH_BINARY)[1]
        return cv2.bitwise_not(ignored)

    @cached_property
    def coarse_usable(self) -> Array:
        return cv2.threshold(resized(self.usable, size_of(self.view.thumbnail)), 250, 255, cv2.THRESH_BINARY)[1]

    @cached_property
    def detail(self) -> float:
        """Zero for a picture that holds only what was drawn on it."""
        drawn = quality.only_graphics(self.view.thumbnail)
        return 0.0 if drawn else quality.detail(self.view.thumbnail, self.coarse_usable)

    @property
    def fit_to_anchor(self) -> bool:
        return not self.faint and self.landmarks is not None

    @property
    def faint(self) -> bool:
        return self.detail < self.settings.quality.min_detail

    @property
    def blank(self) -> bool:
        """Too flat to be worth a search."""
        return self.detail < _BLANK_SHARE * self.settings.quality.min_detail

    @property
    def flatness(self) -> str:
        """The reason to give for a picture without detail."""
        return "dark" if quantile(self.view.thumbnail[::4, ::4], 0.5) < self.settings.quality.dark_level else "obscured"

    @cached_property
    def infrared(self) -> bool:
        return light.infrared(self.view)

    @cached_property
    def clean(self) -> Array:
        """The small picture, with the grain of a dark night smoothed away."""
        return quality.denoised(self.view.small)

    @cached_property
    def tiles(self) -> Tiles:
        return Tiles(self.clean, self.usable)

    @cached_property
    def coarse_tiles(self) -> Tiles:
        return Tiles(self.view.thumbnail, self.coarse_usable)

    @cached_property
    def coarse_spectrum(self) -> sweep.Spectrum:
        return sweep.padded_spectrum(orientation_field(self.view.thumbnail, self.coarse_usable))

    def peaks_against(self, anchor: FeatureCache, anchor_to_frame: RayWarp, count: int) -> list[sweep.Peak]:
        """The shifts from `anchor_to_frame` at which the two whole pictures correlate best."""
        size = size_of(anchor.view.thumbnail)
        spectrum = sweep.padded_spectrum(field_under(self.view.thumbnail, self.coarse_usable, anchor_to_frame, size))
        return sweep.peaks(anchor.coarse_spectrum, spectrum, size, count)

    @cached_property
    def landmarks(self) -> Landmarks | None:
        return landmarks.find(self.view, self.usable, self.settings.landmarks)

    @cached_property
    def coarse_landmarks(self) -> Landmarks | None:
        """None for a picture that is small already."""
        if self.view.luma.size < _LEAST_REDUCTION * self.view.small.size:
            return None
        return landmarks.find(self.view, self.usable, self.settings.landmarks, coarse=True)

    @cached_property
    def keypoints(self) -> Keypoints:
        return keypoints.orb(self.view.small, self.usable, self.settings.features)

    @cached_property
    def few_keypoints(self) -> Keypoints:
        return keypoints.few_orb(self.view, self.coarse_usable, self.settings.features)

    @cached_property
    def phases(self) -> Array:
        return phase.spectrum(self.view.thumbnail)

    def shift_from(self, anchor: FeatureCache) -> phase.Shift | None:
        if anchor.view not in self._shifts and anchor.phases.shape == self.phases.shape:
            self._shifts[anchor.view] = phase.correlate(anchor.phases, self.phases)
        return self._shifts.get(anchor.view)

    def inherit(self, frame: FeatureCache) -> None:
        """Take over what was found in the same picture before it became an anchor, if the same parts were usable."""
        if np.array_equal(self.usable, frame.usable):
            self.__dict__ |= {name: value for name, value in vars(frame).items() if name in _INHERITED}

    def shed(self) -> None:
        """Free the large parts, which only searches use."""
        vars(self).pop("coarse_spectrum", None)
        for part in vars(self).values():
            if isinstance(part, Tiles):
                part.shed()
