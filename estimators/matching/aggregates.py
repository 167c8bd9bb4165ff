"""Ways to turn the ensemble's (members, 4, 2) corner positions into one (4, 2) answer."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.settings import Aggregate

_KEPT_SHARE = 0.8


def _geometric_mean(corners: Array) -> Array:
    """Logarithms need positive numbers, so a coordinate that reaches below 1 is lifted for the purpose."""
    lift = np.maximum(0, 1 - corners.min(0))
    return np.asarray(np.exp(np.log(corners + lift).mean(0)) - lift)


def _without_worst(corners: Array) -> Array:
    """Drops the member furthest from the mean. Of two, neither is worse."""
    distances = np.linalg.norm(corners - corners.mean(0), axis=2).sum(1)
    return corners if len(corners) < 3 else np.delete(corners, distances.argmax(), 0)


def _geometric_median(corners: Array) -> Array:
    """Weiszfeld's iteration, per corner."""
    centre = corners.mean(0)
    for _ in range(50):
        pull = 1 / np.maximum(np.linalg.norm(corners - centre, axis=2, keepdims=True), 1e-9)
        centre = (corners * pull).sum(0) / pull.sum(0)
    return np.asarray(centre)


_DISTANCES: dict[str, Callable[[Array], Array]] = {
    "euclidean": lambda offsets: np.square(offsets).sum(1),
    "manhattan": lambda offsets: np.abs(offsets).sum(1),
    "mahalanobis": lambda offsets: (offsets @ np.linalg.inv(_shrunk_covariance(offsets)) * offsets).sum(1),
}


def _shrunk_covariance(offsets: Array) -> Array:
    """With few members the plain covariance is singular, and makes every member equally far."""
    covariance = offsets.T @ offsets / len(offsets)
    return np.asarray(covariance + (0.1 * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance)))


def _mean_of_nearest(vectors: Array, distance: str) -> Array:
    order = _DISTANCES[distance](vectors - vectors.mean(0)).argsort(kind="stable")
    return np.asarray(vectors[order[: math.ceil(_KEPT_SHARE * len(vectors))]].mean(0))


_PLAIN: dict[str, Callable[[Array], Array]] = {
    "mean": lambda corners: corners.mean(0),
    "median": lambda corners: np.median(corners, 0),
    "gmean": _geometric_mean,
    "gmean+mean": lambda corners: (_geometric_mean(corners) + corners.mean(0)) / 2,
    "mean-worst": lambda corners: _without_worst(corners).mean(0),
    "median-worst": lambda corners: np.median(_without_worst(corners), 0),
    "geometric-median": _geometric_median,
}


def aggregate(corners: Array, name: Aggregate) -> Array:
    if name in _PLAIN:
        return _PLAIN[name](corners)
    distance, scope = name.split("-")
    if scope == "corner":
        return np.stack([_mean_of_nearest(corners[:, corner], distance) for corner in range(4)])
    return _mean_of_nearest(corners.reshape(-1, 8), distance).reshape(4, 2)
