"""Following: small patches of the anchor, each turned into a sub-pixel shift by one stored matrix.

It reads only the patches, so its cost does not grow with resolution. It reaches about two pixels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimators import settings
from estimators.arrays import Array, Size
from estimators.fit import Fit, Layout, refit, tightness
from estimators.geometry import IDENTITY, project, size_of, to_pixels, to_units
from estimators.view import View

PATCH_PX = 16
FIRST_UNREST = 0.01
MAX_UNREST = 1.0
_CALM_UNREST = 0.002
_DRAG_PER_FLOW = 8  # when static landmarks disagree, the fit may have sided with the wrong ones
_TIGHT_SHARE = 0.7
_NARROW_PX = 0.2, 0.12, 0.1
_FORGIVENESS = 0.3
_BIAS_PER_MISMATCH = 2  # another light shifts all patches alike, which their scatter does not show
_AXIS = np.arange(PATCH_PX) - (PATCH_PX - 1) / 2
_OFFSETS = np.stack([np.ones(PATCH_PX**2), np.tile(_AXIS, PATCH_PX), np.repeat(_AXIS, PATCH_PX)]).astype(np.float32)
_PLANE = np.ascontiguousarray((_OFFSETS / np.linalg.norm(_OFFSETS, axis=1, keepdims=True)).T)


@dataclass(frozen=True)
class Reading:
    """What the landmarks made of one frame."""

    fit: Fit
    points: Array
    cells: Array
    visible: Array
    matched: Array
    agreeing: Array
    correlations: Array
    gains: Array
    share: float
    """Agreeing landmarks as a share of those in view."""
    support: float
    """The same, each counted by its static weight."""
    mismatch: float
    """One less the mean correlation of those that agree."""
    consistency: float
    flow: float
    """The mean motion left on static landmarks, in units."""

    @property
    def tight(self) -> float:
        """The share of landmarks in view that fit almost exactly, whatever their static weight."""
        return float(self.matched @ tightness(self.fit.squared_px) / np.count_nonzero(self.visible))

    def teach(self, unrest: Array, rate: float) -> None:
        """Move each cell's unrest towards what this frame showed. An unmatched landmark counts as restless."""
        seen = np.where(self.matched, np.minimum(self.fit.squared_px, MAX_UNREST), 0.25 * MAX_UNREST)
        change = seen - unrest[self.cells]
        # Trust returns more slowly than it goes, so that it outlasts the lull between gusts.
        unrest[self.cells] += rate * self.visible * np.maximum(change, _FORGIVENESS * change)


