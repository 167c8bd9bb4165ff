"""Whether a frame can be trusted: is there a scene in it, is the lens clean, are its rows straight."""

from __future__ import annotations

import math

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, median, quantile
from framedrift.estimators.geometry.homography import project, size_of, to_pixels
from framedrift.estimators.image.pyramid import resized

_CELLS = (24, 14)
_STRONG_EDGE, _FAINTEST, _MOST_GRAIN = 12, 0.55, 3.5
"""In grey levels. The barest of 900 real pictures had 0.9 between its edges; cards and black nights, under 0.6."""
_LEAST_BACKGROUND = 0.25
"""Of the pixels near strong edges, those that are flat. Text has about half; a strip of textured scene, a tenth."""
_LEFT_OF_GRAIN = 0.28
"""The share of pure grain that outlasts the blur."""
_LEAST_SHARPNESS = 1.25
"""How much steeper the strongest edges are than after a blur: 2 in focus, and 1.2 at three pixels of blur."""
_FLOW_ENDS = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.02
"""A point that is there to be found settles in three or four steps."""
_WHITE, _MOST_BLOWN = 232, 0.6


def _pooled(values: Array) -> Array:
    return resized(values, _CELLS)


def detail(thumbnail: Array, usable: Array) -> float:
    """Grey levels of structure in the richest part of the picture, at a scale that sensor noise hardly reaches."""
    grey = cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), 0.8)
    # The smaller second derivative is near zero on the soft shading of a covered lens and on smeared streaks.
    across, down = (_pooled(cv2.Sobel(grey, -1, x, 2 - x) ** 2) for x in (2, 0))
    return quantile(np.sqrt(np.minimum(across, down)) * (_pooled(usable) > 250), 0.93) / 2


def only_graphics(thumbnail: Array) -> bool:
    """Whether all that a picture holds is sharp shapes on flat ground: a test card, or an overlay on a black night.

    A real scene, however bare, has faint structure between its strong edges, which drawn things and grain do not.
    """
    grey = cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), 1.5)
    steps = cv2.morphologyEx(cv2.blur(thumbnail, (2, 2)), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    usual = quantile(steps[::3, ::3], 0.5)
    between = cv2.dilate(steps, np.ones((9, 9))) < _STRONG_EDGE + 3 * usual
    if not 0.35 < between.mean() < 1 or np.mean(steps[~between] <= 1 + 2 * usual) < _LEAST_BACKGROUND:
        return False
    structure = quantile(np.abs(cv2.Laplacian(grey, -1, ksize=3)[between][::3]), 0.97)
    grain = cv2.mean(cv2.convertScaleAbs(cv2.Laplacian(thumbnail, cv2.CV_16S)), between.view(np.uint8))[0]
    return bool(structure < min(_MOST_GRAIN, _FAINTEST + _LEFT_OF_GRAIN * grain))


def clarity(small: Array, usable: Array) -> tuple[float, bool]:
    """A figure that rises as focus and exposure settle, and whether the picture is plainly blurred or blown out."""
    values, seen = small.astype(np.float32), usable[::3, ::3] > 0

    def steepest(blur_px: float) -> float:
        grey = cv2.GaussianBlur(values, (2 * round(2.5 * blur_px) + 1,) * 2, blur_px)
        across, down = (cv2.Sobel(grey, -1, x, 1 - x)[::3, ::3] for x in (1, 0))
        return math.sqrt(quantile((across * across + down * down)[seen], 0.99))

    sharpness, blown = steepest(0.7) / (steepest(2.2) + 1e-6), float((small[::3, ::3][seen] > _WHITE).mean())
    return (sharpness - 1) * (1 - blown), sharpness < _LEAST_SHARPNESS or blown > _MOST_BLOWN


def denoised(grey: Array) -> Array:
    """Smoothed by as much as its grain calls for, which is judged where the picture is plainest."""
    grain = quantile(_pooled(cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S))), 0.1) / 3.6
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
    sharpest = quantile(kept[textured], 0.93)
    soft = textured & (kept < 0.4 * sharpest)
    if sharpest < 0.5 or not soft.any():
        return 0.0
    where = cv2.resize(soft.view(np.uint8), size_of(coarse[0]), interpolation=cv2.INTER_NEAREST) > 0
    before, after = coarse[0][where], coarse[1][where]
    gain = float(before @ after / (before @ before + 1e-6))
    likeness = gain * float(np.linalg.norm(before) / (np.linalg.norm(after) + 1e-6))
    return float(soft.sum() / textured.sum()) if gain > 0.55 * sharpest and likeness > 0.75 else 0.0


def sparse_flow(anchor: Array, frame: Array, points: Array, expected: Array) -> tuple[Array, Array]:
    """Which `points` of one small picture are found in another, and how many pixels from where they are `expected`."""
    start, guess = (project(to_pixels(size_of(anchor)), each).astype(np.float32) for each in (points, expected))
    end, found, _ = cv2.calcOpticalFlowPyrLK(
        anchor, resized(frame, size_of(anchor)), start, guess.copy(), winSize=(15, 9), maxLevel=1,
        criteria=_FLOW_ENDS, flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )  # fmt: skip
    return found.ravel() > 0, end - guess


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
    # So their differences show any roll or zoom that is left, as it is by a pose that was fitted to bent rows.
    (across, down), steps = places.T, np.diff(flow, axis=0)[apart] / np.diff(places[:, 0])[apart, None]
    zoom, roll = median(steps)
    flow = flow - np.c_[zoom * across - roll * down, roll * across + zoom * down]
    overall = median(np.linalg.norm(flow - median(flow), axis=1))
    within_rows = median(np.linalg.norm(np.diff(flow, axis=0), axis=1)[apart])
    return float(overall) if within_rows < 0.45 * overall else 0.0
