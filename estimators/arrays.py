"""Names for the shapes that cross module borders."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rows = list[list[float]]
"""A small array as plain lists."""
Size = tuple[int, int]
"""Width and height in pixels."""
