"""Homographies, and the unit coordinates that make them independent of resolution.

Unit coordinates put (0, 0) at a picture's centre and make its long side run from -1 to 1. Homographies inside
`estimators` are in unit coordinates unless their name ends in `_px`.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Rows, Size

IDENTITY = np.eye(3)
IDENTITY.flags.writeable = False
MOTIONS = np.zeros((8, 3, 3))
"""The eight small motions: x, y, roll, zoom, stretch, shear, and perspective along x and y."""
MOTIONS[[0, 1, 6, 7], [0, 1, 2, 2], [2, 2, 0, 1]] = 1
MOTIONS[2:6, :2, :2] = [[[0, -1], [1, 0]], [[1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]]]
_TO_MATRIX = MOTIONS.reshape(8, 9)
_FROM_MATRIX = np.linalg.inv(np.vstack([_TO_MATRIX, IDENTITY.ravel()]))[:, :8]
_PAIRS = (MOTIONS[:, None] @ MOTIONS).reshape(64, 9).dot(_FROM_MATRIX / 2).reshape(8, 64)
"""Half of each motion after each other one."""


def size_of(picture: Array) -> Size:
    return picture.shape[1], picture.shape[0]


def px_per_unit(size: Size) -> float:
    return max(size) / 2


def same_aspect(one: Size, other: Size) -> bool:
    """True within the rounding of a resize."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)


@lru_cache(64)
def to_pixels(size: Size) -> Array:
    scale = px_per_unit(size)
    return np.array([[scale, 0, (size[0] - 1) / 2], [0, scale, (size[1] - 1) / 2], [0, 0, 1]])


@lru_cache(64)
def to_units(size: Size) -> Array:
    return inverse(to_pixels(size))


@lru_cache(64)
def corners_px(size: Size) -> Array:
    return np.asarray([[0, 0], [1, 0], [1, 1], [0, 1]] * (np.array(size) - 1.0))


@lru_cache(64)
def corners(size: Size) -> Array:
    return project(to_units(size), corners_px(size))


@lru_cache(64)
def corner_rows(size: Size) -> Rows:
    """The same as plain lists, which are not to be changed."""
    rows: Rows = corners(size).tolist()
    return rows


def inner_corners(size: Size) -> Array:
    """Four points that stand for the whole picture, and that even a fisheye sees."""
    return 0.7 * corners(size)


def inverse(homography: Array) -> Array:
    return cv2.invert(homography)[1]


def curvature(motion: Array) -> Array:
    """What eight small motions add to themselves when they are made little by little, so that a turn stays a turn."""
    return np.asarray(motion.dot(motion.dot(_PAIRS).reshape(8, 8)))


def moved(matrix: Array, motion: Array) -> Array:
    """A matrix after eight small motions of what it is applied to."""
    return np.asarray(matrix + matrix.dot((motion + curvature(motion)).dot(_TO_MATRIX).reshape(3, 3)))


def motion_of(matrix: Array) -> Array:
    """The eight motions of a matrix, by the Cayley transform, under which a turn's constraints are exact."""
    unit = matrix / np.cbrt(cv2.determinant(matrix))
    return np.asarray((2 * (unit - IDENTITY)).dot(inverse(unit + IDENTITY)).ravel().dot(_FROM_MATRIX))


def flat_jacobian(points: Array) -> Array:
    """(N, 2, 8): how each small motion moves each point, through a pinhole."""
    changes = (MOTIONS[:, :, :2] @ points.T).T + MOTIONS[:, :, 2].T
    return np.asarray(changes[:, :2] - points[:, :, None] * changes[:, 2:])


def adjoint(matrix: Array) -> Array:
    """8x8: small motions before a matrix, as the motions after it that do the same."""
    return np.asarray((matrix @ MOTIONS @ inverse(matrix)).reshape(8, 9).dot(_FROM_MATRIX).T)


def in_pixels(homography: Array, source: Size, target: Size) -> Array:
    scaled = to_pixels(target).dot(homography).dot(to_units(source))
    return np.asarray(scaled / scaled[2, 2])


def in_units(homography_px: Array, source: Size, target: Size) -> Array:
    scaled = to_units(target) @ homography_px @ to_pixels(source)
    return np.asarray(scaled / scaled[2, 2])


def project(homography: Array, points: Array) -> Array:
    """Where `homography` puts (N, 2) points."""
    return np.asarray(cv2.perspectiveTransform(points[None], homography)[0]) if len(points) else points


def project_few(rows: Rows, points: Rows) -> Rows:
    """`project` on lists. For four corners on every frame, that is a few times faster than a call into OpenCV."""
    (a, b, c), (d, e, f), (g, h, i) = rows
    return [[(a * x + b * y + c) / (w := g * x + h * y + i), (d * x + e * y + f) / w] for x, y in points]


def through(source: Array, target: Array) -> Array:
    """The homography that takes four points to four others."""
    return cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))


