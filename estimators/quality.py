"""Whether a frame can be trusted: is there a scene in it, is the lens clean, are its rows straight."""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry import project, size_of, to_pixels

_CELLS = (24, 14)


def _pooled(values: Array) -> Array:
    return cv2.resize(values, _CELLS, interpolation=cv2.INTER_AREA)


def detail(thumbnail: Array, usable: Array) -> float:
    """Grey levels of structure in the richest part of the picture, at a scale that sensor noise hardly reaches."""
    grey = cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), 0.8)
    # The smaller second derivative is near zero on the soft shading of a covered lens and on smeared streaks.
    across, down = (_pooled(cv2.Sobel(grey, -1, x, 2 - x) ** 2) for x in (2, 0))
    return float(np.quantile(np.sqrt(np.minimum(across, down)) * (_pooled(usable) > 250), 0.93)) / 2


def denoised(grey: Array) -> Array:
    """Smoothed by as much as its grain calls for, which is judged where the picture is plainest."""
    grain = float(np.quantile(_pooled(cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S))), 0.1)) / 3.6
    return grey if grain < 3 else cv2.GaussianBlur(grey, (0, 0), min(1.6, grain / 4))


def blurred_share(anchor: Array, frame: Array, usable: Array) -> float:
    """The share of the scene that lost its fine detail but kept its coarse shapes, while other parts kept both.

    Fog and darkness take both scales, and something parked in front replaces both. Pictures are small and aligned.
    """
    fine, coarse = [], []
    for grey in (anchor, frame):
        values = grey.astype(np.float32)
        half = cv2.pyrDown(values)
        fine.append(_pooled(cv2.absdiff(values, cv2.pyrUp(half, dstsize=size_of(values)))))
        eighth = cv2.pyrDown(cv2.pyrDown(half))
        coarse.append(cv2.GaussianBlur(eighth, (0, 0), 1) - cv2.GaussianBlur(eighth, (0, 0), 4))
    textured = (fine[0] > 1.2) & (_pooled(usable) > 250)
    if textured.sum() < 20:
        return 0.0
    kept = fine[1] / (fine[0] + 1e-6)
    sharpest = float(np.quantile(kept[textured], 0.93))
    soft = textured & (kept < 0.4 * sharpest)
    if sharpest < 0.5 or not soft.any():
        return 0.0
    where = cv2.resize(soft.view(np.uint8), size_of(coarse[0]), interpolation=cv2.INTER_NEAREST) > 0
    before, after = coarse[0][where], coarse[1][where]
    gain = float(before @ after / (before @ before + 1e-6))
    likeness = gain * float(np.linalg.norm(before) / (np.linalg.norm(after) + 1e-6))
    return float(soft.sum() / textured.sum()) if gain > 0.55 * sharpest and likeness > 0.75 else 0.0


def sparse_flow(anchor: Array, frame: Array, points: Array) -> tuple[Array, Array]:
    """Those of the `points` that could be followed between two small, aligned pictures, and their flow, in pixels."""
    start = project(to_pixels(size_of(anchor)), points).astype(np.float32)
    end, found, _ = cv2.calcOpticalFlowPyrLK(anchor, frame, start, start.copy(), winSize=(15, 9), maxLevel=1)
    return found.ravel() > 0, end - start


def row_bend_px(places: Array, flow: Array) -> float:
    """How far rows are displaced as wholes, as a rolling shutter does under vibration; zero for any other unrest."""
    order = places[:, 1].argsort()
    places, flow = places[order], flow[order]
    if len(flow) < 30:
        return 0.0
    # Points that follow each other down the picture lie far apart across it, so only rows make them agree.
    apart = np.abs(np.diff(places[:, 0])) > 0.25
    if apart.sum() < 15:
        return 0.0
    overall = np.median(np.linalg.norm(flow - np.median(flow, axis=0), axis=1))
    within_rows = np.median(np.linalg.norm(np.diff(flow, axis=0), axis=1)[apart])
    return float(overall) if within_rows < 0.45 * overall else 0.0
