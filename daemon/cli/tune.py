"""`framedrift tune`: tries changes to the settings on a site's footage, and keeps those that measurably help.

Each trial tracks the footage twice, once as it is and once under a known warp. The two answers must differ by
exactly that warp, whatever the camera itself did, so what is left is error.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
import yaml

from framedrift.daemon.cli.progress import progress
from framedrift.daemon.cli.sampling import sample
from framedrift.daemon.config.document import merged
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.config.site import Site, Zones
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry import homography as geometry
from framedrift.estimators.image import overlays
from framedrift.estimators.image.pyramid import Pyramid, fitted, resized
from framedrift.estimators.matching.landmarks import grid
from framedrift.estimators.settings import Settings
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.tracker import TrackingLoop

_FRAMES = 80
_DRIFT = 0.02
_RESTLESS = 0.15
Footage = list[tuple[float, Pyramid]]
Change = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Trial:
    held: float
    high: float
    wrong: int
    p95_px: float
    right: list[Estimate]
    tracker: TrackingLoop

    def beats(self, other: Trial) -> bool:
        no_worse = (
            self.wrong <= other.wrong
            and self.held >= other.held
            and self.high >= other.high - 0.02
            and self.p95_px < 1.1 * other.p95_px
        )
        sharper = self.p95_px < min(0.8 * other.p95_px, other.p95_px - 0.1)
        return no_worse and (
            self.wrong < other.wrong or self.held > other.held + 0.02 or self.high > other.high + 0.04 or sharper
        )

    def __str__(self) -> str:
        return f"held {self.held:.0%}, TRACKING {self.high:.0%}, wrong {self.wrong}, p95 error {self.p95_px:.2f} px"


def _warp_at(share: float) -> Array:
    return geometry.rotation(_DRIFT * share, -0.5 * _DRIFT * math.sin(3 * share), 0.5 * share)


def _turned(view: Pyramid, warp: Array) -> Pyramid:
    """The scene moves, and its captions stay, as they would if the camera turned."""
    burnt_in = cv2.resize(overlays.captions(view), view.luma_size, interpolation=cv2.INTER_NEAREST)
    scene = geometry.warped(cv2.copyTo(cv2.blur(view.luma, (31, 31)), burnt_in, view.luma.copy()), warp, view.luma_size)
    return Pyramid.tinted(cv2.copyTo(view.luma, burnt_in, scene), view.swatch, view.size)


def _try(footage: Footage, settings: Settings) -> Trial:
    plain, warped = TrackingLoop(settings), TrackingLoop(settings)
    errors_px, right, wrong, tolerance_px = [], [], 0, settings.tracking.tolerance_px
    for index, (clock_s, view) in enumerate(footage):
        before = plain.update(view, clock_s)
        warp = _warp_at(index / len(footage)) if warped.map.anchors else geometry.IDENTITY
        after = warped.update(_turned(view, warp), clock_s)
        if before.H is None or after.H is None:
            continue
        outline = geometry.corners_px(view.size)
        truth_px = before.to_reference(geometry.project(geometry.in_pixels(warp, view.size, view.size), outline))
        errors_px.append(float(geometry.lengths(after.to_reference(outline) - truth_px).mean()))
        wrong += errors_px[-1] > max(tolerance_px, (after.error_px or 0) + (before.error_px or 0))
        right += [before] * (errors_px[-1] <= tolerance_px)
    high = sum(estimate.grade == "high" for estimate in right)
    return Trial(
        len(right) / len(footage), high / len(footage), wrong, float(np.quantile(errors_px or [0], 0.95)), right, plain
    )


def _outlines(mask: Array, least_share: float) -> list[list[list[float]]]:
    """The larger blobs of a mask, as polygons in fractions."""
    side = 200
    contours = cv2.findContours(
        cv2.resize(mask.astype(np.uint8), (side, side), interpolation=cv2.INTER_NEAREST),
        cv2.RETR_EXTERNAL,
        cv2.CHAIN_APPROX_SIMPLE,
    )[0]
    simple = [
        cv2.approxPolyDP(contour, 2, True)[:, 0]
        for contour in contours
        if cv2.contourArea(contour) > least_share * side**2
    ]
    return [(points / (side - 1)).round(3).tolist() for points in simple if len(points) > 2]


def _ideas(footage: Footage, settings: Site, base: Trial) -> Iterator[tuple[str, Change]]:
    masks, reference = settings.model_dump(mode="json")["masks"], base.tracker.map.reference
    restless = reference.variances.reshape(grid(reference.view.size, settings.landmarks.count)[::-1]) > _RESTLESS
    maskable = settings.zones == Zones() and restless.mean() < 0.7  # a scene mask would hide the crop from zones too
    if maskable and (found := _outlines(cv2.medianBlur(restless.astype(np.uint8), 3), 0.02)):
        yield "these parts of the scene keep moving or changing", {"masks": {"scene": masks["scene"] + found}}
    burnt_in = np.mean([cv2.resize(overlays.captions(view), (200, 200)) > 0 for _, view in footage[::4]], axis=0)
    if found := _outlines(burnt_in > 0.5, 0.001):
        yield "these look like captions", {"masks": {"sensor": masks["sensor"] + found}}
    for name in ("phase_response", "inlier_ratio", "flow_consistency", "coverage"):
        values = [value for each in base.right if (value := each.signals.get(name)) is not None]
        present = getattr(settings.thresholds, name)
        if values and (lowest := 0.9 * float(np.quantile(values, 0.05))) < 0.9 * present:
            yield (
                f"{name} is often low here on frames that are right",
                {"thresholds": {name: round(max(lowest, present / 3), 3)}},
            )
    if settings.landmarks.count <= 1000:
        yield "more landmarks, at more time a frame", {"landmarks": {"count": 2 * settings.landmarks.count}}


def tune(source: Path, config: Path | None) -> None:
    settings = load_for_footage(config)
    footage = sample(
        source,
        settings.source,
        _FRAMES,
        lambda view: Pyramid.tinted(resized(view.luma, fitted(view.luma_size, 2048)).copy(), view.swatch, view.size),
    )
    base = best = _try(footage, settings)
    if not base.right:
        raise UserError(f"no frame of {source} has enough detail to track")
    kept: dict[str, Any] = {}
    reasons, ideas = [], list(_ideas(footage, settings, base))
    for reason, change in progress(ideas, len(ideas), "Trying"):
        trial = _try(footage, load_for_footage(config, merged(kept, change)))
        if trial.beats(best):
            kept, best = merged(kept, change), trial
            reasons += [f"{section}.{name}: {reason}" for section, values in change.items() for name in values]
    present = "the settings in the file" if config else "the defaults"
    lines = [f"{len(footage)} frames, with a known drift added; {len(ideas)} changes tried.", f"before: {base}"]
    lines += (
        [f"after:  {best}", *reasons] if kept else [f"No change helps: {present} are already best for this footage."]
    )
    click.echo("\n".join(f"# {line}" for line in lines))
    if kept:
        click.echo(yaml.safe_dump(kept, default_flow_style=None, width=120), nl=False)
