"""Following: patches on an anchor's best corners, each weighed by how still it has kept, and the fit to them."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from framedrift.estimators import patches, settings
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.fit import Fit, refit, tightness
from framedrift.estimators.geometry import IDENTITY, project, size_of, span, to_pixels, translation
from framedrift.estimators.patches import PATCH_PX
from framedrift.estimators.view import View

SETTLED_PX = 0.3
"""After a larger correction, the patches are read again."""
FIRST_UNREST = 0.01
MAX_UNREST = 1.0
_CALM_UNREST = 0.002
_DRAG_PER_FLOW = 8  # when static landmarks disagree, the fit may have sided with the wrong ones
_TIGHT_SHARE = 0.7
_RIGID_SHARE = 0.45
_CLEAR_CORRELATION = 0.8
_NARROW_PX = 0.2, 0.12, 0.1
_FORGIVENESS = 0.3
_BIAS_PER_MISMATCH = 2  # another light shifts all patches alike, which their scatter does not show


class Reading(NamedTuple):
    """What the landmarks made of one frame."""

    fit: Fit
    points: Array
    cells: Array
    visible: Array
    matched: Array
    agreeing: Array
    correlations: Array
    gains: Array
    calm: Array
    """Each one's share of the static weight of those that matched."""
    share: float
    """Agreeing landmarks as a share of those in view."""
    support: float
    """The same, each counted by its static weight."""
    mismatch: float
    """One less the mean correlation of those that agree."""
    consistency: float
    flow: float
    """The mean motion left on static landmarks, in units."""
    span: float
    """How far those that agree spread, against those in view."""

    @property
    def tight(self) -> float:
        """The share of landmarks in view that fit almost exactly, whatever their static weight."""
        return float(self.matched @ tightness(self.fit.squared_px) / np.count_nonzero(self.visible))

    @property
    def rigid(self) -> bool:
        """Whether so much of the picture fits almost exactly that it cannot be the crest of a wave."""
        return self.tight > _RIGID_SHARE

    def teach(self, unrest: Array, rate: float, frames: int) -> None:
        """Move each cell's unrest towards what this frame showed. An unmatched landmark counts as restless.

        The reading stands for `frames`, glances included, or trust would take minutes to return on calm video.
        """
        seen = np.where(self.matched, np.minimum(self.fit.squared_px, MAX_UNREST), 0.25 * MAX_UNREST)
        change = seen - unrest[self.cells]
        # Trust returns more slowly than it goes, so that it outlasts the lull between gusts.
        forgiveness = min(1.0, _FORGIVENESS * frames)
        unrest[self.cells] += rate * self.visible * np.maximum(change, forgiveness * change)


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


class Landmarks:
    """An anchor's patches. `find` gives None for a picture with too few corners."""

    @classmethod
    def find(cls, view: View, usable: Array, options: settings.Landmarks) -> Landmarks | None:
        origins = _best_corners(view, usable, options.count)
        return cls(view, origins, options) if len(origins) >= options.min_agreeing else None

    def __init__(self, view: View, origins_px: Array, options: settings.Landmarks) -> None:
        self._options = options
        self.patches, self.layout = patches.cut(view.luma, origins_px)
        self.points = self.layout.points
        self.cells = cell_of(self.points, view.size, grid(view.size, options.count))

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
        _, shifts_px, correlations, _ = sample = self.patches.sample(luma, IDENTITY)
        visible = patches.in_view(sample, luma)
        expected_px = self.layout.whiten((project(moved, self.points) - self.points) * self.layout.px_per_unit)
        exact = visible & (correlations > _CLEAR_CORRELATION) & (tightness(np.square(shifts_px).sum(0)) > 0.5)
        return np.asarray(exact & (np.square(expected_px).sum(0) > 0.15))

    def as_one(self, luma: Array, near: Array) -> tuple[Array, Array]:
        """The pose, a small shift from `near`, that most landmarks share almost exactly; and which they are."""
        _, shifts_px, correlations, _ = sample = self.patches.sample(luma, near)
        clear = patches.in_view(sample, luma) & (correlations > _CLEAR_CORRELATION)
        shift_px = self.layout.tightest_shift(shifts_px, clear.astype(float))
        misses_px = shifts_px - (self.layout.whitening @ shift_px).T
        pose = near @ translation(*shift_px / self.layout.px_per_unit)
        return pose, clear & (tightness(np.square(misses_px).sum(0)) > 0.5)

    def read(self, luma: Array, anchor_to_frame: Array, unrest: Array, turning: bool) -> Reading | None:
        """Refine a guess that is within about two pixels. `unrest` is the running squared residual of each cell."""
        options, static = self._options, static_weights(unrest[self.cells])
        for _ in range(5):
            _, shifts_px, correlations, gains = sample = self.patches.sample(luma, anchor_to_frame)
            visible = patches.in_view(sample, luma)
            matched = visible & (correlations > options.min_correlation)
            if np.count_nonzero(matched) < options.min_agreeing:
                return None
            squares = correlations * correlations
            fit = self._fit(anchor_to_frame, shifts_px, matched * squares / (1.02 - squares), static, turning)
            if fit is None:
                return None
            anchor_to_frame = fit.anchor_to_frame
            if fit.step_px < SETTLED_PX:
                break
        else:
            return None
        agreeing = matched & (fit.squared_px < 0.5)
        count = np.count_nonzero(agreeing)
        if count < options.min_agreeing:
            return None
        calm = matched * static / (matched @ static)
        consistency, flow = float(calm @ agreeing), float(calm @ np.sqrt(fit.squared_px)) / self.layout.px_per_unit
        mismatch = 1 - float(correlations @ agreeing) / count
        error = math.hypot(fit.error * (1 + _BIAS_PER_MISMATCH * mismatch), _DRAG_PER_FLOW * flow * (1 - consistency))
        return Reading(
            fit._replace(error=error), self.points, self.cells, visible, matched, agreeing, correlations, gains, calm,
            share=count / np.count_nonzero(visible),
            support=float(static @ agreeing / (static @ visible)),
            mismatch=mismatch,
            consistency=consistency,
            flow=flow,
            span=span(self.points, agreeing, visible),
        )  # fmt: skip
