"""Things fixed to the sensor: captions, logos, the housing, dirt. They vote for zero drift, so they are masked."""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size, median, quantile
from framedrift.estimators.geometry.homography import project, size_of, to_pixels
from framedrift.estimators.image.pyramid import MEDIUM_PX, Pyramid, fitted

BAND = 0.16
"""Captions keep to this share of the height, at the top and the bottom."""
LEAST_CAPTIONED_PX = 300
_NEAR_BORDER = 0.6
EVIDENCE_SIZE, _LIKELY = (80, 60), 0.5
_STROKE_LEVELS, _SAME_LEVELS = 40, 14
"""How far a stroke stands out, and how far a codec and thin edges let its grey level stray."""
_LEAST_OUTLINE = 0.3
"""Around a drawn line, as a share of the width. It has few corners, where a row of flowers has many."""


def _box(width: float, height: float) -> Array:
    return np.ones((round(height) | 1, round(width) | 1), np.uint8)


def _stands_alone(strokes: Array, x: int, y: int, width: int, height: int) -> bool:
    """Print has a clean margin, or lies at the border. Highlights on grass or rock thin out by degrees."""
    above, line, below = (
        np.count_nonzero(strokes[max(0, top) : max(0, top + rows), x : x + width]) / rows
        for top, rows in ((y - height - 1, height), (y, height), (y + height + 1, min(height, 12)))
    )
    return width > 4 * height and y < _NEAR_BORDER * len(strokes) and bool(max(above, below) < 0.1 * line)


def _label(band: Array, printed: Array, unit: float) -> Array:
    """Print on a plain ground of its own, from the left corner to within the band, as PhenoCam has it."""
    ground = cv2.absdiff(band, np.full_like(band, quantile(band[: round(12 * unit), : round(60 * unit)], 0.5))) < 12
    solid = cv2.morphologyEx(ground.view(np.uint8), cv2.MORPH_CLOSE, _box(11 * unit, 9 * unit))
    labels = cv2.connectedComponents(cv2.morphologyEx(solid, cv2.MORPH_OPEN, _box(9 * unit, 7 * unit)))[1]
    label = (labels == labels[round(5 * unit), round(20 * unit)]) & (labels > 0)
    if label[-1].any() or np.count_nonzero(printed[label]) <= label.sum() / 3 or ground[label].mean() < 0.35:
        return np.zeros_like(band)
    return cv2.dilate(np.uint8(255) * label, _box(9 * unit, 7 * unit))


