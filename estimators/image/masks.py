"""The site file's polygons, drawn on a picture. A mask is nonzero where the picture must not be used."""

from __future__ import annotations

import cv2
import numpy as np

from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import project, size_of, to_pixels
from framedrift.estimators.geometry.polygons import subdivided
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image import overlays
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.settings import Masks, Outline, Settings

_LONGEST_SIDE = 0.1
_CONFIRMED = 0.9
"""Evidence from more than one look."""


def _drawn(outlines: list[Outline], source: Size, to_target: RayWarp, target: Size) -> Array:
    """Polygons in fractions of a source picture, filled on a target picture."""
    mask = np.zeros(target[::-1], np.uint8)
    for outline in outlines:
        points = subdivided((np.array(outline) - 0.5) * np.array(source) * (2 / max(source)), _LONGEST_SIDE)
        cv2.fillPoly(mask, [np.rint(project(to_pixels(target), to_target(points))).astype(np.int32)], (255,))
    return mask


def on_sensor(settings: Settings, evidence: Array, size: Size) -> Array:
    """What is fixed to the frame, by the site file and by the learnt `evidence`."""
    drawn = _drawn(settings.masks.sensor, size, RayWarp(), size)
    return (
        np.asarray(drawn | overlays.evidence_mask(evidence, size))
        if settings.quality.find_captions and evidence.any()
        else drawn
    )


def surely_on_sensor(settings: Settings, evidence: Array, view: Pyramid) -> Array:
    """For pictures and measurements. The tracker can spare any doubtful place; a user's plot cannot."""
    found = on_sensor(settings, evidence * (evidence > _CONFIRMED), size_of(view.small))
    captioned = settings.quality.find_captions and max(found.shape) >= overlays.LEAST_CAPTIONED_PX
    return np.asarray(found | np.uint8(255) * (view.derived(overlays.captions) == 255)) if captioned else found


def in_scene(masks: Masks, reference: Size, reference_to_picture: RayWarp, size: Size) -> Array:
    """What is fixed to the reference."""
    scene, included = (_drawn(each, reference, reference_to_picture, size) for each in (masks.scene, masks.include))
    return np.asarray(scene | ~included) if masks.include else scene
