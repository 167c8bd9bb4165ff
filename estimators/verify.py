"""Every proposal, whichever stage made it, is refined and verified here."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from framedrift.estimators import sensor, sweep
from framedrift.estimators.arrays import Array
from framedrift.estimators.fit import Fit
from framedrift.estimators.geometry import (
    IDENTITY,
    corners,
    distance,
    lengths,
    plausible,
    project,
    px_per_unit,
    size_of,
)
from framedrift.estimators.landmarks import Reading
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.structure import Tiles, Verdict, field_under

_SAME_PLACE_PX = 4
_SURPRISED = 2.0
_COARSE_CAUTION = 3.2
_CLEAR_DIFFERENCE = 4


class Match(NamedTuple):
    """A believed homography from an anchor to a frame, with the evidence for it."""

    method: str
    fit: Fit
    reading: Reading | None
    verdict: Verdict | None = None
    doubt: float = 0.0
    """Corner error, in units, beyond what the fit itself can see."""

    @classmethod
    def of(cls, reading: Reading, doubt: float = 0.0) -> Match:
        """By the landmarks alone."""
        return cls("landmarks", reading.fit, reading, doubt=doubt)


class Conflict(Exception):
    """Two different alignments explain the same parts of the picture equally well."""


def judge(anchor: Prepared, frame: Prepared, guess: Array, expected: bool = False) -> Verdict | None:
    """Refine `guess` by the tiles until it settles, and believe it only if they agree beyond chance.

    A search that tried many places needs more evidence than one that finds the camera where it was `expected`.
    """
    verdict = _judge(anchor, anchor.tiles, frame.clean, frame.usable, guess, expected)
    if verdict is None and expected and anchor.view.thumbnail.size < anchor.view.small.size / 2:
        # Where fog, glare or grain has taken the fine detail, the outlines may be left.
        verdict = _judge(anchor, anchor.coarse_tiles, frame.view.thumbnail, frame.coarse_usable, guess, expected)
    if verdict and verdict.weak and frame.detail < anchor.settings.quality.min_detail:
        # With no scene in it, a picture still matches by the sensor's fixed pattern, and by the shading of its lens.
        moved = distance(verdict.fit.anchor_to_frame, IDENTITY, verdict.points[verdict.agreeing])
        in_outline = verdict.points is not anchor.tiles.points
        return None if in_outline or moved * px_per_unit(anchor.tiles.size) < 0.3 else verdict
    return verdict


def _judge(anchor: Prepared, tiles: Tiles, grey: Array, usable: Array, guess: Array, expected: bool) -> Verdict | None:
    options, pose = anchor.settings.structure, guess
    needed = options.min_evidence * (1 if expected else _SURPRISED)
    for _ in range(4):
        if not plausible(pose, anchor.view.size):
            return None
        field = field_under(grey, usable, pose, tiles.size)
        verdict = tiles.judge(field, pose, anchor.calm_at(tiles.points), options, anchor.turning)
        if verdict is None or verdict.strength < needed / 3 or verdict.agreeing.sum() < 5:
            return None
        pose = verdict.fit.anchor_to_frame
        if verdict.fit.step_px < 0.8:
            break
    else:
        return None
    scale_px = px_per_unit(anchor.tiles.size)
    needed *= 1 if tiles is anchor.tiles else _COARSE_CAUTION
    unmoved = lengths(project(pose, tiles.points) - tiles.points) * scale_px < 0.5
    if expected:
        # Chance seldom lands right on the expected pose, unless that is the one which the sensor itself votes for.
        surprise_px = distance(guess, pose, tiles.points[verdict.agreeing]) * scale_px
        needed *= min(_SURPRISED, max(1.2 if unmoved[verdict.agreeing].mean() > 0.5 else 0.55, surprise_px / 2.5))
    suspect = unmoved & sensor.in_bands(tiles.points, tiles.size)
    verdict = replace(verdict, evidence=verdict.evidence * np.where(suspect, 0.1, 1))
    return verdict if verdict.strength >= needed else None


def rivals(anchor: Prepared, frame: Prepared, anchor_to_frame: Array) -> Iterator[Array]:
    """Other shifts at which the two pictures correlate almost as well: the next crop row, the next fence post."""
    size = size_of(anchor.view.thumbnail)
    peaks = sweep.peaks(anchor.coarse_spectrum, frame.coarse_spectrum_under(anchor_to_frame, anchor), size, 5)
    for peak in peaks:
        elsewhere = math.hypot(*peak.shift[:2, 2]) * px_per_unit(size) > _SAME_PLACE_PX / 2
        if elsewhere and peak.deviations > 5 and peak.height > anchor.settings.structure.rival_ratio * peaks[0].height:
            yield anchor_to_frame @ peak.shift


def contest(held: Verdict, rival: Verdict | None, anchor: Prepared) -> Verdict:
    """The better of two verdicts. Something else moving in another part of the picture does not unseat `held`."""
    size = anchor.tiles.size
    if rival is None:
        return held
    apart_px = distance(held.fit.anchor_to_frame, rival.fit.anchor_to_frame, held.points[held.agreeing]) * px_per_unit(
        size
    )
    if apart_px < _SAME_PLACE_PX:
        return held
    if held.points is not rival.points:  # one holds only in outline
        return max(held, rival, key=lambda verdict: verdict.points is anchor.tiles.points)
    shared = held.agreeing & rival.agreeing
    if shared.sum() < 0.4 * held.agreeing.sum():
        return rival if held.weak and rival.strength > 1.5 * held.strength else held
    either = (held.agreeing | rival.agreeing) & held.textured & rival.textured
    gains = (rival.correlations - held.correlations)[either]
    if abs(gains.mean()) < max(0.015, _CLEAR_DIFFERENCE * gains.std() / math.sqrt(len(gains))):
        raise Conflict
    return rival if gains.mean() > 0 else held


def outlast_rivals(anchor: Prepared, frame: Prepared, verdict: Verdict) -> Verdict:
    """Move to better and better rivals until none is left; raise `Conflict` if the best has an equal."""
    for _ in range(8):
        held, undecided = verdict, False
        for guess in rivals(anchor, frame, held.fit.anchor_to_frame):
            try:
                verdict = contest(held, judge(anchor, frame, guess), anchor)
            except Conflict:
                undecided = True
            if verdict is not held:
                break
        else:
            if undecided:
                break
            return verdict
    raise Conflict


def polish(anchor: Prepared, frame: Prepared, verdict: Verdict, method: str, guess: Array | None = None) -> Match:
    """Hand a verdict to the landmarks, and keep their answer if it is sharper and tells the same story.

    Tiles are wide enough to lean with a windblown crop, so the landmarks also start from a `guess` close by.
    """
    coarse, outline, unit_px = verdict.fit, corners(anchor.view.size), px_per_unit(anchor.tiles.size)
    starts = [coarse.anchor_to_frame]
    if guess is not None and 0.2 < distance(guess, coarse.anchor_to_frame, outline) * unit_px < 3:
        starts.append(guess)
    readings = [
        reading
        for reading in (anchor.read(frame, start) for start in starts)
        if reading
        and distance(reading.fit.anchor_to_frame, coarse.anchor_to_frame, outline)
        < 2 * (coarse.error + reading.fit.error) + 2 / unit_px
    ]
    reading = max(readings, key=lambda each: each.tight, default=None)
    return Match(method, reading.fit if reading and reading.fit.error < coarse.error else coarse, reading, verdict)
