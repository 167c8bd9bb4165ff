"""The demo's minute on the farm, played as a live source."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import count

from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame, Link
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.image.pyramid import Pyramid

FPS = 10
LENGTH_S = 60
CHAPTERS = (
    (0, "the pole creeps"),
    (4, "wind in the crop"),
    (8, "a cow bumps the pole"),
    (13, "the lens is covered"),
    (18, "the lens is clear"),
    (26, "fog comes in"),
    (36, "night, by infrared"),
    (46, "morning"),
    (54, "it is re-aimed"),
)


class Story:
    keeps_every_frame = True  # so that the very first is the reference, and the true error is known
    patience_s = 5.0

    def __init__(self, seed: int = 0, size: Size = (1280, 720)) -> None:
        self.camera = SimulatedCamera(size, seed, wide_deg=100)
        self.truths: dict[float, tuple[str, Array]] = {}
        """What is happening and the true pose, by the `pts` of recent frames."""

    def _conditions(self, t: float) -> Conditions:
        creep_px, knocked = 12 * math.sin(math.pi * t / LENGTH_S), 8 <= t < 54
        pose = self.camera.turn(creep_px + 38 * knocked, 0.4 * creep_px - 14 * knocked, 0.02 * creep_px + 1.2 * knocked)
        return Conditions(
            pose,
            wind_px=3 * (4 <= t < 13),
            covered=13 <= t < 18,
            fog=0.8 * max(0, 1 - abs(t - 31) / 5),
            infrared=36 <= t < 46,
            caption=f"NORTH FIELD  06:41:{int(t):02d}",
        )

    def frames(self, link: Link) -> Iterator[Frame]:
        started_s = time.monotonic()
        for index in count():
            if link.stop.wait(started_s + index / FPS - time.monotonic()):
                return
            pts = round(time.monotonic() - started_s, 3)
            now = self._conditions(pts % LENGTH_S)
            chapter = next(words for start_s, words in reversed(CHAPTERS) if pts % LENGTH_S >= start_s)
            self.truths = dict([*self.truths.items(), (pts, (chapter, now.pose))][-100:])
            link.heard()
            yield Frame(Pyramid.of(self.camera.shoot(now)), pts, datetime.now(timezone.utc), "arrival", pts)
