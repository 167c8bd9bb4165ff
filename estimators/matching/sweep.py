"""First guesses from correlating whole orientation fields, at one angle or at many."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import px_per_unit, size_of

ROLL_STEP_DEG = 1.5
_CLEARANCE_PX = 3
Spectrum = list[Array]
"""That of each channel of a field, packed as OpenCV does for real values."""


@dataclass(frozen=True)
class Peak:
    shift: Array
    """In units: it takes the anchor onto the compared field."""
    height: float
    deviations: float


def padded_spectrum(field: Array) -> Spectrum:
    """Padding by a half lets shifts reach half the picture before they wrap round."""
    height, width = field.shape[:2]
    below, beside = (cv2.getOptimalDFTSize(round(1.45 * n)) - n for n in (height, width))
    padded = cv2.copyMakeBorder(field, 0, below, 0, beside, cv2.BORDER_CONSTANT)
    return [cv2.dft(channel, nonzeroRows=height) for channel in cv2.split(padded)]


def peaks(anchor_spectrum: Spectrum, frame_spectrum: Spectrum, size: Size, count: int) -> list[Peak]:
    """The highest distinct peaks, best first."""
    one, other = (cv2.mulSpectrums(*pair, 0, conjB=True) for pair in zip(frame_spectrum, anchor_spectrum, strict=True))
    surface = np.fft.fftshift(cv2.idft(cv2.add(one, other)))
    width, height = size_of(surface)
    chance = float(cv2.meanStdDev(surface)[1][0, 0]) + 1e-9
    if count > 1:
        surface[surface < cv2.dilate(surface, np.ones((2 * _CLEARANCE_PX + 1,) * 2))] = 0
    found, scale = [], px_per_unit(size)
    for _ in range(count):
        _, top, _, (x, y) = cv2.minMaxLoc(surface)
        surface[y, x] = 0
        found.append(Peak(np.array([x - width // 2, y - height // 2]) / scale, top, top / chance))
    return found
