"""A picture with everything that the stages derive from it, each part made once and only when needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from framedrift.estimators import features, light, phase, quality, sensor, sweep
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import rotation, size_of
from framedrift.estimators.landmarks import Landmarks, Reading, cell_of, first_unrest, grid, static_weights
from framedrift.estimators.settings import Settings
from framedrift.estimators.structure import Tiles, field_under, orientation_field
from framedrift.estimators.view import View, resized

_LEAST_CAPTIONED_PX = 300
_BULKY = ("clean", "field", "tiles", "coarse_field", "coarse_tiles", "coarse_spectrum", "keypoints")


class Prepared:
    def __init__(
        self,
        view: View,
        settings: Settings,
        ignored: Callable[[Size], Array] | None = None,
        unrest: Array | None = None,
    ) -> None:
        """`ignored` draws, at a given size, a mask that is nonzero where the picture must not be used.

        A picture without it belongs to no known camera: no motion is favoured.
        """
        self.view, self.settings, self._ignored = view, settings, ignored
        self.turning = ignored is not None
        self._unrest = unrest

    @cached_property
    def unrest(self) -> Array:
        return first_unrest(self.view.size, self.settings.landmarks.count) if self._unrest is None else self._unrest

    def calm_at(self, points: Array) -> Array:
        """The static weight around each point."""
        cells = grid(self.view.size, self.settings.landmarks.count)
        weights = cv2.GaussianBlur(static_weights(self.unrest).reshape(cells[::-1]), (3, 3), 0.6)
        return np.asarray(0.1 + weights.ravel()[cell_of(points, self.view.size, cells)])

    def read(self, frame: Prepared, guess: Array) -> Reading | None:
        """What this picture's landmarks make of a frame."""
        return self.landmarks.read(frame.view.luma, guess, self.unrest, self.turning) if self.landmarks else None

    @cached_property
    def usable(self) -> Array:
        """255 where the small picture shows scene that may be measured, else 0."""
        small = self.view.small
        ignored = self._ignored(size_of(small)) if self._ignored else np.zeros_like(small)
        if self.settings.quality.find_captions and max(small.shape) >= _LEAST_CAPTIONED_PX:
            ignored = ignored | sensor.captions(self.view)
        return cv2.bitwise_not(ignored)

    @cached_property
    def coarse_usable(self) -> Array:
        return cv2.threshold(resized(self.usable, size_of(self.view.thumbnail)), 250, 255, cv2.THRESH_BINARY)[1]

    @cached_property
    def detail(self) -> float:
        return quality.detail(self.view.thumbnail, self.coarse_usable)

    @property
    def fit_to_anchor(self) -> bool:
        return self.detail >= self.settings.quality.min_detail and self.landmarks is not None

    @property
    def blank(self) -> bool:
        """Too flat to be worth a search. Fog that hides all but a few outlines is not."""
        return self.detail < 0.15 * self.settings.quality.min_detail

    @property
    def flatness(self) -> str:
        """The reason to give for a picture without detail."""
        return "dark" if cv2.mean(self.view.thumbnail)[0] < self.settings.quality.dark_level else "obscured"

    @cached_property
    def infrared(self) -> bool:
        return light.infrared(self.view)

    @cached_property
    def clean(self) -> Array:
        """The small picture, with the grain of a dark night smoothed away."""
        return quality.denoised(self.view.small)

    @cached_property
    def field(self) -> Array:
        return orientation_field(self.clean, self.usable)

    @cached_property
    def tiles(self) -> Tiles:
        return Tiles(self.field)

    @cached_property
    def coarse_field(self) -> Array:
        return orientation_field(self.view.thumbnail, self.coarse_usable)

    @cached_property
    def coarse_tiles(self) -> Tiles:
        return Tiles(self.coarse_field)

    @cached_property
    def coarse_spectrum(self) -> Array:
        return sweep.padded_spectrum(self.coarse_field)

    def coarse_spectrum_under(self, anchor_to_frame: Array, anchor: Prepared) -> Array:
        size = size_of(anchor.view.thumbnail)
        return sweep.padded_spectrum(field_under(self.view.thumbnail, self.coarse_usable, anchor_to_frame, size))

    @cached_property
    def rolls(self) -> list[Array]:
        """The turns that a full sweep tries."""
        steps = math.ceil(self.settings.structure.max_roll_deg / sweep.ROLL_STEP_DEG)
        return [rotation(0, 0, step * sweep.ROLL_STEP_DEG) for step in range(-steps, steps + 1)]

    @cached_property
    def landmarks(self) -> Landmarks | None:
        return Landmarks.find(self.view, self.usable, self.settings.landmarks)

    @cached_property
    def keypoints(self) -> features.Keypoints:
        return features.orb(self.view.small, self.usable, self.settings.features)

    @cached_property
    def phase(self) -> Array:
        return phase.spectrum(self.view.thumbnail)

    def shed(self) -> None:
        """Free the large parts, which only searches use."""
        for name in _BULKY:
            self.__dict__.pop(name, None)
