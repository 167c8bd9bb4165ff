"""Names for the shapes that cross module borders, and a few quick sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = list[list[float]]
"""A small array as plain lists."""
Motions = Sequence[float]
"""Eight small motions. So few are quicker as plain numbers."""
Size = tuple[int, int]
"""Width and height in pixels."""


def blended(one: Motions, other: Motions, share: float) -> Motions:
    """With this share of the other."""
    return [a + share * (b - a) for a, b in zip(one, other, strict=True)]


def quantile(values: Array, share: float) -> float:
    """The nearest of the values. `np.quantile` spends ten times as long on being general."""
    rank = round(share * (values.size - 1))
    return float(np.partition(values, rank, None)[rank])


def median(values: Array) -> Array:
    """Along the first axis. `np.median` is slow on a few values, and loads a megabyte of masked arrays."""
    middle = (len(values) - 1) // 2, len(values) // 2
    ordered = np.partition(values, middle, 0)
    return np.asarray(ordered[middle[0]] / 2 + ordered[middle[1]] / 2)
