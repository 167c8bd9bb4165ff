"""Single pictures: their pixels, and the time at which they were taken."""

from __future__ import annotations

import io
import re
import warnings
from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from daemon.errors import UserError, cause
from daemon.sources.frame import MAX_MEGAPIXELS, Frame, size_problem
from estimators.arrays import Array, Size
from estimators.geometry import size_of
from estimators.view import View, resized

MAX_FILE_BYTES = 400_000_000
_ENOUGH_PX = 1600
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM")
_DATE_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_./]?([01]\d)[-_./]?([0-3]\d)"
    r"(?:(?:[-_./ T]{0,2}| at )([0-2]\d)[-_.:h/]?([0-5]\d)(?:[-_.:m/]?([0-5]\d)\d{0,6})?(Z)?)?(?!\d)"
)
# Pillow's own complaints about odd metadata and large pictures are not the user's to act on.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Unreadable(Exception):
    """The bytes are not a whole picture."""


class OutOfLimits(Unreadable):
    """The picture is too large or too small."""


def _pixels(image: Image.Image) -> Array:
    """Upright BGR or grey, 8 bits deep."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        deep = np.nan_to_num(np.asarray(image, np.float32))
        return cv2.normalize(deep, deep, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    if image.mode == "L":
        return np.asarray(image)
    return cv2.cvtColor(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), cv2.COLOR_RGB2BGR)


def decode(encoded: bytes) -> tuple[View, Image.Exif]:
    """A large photograph is decoded at a half or a quarter, which keeps more detail than the tracker can use."""
    try:
        image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
        if problem := size_problem(image.size):
            raise OutOfLimits(problem)
        exif, size, shrink = image.getexif(), image.size, 1
        if exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF":
            size = size[1], size[0]
        while max(size) >= 2 * shrink * _ENOUGH_PX:
            shrink *= 2
        image.draft(None, (image.width // shrink, image.height // shrink))
        pixels = _pixels(image)
    except Image.DecompressionBombError:
        raise OutOfLimits(f"it is past the limit of {MAX_MEGAPIXELS} megapixels") from None
    except (OSError, SyntaxError, ValueError):
        raise Unreadable("it is truncated, damaged or not a picture") from None
    reduced = View.of(resized(pixels, (-(-size[0] // shrink), -(-size[1] // shrink))))

    def in_colour(wanted: Size) -> Array:
        if wanted[0] <= reduced.luma_size[0]:
            return reduced.colour(wanted)
        return View.of(_pixels(Image.open(io.BytesIO(encoded))) if size_of(pixels) != size else pixels).colour(wanted)

    return View(reduced.luma, in_colour, size), exif


def taken_at(exif: Image.Exif | None, name: str, zone: tzinfo | None) -> tuple[datetime | None, str | None]:
    """The time from EXIF, else from the file's name or its folders' names; and which it was."""

    def zoned(moment: datetime) -> datetime:
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(timezone.utc)

    details = exif.get_ifd(ExifTags.IFD.Exif) if exif else {}
    stamp = str(details.get(ExifTags.Base.DateTimeOriginal) or (exif and exif.get(ExifTags.Base.DateTime)) or "")[:19]
    offset = str(details.get(ExifTags.Base.OffsetTimeOriginal, ""))[:6]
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
        return Frame(decode(encoded)[0], 0.0, file=path.name, encoded=encoded)
    except Unreadable as error:
        raise UserError(f"cannot use {path}: {error}") from None


def jpeg(picture: Array, quality: int = 90) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
