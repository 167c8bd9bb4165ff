"""The network by the usual protocol: 128 px patches of 320x240 pictures, their corners moved by up to 32 px.

PHOTOGRAPHS is a folder that the network was not trained on. No answer counts as the identity.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import get_args

import click
import cv2
import numpy as np

from benchmarks.peers import Framedrift
from benchmarks.scenarios import Truth
from benchmarks.scoring import Score, print_table
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import IDENTITY, corners_px, lengths, project, through, translation
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.settings import Aggregate
from framedrift.estimators.solving.ensemble import SWATCH_SIZE
from framedrift.estimators.tracking.alignment import Method, align
from framedrift.models.runtime import OnnxModel

Pair = tuple[Pyramid, Pyramid, Array]
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def protocol(files: Sequence[tuple[Path, Path]], count: int, seed: int) -> list[Pair]:
    rng, outline, pairs = np.random.default_rng(seed), corners_px(SWATCH_SIZE), []
    for paths in islice(cycle(files), count):
        a, b = (
            cv2.resize(np.asarray(cv2.imread(str(path))), (320, 240), interpolation=cv2.INTER_AREA) for path in paths
        )
        x = rng.integers(32, 161)
        y = rng.integers(32, 81)
        b_to_a = through(outline, outline + rng.uniform(-32, 32, (4, 2)))
        moved = cv2.warpPerspective(
            b, translation(int(x), int(y)) @ b_to_a, SWATCH_SIZE, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        pairs.append((Pyramid.of(a[y : y + 128, x : x + 128].copy()), Pyramid.of(moved), b_to_a))
    return pairs


def misses(pairs: list[Pair], method: Method, network: OnnxModel, **ensemble: object) -> Array:
    """(pairs, 4, 2): how far each corner is from the truth."""
    settings, outline = load_for_footage(None, {"ensemble": ensemble}), corners_px(SWATCH_SIZE)
    answers = (align(a, b, settings, method, network).H for a, b, _ in pairs)
    return np.array(
        [
            project(IDENTITY if found is None else found, outline) - project(truth, outline)
            for found, (*_, truth) in zip(answers, pairs, strict=True)
        ]
    )


def methods(name: str, pairs: list[Pair], network: OnnxModel) -> Iterator[list[str]]:
    every: tuple[Method, ...] = ("features", "cnn", "auto")
    for method in every:
        errors = lengths(misses(pairs, method, network)).mean(1)
        yield [name, method, f"{errors.mean():.2f}", f"{np.median(errors):.3f}", f"{np.mean(errors < 3):.0%}"]


def aggregates(pairs: list[Pair], network: OnnxModel) -> Iterator[list[str]]:
    def figures(**ensemble: object) -> str:
        found = misses(pairs, "cnn", network, **ensemble)
        edpe, rmse = lengths(found).sum(1).mean(), np.sqrt(np.square(found).mean((1, 2))).mean()
        return f"{edpe:.2f} / {rmse:.2f} / {np.abs(found).mean():.2f}"

    yield ["one member", figures(members=1), "", ""]
    for name in get_args(Aggregate):
        yield [name, *(figures(members=members, aggregate=name) for members in (5, 10, 20))]


def hard_moves(worlds: Sequence[Array | None], seed: int) -> Iterator[tuple[SimulatedCamera, Conditions]]:
    """Infrared or fog, after a move of up to a fifth of the width, 15 degrees and 20% of zoom."""
    rng, size = np.random.default_rng(seed), (1280, 720)
    for index, world in enumerate(cycle(worlds)):
        camera, zoom = SimulatedCamera(size, seed + index, world), 1.2 ** rng.uniform(-1, 1)
        centred = translation(*np.array(size) / 2) @ np.diag([zoom, zoom, 1]) @ translation(*-np.array(size) / 2)
        pan_px, tilt_px = rng.uniform(-0.2, 0.2, 2) * size
        pose = camera.turn(pan_px, tilt_px, rng.uniform(-15, 15)) @ centred
        yield camera, Conditions(pose, infrared=True, grain=6) if index % 2 else Conditions(pose, fog=1, grain=3)


def rescues(worlds: Sequence[Array | None], count: int, network: OnnxModel, seed: int) -> Iterator[list[object]]:
    """A reference by day, then one frame after a hard move."""
    scores = {False: Score(), True: Score()}
    for camera, after in islice(hard_moves(worlds, seed), count):
        frames = [Frame(Pyramid.of(camera.shoot(now)), 3600 * step) for step, now in enumerate((Conditions(), after))]
        for enabled, score in scores.items():
            method = Framedrift({"ensemble": {"enabled": enabled}}, network)
            score.add([method(frame) for frame in frames][-1], Truth(after.pose), camera.size)
    for enabled, score in scores.items():
        yield [
            "with the fallback" if enabled else "without",
            count,
            len(score.errors_px),
            score.counts["held"],
            score.counts["wrong"],
        ]


@click.command(help=__doc__)
@click.argument("photographs", type=FOLDER)
@click.option("--infrared", type=FOLDER, help="Aligned pairs, NAME_rgb.jpg and NAME_nir.jpg.")
@click.option(
    "--worlds", type=FOLDER, help="Large photographs for the tracker's hard set, in place of generated farms."
)
@click.option("--table", "table_pairs", default=0, help="Pairs for the table of aggregates, which takes 3 s a pair.")
@click.option("--pairs", "count", default=500, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(
    photographs: Path, infrared: Path | None, worlds: Path | None, table_pairs: int, count: int, seed: int
) -> None:
    network = OnnxModel()
    sets = {"colour": protocol([(path, path) for path in sorted(photographs.glob("*.jpg"))], count, seed)}
    if infrared:
        files = [
            (path, path.with_name(path.name.replace("_rgb", "_nir"))) for path in sorted(infrared.glob("*_rgb.jpg"))
        ]
        sets["colour to infrared"] = protocol(files, count // 2, seed)
    print_table(
        ("pairs", "method", "mean px", "median px", "within 3 px"),
        (row for name, pairs in sets.items() for row in methods(name, pairs, network)),
    )
    pictures = [cv2.imread(str(path)) for path in sorted(worlds.glob("*.jpg"))] if worlds else [None]
    print_table(("tracker", "frames", "answered", "within 3 px", "wrong"), rescues(pictures, count // 5, network, seed))
    if table_pairs:
        mixed = [pair for pairs in sets.values() for pair in pairs[: table_pairs // len(sets)]]
        print_table(("EDPE / RMSE / MAE, px", "N = 5", "N = 10", "N = 20"), aggregates(mixed, network))


if __name__ == "__main__":
    main()