def linear_rows(source: Array, target: Array) -> Array:
    """(2N, 8): how a homography's first eight entries, less the identity's, shift points that land at `target`."""
    rows = np.zeros((2, len(source), 8))
    rows[0, :, :2] = rows[1, :, 3:5] = source
    rows[0, :, 2] = rows[1, :, 5] = 1
    rows[:, :, 6:] = -target.T[:, :, None] * source
    return rows.reshape(-1, 8)


def nearest(source: Array, target: Array) -> Array | None:
    """The homography that takes points in units most nearly to others; None if they lie in a line.

    It is linear least squares. With the little perspective that a turn brings, refining that would change nothing.
    """
    rows, shifts = linear_rows(source, target), (target - source).T.reshape(-1, 1)
    solved, entries = cv2.solve(rows.T.dot(rows), rows.T.dot(shifts), flags=cv2.DECOMP_CHOLESKY)
    return IDENTITY + np.append(entries, 0).reshape(3, 3) if solved else None


def lengths(vectors: Array) -> Array:
    return np.asarray(np.hypot(vectors[..., 0], vectors[..., 1]))


def distance(one: Array, other: Array, points: Array) -> float:
    """Mean distance between where two homographies put `points`: the corner error, given corners."""
    return float(lengths(project(one, points) - project(other, points)).sum() / len(points))


def span(points: Array, chosen: Array, offered: Array) -> float:
    """How much of the width or height of the `offered` points the `chosen` ones cover, whichever is less.

    It compares deviations, since one chance match would stretch a bounding box.
    """
    if np.count_nonzero(chosen) < 2:
        return 0.0
    inner, outer = (cv2.meanStdDev(points[None], mask=which.view(np.uint8)[None])[1] for which in (chosen, offered))
    return min(1.0, float((inner / (outer + 1e-9)).min()))


def translation(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def scaling(factor: float) -> Array:
    return IDENTITY if factor == 1 else np.diag([factor, factor, 1])


def rotation(pan: float, tilt: float, roll_deg: float, focal: float = 2.4) -> Array:
    """The homography of a camera that turns about its own centre. Pan, tilt and focal length are in units."""
    lens = np.diag([focal, focal, 1.0])
    turn = cv2.Rodrigues(np.array([-tilt / focal, pan / focal, math.radians(roll_deg)]))[0]
    return np.asarray(lens @ turn @ inverse(lens))


def plausible(homography: Array, outline: Array) -> bool:
    """True if four corners stay a convex, unmirrored shape of sane area."""
    depth = (outline @ homography[2, :2] + homography[2, 2]) * np.sign(homography[2, 2])
    if not np.isfinite(homography).all() or depth.min() <= 0.05 * depth.max():
        return False
    before, after = (cv2.contourArea(p.astype(np.float32), True) for p in (outline, project(homography, outline)))
    return bool(1 / 64 < after / before < 64)


def overlap(homography: Rows, source: Size, target: Size) -> float:
    """The share of the target picture that the source covers.

    It clips by each side in turn, since OpenCV's intersection gives nothing when edges nearly coincide.
    """
    outline, half = project_few(homography, corner_rows(source)), corner_rows(target)[2]
    for axis, side in ((0, 1.0), (0, -1.0), (1, 1.0), (1, -1.0)):
        clipped, edge = [], half[axis]
        for index, end in enumerate(outline):
            start = outline[index - 1]
            before, after = edge - side * start[axis], edge - side * end[axis]
            if before * after < 0.0:
                share = before / (before - after)
                clipped.append([start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])])
            if after >= 0.0:
                clipped.append(end)
        outline = clipped
    doubled = sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in zip(outline[-1:] + outline, outline, strict=False))
    return min(1.0, float(abs(doubled) / (8 * half[0] * half[1])))


def warped(picture: Array, target_to_source: Array, size: Size, border: int = cv2.BORDER_REPLICATE) -> Array:
    """`picture` as the target, of `size`, would see it."""
    matrix_px = in_pixels(target_to_source, size, size_of(picture))
    return cv2.warpPerspective(
        picture, matrix_px, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border
    )


class Drift(NamedTuple):
    """How a homography moves a frame's centre, turns and scales it, and its largest corner movement."""

    x_px: float
    y_px: float
    roll_deg: float
    scale: float
    max_px: float
    pan_deg: float | None = None
    """How far right of the reference the camera points; None until the focal length is known."""
    tilt_deg: float | None = None
    """How far below it."""


def drift(frame_to_reference: Rows, frame: Size, reference: Size, *angles_deg: float | None) -> Drift:
    (a, b, x), (c, d, y), (p, q, w) = rows = frame_to_reference
    x, y = x / w, y / w
    a, b, c, d = (a - x * p) / w, (b - x * q) / w, (c - y * p) / w, (d - y * q) / w
    scale_px, outline = px_per_unit(reference), corner_rows(frame)
    furthest = max(map(math.dist, project_few(rows, outline), outline))
    roll_deg = math.degrees(math.atan2(c - b, a + d))
    return Drift(x * scale_px, y * scale_px, roll_deg, math.sqrt(abs(a * d - b * c)), furthest * scale_px, *angles_deg)
