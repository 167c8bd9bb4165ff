"""Small patches of an anchor, each with a stored matrix that turns it into a sub-pixel shift.

That is inverse-compositional Lucas-Kanade, one step at a time.
Only the patches are read, so the cost does not grow with resolution. They reach about two pixels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import project, px_per_unit, size_of, to_pixels, to_units
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.matching.correspondences import whitening_for

PATCH_PX = 16
_AXIS = np.arange(PATCH_PX) - (PATCH_PX - 1) / 2
_OFFSETS = np.stack([np.ones(PATCH_PX**2), np.tile(_AXIS, PATCH_PX), np.repeat(_AXIS, PATCH_PX)])
_PLANE = np.ascontiguousarray((_OFFSETS / np.linalg.norm(_OFFSETS, axis=1, keepdims=True)).T, np.float32)
# A warp is all but affine across one patch. Four probes at its deviation give the affine map that fits it best.
_PROBES_PX = _AXIS.std() * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
PROBES = len(_PROBES_PX)
_TO_AFFINE = np.linalg.pinv(np.vstack([np.ones(PROBES), _PROBES_PX.T]))
_BETWEEN_PROBES = (_TO_AFFINE @ _OFFSETS).astype(np.float32)
_LEAST_AMPLITUDE, _LEAST_ENERGY = np.array(1e-3, np.float32), np.array(16, np.float32)
"""Of a flat patch: something to divide by, and more than rounding can take from its energy."""
_NOISE_AREA_PX = 2
"""Pixels whose noise is shared, after a camera's filters and codec."""


class Sample(NamedTuple):
    """What each patch shows in one frame."""

    across_px: Array
    down_px: Array
    """Its whitened shift."""
    correlations: Array
    amplitudes: Array

    @property
    def shifts_px(self) -> Array:
        """(2, N)."""
        return np.array([self.across_px, self.down_px], float)


@dataclass(frozen=True)
class Patches:
    points: Array
    whitening: Array
    unwhitening: Array
    px_per_unit: float
    readers: Array
    """(N, 3, pixels): the rows that give a patch's two shifts and its amplitude."""
    contrasts: Array
    slopes: Array
    """The share of its energy that a whitened shift of one pixel changes."""

    def only(self, chosen: Array) -> Patches:
        arrays = self.points, self.whitening, self.unwhitening, self.readers, self.contrasts, self.slopes
        points, whitening, unwhitening, *rest = (each.take(chosen, 0) for each in arrays)
        return Patches(points, whitening, unwhitening, self.px_per_unit, *rest)

    @cached_property
    def _probes(self) -> Array:
        return np.asarray((self.points[:, None] + _PROBES_PX / self.px_per_unit).reshape(-1, 2), order="F")

    def probes_px(self, warp: RayWarp, size: Size) -> Array:
        """(2, N, PROBES): where each patch's probes lie in a frame of `size`."""
        return np.ascontiguousarray(project(to_pixels(size), warp(self._probes)).T, np.float32).reshape(2, -1, PROBES)

    def sample(self, luma: Array, probes_px: Array) -> Sample:
        """It neither broadcasts nor mixes types: with cold caches, each such path through numpy costs 10 µs or more."""
        places, count = probes_px.reshape(-1, PROBES).dot(_BETWEEN_PROBES), len(self.readers)
        pixels = cv2.remap(luma, places[:count], places[count:], cv2.INTER_LINEAR).astype(np.float32)
        columns, plane = pixels[:, :, None], pixels.dot(_PLANE)
        read = (self.readers @ columns).ravel()
        energy = (pixels[:, None] @ columns - plane[:, None] @ plane[:, :, None]).ravel()
        amplitudes = np.maximum(read[2::3], _LEAST_AMPLITUDE)
        correlations = amplitudes / np.sqrt(energy + _LEAST_ENERGY)
        return Sample(read[::3] / amplitudes, read[1::3] / amplitudes, correlations, amplitudes)

    def noise_px2(self, sample: Sample) -> Array:
        """The squared error of each shift, judged by the part of its patch that neither gain nor shift explains."""
        mismatch = 1 / np.maximum(sample.correlations, 0.1) ** 2 - 1
        unexplained = np.maximum(mismatch - self.slopes * np.square(sample.shifts_px).sum(0), mismatch / 4)
        return np.asarray(2 * _NOISE_AREA_PX / PATCH_PX**2 * unexplained / self.slopes)


def _without_plane(pixels: Array) -> Array:
    return np.asarray(pixels - pixels.dot(_PLANE).dot(_PLANE.T))


def cut(luma: Array, origins_px: Array) -> Patches:
    """The patches with these top-left pixels, made blind to brightness, its slope and gain."""
    count, size = len(origins_px), size_of(luma)
    framed = sliding_window_view(luma, (PATCH_PX + 2,) * 2)[origins_px[:, 1] - 1, origins_px[:, 0] - 1]
    framed = framed.astype(np.float32)
    along_x, along_y = (framed[:, :, 2:] - framed[:, :, :-2]) / 2, (framed[:, 2:] - framed[:, :-2]) / 2
    sobel_x = (along_x[:, :-2] + 2 * along_x[:, 1:-1] + along_x[:, 2:]) / 4
    sobel_y = (along_y[:, :, :-2] + 2 * along_y[:, :, 1:-1] + along_y[:, :, 2:]) / 4
    pixels = _without_plane(framed[:, 1:-1, 1:-1].reshape(count, -1))
    contrasts = np.linalg.norm(pixels, axis=1) + 1e-3
    pattern = (pixels / contrasts[:, None])[:, None]

    def gradients(x: Array, y: Array) -> Array:
        both = _without_plane(np.stack([x, y], 1).reshape(2 * count, -1)).reshape(count, 2, -1)
        return np.asarray(both - (both @ pattern.transpose(0, 2, 1)) * pattern)

    # Sobel weights ignore the finest, most aliased detail; central differences keep the step's length true.
    smooth, sharp = gradients(sobel_x, sobel_y), gradients(along_x[:, 1:-1], along_y[:, :, 1:-1])
    to_shift = -np.linalg.inv(smooth @ sharp.transpose(0, 2, 1) + 1e-2 * np.eye(2, dtype=np.float32)) @ smooth
    points = project(to_units(size), origins_px + (PATCH_PX - 1) / 2)
    information = (sharp @ sharp.transpose(0, 2, 1)).astype(float)
    whitening = whitening_for((smooth @ smooth.transpose(0, 2, 1)).astype(float))
    readers = np.concatenate([whitening.astype(np.float32) @ to_shift * contrasts[:, None, None], pattern], 1)
    slopes = (whitening[:, 1:] @ information @ whitening[:, 1, :, None]).ravel() / contrasts**2 + 1e-4
    return Patches(
        points, whitening, np.linalg.inv(whitening), px_per_unit(size), readers, contrasts.astype(float), slopes
    )


def stretches(probes_px: Array) -> Array:
    """(N, 2, 2): how a small shift of each patch in its anchor moves it in the frame."""
    return np.asarray((probes_px @ _TO_AFFINE[:, 1:]).transpose(1, 0, 2))


def centres_px(probes_px: Array) -> Array:
    """(2, N): where the middle of each patch lies."""
    return np.asarray(probes_px @ _TO_AFFINE[:, 0])


def in_view(places_px: Array, size: Size, margin_px: float = 0) -> Array:
    """Which patches with these (2, N) centres lie wholly inside a frame."""
    (x, y), rim = places_px, PATCH_PX / 2 + margin_px
    return np.asarray((np.minimum(x, y) > rim) & (x < size[0] - 1 - rim) & (y < size[1] - 1 - rim))
