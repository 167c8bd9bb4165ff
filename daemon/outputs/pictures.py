"""Writing a rectified picture as a file."""

from __future__ import annotations

import io
from datetime import datetime
from pathlib import Path

import cv2
from PIL import ExifTags, Image

from daemon.config.site import Rectified
from daemon.outputs.rectify import rectified, valid_mask
from daemon.results import Result
from daemon.sources.folder import MASK_FOLDER

_KEPT = (ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.Base.DateTime)
_KEPT_DETAILS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal)


def _exif(original: bytes | None, time: datetime | None) -> Image.Exif:
    """The original's time and maker, else the frame's time. Orientation and thumbnails no longer apply."""
    source, exif = Image.open(io.BytesIO(original)).getexif() if original else Image.Exif(), Image.Exif()
    exif.update({tag: source[tag] for tag in _KEPT if tag in source})
    details = {tag: value for tag, value in source.get_ifd(ExifTags.IFD.Exif).items() if tag in _KEPT_DETAILS}
    if time and not details and ExifTags.Base.DateTime not in exif:
        details = dict(zip(_KEPT_DETAILS, (f"{time:%Y:%m:%d %H:%M:%S}", "+00:00"), strict=True))
    if details:
        exif[ExifTags.IFD.Exif] = details
    return exif


def write(result: Result, folder: Path, name: str, options: Rectified) -> list[Path]:
    """The files written: none for a lost frame. Each appears whole, for whatever watches the folder."""
    picture = rectified(result, options)
    if picture is None:
        return []
    exif = _exif(result.frame.encoded, result.frame.time)
    files = {
        folder / name: (
            Image.fromarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)),
            {"exif": exif.tobytes(), "quality": 95},
        )
    }
    if Path(name).suffix.lower() not in (".jpg", ".jpeg"):
        files[folder / name][1].pop("quality")
    if options.masks:
        files[folder / MASK_FOLDER / f"{name}.png"] = Image.fromarray(valid_mask(result, options)), {}
    for path, (image, settings) in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".partial-{path.name}")
        try:
            image.save(partial, None, compress_level=1, **settings)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return list(files)
