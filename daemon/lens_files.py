"""Lenses as OpenCV describes them: a camera matrix and distortion coefficients, plain or fisheye."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from framedrift.daemon.system.errors import UserError, cause
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import corners, project, px_per_unit, to_pixels, to_units
from framedrift.estimators.geometry.lens import Lens
from framedrift.estimators.settings import LensSettings
from framedrift.estimators.solving.calibration import GivenLens, LensEstimate

_MATRIX_NAMES = ("cameramatrix", "k", "mtx", "intrinsics", "intrinsicmatrix")
_DISTORTION_NAMES = ("distortioncoefficients", "distcoeffs", "distcoeff", "distortion", "dist", "d")
_MAX_BYTES = 10_000_000
_PLAIN_ENOUGH_PX = 0.1
MARK = "Learnt by framedrift"
_ZERO = np.zeros(3)


def _entries(path: Path) -> dict[str, str]:
    """Each top-level entry's data as text, by its name without case or underscores. It may be XML, YAML or JSON."""
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(_MAX_BYTES)
    found: Mapping[str, Any]
    if text.lstrip().startswith("<"):
        from xml.etree import ElementTree  # which most daemons never need

        found = {each.tag: each.findtext("data") or each.text for each in ElementTree.fromstring(text)}
    else:
        found = yaml.load(re.sub(r"^%YAML.*", "", text), yaml.BaseLoader)
    return {
        name.lower().replace("_", ""): str(value.get("data") if isinstance(value, dict) else value)
        for name, value in found.items()
    }


def _numbers(entries: dict[str, str], names: tuple[str, ...]) -> Array:
    text = next((entries[name] for name in names if name in entries), "")
    return np.array(re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", text), float)


def _calibration(path: Path) -> GivenLens:
    try:
        entries = _entries(path)
    except OSError as error:
        raise UserError(f"cannot read lens.calibration {path}: {cause(error)}") from None
    except (UnicodeError, yaml.YAMLError, SyntaxError, AttributeError):  # XML's errors are SyntaxErrors
        raise UserError(f"lens.calibration {path} is not YAML, JSON or XML as OpenCV writes it") from None
    matrix, distortion = _numbers(entries, _MATRIX_NAMES), _numbers(entries, _DISTORTION_NAMES)
    if len(matrix) != 9 or min(matrix[0], matrix[4]) <= 0 or len(distortion) not in (4, 5, 8, 12, 14):
        raise UserError(f"lens.calibration {path} needs a 3x3 camera_matrix and 4 to 14 distortion_coefficients")
    matrix, model = matrix.reshape(3, 3), entries.get("distortionmodel", "") + entries.get("fisheyemodel", "")
    fisheye = len(distortion) == 4 and model not in ("plumb_bob", "radtan", "0")
    stated = np.r_[_numbers(entries, ("imagewidth", "width")), _numbers(entries, ("imageheight", "height"))]

    def lens_for(size: Size) -> LensEstimate:
        """A calibration that does not state its picture's size is taken to be for this one."""
        calibrated = (round(stated[0]), round(stated[1])) if len(stated) == 2 else size
        if not np.allclose(2 * matrix[:2, 2] / calibrated, 1, atol=0.3):
            raise UserError(
                f"lens.calibration {path} is not for pictures of {calibrated[0]}x{calibrated[1]}; "
                "give it image_width and image_height"
            )
        to_unit = np.diag([*(np.array(size) / max(size) * max(calibrated) / calibrated), 1]) @ to_units(calibrated)
        angles = np.linspace(0.02, 1.55, 120)
        directions = np.c_[np.sin(angles), 0 * angles, np.cos(angles)]
        radial = distortion * (fisheye or np.isin(np.arange(len(distortion)), (0, 1, 4, 5, 6, 7)))
        projector = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
        points = project(to_unit, projector(directions[None], _ZERO, _ZERO, matrix, radial)[0].reshape(-1, 2))
        centre, focal = project(to_unit, matrix[None, :2, 2])[0], np.diag(to_unit @ matrix)
        radii = points[:, 0] - centre[0]
        inside = np.logical_and.accumulate((np.diff(radii, prepend=0) > 0) & (radii < np.hypot(*corners(size)[2])))
        inside[:6] = True
        return LensEstimate.calibrated(
            Lens.fitted(points[inside], directions[inside], centre, (focal[0] / focal[1]) ** 2)
        )

    return lens_for


def given_lens(options: LensSettings) -> GivenLens | None:
    if options.calibration:
        return _calibration(options.calibration)
    degrees = options.field_of_view_deg
    return (lambda size: LensEstimate.spanning(degrees, size[0] / max(size))) if degrees else None


def write(lens: Lens, size: Size, path: Path) -> str:
    """Write the plain model if that fits, else the fisheye one; and say which."""
    radii = np.linspace(0.01, np.hypot(*corners(size)[2]), 100)
    x, _, depth = lens.to_camera() @ lens.rays(np.c_[lens.centre_x + radii, np.full(100, lens.centre_y)])
    x, angles = x[depth > 0.05], np.arctan2(x, depth)[depth > 0.05]
    focal_px, centre = px_per_unit(size) / lens.to_camera()[0, 0], project(to_pixels(size), np.array([lens[3:5]]))[0]

    def series(argument: Array, terms: int) -> tuple[Array, float]:
        columns = argument[:, None] ** (3 + 2 * np.arange(terms))
        coefficients = np.linalg.lstsq(columns, x - argument, rcond=None)[0]
        return coefficients, float(np.abs(columns @ coefficients + argument - x).max() * focal_px)

    (k1, k2, k3), plain_px = series(np.tan(angles), 3)
    fisheye = plain_px > _PLAIN_ENOUGH_PX
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    file.write("comment", MARK)
    file.write("image_width", size[0])
    file.write("image_height", size[1])
    file.write("distortion_model", "fisheye" if fisheye else "plumb_bob")
    file.write(
        "camera_matrix", np.array([[focal_px, 0, centre[0]], [0, focal_px / lens.squeeze**0.5, centre[1]], [0, 0, 1]])
    )
    file.write("distortion_coefficients", series(angles, 4)[0][None] if fisheye else np.array([[k1, k2, 0, 0, k3]]))
    file.release()
    return "cv2.fisheye" if fisheye else "OpenCV's plain model"
