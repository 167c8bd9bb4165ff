"""One picture, and the reduced copies of it that are made only when a stage asks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import size_of
from framedrift.estimators.image.cells import SIDE_PX

MEDIUM_PX = 960
SMALL_PX = 640
THUMBNAIL_PX = 320
_DESCRIPTOR_SIZE = (32, 18)
_FLAT_LEVELS = 4


def fitted(size: Size, long_side_px: int) -> Size:
    """`size` shrunk, never grown, to fit."""
    scale = min(1.0, long_side_px / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _mean_of_three(one: Array, two: Array, three: Array) -> Array:
    return cv2.addWeighted(cv2.addWeighted(one, 0.5, two, 0.5, 0), 2 / 3, three, 1 / 3, 0)


def resized(picture: Array, size: Size) -> Array:
    """Area averaging, by exact halves or thirds where it can, as those are several times faster."""
    if picture.shape == (3 * size[1], 3 * size[0]):
        rows = _mean_of_three(picture[0::3], picture[2::3], picture[1::3])
        return _mean_of_three(*cv2.split(rows.reshape(size[1], size[0], 3)))
    while size[0] * 2 <= picture.shape[1] and size[1] * 2 <= picture.shape[0]:
        height, width = picture.shape[:2]
        if width % 2 or height % 2 or (width, height) == (3 * size[0], 3 * size[1]):
            break
        picture = cv2.resize(picture, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    if size_of(picture) == size:
        return picture
    gentle = picture.shape[1] < 1.6 * size[0] and picture.shape[0] < 1.6 * size[1]
    return cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR if gentle else cv2.INTER_AREA)


class Pyramid:
    """A luma plane, with colour on request.

    `size` is what pixel coordinates refer to; it is larger than the plane when a photograph was decoded reduced.
    """

    def __init__(self, luma: Array, in_colour: Callable[[Size], Array] | None = None, size: Size | None = None) -> None:
        self.luma, self._in_colour = luma, in_colour
        self.luma_size = size_of(luma)
        self.size = size or self.luma_size
        self._derived: dict[object, Array] = {}
        self._medium: Array | None = None

    @classmethod
    def of(cls, picture: Array, size: Size | None = None) -> Pyramid:
        """From a BGR or grey picture."""
        if picture.ndim == 2:
            return cls(picture, None, size)
        return cls(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), lambda wanted: resized(picture, wanted), size)

    def colour(self, size: Size) -> Array:
        """BGR, at any size."""
        if self._in_colour is None:
            return cv2.cvtColor(resized(self.luma, size), cv2.COLOR_GRAY2BGR)
        return self._in_colour(size)

    def derived(self, make: Callable[[Pyramid], Array]) -> Array:
        """What a function makes of this picture, worked out once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    def stretched(self, like: Size) -> Pyramid:
        """In the shape of another picture, as a substream that squeezes the same view must be. No side shrinks."""
        scale = max(self.luma_size[0] / like[0], self.luma_size[1] / like[1])
        size = round(like[0] * scale), round(like[1] * scale)
        return Pyramid(cv2.resize(self.luma, size), self._in_colour)

    def detached(self) -> Pyramid:
        """A copy that holds on to no decoder buffer, with colour only at the network's resolution."""
        copy = Pyramid.tinted(self.luma.copy(), self.swatch.copy(), self.size)
        copy._derived = self._derived
        if self.small is not self.luma:
            copy.small = self.small
        return copy

    @classmethod
    def tinted(cls, luma: Array, swatch: Array, size: Size) -> Pyramid:
        """A luma plane that takes its colour from a small BGR picture."""

        def in_colour(wanted: Size) -> Array:
            if wanted == size_of(swatch):
                return swatch
            planes = cv2.resize(cv2.cvtColor(swatch, cv2.COLOR_BGR2YCrCb), wanted)
            planes[..., 0] = resized(luma, wanted)
            return cv2.cvtColor(planes, cv2.COLOR_YCrCb2BGR)

        return cls(luma, in_colour, size)

    def reduce_ahead(self) -> None:
        """Make the copies that every single picture needs, as another thread can.

        These take a few long calls. Work of many short ones would keep both threads waiting for Python's lock.
        """
        self._medium, _, _ = self.medium, self.thumbnail, self.swatch

    @property
    def medium(self) -> Array:
        """It is used once, and so is not kept unless it was made ahead."""
        return resized(self.luma, fitted(self.luma_size, MEDIUM_PX)) if self._medium is None else self._medium

    @cached_property
    def small(self) -> Array:
        return resized(self.luma, fitted(self.luma_size, SMALL_PX))

    @cached_property
    def halved(self) -> Array:
        """About as small, by halving alone, which is quick enough for every frame."""
        halvings = max(0, math.ceil(math.log2(max(self.luma_size) / SMALL_PX)))
        return resized(self.luma, (self.luma_size[0] >> halvings, self.luma_size[1] >> halvings))

    @cached_property
    def thumbnail(self) -> Array:
        return resized(self.small, fitted(self.luma_size, THUMBNAIL_PX))

    @cached_property
    def swatch(self) -> Array:
        """Colour, squeezed to the network's square."""
        return self.colour((SIDE_PX, SIDE_PX))

    @cached_property
    def descriptor(self) -> Array:
        """A global descriptor: a few hundred means, of unit length, whose product says how alike two pictures look."""
        sampled = cv2.resize(
            self.luma, (4 * _DESCRIPTOR_SIZE[0], 4 * _DESCRIPTOR_SIZE[1]), interpolation=cv2.INTER_NEAREST
        )
        means = cv2.resize(sampled, _DESCRIPTOR_SIZE, interpolation=cv2.INTER_AREA).ravel().astype(float)
        # The last entry makes two pictures of nothing but grain look alike.
        looks = np.append(means - means.mean(), _FLAT_LEVELS * math.sqrt(len(means)))
        return np.asarray(looks / np.linalg.norm(looks))
