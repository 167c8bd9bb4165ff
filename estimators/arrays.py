"""Names for the shapes that cross module borders, and a quick statistic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = list[list[float]]
"""A small array as plain lists."""
Size = tuple[int, int]
"""Width and height in pixels."""


def quantile(values: Array, share: float) -> float:
    """The nearest of the values. `np.quantile` spends ten times as long on being general."""
    rank = round(share * (values.size - 1))
    return float(np.partition(values, rank, None)[rank])
