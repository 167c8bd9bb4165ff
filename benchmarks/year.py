"""A simulated year of pictures: day and night, four crops in turn, drift out and back, and a restart every week."""

from __future__ import annotations

import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import click
import cv2
import numpy as np

from benchmarks.scoring import print_table
from framedrift.daemon.camera import Camera
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.simulator.farm import farm, noise
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.state.store import Store
from framedrift.estimators.arrays import Size
from framedrift.estimators.geometry.homography import IDENTITY, corners_px, distance, translation
from framedrift.estimators.image.pyramid import Pyramid

_SHOTS_A_DAY = 2


@dataclass
class Year:
    errors_px: list[float] = field(default_factory=list)
    """NaN where the track was lost."""
    bounds_px: list[float] = field(default_factory=list)
    changes: Counter[str] = field(default_factory=Counter)
    most_anchors: int = 0
    store_bytes: int = 0


def seasons(camera: SimulatedCamera, days: int, seed: int) -> Iterator[Conditions]:
    """Each crop gives way to the next patch by patch. The last is not the first, so no loop closes by luck."""
    worlds = [farm(camera.world_size, seed, season) for season in range(5)]
    order = noise(np.random.default_rng(seed), camera.world_size, camera.size[0] / 20)
    for shot in range(days * _SHOTS_A_DAY):
        t = shot / (days * _SHOTS_A_DAY)
        season, progress = divmod(4 * t, 1)
        changed = (order < 5 * progress - 2.5).astype(np.uint8)
        camera.world = cv2.copyTo(worlds[int(season) + 1], changed, worlds[int(season)].copy())
        out = camera.size[0] * math.sin(math.pi * t)
        night = shot % _SHOTS_A_DAY == 1
        yield Conditions(
            camera.turn(0.11 * out, -0.03 * out, 1.5 * math.sin(2 * math.pi * t)),
            infrared=night,
            grain=2 + 3 * night,
            shadow=0.4 * (shot % 3 == 2),
        )


def growth(camera: SimulatedCamera, days: int, seed: int) -> Iterator[Conditions]:
    """The camera never moves, while the crop, the lower half of the picture, rises by 40 px."""
    world, field_top = camera.world.copy(), round(0.54 * camera.world_size[1])
    for shot in range(days * _SHOTS_A_DAY):
        risen = translation(0, 40 * shot / (days * _SHOTS_A_DAY))[:2]
        size = camera.world_size[0], camera.world_size[1] - field_top
        camera.world[field_top:] = cv2.warpAffine(
            world[field_top:], risen, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REFLECT
        )
        yield Conditions(IDENTITY)


def live_through(story: str, days: int, size: Size, seed: int, folder: Path) -> Year:
    lens, site, year = SimulatedCamera(size, seed), load_for_footage(None), Year()
    camera = Camera(site, Store(folder), None)
    for shot, now in enumerate({"seasons": seasons, "growth": growth}[story](lens, days, seed)):
        if shot % (7 * _SHOTS_A_DAY) == 0:
            camera.save()
            camera = Camera(site, Store(folder), None)
        found = camera.estimate(Frame(Pyramid.of(lens.shoot(now)), shot * 86400 / _SHOTS_A_DAY))
        pose = found.H
        year.errors_px.append(math.nan if pose is None else distance(pose, now.pose, corners_px(size)))
        year.bounds_px.append(found.error_px or math.nan)
        year.changes.update(change.action for change in found.changes)
        year.most_anchors = max(year.most_anchors, len(camera.tracker.map.anchors))
    year.store_bytes = sum(path.stat().st_size for path in folder.iterdir())
    return year


@click.command(help=__doc__)
@click.option("--days", default=365, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(days: int, seed: int) -> None:
    def row(story: str, length: int) -> list[object]:
        with tempfile.TemporaryDirectory() as scratch:
            year = live_through(story, length, (1280, 720), seed, Path(scratch))
        errors = np.array(year.errors_px)
        quarters = ", ".join(f"{np.nanmedian(part):.2f}" for part in np.array_split(errors, 4))
        return [
            story,
            f"{np.mean(errors < 3):.1%}",
            quarters,
            f"{np.nanmax(errors[-14:]):.2f}",
            f"{np.nanmax(errors):.2f}",
            f"{np.mean(errors <= year.bounds_px):.0%}",
            year.changes["added"],
            year.most_anchors,
            f"{year.store_bytes / 1e6:.0f}",
        ]

    header = (
        "story",
        "held",
        "median px by quarter",
        "worst of last week px",
        "worst px",
        "covers",
        "anchors added",
        "most kept",
        "store MB",
    )
    print_table(header, (row(story, length) for story, length in (("seasons", days), ("growth", days // 3))))


if __name__ == "__main__":
    main()
