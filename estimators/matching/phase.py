"""Phase correlation: the shift between two grey pictures of one size. It knows nothing of roll or zoom."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import size_of

_PEAK_WIDTH_PX = 1.0


@dataclass(frozen=True)
class Shift:
    """Where the fixed picture's content lies in the moving one, and the peak's height from 0 to 1."""

    x_px: float
    y_px: float
    response: float


@lru_cache(8)
def _window(size: Size) -> Array:
    return np.sqrt(np.outer(np.hanning(size[1]), np.hanning(size[0]))).astype(np.float32)


@lru_cache(8)
def _passband(size: Size) -> Array:
    """Makes the peak a Gaussian of height one, whose centre three samples give exactly."""
    frequencies = np.hypot(np.fft.fftfreq(size[1])[:, None], np.fft.fftfreq(size[0]))
    band = np.exp(-2 * (np.pi * _PEAK_WIDTH_PX * frequencies) ** 2)
    return np.asarray(band / band.sum(), np.float32)


def spectrum(grey: Array) -> Array:
    """The windowed picture's phases, as complex numbers of length one."""
    windowed = (grey.astype(np.float32) - np.float32(cv2.mean(grey)[0])) * _window(size_of(grey))
    values = cv2.dft(windowed, flags=cv2.DFT_COMPLEX_OUTPUT).view(np.complex64)[..., 0]
    return np.asarray(values / (np.abs(values) + np.float32(1e-3)))


def by_quarters(fixed: Array, moving: Array) -> list[Shift]:
    """For each quarter of two grey pictures."""
    height, width = (side // 2 for side in fixed.shape)
    quarters = [np.s_[top : top + height, left : left + width] for top in (0, height) for left in (0, width)]
    return [correlate(spectrum(fixed[each]), spectrum(moving[each])) for each in quarters]


def correlate(fixed: Array, moving: Array) -> Shift:
    """Compare two values of `spectrum`."""
    width, height = size_of(fixed)
    product = (moving * fixed.conj() * _passband((width, height))).astype(np.complex64)
    surface = cv2.idft(product[..., None].view(np.float32), flags=cv2.DFT_REAL_OUTPUT)
    _, response, _, (x, y) = cv2.minMaxLoc(surface)

    def refined(line: Array, at: int) -> float:
        before, peak, after = np.log(np.maximum(line.take([at - 1, at, at + 1], mode="wrap"), 1e-6))
        step = np.clip((before - after) / min(2 * (before - 2 * peak + after), -1e-9), -0.5, 0.5)
        return float((at + len(line) // 2) % len(line) - len(line) // 2 + step)

    return Shift(refined(surface[y], x), refined(surface[:, x], y), min(1.0, max(0.0, response)))
