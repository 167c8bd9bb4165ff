"""Training pairs: two views of one picture under different weather, with the true displacement of each cell."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from framedrift.estimators.arrays import Array
from framedrift.estimators.image.cells import CENTRES, SIDE_PX
from framedrift.models.training.weather import blobs, weathered

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * (SIDE_PX - 1)


def load_photographs(folders: Sequence[Path]) -> list[Array]:
    """Every JPEG under the folders, at several scales down to a short side of 240 px."""
    pictures = []
    for path in sorted(path for folder in folders for path in folder.rglob("*.jpg")):
        picture = cv2.imread(str(path))
        if picture is None:
            raise ValueError(f"{path} is not a picture")
        for short_side in (240, 320, 480, 720, 1000):
            scale = short_side / min(picture.shape[:2])
            if scale <= 1:
                pictures.append(cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    return pictures


def collage(rng: Generator, photographs: Sequence[Array]) -> Array:
    """Flat and textured shapes: the straight edges and bare surfaces that landscapes lack."""
    side = 512
    picture = np.full((side, side, 3), rng.uniform(0, 255, 3), np.uint8)
    for _ in range(rng.integers(8, 90)):
        centre, radii = rng.uniform(0, side, 2), 4 + 220 * rng.random(2) ** 2.5
        angle = rng.normal(0, 4) if rng.random() < 0.6 else rng.uniform(0, 180)
        shape = np.zeros((side, side), np.uint8)
        box = (tuple(centre), tuple(2 * radii), angle)
        if rng.random() < 0.6:
            cv2.fillConvexPoly(shape, cv2.boxPoints(box).astype(np.int32), (1,))
        else:
            cv2.ellipse(shape, box, (1,), -1)
        if rng.random() < 0.25:
            fill = cv2.resize(photographs[int(rng.integers(len(photographs)))], (side, side))
        else:
            fill = cv2.add(picture // 8, (*(rng.uniform(0, 220) + rng.normal(0, 25, 3)), 0))
        cv2.copyTo(fill, shape, picture)
    small = cv2.resize(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.5, 2)), (256, 256), interpolation=cv2.INTER_AREA)
    return np.asarray(np.clip(small * (1 + 0.12 * blobs(rng, small, 5)), 0, 255), np.uint8)


def random_move(rng: Generator) -> Array:
    """A homography of the patch: half are large first looks, half what a later pass is left with."""
    kind = rng.random()
    if kind < 0.42:
        offsets = rng.uniform(-33, 33, (4, 2))
    elif kind < 0.52:
        turn = cv2.getRotationMatrix2D((SIDE_PX / 2, SIDE_PX / 2), rng.uniform(-18, 18), 2 ** rng.uniform(-0.3, 0.3))
        offsets = SQUARE @ turn[:, :2].T + turn[:, 2] - SQUARE + rng.uniform(-28, 28, 2)
    else:
        offsets = rng.uniform(-1, 1, (4, 2)) * 2 ** rng.uniform(0, 4)
    return cv2.getPerspectiveTransform(SQUARE, (SQUARE + offsets).astype(np.float32))


def cut(picture: Array, patch_to_picture: Array) -> Array:
    """A patch, as floats in 0-1."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch = cv2.warpPerspective(
        picture, patch_to_picture, (SIDE_PX, SIDE_PX), flags=flags, borderMode=cv2.BORDER_REFLECT
    )
    return patch.astype(np.float32) / 255


def make_pair(rng: Generator, picture: Array) -> tuple[Array, Array, Array]:
    """The moving view, the fixed view, and each moving cell's displacement into the fixed one."""
    corner = rng.uniform(20, np.array(picture.shape[1::-1]) - SIDE_PX - 20)
    place = np.roll(SQUARE[:: rng.choice([-1, 1])], rng.choice(4, p=[0.4, 0.2, 0.2, 0.2]), 0) + corner
    fixed_to_picture = cv2.getPerspectiveTransform(SQUARE, place.astype(np.float32))
    moving_to_fixed = random_move(rng)
    severities = rng.permutation([0.0, 0.0] if rng.random() < 0.25 else [0.15, 1.15])
    channels = rng.permutation(3) if rng.random() < 0.2 else np.arange(3)
    views = []
    for to_picture, severity in zip((fixed_to_picture @ moving_to_fixed, fixed_to_picture), severities, strict=True):
        views.append(weathered(rng, np.ascontiguousarray(cut(picture, to_picture)[..., channels]), severity))
    if rng.random() < 0.3:  # a later pass sees a warped picture, whose rim is replicated
        rim = cv2.getPerspectiveTransform(SQUARE, (SQUARE + rng.uniform(-30, 30, (4, 2))).astype(np.float32))
        seen = cv2.warpPerspective(np.ones((SIDE_PX, SIDE_PX), np.uint8), rim, (SIDE_PX, SIDE_PX))
        there = cv2.warpPerspective(views[0], np.linalg.inv(rim), (SIDE_PX, SIDE_PX), borderMode=cv2.BORDER_REPLICATE)
        back = cv2.warpPerspective(there, rim, (SIDE_PX, SIDE_PX), borderMode=cv2.BORDER_REPLICATE)
        views[0] = cv2.copyTo(views[0], seen, back)
    displacement = cv2.perspectiveTransform(CENTRES[None], moving_to_fixed)[0] - CENTRES
    return views[0], views[1], displacement.astype(np.float32)


def make_batch(rng: Generator, pictures: Sequence[Array], count: int) -> list[Array]:
    """`make_pair`'s three values, stacked."""
    pairs = [make_pair(rng, pictures[index]) for index in rng.integers(len(pictures), size=count).tolist()]
    return [np.stack(part) for part in zip(*pairs, strict=True)]
