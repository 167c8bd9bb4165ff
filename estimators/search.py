"""Finding a frame among the anchors when following has failed: cheap guesses first, the network last."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from framedrift.estimators import ensemble, features, sweep, verify
from framedrift.estimators.anchors import Anchor, AnchorSet, Sighting
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry import IDENTITY, inverse, rotation, size_of
from framedrift.estimators.pacing import Allowance
from framedrift.estimators.prepared import Prepared
from framedrift.estimators.structure import Verdict

MIN_DEVIATIONS = 5
_CLEAR_DEVIATIONS = 12
_HOPELESS_SPREAD = 0.25
_DOUBT_PER_SPREAD = 0.03


def swept(anchor: Prepared, frame: Prepared, rolls: list[Array], min_deviations: float) -> Iterator[Array]:
    """The best few guesses from correlating the whole fields at each of `rolls`."""
    size = size_of(anchor.view.thumbnail)
    found = [
        (sweep.peaks(anchor.coarse_spectrum, frame.coarse_spectrum_under(roll, anchor), size, 1)[0], roll)
        for roll in rolls
    ]
    for peak, roll in sorted(found, key=lambda each: -each[0].deviations)[:2]:
        if peak.deviations > min_deviations:
            # Half of a turn's perspective, so that neither a pole camera nor a drone starts far off.
            yield roll @ rotation(peak.shift[0, 2], peak.shift[1, 2], 0, focal=3.2)


def proposals(anchor: Prepared, frame: Prepared) -> Iterator[tuple[str, Array]]:
    """Guesses that need no earlier pose, cheapest first, each with the name of its method."""
    for guess in swept(anchor, frame, [IDENTITY], _CLEAR_DEVIATIONS):
        yield "structure", guess
    options = anchor.settings.features
    agreed = features.consensus(features.match(anchor.keypoints, frame.keypoints, options), options.min_matches, 500)
    if agreed is not None:
        yield "features", agreed
    for guess in swept(anchor, frame, frame.rolls, MIN_DEVIATIONS):
        yield "structure", guess


def strongest(
    judged: Iterable[tuple[str, Verdict | None]], will_do: Callable[[Verdict], bool]
) -> tuple[str, Verdict] | None:
    """The strongest verdict and its method, looking no further once that `will_do`."""
    best = None
    for method, verdict in judged:
        if verdict and (best is None or verdict.strength > best[1].strength):
            best = method, verdict
            if will_do(verdict):
                break
    return best


class Search:
    def __init__(self, anchors: AnchorSet, model: ensemble.Model | None) -> None:
        self._anchors, self._settings = anchors, anchors.settings
        self._model = model if self._settings.ensemble.enabled else None
        self._fallbacks = Allowance(self._settings.ensemble.interval_s, burst=2)
        self.fallback_runs = 0

    def polished(
        self, anchor: Anchor, frame: Prepared, verdict: Verdict, method: str, guess: Array | None = None
    ) -> Sighting:
        match = verify.polish(self._anchors.prepared(anchor), frame, verdict, method, guess)
        return self._anchors.sighting(anchor, match)

    def _anywhere(self, anchor: Prepared, frame: Prepared) -> tuple[str, Verdict] | None:
        judged = ((method, verify.judge(anchor, frame, guess)) for method, guess in proposals(anchor, frame))
        return strongest(judged, lambda verdict: not verdict.loose)

    def find(
        self, frame: Prepared, near: list[Anchor], far: list[Anchor], pose: Array, clock_s: float
    ) -> Sighting | None:
        """Try `near` anchors at the last known pose, then `far` ones at any. Raises `verify.Conflict`."""
        for anchor in near:
            prepared, guess = self._anchors.prepared(anchor), inverse(pose) @ anchor.to_reference
            if verdict := verify.judge(prepared, frame, guess, expected=True):
                if verdict.weak and (elsewhere := self._anywhere(prepared, frame)):
                    verdict = verify.contest(verdict, elsewhere[1], prepared)
                return self.polished(anchor, frame, verify.outlast_rivals(prepared, frame, verdict), "structure", guess)
        for anchor in far:
            prepared = self._anchors.prepared(anchor)
            if found := self._anywhere(prepared, frame):
                method, verdict = found
                if verdict.loose and (wider := self._fall_back(anchor, frame, clock_s, verdict.strength)):
                    return wider
                return self.polished(anchor, frame, verify.outlast_rivals(prepared, frame, verdict), method)
        return self._fall_back(far[0], frame, clock_s) if far else None

    def _fall_back(self, anchor: Anchor, frame: Prepared, clock_s: float, to_beat: float = 0.0) -> Sighting | None:
        if self._model is None or not self._fallbacks.take(clock_s):
            return None
        self.fallback_runs += 1
        proposal = ensemble.propose(self._model, anchor.view, frame.view, self._settings.ensemble)
        if proposal is None or proposal.spread > _HOPELESS_SPREAD:
            return None
        prepared = self._anchors.prepared(anchor)
        verdict = verify.judge(prepared, frame, proposal.anchor_to_frame)
        if verdict is None or verdict.strength <= to_beat:
            return None
        found = self.polished(anchor, frame, verify.outlast_rivals(prepared, frame, verdict), "cnn")
        return found.doubted(_DOUBT_PER_SPREAD * proposal.spread)

    def challenge(self, frame: Prepared, held: Sighting, dissent: Array | None, unbroken: bool) -> Sighting:
        """Test a sighting against the features' `dissent` and, if the track is `unbroken`, against other rows.

        An unbroken track stands, even on rows that repeat exactly, unless a rival is plainly better.
        """
        anchor, pose = self._anchors.prepared(held.anchor), held.match.fit.anchor_to_frame
        contested = unbroken and bool(list(verify.rivals(anchor, frame, pose)))
        verdict = best = verify.judge(anchor, frame, pose, expected=True) if contested or dissent is not None else None
        if best and dissent is not None:
            try:
                best = verify.contest(best, verify.judge(anchor, frame, dissent), anchor)
            except verify.Conflict:
                if not unbroken:
                    raise
        if best and contested:
            with suppress(verify.Conflict):
                best = verify.outlast_rivals(anchor, frame, best)
        return held if best is None or best is verdict else self.polished(held.anchor, frame, best, "structure")

    def meet(self, frame: Prepared, known: Sighting, others: list[Anchor], thorough: bool) -> list[Sighting]:
        """Measure a frame whose pose is known against other anchors. Only a `thorough` meeting uses the tiles."""
        reference_to_frame, met = inverse(known.frame_to_reference), []
        for anchor in others:
            prepared, guess = self._anchors.prepared(anchor), np.asarray(reference_to_frame @ anchor.to_reference)
            reading = prepared.read(frame, guess) if anchor.tied else None
            if reading and reading.share > 0.3:
                met.append(self._anchors.sighting(anchor, verify.Match.of(reading)))
            elif (
                thorough
                and (verdict := verify.judge(prepared, frame, guess, expected=True))
                and (anchor.tied or not list(verify.rivals(prepared, frame, verdict.fit.anchor_to_frame)))
            ):
                met.append(self.polished(anchor, frame, verdict, "structure", guess))
        return met
