"""A camera that looks at a large picture, under conditions whose effect on the geometry is known exactly."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from framedrift.daemon.simulator.farm import farm, noise
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import IDENTITY, in_pixels, rotation, size_of, translation

WORLD_MARGIN = 1.4


@dataclass(frozen=True)
class Conditions:
    """Strengths run from 0 to 1, unless they are in pixels."""

    pose: Array = field(default_factory=IDENTITY.copy)
    """The truth: from this frame's pixels to those of the camera at rest."""
    wind_px: float = 0.0
    shadow: float = 0.0
    exposure: float = 1.0
    fog: float = 0.0
    infrared: bool = False
    load: float = 0.0
    """The share of the width that something parked in front covers. At 1, the camera is looking elsewhere."""
    drops: bool = False
    covered: bool = False
    bend_px: float = 0.0
    caption: str | None = None
    grain: float = 2.0


class SimulatedCamera:
    def __init__(self, size: Size, seed: int = 0, world: Array | None = None) -> None:
        """`world` is a BGR picture of any size, by default a generated farm."""
        self.size, self._rng, self._seed = size, np.random.default_rng(seed), seed
        self.focal = self._rng.uniform(1.6, 3.6)
        self.world_size = (
            size[0] + 2 * round(size[0] * (WORLD_MARGIN - 1) / 2),
            size[1] + 2 * round(size[1] * (WORLD_MARGIN - 1) / 2),
        )
        self._photograph = world
        self._shots = 0

    def turn(self, pan_px: float, tilt_px: float, roll_deg: float = 0.0) -> Array:
        """The pose of a camera that has turned about itself."""
        unit_px = max(self.size) / 2
        return in_pixels(rotation(pan_px / unit_px, tilt_px / unit_px, roll_deg, self.focal), self.size, self.size)

    @cached_property
    def world(self) -> Array:
        if self._photograph is None:
            return farm(self.world_size, self._seed)
        return _filling(self._photograph, self.world_size)

    @cached_property
    def _pixels(self) -> Array:
        return np.dstack(
            np.meshgrid(np.arange(self.size[0], dtype=np.float32), np.arange(self.size[1], dtype=np.float32))
        )

    @cached_property
    def _patches(self) -> Array:
        """Smooth noise, of which each effect takes the part above some level."""
        return noise(self._rng, self.size, self.size[0] / 11)

    @cached_property
    def _grain(self) -> Array:
        return self._rng.standard_normal((self.size[1], self.size[0] + 64), np.float32)

    @cached_property
    def _elsewhere(self) -> Array:
        return np.ascontiguousarray(cv2.resize(farm(self.size[::-1], self._seed + 1000).transpose(1, 0, 2), self.size))

    def _geometry(self, now: Conditions) -> Array:
        inset = (np.array(self.world_size) - self.size) / 2
        to_world = translation(*inset) @ now.pose
        if not (now.wind_px or now.bend_px):
            return cv2.warpPerspective(
                self.world,
                to_world,
                self.size,
                flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REFLECT,
            )
        where, phase = cv2.perspectiveTransform(self._pixels, to_world), 0.9 * self._shots
        across, down = self._pixels[0, :, 0] / self.size[0], self._pixels[:, :1, 1] / self.size[1]
        if now.wind_px:
            swaying = cv2.warpPerspective(
                np.clip(6 * self._patches + 3, 0, 1), now.pose, self.size, flags=cv2.WARP_INVERSE_MAP
            )
            where[..., 0] += swaying * now.wind_px * (0.7 + 0.5 * np.sin(17 * across + 5 * down - phase))
        where[..., 0] += (now.bend_px * np.sin(12 * down + phase)).astype(np.float32)
        return cv2.remap(self.world, where, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    def _light(self, picture: Array, now: Conditions) -> Array:
        if now.shadow:
            shade = np.roll(np.clip(2 * self._patches, 0, 1), self._shots * self.size[0] // 90, 1)
            picture *= (1 - now.shadow * shade)[..., None]
        if now.fog:
            clear = np.exp(-now.fog * np.linspace(3.4, 1.4, self.size[1], dtype=np.float32))[:, None, None]
            picture = picture * clear + 185 * (1 - clear)
        if now.infrared:
            offsets = (self._pixels / np.array(self.size, np.float32) - np.array([0.5, 0.65], np.float32)) * 2.9
            lamp = 0.05 + 1.2 * np.exp(-np.square(offsets).sum(2))
            grey = cv2.GaussianBlur(cv2.transform(picture, np.array([[-0.6, 1.7, -0.1]])), (0, 0), self.size[0] / 1500)
            picture = cv2.cvtColor(grey * lamp, cv2.COLOR_GRAY2BGR)
        if now.drops:
            wet = np.clip(5 * self._patches[::-1] + 3, 0, 1)[..., None]
            smear = cv2.blur(cv2.blur(picture, (self.size[0] // 70,) * 2), (self.size[0] // 70,) * 2)
            picture += wet * (smear - picture)
        return picture

    def shoot(self, now: Conditions) -> Array:
        """A BGR frame."""
        self._shots += 1
        picture = self._geometry(now)
        if width := round(now.load * self.size[0]):
            picture[:, :width] = self._elsewhere[:, -width:]
        lit = self._light(picture.astype(np.float32), now)
        if now.covered:
            lit = cv2.cvtColor(60 + 6 * cv2.blur(self._patches, (self.size[0] // 8,) * 2), cv2.COLOR_GRAY2BGR)
        # Shuffled rows of one field of noise are as good as a new one, and much quicker.
        rows, x = self._rng.permutation(self.size[1]), self._rng.integers(64)
        grain = cv2.cvtColor(self._grain[rows, x : x + self.size[0]], cv2.COLOR_GRAY2BGR)
        frame = cv2.addWeighted(lit, now.exposure, grain, now.grain, 0, dtype=cv2.CV_8U)
        scale = self.size[0] / 1500
        for place in ((0.02, 0.06), (0.6, 0.96)) if now.caption else ():
            for colour, weight in (((0, 0, 0), 5), ((255, 255, 255), 2)):
                origin = round(place[0] * self.size[0]), round(place[1] * self.size[1])
                cv2.putText(
                    frame,
                    now.caption or "",
                    origin,
                    cv2.FONT_HERSHEY_SIMPLEX,
                    scale,
                    colour,
                    max(1, round(weight * scale)),
                )
        return frame


def _filling(picture: Array, size: Size) -> Array:
    scale = max(np.array(size) / size_of(picture)) * 1.001
    scaled = cv2.resize(
        picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    return np.ascontiguousarray(scaled[-size[1] :, : size[0]])
