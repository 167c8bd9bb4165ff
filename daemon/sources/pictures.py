"""Single picture files: their headers and their pixels."""

from __future__ import annotations

import io
import time
import warnings
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from framedrift.daemon.sources import jpeg
from framedrift.daemon.sources.frame import MAX_MEGAPIXELS, Frame, size_problem
from framedrift.daemon.system.errors import UserError, cause
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import size_of
from framedrift.estimators.image.pyramid import Pyramid, resized

if TYPE_CHECKING:
    from PIL import Image

MAX_FILE_BYTES = 400_000_000
_ENOUGH_PX = 1600
SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo", "PNG": ".png", "TIFF": ".tif .tiff", "BMP": ".bmp", "WEBP": ".webp",
    "PPM": ".ppm .pgm .pnm", "GIF": ".gif", "JPEG2000": ".jp2", "AVIF": ".avif", "HEIF": ".heic .heif .hif",
}  # fmt: skip
SUFFIXES = tuple(" ".join(SUFFIXES_BY_FORMAT.values()).split())
JPEG_SUFFIXES = tuple(SUFFIXES_BY_FORMAT["JPEG"].split())
Tags = dict[int, Any]
_ORIENTATION, _CHANGED, _EXIF_DIRECTORY, _TAKEN, _TAKEN_OFFSET = 0x0112, 0x0132, 0x8769, 0x9003, 0x9011
_FLIPS = {"2": 1, "3": -1, "4": 0, "6": 1, "7": -1, "8": 0}
# Pillow's own complaints about odd metadata and large pictures are not the user's to act on.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Unreadable(Exception):
    """The bytes are not a whole picture."""


class OutOfLimits(Unreadable):
    """The picture is too large or too small."""


class Decoded(NamedTuple):
    view: Pyramid
    converting_s: float
    """The time spent after the decoder, on turning, shrinking and greying."""


class Header(NamedTuple):
    size: Size | None
    taken: datetime | None
    """By EXIF, with a zone only if that gives one."""


def opened(file: IO[bytes]) -> Image.Image:
    """The picture, with only its header read."""
    from PIL import Image  # which a daemon on video never needs

    if file.read(8)[4:] == b"ftyp":
        import pillow_heif  # 10 MB that most cameras never need

        pillow_heif.register_heif_opener()
    file.seek(0)
    Image.init()
    try:
        return Image.open(file, formats=[name for name in SUFFIXES_BY_FORMAT if name in Image.OPEN])
    except Image.DecompressionBombError:
        raise OutOfLimits(f"it is past the limit of {MAX_MEGAPIXELS} megapixels") from None


def read_header(path: Path) -> Header:
    """Empty for a file that cannot be read."""
    try:
        with path.open("rb") as file:
            image = opened(file)
            size, tags = image.size, tags_of(image) if image.format != "PNG" or "exif" in image.info else {}
    except Exception:  # on damaged files, Pillow's errors share no narrower base
        return Header(None, None)
    size = size[::-1] if image.format != "TIFF" and tags.get(_ORIENTATION) in (5, 6, 7, 8) else size
    stamp = str(tags.get(_TAKEN) or tags.get(_CHANGED))[:19]
    offset = str(tags.get(_TAKEN_OFFSET, ""))[:6]
    for text, layout in ((stamp + offset, "%Y:%m:%d %H:%M:%S%z"), (stamp, "%Y:%m:%d %H:%M:%S")):
        with suppress(ValueError):
            if 1 < (taken := datetime.strptime(text, layout)).year < 9999:
                return Header(size, taken)
    return Header(size, None)


def tags_of(image: Image.Image) -> Tags:
    """As many EXIF tags as can be read. Cameras write damaged ones, and Pillow then raises whatever it meets."""
    tags: Tags = {}
    with suppress(Exception):
        tags.update(exif := image.getexif())
        tags.update(exif.get_ifd(_EXIF_DIRECTORY))
    return tags


def eight_bit(pixels: Array) -> Array:
    """Deeper pictures seldom use their whole range, so they are stretched to their own."""
    if pixels.dtype == np.uint8:
        return pixels
    deep = np.nan_to_num(pixels.astype(np.float32))
    return cv2.normalize(deep, deep, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


def _pixels(image: Image.Image, encoded: bytes, shrink: int) -> Array:
    """BGR or grey as stored, 8 bits deep. Only a JPEG comes out reduced."""
    if image.format in ("JPEG", "MPO") and image.mode in ("L", "RGB"):
        return jpeg.decode(encoded, shrink)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return eight_bit(np.asarray(image))
    if image.mode == "L":
        return np.asarray(image)
    return cv2.cvtColor(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), cv2.COLOR_RGB2BGR)


def decode(encoded: bytes) -> Decoded:
    """A large photograph is decoded at a half or a quarter, which keeps more detail than the tracker can use."""
    try:
        image = opened(io.BytesIO(encoded))
        if problem := size_problem(image.size):
            raise OutOfLimits(problem)
        shrink = 1
        while max(image.size) >= 2 * shrink * _ENOUGH_PX:
            shrink *= 2
        size, stored = image.size, _pixels(image, encoded, shrink)
        turned = image.format == "TIFF"  # by Pillow
        orientation = "1" if turned else str(tags_of(image).get(_ORIENTATION))
    except OutOfLimits:
        raise
    except jpeg.Torn:
        raise Unreadable("it is torn or cut short: part of it is missing or out of place") from None
    except Exception:  # on damaged files, Pillow's errors share no narrower base
        raise Unreadable("it is truncated, damaged, or not a kind of picture that can be read") from None
    decoded_s, pixels = time.perf_counter(), _upright(stored, orientation)
    size = size[::-1] if orientation in ("5", "6", "7", "8") else size
    reduced = Pyramid.of(resized(pixels, (-(-size[0] // shrink), -(-size[1] // shrink))))

    def in_colour(wanted: Size) -> Array:
        if wanted[0] <= reduced.luma_size[0]:
            return reduced.colour(wanted)
        whole = pixels if size_of(pixels) == size else _upright(jpeg.whole(encoded), orientation)
        return Pyramid.of(whole).colour(wanted)

    return Decoded(Pyramid(reduced.luma, in_colour, size), time.perf_counter() - decoded_s)


def _upright(pixels: Array, orientation: str) -> Array:
    """As its EXIF orientation asks. Those from 5 on swap rows and columns."""
    pixels = cv2.transpose(pixels) if orientation in ("5", "6", "7", "8") else pixels
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise OutOfLimits(f"it is past the limit of {MAX_FILE_BYTES // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(cause(error)) from None


def read_picture(path: Path) -> Frame:
    """A picture that the user named, which must be sound."""
    try:
        encoded = read_bytes(path)
        return Frame(decode(encoded).view, 0.0, file=path.name).with_file(encoded)
    except Unreadable as error:
        raise UserError(f"cannot use {path}: {error}") from None
