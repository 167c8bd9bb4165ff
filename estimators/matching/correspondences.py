"""What every matcher gives the fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array


class Correspondences(NamedTuple):
    """Points of an anchor, and how far from each the frame shows it, when seen through the present guess."""

    points: Array
    whitening: Array
    """(N, 2, 2): it shrinks a shift along the direction in which its point is imprecise, as along an edge."""
    shifts_px: Array
    """(2, N), whitened."""
    weights: Array
    """Zero for a point that was not found."""
    px_per_unit: float
    hidden_px2: Array | float = 0.0
    """Squared error that a point may have without its residual showing it."""
    places: Array | None = None
    """Where the guess puts the points, if the matcher has worked that out."""
    caution: float = 1.0
    """Times the error that their scatter shows, for a bias that they all share."""


def whitening_for(information: Array) -> Array:
    """Only the shape of each 2x2 matrix matters."""
    strength, axes = np.linalg.eigh(information)
    shares: Array = strength / strength[:, 1:].clip(1e-12)  # nested in numpy's functions, this takes mypy minutes
    return np.asarray(shares.clip(1e-3, 1)[:, :, None] ** 0.5 * axes.transpose(0, 2, 1))


def whitened(whitening: Array, shifts_px: Array) -> Array:
    """(2, N) for (N, 2) shifts."""
    return np.ascontiguousarray(np.einsum("nij,nj->in", whitening, shifts_px))
