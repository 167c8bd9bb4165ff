"""Matching by edge orientation, which survives night, infrared, fog and snow.

The gradient is squared as a complex number, so an edge whose contrast reverses looks the same.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import project, px_per_unit, size_of, to_units
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.geometry.resampling import aligned
from framedrift.estimators.matching.correspondences import Correspondences, whitened, whitening_for

GATE_PX = 1.5
"""A tile agrees with a pose if its peak is within this."""
_TILE_COUNT = 100
_BATCH_PIXELS = 120_000
_CONFINED_SHARE = 0.25
"""When masks leave less of the picture than this, all the tiles go there."""
_REACH_PX = 10
_CHANCE_MISS_PX = 6
"""The usual distance from a chance peak to the truth."""


def orientation_field(grey: Array, usable: Array | None = None) -> Array:
    """Two channels: the doubled-angle direction of each edge, its strength levelled and the local mean removed."""
    # In place where it can be: fresh memory for every step would cost more than the arithmetic.
    smooth: Array = grey.astype(np.float32)
    cv2.GaussianBlur(smooth, (5, 5), 0.9, smooth)
    x, y = (np.asarray(cv2.Sobel(smooth, -1, dx, 1 - dx), np.float32) for dx in (1, 0))
    across = np.multiply(x, y, out=smooth)
    x *= x
    y *= y
    energy = x + y
    x -= y
    level = cv2.addWeighted(energy, 1, cv2.blur(energy, (15, 15), y), 2, 12, energy)
    channels: tuple[Array, Array] = cv2.divide(x, level, x), cv2.divide(across, level, across, 2)
    for channel in channels:
        channel -= cv2.blur(channel, (17, 17), y)
        if usable is not None:
            channel[usable == 0] = 0
    del energy, level, y
    return cv2.merge(channels)


def field_under(grey: Array, usable: Array, anchor_to_frame: RayWarp, size: Size) -> Array:
    """The field of a frame as the anchor would see it; zero where the frame has nothing to offer."""
    return orientation_field(*aligned(grey, usable, anchor_to_frame, size))


class Peaks(NamedTuple):
    """Each tile's peak near where it was looked for."""

    correspondences: Correspondences
    lags_px: Array
    heights: Array
    """In deviations from chance; zero for a tile without one."""