def static_weights(unrest: Array) -> Array:
    """From 0 to 1, measured against the calmest tenth, so that a noisy night leaves them as they were."""
    calmest = max(_CALM_UNREST, sorted(unrest.tolist())[len(unrest) // 10])
    return np.asarray(np.square(calmest / (calmest + unrest)))


def grid(size: Size, count: int) -> Size:
    """Columns and rows of about `count` square cells."""
    side = math.sqrt(size[0] * size[1] / count)
    return max(1, round(size[0] / side)), max(1, round(size[1] / side))


def first_unrest(size: Size, count: int) -> Array:
    return np.full(math.prod(grid(size, count)), FIRST_UNREST)


def cell_of(points: Array, size: Size, cells: Size) -> Array:
    """The flat index of the grid cell that holds each point in units, or of the nearest one."""
    place = np.clip((project(to_pixels(size), points) * cells / size).astype(int), 0, np.array(cells) - 1)
    return np.asarray(place @ [1, cells[0]])


def _best_corners(view: View, usable: Array, count: int) -> Array:
    """The top-left pixel of the patch on the strongest corner of each cell, less the featureless cells."""
    small, size = view.small, np.array(view.luma_size)
    scale = size / size_of(small)
    window = max(3, round(0.7 * PATCH_PX / scale[0]) | 1)
    strength = cv2.cornerMinEigenVal(small, window, borderType=cv2.BORDER_REPLICATE)
    rim = math.ceil((PATCH_PX / 2 + 3) / scale[0])
    clear = cv2.erode(usable, np.ones((2 * rim + 1,) * 2), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    strength[clear == 0] = 0
    columns, rows = grid(view.size, count)
    across, down = np.linspace(0, small.shape[1], columns + 1), np.linspace(0, small.shape[0], rows + 1)
    inset = min(across[1], down[1]) / 8  # keeps neighbours from sharing one corner
    found = []
    for top, bottom in zip((down[:-1] + inset).astype(int), (down[1:] - inset + 1).astype(int), strict=True):
        for left, right in zip((across[:-1] + inset).astype(int), (across[1:] - inset + 1).astype(int), strict=True):
            _, best, _, (x, y) = cv2.minMaxLoc(strength[top:bottom, left:right])
            found.append((best, left + x, top + y))
    table = np.array(found)
    strong = table[:, 0] > max(2e-6, 2e-3 * np.quantile(table[:, 0], 0.8))
    return np.asarray(np.clip(np.rint((table[strong, 1:] + 0.5) * scale - PATCH_PX / 2), 1, size - PATCH_PX - 1), int)


def _without_plane(patches: Array) -> Array:
    return np.asarray(patches - (patches @ _PLANE) @ _PLANE.T)


class Landmarks:
    """An anchor's patches. `find` gives None for a picture with too few corners."""

    @classmethod
    def find(cls, view: View, usable: Array, options: settings.Landmarks) -> Landmarks | None:
        origins = _best_corners(view, usable, options.count)
        return cls(view, origins, options) if len(origins) >= options.min_agreeing else None

    def __init__(self, view: View, origins_px: Array, options: settings.Landmarks) -> None:
        self._options, count = options, len(origins_px)
        framed = sliding_window_view(view.luma, (PATCH_PX + 2,) * 2)[origins_px[:, 1] - 1, origins_px[:, 0] - 1]
        framed = framed.astype(np.float32)
        along_x, along_y = (framed[:, :, 2:] - framed[:, :, :-2]) / 2, (framed[:, 2:] - framed[:, :-2]) / 2
        sobel_x = (along_x[:, :-2] + 2 * along_x[:, 1:-1] + along_x[:, 2:]) / 4
        sobel_y = (along_y[:, :, :-2] + 2 * along_y[:, :, 1:-1] + along_y[:, :, 2:]) / 4
        patches = _without_plane(framed[:, 1:-1, 1:-1].reshape(count, -1))
        self._contrast = np.linalg.norm(patches, axis=1) + 1e-3
        pattern = (patches / self._contrast[:, None])[:, None]

        def gradients(x: Array, y: Array) -> Array:
            both = _without_plane(np.stack([x, y], 1).reshape(2 * count, -1)).reshape(count, 2, -1)
            return np.asarray(both - (both @ pattern.transpose(0, 2, 1)) * pattern)

        # Sobel weights ignore the finest, most aliased detail; central differences keep the step's length true.
        smooth, sharp = gradients(sobel_x, sobel_y), gradients(along_x[:, 1:-1], along_y[:, :, 1:-1])
        to_shift = -np.linalg.inv(smooth @ sharp.transpose(0, 2, 1) + 1e-2 * np.eye(2, dtype=np.float32)) @ smooth
        self.points = project(to_units(view.luma_size), origins_px + (PATCH_PX - 1) / 2)
        self.layout = Layout(self.points, (smooth @ smooth.transpose(0, 2, 1)).astype(float), view.luma_size)
        whitened = self.layout.whitening.astype(np.float32) @ to_shift * self._contrast[:, None, None]
        self._readers = np.concatenate([whitened, pattern], 1)
        self.cells = cell_of(self.points, view.size, grid(view.size, options.count))
        steps = np.array([[0, 0], [1, 0], [0, 1]]) / self.layout.px_per_unit
        self._probes = (self.points + steps[:, None]).reshape(-1, 2)

    def _sample(self, luma: Array, anchor_to_frame: Array) -> tuple[Array, Array, Array, Array]:
        """Whether each patch is in view, its whitened shift, its correlation and its gain."""
        size = size_of(luma)
        probes = project(to_pixels(size) @ anchor_to_frame, self._probes).reshape(3, -1, 2)
        local = np.empty((2, probes.shape[1], 3), np.float32)
        local[..., 0], local[..., 1:] = probes[0].T, (probes[1:] - probes[0]).T
        x, y, rim = probes[0, :, 0], probes[0, :, 1], PATCH_PX / 2
        visible = (np.minimum(x, y) > rim) & (x < size[0] - 1 - rim) & (y < size[1] - 1 - rim)
        maps = (local.reshape(-1, 3) @ _OFFSETS).reshape(2, len(x), -1)
        patches = cv2.remap(luma, maps[0], maps[1], cv2.INTER_LINEAR).astype(np.float32)
        read = (self._readers @ patches[:, :, None])[:, :, 0].T.astype(float, order="C")
        plane = patches @ _PLANE
        energy = np.einsum("ij,ij->i", patches, patches) - np.einsum("ij,ij->i", plane, plane)
        amplitude = np.maximum(read[2], 1e-3)
        return visible, read[:2] / amplitude, np.minimum(amplitude / np.sqrt(np.abs(energy) + 16), 1), amplitude

    def _fit(
        self, anchor_to_frame: Array, shifts_px: Array, quality: Array, static: Array, turning: bool
    ) -> Fit | None:
        """Wind drags a wide fit along with the crop, and the static weights then learn the wrong lesson.

        So if that fit is loose, the tightest cluster of shifts competes, on nearly equal weights.
        """
        weights = quality * static
        wide = refit(anchor_to_frame, self.layout, shifts_px, weights, (1, 0.3, 0.1), turning)
        if wide is None or weights @ tightness(wide.squared_px) > _TIGHT_SHARE * weights.sum():
            return wide
        even = quality * static**0.3
        start_px = self.layout.tightest_shift(shifts_px, even)
        narrow = refit(anchor_to_frame, self.layout, shifts_px, even, _NARROW_PX, turning, start_px)
        return (
            narrow
            if narrow and even @ tightness(narrow.squared_px) > 1.12 * even @ tightness(wide.squared_px)
            else wide
        )

    def resting(self, luma: Array, moved: Array) -> Array:
        """Which landmarks are exactly where they were on the sensor, and so contradict the pose `moved`."""
        visible, shifts_px, correlations, _ = self._sample(luma, IDENTITY)
        expected_px = self.layout.whiten((project(moved, self.points) - self.points) * self.layout.px_per_unit)
        exact = visible & (correlations > 0.8) & (tightness(np.square(shifts_px).sum(0)) > 0.5)
        return np.asarray(exact & (np.square(expected_px).sum(0) > 0.15))

    def read(self, luma: Array, anchor_to_frame: Array, unrest: Array, turning: bool) -> Reading | None:
        """Refine a guess that is within about two pixels. `unrest` is the running squared residual of each cell."""
        options, static = self._options, static_weights(unrest[self.cells])
        for _ in range(5):
            visible, shifts_px, correlations, amplitudes = self._sample(luma, anchor_to_frame)
            matched = visible & (correlations > options.min_correlation)
            if np.count_nonzero(matched) < options.min_agreeing:
                return None
            calm = matched * static
            squares = correlations * correlations
            fit = self._fit(anchor_to_frame, shifts_px, matched * squares / (1.02 - squares), static, turning)
            if fit is None:
                return None
            anchor_to_frame = fit.anchor_to_frame
            if fit.step_px < 0.3:
                break
        else:
            return None
        agreeing = matched & (fit.squared_px < 0.5)
        count = np.count_nonzero(agreeing)
        if count < options.min_agreeing:
            return None
        total = calm.sum()
        consistency, flow = (
            float(calm @ agreeing / total),
            float(calm @ np.sqrt(fit.squared_px) / total) / self.layout.px_per_unit,
        )
        mismatch = 1 - float(correlations @ agreeing) / count
        error = math.hypot(fit.error * (1 + _BIAS_PER_MISMATCH * mismatch), _DRAG_PER_FLOW * flow * (1 - consistency))
        return Reading(
            replace(fit, error=error), self.points,
            self.cells, visible, matched, agreeing, correlations, amplitudes / self._contrast,
            share=count / np.count_nonzero(visible),
            support=float(static @ agreeing / (static @ visible)),
            mismatch=mismatch,
            consistency=consistency,
            flow=flow,
        )  # fmt: skip
