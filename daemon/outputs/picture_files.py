"""Writing a rectified picture as a file."""

from __future__ import annotations

import io
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from framedrift.daemon.config.site import Rectified
from framedrift.daemon.outputs.rectify import Rectifier
from framedrift.daemon.results import Result
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.listing import MASK_FOLDER
from framedrift.daemon.sources.pictures import JPEG_SUFFIXES, opened, tags_of
from framedrift.daemon.system.files import replacing
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import size_of

_WITH_ALPHA = (".png", ".tif", ".tiff", ".webp")
_KEPT = (ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.Base.DateTime)
_KEPT_DETAILS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal)


def _exif(original: bytes | None, time: datetime | None) -> bytes:
    """The original's time and maker, else the frame's time. Orientation and thumbnails no longer apply."""
    tags, exif = tags_of(opened(io.BytesIO(original))) if original else {}, Image.Exif()
    main, details = (
        {tag: tags[tag] for tag in kept if isinstance(tags.get(tag), str)} for kept in (_KEPT, _KEPT_DETAILS)
    )
    if time and not details and ExifTags.Base.DateTime not in main:
        details = dict(zip(_KEPT_DETAILS, (f"{time:%Y:%m:%d %H:%M:%S}", "+00:00"), strict=True))
    exif.update(main.items())
    if details:
        exif[ExifTags.IFD.Exif] = details
    return exif.tobytes()


def _as_stored(frame: Frame, lossless: bool) -> Array | None:
    """A grey or deep original as it is, so that rectifying does not turn it into 8-bit colour."""
    if not (lossless and frame.encoded and frame.view):
        return None
    stored = cv2.imdecode(np.frombuffer(frame.encoded, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    return stored if stored is not None and size_of(stored) == frame.view.size else None


def _save(picture: Array, path: Path, **settings: object) -> None:
    if picture.ndim == 3 and picture.dtype != np.uint8:  # which Pillow cannot write
        path.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())
    else:
        upright = (
            cv2.cvtColor(picture, cv2.COLOR_BGR2RGB if picture.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)
            if picture.ndim == 3
            else picture
        )
        Image.fromarray(upright).save(
            path, "JPEG" if path.suffix.lower() in JPEG_SUFFIXES else None, compress_level=1, **settings
        )


def write(result: Result, folder: Path, name: str, rectifier: Rectifier, options: Rectified) -> list[Path]:
    """The files written: none for a lost frame. Each appears whole, for whatever watches the folder."""
    lossless = Path(name).suffix.lower() not in JPEG_SUFFIXES
    picture = rectifier.picture(result, _as_stored(result.frame, lossless))
    if picture is None:
        return []
    settings = {
        "exif": _exif(result.frame.encoded, result.frame.time),
        **({} if Path(name).suffix.lower() in (".tif", ".tiff") else {"quality": 95}),
    }
    if options.border != "replicate" and Path(name).suffix.lower() in _WITH_ALPHA and picture.ndim == 3:
        valid = rectifier.valid(result)
        picture = (
            np.dstack([picture, (valid > 0).astype(picture.dtype) * np.iinfo(picture.dtype).max])
            if picture.dtype.kind == "u"
            else picture
        )
    files = {folder / name: (picture, settings)}
    if options.masks:
        files[folder / MASK_FOLDER / f"{name}.png"] = rectifier.valid(result), {}
    for path, (image, settings) in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            _save(image, scratch, **settings)
    return list(files)
