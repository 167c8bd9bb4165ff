"""The mapping that users get: from a frame's pixels to the reference's, with the lens in it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import inverse, px_per_unit, size_of
from framedrift.estimators.geometry.lens import Lens
from framedrift.estimators.geometry.resampling import Resampler

BORDERS = {"black": cv2.BORDER_CONSTANT, "replicate": cv2.BORDER_REPLICATE}
_DEPTHS = ("uint8", "uint16", "int16", "float32", "float64")


class Sensor(NamedTuple):
    """Where the lens's centre is in a picture, and how many pixels make one of its units, across and down."""

    size: Size
    centre: tuple[float, float]
    scale: tuple[float, float]

    @classmethod
    def of(cls, size: Size, measured_as: Size, lens: Lens, zoom: float) -> Sensor:
        """`measured_as` is the shape that the picture was stretched to, if it came squeezed."""
        across, down = (zoom * px_per_unit(measured_as) * size[axis] / measured_as[axis] for axis in (0, 1))
        centre = (size[0] - 1) / 2 + across * lens.centre_x, (size[1] - 1) / 2 + down * lens.centre_y
        return cls(size, centre, (across, down / lens.squeeze**0.5))


def as_points(points: ArrayLike) -> Array:
    """Any array whose last axis is x and y, as floats."""
    given = np.asarray(points, float)
    if given.size and given.shape[-1:] != (2,):
        raise ValueError(f"points must be N x 2, as x and y; these have the shape {given.shape}")
    return given if given.size else given.reshape(0, 2)


class Warp(NamedTuple):
    """Takes a pixel of one frame to the reference, and back. (0, 0) is the centre of the top-left pixel."""

    frame: Sensor
    reference: Sensor
    k: tuple[float, float, float]
    """The lens's bend."""
    matrix: tuple[tuple[float, ...], ...]
    """3x3: from the frame's rays to the reference's."""

    @classmethod
    def from_result(cls, result: Mapping[str, Any] | str | bytes) -> Warp:
        """From one result, as a dict or as the JSON of an MQTT message. Raises ValueError if its track was lost."""
        fields = json.loads(result) if isinstance(result, str | bytes) else result
        if not isinstance(fields, Mapping) or "H" not in fields:
            raise ValueError("this is not a framedrift result: it has no H")
        if fields["H"] is None:
            raise ValueError(f"this result has no warp, since the track was lost ({fields.get('reason')})")
        flat = {"centre": (0, 0), "scale": (1, 1)}  # results of the first release have only H
        warp = fields.get("warp") or {"frame": flat, "reference": flat, "k": (0, 0, 0), "M": fields["H"]}
        frame, reference = (
            Sensor(tuple(fields[size]), tuple(warp[side]["centre"]), tuple(warp[side]["scale"]))
            for side, size in (("frame", "size"), ("reference", "reference_size"))
        )
        return cls(frame, reference, tuple(warp["k"]), tuple(map(tuple, warp["M"])))

    def inverse(self) -> Warp:
        """From the reference to the frame."""
        return Warp(
            self.reference, self.frame, self.k, tuple(map(tuple, inverse(np.array(self.matrix, float)).tolist()))
        )

    def _mapped(self, points: ArrayLike, source: Sensor, matrix: Array, target: Sensor) -> Array:
        given, lens = as_points(points), Lens(*self.k)
        rays = lens.rays((given.reshape(-1, 2) - source.centre) / source.scale)
        return np.asarray(lens.points(matrix.dot(rays)) * target.scale + target.centre).reshape(given.shape)

    def to_reference(self, points: ArrayLike) -> Array:
        """Where N x 2 pixels of the frame lie in the reference."""
        return self._mapped(points, self.frame, np.array(self.matrix), self.reference)

    def from_reference(self, points: ArrayLike) -> Array:
        """Where N x 2 pixels of the reference lie in the frame."""
        return self._mapped(points, self.reference, inverse(np.array(self.matrix, float)), self.frame)

    def rectify(self, image: Array, *, border: str = "black") -> Array:
        """The frame as the reference saw the scene. What it does not cover is `black`, or `replicate`s its edge."""
        if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or str(image.dtype) not in _DEPTHS:
            raise TypeError(f"the image must be a numpy array of rows, columns and channels, of {', '.join(_DEPTHS)}")
        if size_of(image) != self.frame.size:
            raise ValueError("this warp is for {}x{} pixels, not {}x{}".format(*self.frame.size, *size_of(image)))
        if border not in BORDERS:
            raise ValueError(f"border must be {' or '.join(BORDERS)}, not {border!r}")
        return Resampler(self.from_reference, self.reference.size).draw(image, BORDERS[border])
