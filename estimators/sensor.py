"""Things fixed to the sensor: captions, logos, the housing, dirt. They vote for zero drift, so they are masked."""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import size_of
from framedrift.estimators.view import View, fitted, resized

BAND = 0.16
"""Captions keep to this share of the height, at the top and the bottom."""
EVIDENCE_SIZE = (80, 60)


def _box(width: float, height: float) -> Array:
    return np.ones((round(height) | 1, round(width) | 1), np.uint8)


def _captions_in(band: Array) -> Array:
    """Lines of saturated strokes, and a banner with a ruled edge, in a strip whose row 0 is the picture's border."""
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
                found[max(0, y - margin) : y + height + margin, max(0, x - 4 * margin) : x + width + 4 * margin] = 255
    ruled = np.flatnonzero((cv2.absdiff(band[2:], band[:-2]) > 16).mean(1) > 0.85)
    if len(ruled):
        found[: ruled[-1] + round(5 * unit)] = 255
    return found


def captions(view: View) -> Array:
    """A mask of the small picture's size that is nonzero on what looks burnt in."""
    grey = resized(view.luma, fitted(view.luma_size, 960))
    depth = max(4, round(BAND * len(grey)))
    found = np.zeros_like(grey)
    found[:depth] = _captions_in(grey[:depth])
    found[-depth:] = _captions_in(cv2.flip(grey[-depth:], 0))[::-1]
    return cv2.resize(found, size_of(view.small), interpolation=cv2.INTER_NEAREST)


def _agreement(one: Array, other: Array) -> Array:
    """The local correlation of two orientation fields, at `EVIDENCE_SIZE`."""

    def pooled(product: Array) -> Array:
        return np.asarray(cv2.resize(cv2.blur(product, (13, 13)), EVIDENCE_SIZE).sum(2))

    return np.asarray(pooled(one * other) / (np.sqrt(np.abs(pooled(one * one) * pooled(other * other))) + 0.03))


def stayed_put(evidence: Array, anchor_field: Array, frame_field: Array, aligned_field: Array) -> Array:
    """Update the evidence, from 0 to 1, that each place is on the sensor, from a frame whose scene has moved."""
    in_place, with_scene = _agreement(anchor_field, frame_field), _agreement(anchor_field, aligned_field)
    fixed = (in_place > 0.55) & (in_place > with_scene + 0.4)
    moving = (with_scene > 0.4) & (with_scene > in_place + 0.2)
    return np.asarray(np.clip(evidence + 0.6 * fixed - 0.3 * moving, 0, 1), np.float32)


def evidence_mask(evidence: Array, size: Size) -> Array:
    grown = cv2.dilate((evidence > 0.5).view(np.uint8) * np.uint8(255), _box(3, 3))
    return cv2.resize(grown, size, interpolation=cv2.INTER_NEAREST)


def in_bands(points: Array, size: Size) -> Array:
    """Which points, in units, lie where captions live."""
    return np.asarray(np.abs(points[:, 1]) > (1 - 2 * BAND) * size[1] / max(size))


def in_middle(points: Array, size: Size) -> Array:
    """Which points are clear of the captions' bands and of a housing at the sides."""
    return np.asarray(~in_bands(points, size) & (np.abs(points[:, 0]) < (1 - 2 * BAND) * size[0] / max(size)))