class Tiles:
    """An anchor's field in overlapping windows, each of which is correlated with a frame on its own."""

    def __init__(self, grey: Array, usable: Array) -> None:
        self._picture, field = (grey, usable), orientation_field(grey, usable)
        self.size = width, height = size_of(field)
        self.side = side = 64 if max(self.size) > 320 else 32
        left, top, *extent = cv2.boundingRect((field[..., 0] != 0).view(np.uint8))
        if not 0 < extent[0] * extent[1] < _CONFINED_SHARE * width * height:
            left, top, extent = 0, 0, [width, height]
        stride = max(side / 4, math.sqrt(extent[0] * extent[1] / _TILE_COUNT))
        self.worth = min(1.0, stride / (0.7 * side)) ** 1.5
        across, down = (
            first + np.linspace(0, max(0, n - side // 2), max(2, round(n / stride))).astype(int)
            for first, n in zip((left, top), extent, strict=True)
        )
        self._origins = np.stack(np.meshgrid(across, down), 2).reshape(-1, 2)
        self.points = project(to_units(self.size), self._origins - side // 4 + (side - 1) / 2)
        taper = np.sqrt(np.hanning(side + 2)[1:-1])
        self._window = np.repeat(np.outer(taper, taper)[..., None], 2, 2).astype(np.float32)
        self._own: tuple[list[Array], Array] | None = self._conjugates(field)
        lags = np.arange(-_REACH_PX, _REACH_PX + 1)
        self._to_lags = np.exp(2j * np.pi * np.outer(np.arange(side), lags) / side).astype(np.complex64) / side

    def _spectra(self, field: Array) -> Iterator[tuple[Array, Array]]:
        """Those of the tiles, with their energies: some at a time, to spare memory."""
        side, rim = self.side, self.side // 4
        field = cv2.copyMakeBorder(field, rim, side, rim, side, cv2.BORDER_CONSTANT)
        for origins in np.array_split(self._origins, math.ceil(len(self._origins) * side**2 / _BATCH_PIXELS)):
            spectra, energies = np.empty((len(origins), side, side, 2), np.float32), []
            for spectrum, (x, y) in zip(spectra, origins.tolist(), strict=True):
                cv2.multiply(field[y : y + side, x : x + side], self._window, spectrum)
                energies.append(cv2.norm(spectrum))
                cv2.dft(spectrum, spectrum)
            yield spectra.view(np.complex64)[..., 0], np.array(energies, np.float32)

    def _conjugates(self, field: Array) -> tuple[list[Array], Array]:
        spectra, energies = zip(*self._spectra(field), strict=True)
        return [np.conjugate(each, out=each) for each in spectra], np.concatenate(energies)

    def shed(self) -> None:
        """Free the anchor's spectra, which are megabytes, until they are needed again."""
        self._own = None

    def _surfaces(self, spectra: Array, conjugates: Array) -> Array:
        spectra *= conjugates
        # Damping the few strongest frequencies keeps one long edge from drowning the rest of its tile.
        magnitudes = np.abs(spectra)
        level = 10 * magnitudes.mean(axis=(1, 2), keepdims=True) + 1e-9
        magnitudes += level
        spectra *= np.divide(level, magnitudes, out=magnitudes)
        half = (spectra.reshape(-1, self.side) @ self._to_lags).reshape(len(spectra), self.side, -1)
        return np.asarray((self._to_lags.T @ half).real)

    def correlate(self, grey: Array, usable: Array, anchor_to_frame: RayWarp) -> Surfaces:
        self._own = own, own_energies = self._own or self._conjugates(orientation_field(*self._picture))
        batches = zip(self._spectra(field_under(grey, usable, anchor_to_frame, self.size)), own, strict=True)
        found = [(self._surfaces(spectra, conjugates), energies) for (spectra, energies), conjugates in batches]
        surfaces, energies = map(np.concatenate, zip(*found, strict=True))
        surfaces /= (energies * own_energies + 1e-6)[:, None, None]
        sizes = np.sort(np.abs(surfaces[:, ::2, ::2]).reshape(len(surfaces), -1))
        chance = np.maximum(1.48 * sizes[:, sizes.shape[1] // 2], 0.9 / self.side)
        textured = np.minimum(energies, own_energies) > self.side / 100
        return Surfaces(self, surfaces * (textured / chance)[:, None, None], chance, textured)


class Surfaces(NamedTuple):
    """Each tile's correlation with a frame, at every lag within reach."""

    tiles: Tiles
    deviations: Array
    """(tiles, lags down, lags across), in units of `chance`."""
    chance: Array
    textured: Array
    """Whether both pictures have texture in the tile."""

    def common_lag(self, weights: Array) -> tuple[Array, float]:
        """The one lag that most weight supports, and how many certain tiles' worth that is."""
        votes = weights.astype(np.float32).dot(_evidence(self.deviations).reshape(len(weights), -1))
        _, most, _, place = cv2.minMaxLoc(votes.reshape(self.deviations.shape[1:]))
        return np.array(place, float) - _REACH_PX, most * self.tiles.worth

    def likeliest_lags(self, weights: Array, peak_deviations: float) -> Array:
        """The lag of each tile under the best supported motion: one shift for all, or an affine fit to clear peaks."""
        count = len(weights)
        candidates = [np.tile(self.common_lag(weights)[0], (count, 1))]
        flat = self.deviations.reshape(count, -1)
        clear = flat.max(1) > peak_deviations
        if clear.sum() >= 6:
            lags = np.stack(np.divmod(flat.argmax(1), self.deviations.shape[2])[::-1], 1) - _REACH_PX
            places = self.tiles.points * px_per_unit(self.tiles.size)
            affine = cv2.estimateAffine2D(places[clear], (places + lags)[clear], ransacReprojThreshold=GATE_PX)[0]
            if affine is not None:
                candidates.append(places @ affine[:, :2].T + affine[:, 2] - places)
        return max(candidates, key=lambda lags: float(weights.dot(_evidence(_at(self.deviations, lags)))))

    def peaks_near(self, lags_px: Array, radius_px: int, peak_deviations: float) -> Peaks:
        found_px, heights, curvatures = _peaks_near(self.deviations, lags_px, radius_px)
        heights *= heights > 0.65 * peak_deviations
        # A chance peak is found wherever the fit looks, so it agrees with any fit. Left to decide a direction that
        # the true peaks leave open, a few of them would make a wrong answer look precise.
        by_chance = 1 / (1 + np.exp(np.clip(2.5 * (heights - 0.85 * peak_deviations), -20, 20)))
        weights, whitening = (np.clip(heights, 2, 12) - 2) ** 2 * (1 - by_chance), whitening_for(curvatures)
        shifts_px, scale_px = whitened(whitening, found_px), px_per_unit(self.tiles.size)
        found = Correspondences(
            self.tiles.points, whitening, shifts_px, weights, scale_px, by_chance * _CHANCE_MISS_PX**2
        )
        return Peaks(found, found_px, heights)

    def correlations(self, lags_px: Array, heights: Array) -> Array:
        """Each tile's at its peak if it has a height, else at its lag."""
        return np.asarray(np.where(heights > 0, heights, _at(self.deviations, lags_px)) * self.chance)

    def evidence(self, peaks: Peaks) -> Array:
        """What each peak proves, from 0 for chance to 1 for certainty, less where tiles overlap.

        A straight edge or a codec's block grid peaks in many places, and so proves little about any one.
        """
        runner_up = (self.deviations * ~_around(peaks.lags_px, 2.5, _REACH_PX)).max(axis=(1, 2))
        return np.asarray(_evidence(peaks.heights - np.maximum(0, runner_up - 2.5)) * self.tiles.worth)


def _evidence(deviations: Array) -> Array:
    return np.asarray(np.square((deviations / 4 - 0.375).clip(0, 1)))


def _around(lags_px: Array, radius_px: float, reach_px: int) -> Array:
    """For each tile, which lags from -`reach_px` to `reach_px` lie within a square around its own."""
    near_x, near_y = np.abs(np.arange(-reach_px, reach_px + 1) - lags_px.T[:, :, None]) <= radius_px
    return np.asarray(near_y[:, :, None] & near_x[:, None])


def _at(surfaces: Array, lags_px: Array) -> Array:
    x, y = (np.clip(np.rint(lags_px), -_REACH_PX, _REACH_PX).astype(int) + _REACH_PX).T
    return np.asarray(surfaces[np.arange(len(x)), y, x])


def _peaks_near(surfaces: Array, lags_px: Array, radius_px: int) -> tuple[Array, Array, Array]:
    """The sub-pixel place, height and 2x2 curvature of each surface's peak near a lag; height 0 if it has none."""
    count, inner = len(surfaces), surfaces[:, 1:-1, 1:-1]
    allowed = _around(lags_px, radius_px + 0.5, _REACH_PX - 1)
    y, x = np.divmod((inner * allowed).reshape(count, -1).argmax(1), inner.shape[2])
    near = sliding_window_view(surfaces, (3, 3), axis=(1, 2))[np.arange(count), y, x].astype(float)
    heights = near[:, 1, 1]
    slopes = np.stack([near[:, 1, 2] - near[:, 1, 0], near[:, 2, 1] - near[:, 0, 1]], 1) / 2
    xx, yy = 2 * heights - near[:, 1, 0] - near[:, 1, 2], 2 * heights - near[:, 0, 1] - near[:, 2, 1]
    xy = (near[:, 0, 2] + near[:, 2, 0] - near[:, 0, 0] - near[:, 2, 2]) / 4
    xx, yy = np.maximum(xx, 1e-3), np.maximum(yy, 1e-3)
    xy = np.clip(xy, -0.95 * np.sqrt(xx * yy), 0.95 * np.sqrt(xx * yy))
    curvatures = np.stack([xx, xy, xy, yy], 1).reshape(-1, 2, 2)
    steps = np.clip(np.linalg.solve(curvatures, slopes[:, :, None])[:, :, 0], -0.7, 0.7)
    summit = (heights >= near.max(axis=(1, 2))) & allowed[np.arange(count), y, x]
    return np.stack([x, y], 1) + 1 - _REACH_PX + steps, heights * summit, curvatures
