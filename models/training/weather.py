"""Simulated changes of light and weather, on BGR pictures of floats in 0-1."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from framedrift.estimators.arrays import Array


def blobs(rng: Generator, picture: Array, cells: int) -> Array:
    """Smooth noise of about unit spread, one channel of the picture's size."""
    coarse = rng.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(coarse, picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]


def _grey(picture: Array) -> Array:
    return cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)


def _colour(grey: Array) -> Array:
    return cv2.cvtColor(grey.astype(np.float32), cv2.COLOR_GRAY2BGR)


def infrared(rng: Generator, picture: Array) -> Array:
    """Foliage bright, sky and water dark, and other materials at brightnesses of their own."""
    blue, green, red = cv2.split(picture)
    total = cv2.GaussianBlur(blue + green + red, (3, 3), 0) + 0.08
    foliage = np.clip(cv2.GaussianBlur(2 * green - blue - red, (3, 3), 0) / total * rng.uniform(2, 12), 0, 1)
    sky = np.clip(cv2.GaussianBlur(blue - red, (3, 3), 0) / total * rng.uniform(2, 10), 0, 1)
    grey = (0.6 * red + 0.4 * green).clip(1e-3, None) ** rng.uniform(0.5, 1.1)
    grey = grey * (1 + rng.uniform(0, 1.2) * foliage - rng.uniform(0, 0.8) * sky) + rng.uniform(0, 0.4) * foliage
    smooth = cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.5, 2))
    mixing = rng.standard_normal((3, 4)).astype(np.float32) * rng.uniform(1, 5)
    materials = cv2.transform(np.sin(cv2.transform(smooth, mixing)), rng.standard_normal((1, 3)))
    grey = grey + rng.uniform(0, 0.25) * materials
    return _colour(cv2.normalize(grey, grey, rng.uniform(0, 0.3), rng.uniform(0.6, 1.1), cv2.NORM_MINMAX))


def snow(rng: Generator, picture: Array) -> Array:
    """White laid over patches of the ground, sparing its darkest or brightest parts."""
    grey = _grey(picture)[..., None]
    relief = (grey - grey.mean()) / (grey.std() + 0.02) * rng.choice([-1, 1])
    cover = np.clip(relief + blobs(rng, picture, 5) + 0.4 * blobs(rng, picture, 40), 0, 1) * rng.uniform(0.6, 1)
    return np.asarray(picture + cover * (0.9 - picture), np.float32)


def shadow(rng: Generator, picture: Array) -> Array:
    """Cloud or tree shadows with soft or hard edges."""
    shade = np.clip(blobs(rng, picture, int(rng.integers(3, 12))) * rng.uniform(0.5, 6), 0, 1)
    return np.asarray(picture * (1 - rng.uniform(0.2, 0.7) * shade), np.float32)


def fog(rng: Generator, picture: Array) -> Array:
    """Contrast lost with distance."""
    clear = np.exp(-rng.uniform(0.3, 2.2) * np.clip(1 + 0.4 * blobs(rng, picture, 3), 0.2, 2))
    return np.asarray(picture * clear + rng.uniform(0.5, 0.85) * (1 - clear), np.float32)


def lamp(rng: Generator, picture: Array) -> Array:
    """Lit only where one lamp reaches."""
    across, down = (
        np.exp(-(((np.linspace(0, 1, side) - rng.uniform(0.3, 0.7)) / rng.uniform(0.25, 0.6)) ** 2))
        for side in picture.shape[1::-1]
    )
    return np.asarray(picture * (0.04 + 1.2 * np.outer(down, across))[..., None], np.float32)


def blur(rng: Generator, picture: Array) -> Array:
    return cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.4, 1.5))


def expose(rng: Generator, picture: Array) -> Array:
    """Gamma, gain and white balance as wide as the ensemble's, then sensor noise."""
    gain = rng.uniform(0.5, 1.5) * rng.uniform(0.8, 1.2, 3)
    graded = cv2.transform(cv2.pow(np.maximum(picture, 1e-4), 2 ** rng.uniform(-0.9, 0.9)), np.diag(gain))
    grain = rng.standard_normal((*picture.shape[:2], 1), dtype=np.float32) * (0.02 * rng.random() ** 3)
    return np.asarray(np.round(np.clip(graded + grain, 0, 1) * 255) / 255, np.float32)


def weathered(rng: Generator, picture: Array, severity: float) -> Array:
    """The picture under a random mix of the changes above; `severity` scales each one's chance."""
    for change, chance in ((snow, 0.12), (infrared, 0.6), (shadow, 0.25), (fog, 0.2), (lamp, 0.15), (blur, 0.25)):
        if rng.random() < chance * severity:
            picture = change(rng, picture)
    return expose(rng, picture)
