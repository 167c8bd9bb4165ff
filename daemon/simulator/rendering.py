"""A camera that looks at a large picture, under conditions whose effect on the geometry is known exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from framedrift.daemon.simulator.farm import farm, noise
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import IDENTITY, in_pixels, project, rotation, size_of, translation

WORLD_MARGIN = 1.4
_CROP_TOP = 0.52


@dataclass(frozen=True)
class Conditions:
    """Strengths run from 0 to 1, unless they are in pixels."""

    pose: Array = field(default_factory=IDENTITY.copy)
    """The truth: from this frame's pixels to those of the camera at rest, both as a pinhole would show them."""
    wind_px: float = 0.0
    crop_px: tuple[float, float] = (0.0, 0.0)
    """How far the whole crop has leant to the right and grown upwards. The top of the picture is firm."""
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
    overlay: bool = False
    """An intrusion zone's outline and a watermark, across the middle of the picture."""
    grain: float = 2.0


class SimulatedCamera:
    def __init__(self, size: Size, seed: int = 0, world: Array | None = None, wide_deg: float = 0) -> None:
        """`world` is a BGR picture of any size, by default a generated farm.

        `wide_deg` is the field of view of an equidistant lens, which is not the tracker's model. Zero is a pinhole.
        """
        self.size, self._rng, self._seed = size, np.random.default_rng(seed), seed
        self._half_field, narrow = math.radians(wide_deg) / 2, self._rng.uniform(1.6, 3.6)
        self.focal = 1 / math.tan(self._half_field) if wide_deg else narrow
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

    def _radially(self, points: Array, radius: Callable[[Array], Array]) -> Array:
        if not self._half_field:
            return points
        centre, unit_px = (np.array(self.size) - 1) / 2, max(self.size) / 2
        radii = np.maximum(np.linalg.norm(points - centre, axis=-1, keepdims=True) / unit_px, 1e-9)
        return np.asarray(centre + (points - centre) * radius(radii) / radii, points.dtype)

    def _straightened(self, points: Array) -> Array:
        return self._radially(points, lambda radii: self.focal * np.tan(radii * self._half_field))

    def at_rest(self, pose: Array, points: Array) -> Array:
        """The truth, lens and all: where N x 2 pixels of a frame with this `pose` lay before the camera moved."""
        straight = project(pose, self._straightened(points.astype(float)))
        return self._radially(straight, lambda radii: np.arctan(radii / self.focal) / self._half_field)

    @cached_property
    def _straight_pixels(self) -> Array:
        return self._straightened(self._pixels)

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
        if not (now.wind_px or now.bend_px or any(now.crop_px) or self._half_field):
            return cv2.warpPerspective(
                self.world,
                to_world,
                self.size,
                flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REFLECT,
            )
        where, phase = cv2.perspectiveTransform(self._straight_pixels, to_world), 0.9 * self._shots
        across, down = self._pixels[0, :, 0] / self.size[0], self._pixels[:, :1, 1] / self.size[1]
        if now.wind_px:
            swaying = cv2.warpPerspective(
                np.clip(6 * self._patches + 3, 0, 1), now.pose, self.size, flags=cv2.WARP_INVERSE_MAP
            )
            where[..., 0] += swaying * now.wind_px * (0.7 + 0.5 * np.sin(17 * across + 5 * down - phase))
        if any(now.crop_px):
            crop = np.clip((where[..., 1:] / self.world_size[1] - _CROP_TOP) * 40, 0, 1)
            where = where + crop * np.array([-now.crop_px[0], now.crop_px[1]], np.float32)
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
        for place in ((0.02, 0.06), (0.6, 0.96)) if now.caption else ():
            _write(frame, now.caption or "", place, 1)
        if now.overlay:
            outline = np.array([[0.2, 0.35], [0.78, 0.3], [0.88, 0.85], [0.12, 0.8]]) * self.size
            cv2.polylines(frame, [outline.astype(np.int32)], True, (0, 255, 255), max(1, self.size[0] // 400))
            _write(frame, "FARMWATCH", (0.3, 0.6), 3)
        return frame


def _write(frame: Array, text: str, place: tuple[float, float], size: float) -> None:
    scale, origin = size * frame.shape[1] / 1500, (round(place[0] * frame.shape[1]), round(place[1] * frame.shape[0]))
    for colour, weight in (((0, 0, 0), 5), ((255, 255, 255), 2)):
        cv2.putText(frame, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, max(1, round(weight * scale)))


def _filling(picture: Array, size: Size) -> Array:
    scale = max(np.array(size) / size_of(picture)) * 1.001
    scaled = cv2.resize(
        picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    return np.ascontiguousarray(scaled[-size[1] :, : size[0]])
