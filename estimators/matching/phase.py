"""Phase correlation: the shift between two grey pictures of one size. It knows nothing of roll or zoom."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy import fft  # now, or the first audit would wait for it

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import px_per_unit, size_of

_PEAK_WIDTH_PX = 1.0
DOMINANT_RESPONSE = 0.4
"""The peaks share a height of one, so no other is likely to be higher than one of this height."""


@dataclass(frozen=True)
class Shift:
    """Where the fixed picture's content lies in the moving one, and the peak's height from 0 to 1."""

    units: Array
    response: float


@lru_cache(8)
def _window(size: Size) -> Array:
    return np.sqrt(np.outer(np.hanning(size[1]), np.hanning(size[0]))).astype(np.float32)


@lru_cache(8)
def _passband(size: Size) -> Array:
    """Makes the peak a Gaussian of height one, whose centre three samples give exactly."""
    across, down = (np.exp(-2 * (np.pi * _PEAK_WIDTH_PX * fft.fftfreq(side)) ** 2) for side in size)
    return np.outer(down / down.sum(), across / across.sum()).astype(np.float32)


def spectrum(grey: Array) -> Array:
    """The windowed picture's phases, as complex numbers of length one."""
    windowed = (grey.astype(np.float32) - np.float32(cv2.mean(grey)[0])) * _window(size_of(grey))
    values = cv2.dft(windowed, flags=cv2.DFT_COMPLEX_OUTPUT).view(np.complex64)[..., 0]
    return np.asarray(values * np.reciprocal(np.abs(values) + np.float32(1e-3)))


def _surface(product: Array) -> Array:
    banded = (product * _passband(size_of(product))).astype(np.complex64)
    return cv2.idft(banded[..., None].view(np.float32), flags=cv2.DFT_REAL_OUTPUT)


def layers(fixed: Array, moving: Array) -> tuple[float, Array]:
    """From two values of `spectrum`: the response at no shift; and, centred, the correlation of what has moved alone.

    What is in place adds the same at opposite shifts, however it repeats. So the odd part of the correlation, which is
    the imaginary part of its spectrum, holds only what has moved.
    """
    product = moving * fixed.conj()
    return float(np.vdot(product.real, _passband(size_of(product)))), fft.fftshift(_surface(1j * product.imag))


def correlate(fixed: Array, moving: Array) -> Shift:
    """Compare two values of `spectrum`."""
    surface = _surface(moving * fixed.conj())
    _, response, _, (x, y) = cv2.minMaxLoc(surface)

    def refined(line: Array, at: int) -> float:
        before, peak, after = np.log(np.maximum(line.take([at - 1, at, at + 1], mode="wrap"), 1e-6))
        step = np.clip((before - after) / min(2 * (before - 2 * peak + after), -1e-9), -0.5, 0.5)
        return float((at + len(line) // 2) % len(line) - len(line) // 2 + step)

    shift_px = np.array([refined(surface[y], x), refined(surface[:, x], y)])
    return Shift(shift_px / px_per_unit(size_of(surface)), min(1.0, max(0.0, response)))
