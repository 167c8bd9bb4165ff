"""Small patches of an anchor, each with a stored matrix that turns it into a sub-pixel shift.

Only the patches are read, so the cost does not grow with resolution. They reach about two pixels.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framedrift.estimators.arrays import Array
from framedrift.estimators.fit import Layout
from framedrift.estimators.geometry import project, size_of, to_pixels, to_units

PATCH_PX = 16
_AXIS = np.arange(PATCH_PX) - (PATCH_PX - 1) / 2
_OFFSETS = np.stack([np.ones(PATCH_PX**2), np.tile(_AXIS, PATCH_PX), np.repeat(_AXIS, PATCH_PX)])
_PLANE = np.ascontiguousarray((_OFFSETS / np.linalg.norm(_OFFSETS, axis=1, keepdims=True)).T, np.float32)
# A homography is affine across one patch, so three probes place all of its pixels. The first is its centre.
_PROBES_PX = np.array([[0, 0], [1, 0], [0, 1]])
_BETWEEN_PROBES = np.linalg.solve(np.vstack([np.ones(3), _PROBES_PX.T]), _OFFSETS).astype(np.float32)


class Sample(NamedTuple):
    """What each patch shows in one frame."""

    centres_px: Array
    """(2, N): where in the frame it was read."""
    shifts_px: Array
    """(2, N), whitened."""
    correlations: Array
    gains: Array


@dataclass(frozen=True)
class Patches:
    probes: Array
    """(3, N, 3): homogeneous points, in units."""
    readers: Array
    """(N, 3, pixels): the rows that give a patch's two shifts and its amplitude."""
    contrasts: Array

    def only(self, chosen: Array) -> Patches:
        return Patches(self.probes.take(chosen, 1), self.readers.take(chosen, 0), self.contrasts[chosen])

    def sample(self, luma: Array, anchor_to_frame: Array) -> Sample:
        probes = to_pixels(size_of(luma)).dot(anchor_to_frame).dot(self.probes.reshape(3, -1))
        places_px = (probes[:2] / probes[2]).astype(np.float32)
        across, down = places_px.reshape(-1, 3).dot(_BETWEEN_PROBES).reshape(2, -1, PATCH_PX**2)
        pixels = cv2.remap(luma, across, down, cv2.INTER_LINEAR).astype(np.float32)
        columns, plane = pixels[:, :, None], pixels.dot(_PLANE)
        read = (self.readers @ columns)[:, :, 0].T.astype(float, order="C")
        energy = (pixels[:, None] @ columns - plane[:, None] @ plane[:, :, None]).ravel()
        amplitudes = np.maximum(read[2], 1e-3)
        correlations = np.minimum(amplitudes / np.sqrt(np.maximum(energy, 0, dtype=float) + 16), 1)
        return Sample(places_px[:, ::3], read[:2] / amplitudes, correlations, amplitudes / self.contrasts)


def _without_plane(pixels: Array) -> Array:
    return np.asarray(pixels - (pixels @ _PLANE) @ _PLANE.T)


def cut(luma: Array, origins_px: Array) -> tuple[Patches, Layout]:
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
    layout = Layout(points, (smooth @ smooth.transpose(0, 2, 1)).astype(float), size)
    whitened = layout.whitening.astype(np.float32) @ to_shift * contrasts[:, None, None]
    probes = np.ones((3, count, 3))
    probes[:2] = (points[:, None] + _PROBES_PX / layout.px_per_unit).transpose(2, 0, 1)
    return Patches(probes, np.concatenate([whitened, pattern], 1), contrasts.astype(float)), layout


def in_view(sample: Sample, luma: Array) -> Array:
    """Which patches lay wholly inside the frame."""
    (x, y), (width, height), rim = sample.centres_px, size_of(luma), PATCH_PX / 2
    return np.asarray((np.minimum(x, y) > rim) & (x < width - 1 - rim) & (y < height - 1 - rim))
