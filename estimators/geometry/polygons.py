"""Polygons."""

from __future__ import annotations

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import lengths


def subdivided(outline: Array, longest: float) -> Array:
    """With points along its sides, so that they can bend as a lens bends them."""
    sides = np.roll(outline, -1, 0) - outline
    counts = np.clip(np.ceil(lengths(sides) / longest), 1, 32).astype(int)
    shares = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)) / np.repeat(counts, counts)
    return np.asarray(np.repeat(outline, counts, 0) + np.repeat(sides, counts, 0) * shares[:, None])
