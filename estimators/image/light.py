"""How the light in a frame compares with an anchor's."""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.estimators.image.pyramid import Pyramid


def photometric(anchor: Pyramid, frame: Pyramid) -> float:
    """The correlation of the grey histograms, from 0 to 1."""
    one, other = (cv2.calcHist([view.thumbnail], [0], None, [32], [0, 256]) for view in (anchor, frame))
    return min(1.0, max(0.0, cv2.compareHist(one, other, cv2.HISTCMP_CORREL)))


def infrared(view: Pyramid) -> bool:
    """True for a picture without colour, as cameras give with their infrared filter out."""
    chroma = cv2.cvtColor(view.swatch, cv2.COLOR_BGR2YCrCb)[::2, ::2, 1:].astype(np.int16) - 128
    return bool(np.abs(chroma).mean() < 0.75)
