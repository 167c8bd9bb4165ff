"""The search for a pose when none is expected: cheap guesses first, the network last. A new matcher is added here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.matching import keypoints, sweep
from framedrift.estimators.solving import tiling
from framedrift.estimators.solving.ensemble import Proposal
from framedrift.estimators.solving.registration import Registrar, Registration

_LEAST_DEVIATIONS, _CLEAR_DEVIATIONS = 5, 12
"""Of a whole-picture peak: worth verifying at all, and worth verifying before anything else is tried."""
_DOUBT_PER_SPREAD = 0.03
Matcher = Callable[[], keypoints.Matches]
Network = Callable[[], "Proposal | None"]


def _swept(registrar: Registrar, rest: RayWarp, rolls_deg: list[float], least_deviations: float) -> list[RayWarp]:
    """The best few guesses from correlating the whole pictures at each roll."""
    rolled = [rest.turned(np.zeros(2), roll_deg) for roll_deg in rolls_deg]
    found = [(registrar.frame.peaks_against(registrar.anchor, each, 1)[0], each) for each in rolled]
    found.sort(key=lambda each: -each[0].deviations)
    return [each.turned(peak.shift) for peak, each in found[:2] if peak.deviations > least_deviations]


def _verified(registrar: Registrar, rest: RayWarp, matcher: Matcher, network: Network) -> Iterator[Registration | None]:
    settings = registrar.anchor.settings
    for guess in _swept(registrar, rest, [0], _CLEAR_DEVIATIONS):
        yield tiling.verified(registrar, guess, "structure")
    if (agreed := keypoints.consensus(matcher(), settings.features.min_matches)) is not None:
        yield tiling.verified(registrar, rest.after(agreed), "features")
    steps = math.ceil(settings.structure.max_roll_deg / sweep.ROLL_STEP_DEG)
    rolls_deg = [step * sweep.ROLL_STEP_DEG for step in range(-steps, steps + 1)]
    for guess in _swept(registrar, rest, rolls_deg, _LEAST_DEVIATIONS):
        yield tiling.verified(registrar, guess, "structure")
    if proposal := network():
        found = tiling.verified(registrar, rest.after(proposal.anchor_to_frame), "cnn")
        yield found and found.doubted(_DOUBT_PER_SPREAD * proposal.spread)


def search(registrar: Registrar, rest: RayWarp, matcher: Matcher, network: Network) -> Registration | None:
    """The strongest proposal that verifies, looking no further once one pins the corners down."""
    best, strength = None, 0.0
    for found in _verified(registrar, rest, matcher, network):
        if found and found.tiles and found.tiles.strength > strength:
            best, strength = found, found.tiles.strength
            if not (found.tiles.loose or found.tiles.weak):
                break
    return best