def _captions_in(band: Array) -> Array:
    """Lines of saturated strokes, and a banner with a ruled edge, in a strip whose row 0 is the picture's border.

    What may be print is 1, and what surely is, 255.
    """
    found, unit = np.zeros_like(band), max(1.0, band.shape[1] / 640)
    stroke = _box(5 * unit, 5 * unit)
    raised = cv2.morphologyEx(band, cv2.MORPH_TOPHAT, stroke) > 24
    dark = (cv2.morphologyEx(band, cv2.MORPH_BLACKHAT, stroke) > 90) & (band < 50)
    # Grey strokes are common in nature, so they must form a much longer line.
    for strokes, elongation in ((raised & (band > 215), 2), (dark, 2), (raised, 10)):
        lines = cv2.morphologyEx(strokes.view(np.uint8), cv2.MORPH_CLOSE, _box(13 * unit, 1))
        lines = cv2.morphologyEx(lines, cv2.MORPH_OPEN, _box(9 * unit, 3 * unit))
        for outline in cv2.findContours(lines, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            x, y, width, height = cv2.boundingRect(outline)
            area = cv2.countNonZero(lines[y : y + height, x : x + width])
            # Several lines may run together, but then they start at the border and end within the band.
            block = y < 8 * unit and y + height < 0.9 * len(band) and area > 0.3 * width * height and width > 2 * height
            line = height <= 28 * unit and width > elongation * height and area > 0.45 * width * height
            if height >= 4 * unit and (line or block):
                margin = round(3 * unit + height / 4)
                around = found[
                    max(0, y - margin) : y + height + margin, max(0, x - 4 * margin) : x + width + 4 * margin
                ]
                cut_off = strokes is raised and y == 0  # what lies beyond the border may be more of the same
                around |= 255 if _stands_alone(strokes, x, y, width, height) and not cut_off else 1
    if found[: round(12 * unit)].any() and len(band) > 12 * unit:
        found |= _label(band, found, unit)
    ruled = np.flatnonzero((cv2.absdiff(band[2:], band[:-2]) > 16).mean(1) > 0.85)
    if len(ruled):
        banner = band[: ruled[-1] + 1]
        flat = np.mean(cv2.absdiff(banner, np.full_like(banner, quantile(banner, 0.5))) < 6) > 0.6
        found[: ruled[-1] + round(5 * unit)] |= 255 if flat else 1
    return found


def captions(view: Pyramid) -> Array:
    """A mask of the small picture's size that is nonzero on what looks burnt in, and 255 where that is sure."""
    grey = view.medium
    depth = max(4, round(BAND * len(grey)))
    found = np.zeros_like(grey)
    found[:depth] = _captions_in(grey[:depth])
    found[-depth:] = _captions_in(cv2.flip(grey[-depth:], 0))[::-1]
    return cv2.resize(found, size_of(view.small), interpolation=cv2.INTER_NEAREST)


def _outlines(view: Pyramid) -> Array:
    """Long, thin strokes of a pure colour or white, wherever they are: an intrusion zone, a tripwire, a privacy box."""
    picture = view.colour(fitted(view.luma_size, MEDIUM_PX))
    blue, green, red = cv2.split(picture)
    least = cv2.min(cv2.min(blue, green), red)
    chroma = cv2.max(cv2.max(blue, green), red) - least
    unit = max(1.0, picture.shape[1] / 640)
    strokes, found = np.zeros(least.shape, bool), np.zeros_like(least)
    for plane, level, contrast in (chroma, 100, 50), (least, 225, 40):
        if np.count_nonzero(strong := plane > level) > _LEAST_OUTLINE * picture.shape[1] / 3:
            strokes |= strong & (cv2.morphologyEx(plane, cv2.MORPH_TOPHAT, _box(5 * unit, 5 * unit)) > contrast)
    for outline in cv2.findContours(strokes.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        length = cv2.arcLength(outline, True) if len(outline) > 1 else 0
        if length > _LEAST_OUTLINE * picture.shape[1] and len(cv2.approxPolyDP(outline, 3 * unit, True)) < length / (
            25 * unit
        ):
            cv2.polylines(found, [outline], True, (255,))
    return found


def _rim(view: Pyramid) -> Array:
    """The black that surrounds a fisheye's circle, with the shading along its edge."""
    grey = cv2.blur(view.thumbnail, (3, 3))
    _, labels = cv2.connectedComponents((grey < min(20, quantile(grey[::4, ::4], 0.5) / 4)).view(np.uint8))
    at_corners = labels[[0, 0, -1, -1], [0, -1, 0, -1]]
    if not at_corners.all():
        return np.zeros_like(grey)
    rim = np.isin(labels, at_corners).view(np.uint8)
    rows, columns = np.nonzero(cv2.morphologyEx(rim, cv2.MORPH_GRADIENT, _box(3, 3)))
    radii = np.hypot(columns - (grey.shape[1] - 1) / 2, rows - (len(grey) - 1) / 2)
    if not len(radii) or median(np.abs(radii / median(radii) - 1)) > 0.03:  # a dark night's corners are ragged
        return np.zeros_like(grey)
    down, across = np.indices(grey.shape)
    return np.asarray(255 * (np.hypot(across - across.mean(), down - down.mean()) > 0.94 * median(radii)), np.uint8)


def first_evidence(view: Pyramid) -> Array:
    """What one picture suggests is on the sensor. It is unlearnt if it is later seen to move with the scene."""
    outlines, rim = (
        cv2.resize(each, EVIDENCE_SIZE, interpolation=cv2.INTER_AREA) for each in (_outlines(view), _rim(view))
    )
    evidence = np.zeros(rim.shape, np.float32)
    evidence[outlines > 0], evidence[rim > 127] = 0.6, 1
    return evidence


def _pooled_product(one: Array, other: Array) -> Array:
    """The local mean of the product of two orientation fields, at `EVIDENCE_SIZE`."""
    product = one * other
    halved: Array = cv2.pyrDown(product[..., 0] + product[..., 1])
    return cv2.resize(cv2.blur(halved, (7, 7)), EVIDENCE_SIZE)


def stayed_put(evidence: Array, anchor_field: Array, frame_field: Array, aligned_field: Array) -> Array:
    """Update the evidence, from 0 to 1, that each place is on the sensor, from a frame whose scene has moved."""
    own = _pooled_product(anchor_field, anchor_field)
    in_place, with_scene = (
        _pooled_product(anchor_field, each) / (np.sqrt(np.abs(own * _pooled_product(each, each))) + 0.03)
        for each in (frame_field, aligned_field)
    )
    fixed = (in_place > 0.55) & (in_place > with_scene + 0.4)
    moving = (with_scene > 0.4) & (with_scene > in_place + 0.2)
    return np.asarray(np.clip(evidence + 0.6 * fixed - 0.3 * moving, 0, 1), np.float32)


def changed_share(evidence: Array, other: Array) -> float:
    """Of the picture, that one takes to be on the sensor and the other does not."""
    return float(np.mean((evidence > _LIKELY) != (other > _LIKELY)))


def evidence_mask(evidence: Array, size: Size) -> Array:
    grown = cv2.dilate((evidence > _LIKELY).view(np.uint8) * np.uint8(255), _box(3, 3))
    return cv2.resize(grown, size, interpolation=cv2.INTER_NEAREST)


def burnt_in(one: Array, other: Array, points: Array, side_px: int) -> Array:
    """Which squares around `points` hold strokes that were drawn on two pictures, rather than seen in both.

    Such strokes keep their very grey levels while their surroundings change. On a banner those do not change either.
    """
    if one.shape != other.shape:
        other = cv2.resize(other, size_of(one))
    x, y = np.clip(np.rint(project(to_pixels(size_of(one)), points)), 0, np.array(size_of(one)) - 1).astype(int).T
    same = cv2.absdiff(one, other) < _SAME_LEVELS

    def share(part: Array) -> Array:
        return np.asarray(cv2.blur(part.astype(np.float32), (side_px, side_px))[y, x])

    kept = np.zeros(len(points), bool)
    for polarity in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT):
        strokes = cv2.morphologyEx(one, polarity, _box(5, 5)) > _STROKE_LEVELS
        kept |= share(strokes & same) > 0.4 * share(strokes) + 0.002
    in_bands = np.abs(y / len(one) - 0.5) > 0.5 - BAND
    return np.asarray(kept & (in_bands | (share(same) < 0.4)))
