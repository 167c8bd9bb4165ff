"""Zones as people have them: polygons, control points, mask pictures, and LabelMe or GeoJSON files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from framedrift.daemon.config.site import Zones
from framedrift.daemon.sources.pictures import read_picture
from framedrift.daemon.state.epoch import Carry
from framedrift.daemon.system.errors import UserError, cause
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import same_aspect, size_of
from framedrift.estimators.geometry.resampling import Resampler
from framedrift.estimators.settings import MAX_POLYGONS, MAX_VERTICES

_OUTLINE_VERTICES = 64
_MAX_FILE_BYTES = 100_000_000
"""LabelMe embeds its picture."""
_FURTHEST_PX = 1e5


@dataclass(frozen=True, eq=False)
class Zone:
    name: str
    vertices: Array
    """For a mask, its largest part's outline."""
    rings: tuple[Array, ...] = ()
    """Further parts and holes."""
    mask: Array | None = None
    """255 in the region."""
    drawn_on: Size | None = None
    """The size of the picture that it was drawn on, if that is known."""
    origin: Path | None = None
    carried_px: float = 0.0
    """The error of carrying it over from an earlier reference."""

    @property
    def digest(self) -> str:
        return hashlib.sha256((self.vertices if self.mask is None else self.mask).tobytes()).hexdigest()[:16]

    def scaled(self, size: Size) -> Zone:
        if self.drawn_on is None or self.drawn_on == size:
            return self
        if not same_aspect(self.drawn_on, size):
            raise UserError(
                "the zone {}, in {}, is for pictures of {}x{}, another shape than the reference's {}x{}".format(
                    self.name, self.origin, *self.drawn_on, *size
                )
            )
        scale = np.array(size) / self.drawn_on
        vertices, *rings = ((ring + 0.5) * scale - 0.5 for ring in (self.vertices, *self.rings))
        mask = None if self.mask is None else cv2.resize(self.mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return replace(self, vertices=vertices, rings=tuple(rings), mask=mask, drawn_on=size)

    def carried(self, carry: Carry) -> Zone:
        warp = carry.old_to_new
        zone = self.scaled(warp.frame.size)
        vertices, *rings = map(warp.to_reference, (zone.vertices, *zone.rings))
        mask = zone.mask
        if mask is not None:
            mask = np.uint8(255) * (
                Resampler(warp.from_reference, warp.reference.size).draw(mask, cv2.BORDER_CONSTANT) > 127
            )
        error_px = float(np.hypot(self.carried_px, carry.error_px))
        return replace(zone, vertices=vertices, rings=tuple(rings), mask=mask, drawn_on=None, carried_px=error_px)


def _from_picture(name: str, path: Path) -> Zone:
    """Black is the region, as PhenoCam and xROI have it."""
    view = read_picture(path).view
    assert view
    grey = cv2.cvtColor(view.colour(view.size), cv2.COLOR_BGR2GRAY)
    low, high = int(grey.min()), int(grey.max())
    if low > 127:
        raise UserError(f"the mask {path} has no black in it; black is the region")
    if np.mean((grey > low + (high - low) / 4) & (grey < high - (high - low) / 4)) > 0.05:
        raise UserError(f"{path} is not a mask: it should be black in the region, and white elsewhere")
    mask = np.uint8(255) * (grey <= (low + high) / 2)
    outline = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    simplified = (cv2.approxPolyDP(outline, 2.0**power, True) for power in range(-1, 16))
    vertices = next(each for each in simplified if len(each) <= _OUTLINE_VERTICES)[:, 0].astype(float)
    return Zone(name, vertices, mask=mask, drawn_on=size_of(mask), origin=path)


def _labelme_rings(shape: dict[str, Any]) -> list[Any]:
    points, kind = shape["points"], shape.get("shape_type") or "polygon"
    if kind == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        return [[[left, top], [right, top], [right, bottom], [left, bottom]]]
    if kind == "circle":
        turns = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        return [points[0] + np.hypot(*np.subtract(*points)) * np.c_[np.cos(turns), np.sin(turns)]]
    if kind not in ("polygon", "rectangle", "point"):
        raise UserError(f"{shape['label']} is a {kind}; a zone is a polygon, rectangle, circle or point")
    return [points]


def _geojson_rings(geometry: dict[str, Any]) -> list[Any]:
    kind, coordinates = geometry["type"], geometry.get("coordinates", [])
    if kind not in ("Point", "Polygon", "MultiPolygon"):
        raise UserError(f"it holds a {kind}; a zone is a Polygon, MultiPolygon or Point")
    parts = coordinates if kind == "MultiPolygon" else [coordinates] if kind == "Polygon" else [[[coordinates]]]
    return [ring[:-1] if len(ring) > 1 and ring[0] == ring[-1] else ring for part in parts for ring in part]


def _named_rings(document: dict[str, Any], stem: str) -> Iterator[tuple[str, list[Any]]]:
    for shape in document.get("shapes", ()):
        yield str(shape["label"] or stem), _labelme_rings(shape)
    for feature in () if "shapes" in document else document.get("features", [document]):
        said = {key.lower(): value for key, value in (feature.get("properties") or {}).items()} | {
            "": feature.get("id")
        }
        name = next((said[key] for key in ("name", "label", "plot", "id", "") if said.get(key) not in (None, "")), stem)
        yield str(name), _geojson_rings(feature.get("geometry", feature))


def _from_file(path: Path) -> list[Zone]:
    """Shapes that share a name are numbered from the second on."""
    zones: dict[str, Zone] = {}
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UserError(f"it is past the limit of {_MAX_FILE_BYTES // 10**6} MB")
        document = json.loads(path.read_bytes())
        size = (int(document["imageWidth"]), int(document["imageHeight"])) if document.get("imageWidth") else None
        for given, rings in _named_rings(document, path.stem):
            label = given.encode(errors="replace").decode()  # half an emoji, or a file's name that is not UTF-8
            vertices, *others = (np.array(ring, float)[:, :2] for ring in rings)
            every = np.concatenate([vertices, *others])
            if len(every) > MAX_VERTICES or len(zones) >= MAX_POLYGONS:
                raise UserError(f"it is past the limit of {MAX_POLYGONS} zones, of {MAX_VERTICES} corners each")
            tiny = len(vertices) > 1 and cv2.contourArea(cv2.convexHull(vertices.astype(np.float32))) < 1
            if tiny or not np.abs(every).max() < _FURTHEST_PX or every[:, 1].max() < 0:
                raise UserError(f"{label} is not in pixels, counted right and down from the picture's top left")
            name = next(
                each for n in range(1, len(zones) + 2) if (each := f"{label}-{n}" if n > 1 else label) not in zones
            )
            zones[name] = Zone(name, vertices, tuple(others), drawn_on=size, origin=path)
        if not zones:
            raise UserError("it holds no shapes")
    except (OSError, UserError) as error:
        raise UserError(f"cannot use the zones in {path}: {cause(error)}") from None
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError):
        raise UserError(f"cannot use the zones in {path}: it is neither LabelMe's JSON nor GeoJSON") from None
    return list(zones.values())


def read_zones(options: Zones) -> list[Zone]:
    zones = [
        *(Zone(name, np.array(outline, float)) for name, outline in options.polygons.items()),
        *(Zone(name, np.array([point], float)) for name, point in options.points.items()),
        *(_from_picture(name, path) for name, path in options.pictures.items()),
        *(zone for path in options.files for zone in _from_file(path)),
    ]
    names = [zone.name for zone in zones]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"two zones are named {twice}; give each a name of its own")
    return zones


def masks_in_words(zones: list[Zone]) -> list[str]:
    """Which way each mask was read, since other tools have white for the region."""
    return [
        f"the zone {zone.name} is the black of {zone.origin}: {np.mean(zone.mask > 0):.1%} of the picture"
        for zone in zones
        if zone.mask is not None
    ]
