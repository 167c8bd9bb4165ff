"""Single pictures: their pixels, and the time at which they were taken."""

from __future__ import annotations

import io
import re
import time
import warnings
from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from framedrift.daemon.sources.frame import MAX_MEGAPIXELS, Frame, size_problem
from framedrift.daemon.system.errors import UserError, cause
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import size_of
from framedrift.estimators.view import View, resized

MAX_FILE_BYTES = 400_000_000
_ENOUGH_PX = 1600
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM")
_DATE_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_./]?([01]\d)[-_./]?([0-3]\d)"
    r"(?:(?:[-_./ T]{0,2}| at )([0-2]\d)[-_.:h/]?([0-5]\d)(?:[-_.:m/]?([0-5]\d)\d{0,6})?(Z)?)?(?!\d)"
)
Tags = dict[int, Any]
_TURNS = {
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}
# Pillow's own complaints about odd metadata and large pictures are not the user's to act on.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Unreadable(Exception):
    """The bytes are not a whole picture."""


class OutOfLimits(Unreadable):
    """The picture is too large or too small."""


class Decoded(NamedTuple):
    view: View
    tags: Tags
    converting_s: float
    """The time spent after the decoder, on turning, shrinking and greying."""


def tags_of(image: Image.Image) -> Tags:
    """As many EXIF tags as can be read. Cameras write damaged ones, and Pillow then raises whatever it meets."""
    tags: Tags = {}
    with suppress(Exception):
        tags.update(exif := image.getexif())
        tags.update(exif.get_ifd(ExifTags.IFD.Exif))
    return tags


def _pixels(image: Image.Image, turn: Image.Transpose | None) -> Array:
    """Upright BGR or grey, 8 bits deep."""
    image = image if turn is None else image.transpose(turn)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        deep = np.nan_to_num(np.asarray(image, np.float32))
        return cv2.normalize(deep, deep, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    if image.mode == "L":
        return np.asarray(image)
    return cv2.cvtColor(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), cv2.COLOR_RGB2BGR)


def decode(encoded: bytes) -> Decoded:
    """A large photograph is decoded at a half or a quarter, which keeps more detail than the tracker can use."""
    try:
        image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
        if problem := size_problem(image.size):
            raise OutOfLimits(problem)
        tags, size, shrink = tags_of(image), image.size, 1
        orientation = None if image.format == "TIFF" else str(tags.get(ExifTags.Base.Orientation))  # Pillow turns TIFFs
        size, turn = size[::-1] if orientation in ("5", "6", "7", "8") else size, _TURNS.get(orientation or "")
        while max(size) >= 2 * shrink * _ENOUGH_PX:
            shrink *= 2
        image.draft(None, (image.width // shrink, image.height // shrink))
        image.load()
        decoded_s, pixels = time.perf_counter(), _pixels(image, turn)
    except OutOfLimits:
        raise
    except Image.DecompressionBombError:
        raise OutOfLimits(f"it is past the limit of {MAX_MEGAPIXELS} megapixels") from None
    except Exception:  # on damaged files, Pillow's errors share no narrower base
        raise Unreadable("it is truncated, damaged, or not a kind of picture that can be read") from None
    reduced = View.of(resized(pixels, (-(-size[0] // shrink), -(-size[1] // shrink))))

    def in_colour(wanted: Size) -> Array:
        if wanted[0] <= reduced.luma_size[0]:
            return reduced.colour(wanted)
        whole = pixels if size_of(pixels) == size else _pixels(Image.open(io.BytesIO(encoded)), turn)
        return View.of(whole).colour(wanted)

    return Decoded(View(reduced.luma, in_colour, size), tags, time.perf_counter() - decoded_s)


def taken_at(tags: Tags, name: str, zone: tzinfo | None) -> tuple[datetime | None, str | None]:
    """The time from EXIF, else from the file's name or its folders' names; and which it was."""

    def zoned(moment: datetime) -> datetime:
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(timezone.utc)

    stamp = str(tags.get(ExifTags.Base.DateTimeOriginal) or tags.get(ExifTags.Base.DateTime))[:19]
    offset = str(tags.get(ExifTags.Base.OffsetTimeOriginal, ""))[:6]
    for text, layout in ((stamp + offset, "%Y:%m:%d %H:%M:%S%z"), (stamp, "%Y:%m:%d %H:%M:%S")):
        with suppress(ValueError, OverflowError):
            return zoned(datetime.strptime(text, layout)), "exif"
    for found in filter(None, (_DATE_IN_NAME.search(text) for text in (Path(name).name, name))):
        with suppress(ValueError):
            year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
            return zoned(
                datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc if found[7] else None)
            ), "filename"
    return None, None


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
        return Frame(decode(encoded).view, 0.0, file=path.name, encoded=encoded)
    except Unreadable as error:
        raise UserError(f"cannot use {path}: {error}") from None


def jpeg(picture: Array, quality: int = 90) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
