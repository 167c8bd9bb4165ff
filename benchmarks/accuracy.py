"""Accuracy beside the peers: on the simulator, or on FOOTAGE from still cameras with a known drift added."""

from __future__ import annotations

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
import cv2

from benchmarks.peers import METHODS
from benchmarks.scenarios import FIELD, SCENARIOS, Truth, render
from benchmarks.scoring import COLUMNS, Score, print_table
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.opening import open_footage
from framedrift.estimators.geometry.homography import in_pixels, rotation, translation
from framedrift.estimators.image.pyramid import Pyramid

Clip = Iterator[tuple[Frame, Truth]]
_INSET = 0.12


def simulated(name: str, seed: int, count: int, photograph: Path | None) -> Clip:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "clip.mp4"
        truths = render(name, path, seed, count=count, world=cv2.imread(str(photograph)) if photograph else None)
        yield from zip(open_footage(path), truths, strict=True)


def drifted(source: Path, seed: int) -> Clip:
    """The middle of each picture, clear of its captions, seen by a camera that turns. Real motion is noise."""
    footage, heading = open_footage(source), 2.4 * (seed + 1)
    for index, frame in enumerate(footage):
        if frame.view:
            t, (width, height) = index / (footage.count or 1000), frame.view.luma_size
            size = (round(width * (1 - 2 * _INSET)), round(height * (1 - 2 * _INSET)))
            reach = 0.04 * t + 0.015 * (t > 0.6)
            pose = in_pixels(rotation(reach * math.cos(heading), reach * math.sin(heading), 0.7 * t), size, size)
            placement = translation(round(_INSET * width), round(_INSET * height)) @ pose
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            picture = cv2.warpPerspective(frame.view.colour((width, height)), placement, size, flags=flags)
            yield frame._replace(view=Pyramid.of(picture), encoded=None), Truth(pose)


@click.command(help=__doc__)
@click.argument("footage", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--method", "methods", multiple=True, type=click.Choice(list(METHODS)), help="Default: all.")
@click.option("--scenario", "scenarios", multiple=True, type=click.Choice([*SCENARIOS, *FIELD]))
@click.option("--field", is_flag=True, help="The wide-lens scenarios in place of the pinhole ones.")
@click.option(
    "--photograph", type=click.Path(exists=True, path_type=Path), help="A world in place of the generated farm."
)
@click.option("--frames", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(
    footage: tuple[Path, ...],
    methods: tuple[str, ...],
    scenarios: tuple[str, ...],
    field: bool,
    photograph: Path | None,
    frames: int,
    seed: int,
) -> None:
    clips = {path.name: drifted(path, seed) for path in footage} or {
        name: simulated(name, seed, frames, photograph) for name in scenarios or (FIELD if field else SCENARIOS)
    }
    totals: dict[str, Score] = defaultdict(Score)

    def ours(name: str, clip: Clip) -> list[str]:
        running, alone = {method: METHODS[method]() for method in methods or METHODS}, Score()
        for index, (frame, truth) in enumerate(clip):
            assert frame.view
            for method, measure in running.items():
                answer = measure(frame)
                if index:  # the first frame is the reference
                    totals[method].add(answer, truth, frame.view.size)
                if index and method == "framedrift":
                    alone.add(answer, truth, frame.view.size)
        return [name, *alone.row()]

    print_table(("framedrift on", *COLUMNS), (ours(name, clip) for name, clip in clips.items()))
    print_table(("all clips", *COLUMNS), ([method, *score.row()] for method, score in totals.items()))


if __name__ == "__main__":
    main()
