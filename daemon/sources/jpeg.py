"""Encoding and decoding JPEGs, and telling a torn one from a whole one.

A JPEG is one stream of blocks. After a lost packet or a flipped bit the decoder reads on, and everything below the tear
is shifted by whole blocks, which looks exactly like a camera that has turned.
"""

from __future__ import annotations

import re

import cv2
import numpy as np
import simplejpeg

from framedrift.estimators.arrays import Array

_END = b"\xff\xd9"
_SURPLUS = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_LOST_DATA = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_BLOCK_PX = {"420": (16, 16), "422": (16, 8), "440": (8, 16), "411": (32, 8)}
"""The width and height of libjpeg's minimum coded unit, by chroma subsampling; 8 by 8 for the rest."""
_CLEAR_DEVIATIONS = 5.0
"""Of 1,300 sound photographs, none had both a seam and edges that run on, each this far beyond chance."""
_ROW_STRIDE = 32
_CLEAR_STEP = 1.7
"""Times the usual step between rows of blocks. 19 tears in 20 pass it; of sound pictures, mostly those with banners."""
_ALIGNING_BYTES = 16
"""Some cameras fill up to a word boundary with whatever their buffer held."""


class Torn(Exception):
    """Part of the picture is missing or out of place."""


def decode(encoded: bytes, shrink: int) -> Array:
    """BGR pixels, as stored and reduced `shrink` times. Padding, and a missing end marker, do no harm."""
    height, width, _, subsampling = simplejpeg.decode_jpeg_header(encoded, strict=False)
    options = {"min_width": -(-width // shrink), "min_height": -(-height // shrink), "colorspace": "BGR"}
    suspect = False
    try:
        pixels = simplejpeg.decode_jpeg(encoded + _END, **options)
    except ValueError as warning:
        suspect = _is_suspect(str(warning), encoded)
        pixels = simplejpeg.decode_jpeg(encoded + _END, strict=False, **options)
    block_px = _BLOCK_PX.get(subsampling, (8, 8))
    block_width, block_height = (max(1, round(side * pixels.shape[1] / width)) for side in block_px)
    if suspect and _has_step(pixels, block_height):
        raise Torn
    if width % block_px[0] == 0 and _wraps_round(pixels[..., 1], block_width, block_height):
        raise Torn
    return np.asarray(pixels)


def as_jpeg(picture: Array, quality: int = 90) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def whole(encoded: bytes) -> Array:
    """BGR pixels at full size, of a picture that `decode` has passed."""
    return np.asarray(simplejpeg.decode_jpeg(encoded + _END, "BGR", strict=False))


def _is_suspect(warning: str, encoded: bytes) -> bool:
    """Whether libjpeg's first warning tells of data left over. Raises `Torn` if it tells of data lost."""
    surplus, ended = _SURPLUS.search(warning), _END in encoded[len(encoded) // 4 :]
    if _LOST_DATA.search(warning) or not (surplus or ended):
        raise Torn
    if not surplus or int(surplus[1]) <= _ALIGNING_BYTES:
        return False
    end = encoded.rfind(_END) if ended else len(encoded)
    return len(set(encoded[end - int(surplus[1]) : end])) > 1  # one byte over and over is padding


def _has_step(pixels: Array, block_height: int) -> bool:
    """Whether shape or colour jumps along the border between two rows of blocks, above where a banner may be."""
    borders = np.arange(block_height, len(pixels) - 1, block_height)
    across, above, below = (
        np.abs(pixels[borders + at - 1].astype(np.int16) - pixels[borders + at]).mean((1, 2)) for at in (0, -1, 1)
    )
    steps = across / (np.maximum(above, below) + 0.5)
    return bool(steps[: round(0.88 * len(steps))].max() > _CLEAR_STEP * np.median(steps))


def _wraps_round(grey: Array, block_width: int, block_height: int) -> bool:
    """Whether the rows from somewhere down to the bottom are shifted by whole blocks, which may draw no warning.

    In such rows the right edge runs on into the left edge, one row of blocks lower, and there is a seam on a block's
    border where the picture's two true sides meet.
    """
    rows = len(grey) - block_height - 2

    def agreement(left: Array, right: Array) -> Array:
        """How often two columns brighten and darken together, from the bottom up, in deviations from chance."""
        one, other = (np.sign(each[2 : rows + 2].astype(np.int16) - each[:rows]) for each in (left, right))
        sums = np.cumsum((one * other)[::-1], axis=0)[_ROW_STRIDE::_ROW_STRIDE]
        return np.asarray(sums / np.sqrt(np.arange(_ROW_STRIDE, rows, _ROW_STRIDE))[:, None])

    level = np.maximum(agreement(grey[:, -1:], grey[:, :1]), 0)  # a banner or the horizon joins the edges too
    runs_on = agreement(grey[:, -1:], grey[block_height:, :1]) - level / 2
    if not np.any(runs_on > _CLEAR_DEVIATIONS):
        return False
    borders = np.arange(block_width, grey.shape[1] - 1, block_width)
    across, before, after = (agreement(grey[:, borders + at - 1], grey[:, borders + at]) for at in (0, -1, 1))
    usual = np.minimum(np.minimum(before, after), np.median(across, axis=1, keepdims=True))
    return bool(np.any((np.minimum(usual - across, runs_on) > _CLEAR_DEVIATIONS * 0.7) & (across < usual / 2)))
