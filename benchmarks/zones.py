"""Zones' greenness on a FOLDER of real pictures from a still camera, seen through a wide lens that drifts by 100 px."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np

import framedrift
from benchmarks.scoring import print_table
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.sources.opening import open_footage

_DRIFT_PX = 100


def plots(size: tuple[int, int]) -> dict[str, Any]:
    """Twenty, each a tenth of the picture's width and height."""
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    places = [(2 + 1.2 * across, 3 + 1.4 * down) for across in range(5) for down in range(4)]
    return {"zones": {"polygons": {str(place): ((square + place) * size / 10).tolist() for place in places}}}


def _greenness(folder: Path, settings: dict[str, Any], name: str) -> Any:
    """Pictures by zones; NaN where a zone is not wholly in view."""
    return np.array(
        [
            [
                (stats or {}).get(name) if each["zones"] and each["zone_in_view"][zone] == 1 else None
                for zone in settings["zones"]["polygons"]
                for stats in [(each["zone_stats"] or {}).get(zone)]
            ]
            for each in framedrift.analyze(folder, settings)
        ],
        float,
    )


def _seconds(source: Path, settings: dict[str, Any]) -> float:
    started_s = time.process_time()
    for _ in framedrift.analyze(source, settings):
        pass
    return time.process_time() - started_s


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--video", type=click.Path(exists=True, path_type=Path), help="Time the zones on this too.")
def main(folder: Path, video: Path | None) -> None:
    pictures = [(frame.file or "", frame.view.colour(frame.view.size)) for frame in open_footage(folder) if frame.view]
    size = pictures[0][1].shape[1], pictures[0][1].shape[0]
    settings = plots(size)
    with tempfile.TemporaryDirectory() as scratch:
        for name, reach_px in (("still", 0), ("moved", _DRIFT_PX)):
            (Path(scratch) / name).mkdir()
            camera = SimulatedCamera(size, wide_deg=100)
            for index, (file, picture) in enumerate(pictures):
                camera.world, share = cv2.resize(picture, camera.world_size), index / (len(pictures) - 1)
                aim = camera.turn(0.66 * reach_px * share, -0.33 * reach_px * share)  # the lens magnifies its middle
                (Path(scratch) / name / Path(file).name).write_bytes(as_jpeg(camera.shoot(Conditions(aim, grain=0))))
        still = _greenness(Path(scratch) / "still", settings, "gcc")
        errors = {
            name: np.abs(_greenness(Path(scratch) / "moved", settings, name) - still) for name in ("gcc", "fixed_gcc")
        }
    print_table(
        ("against the undisturbed run", "measurements", "median", "worst"),
        (
            [name, np.isfinite(each).sum(), f"{np.nanmedian(each):.5f}", f"{np.nanmax(each):.4f}"]
            for name, each in errors.items()
        ),
    )
    for source in filter(None, (folder, video)):
        first = next(each for each in framedrift.analyze(source) if each["size"])
        with_zones, without = (min(_seconds(source, each) for _ in range(3)) for each in (plots(first["size"]), {}))
        print(f"Twenty zones add {with_zones / without - 1:.0%} to {source.name}.")


if __name__ == "__main__":
    main()
