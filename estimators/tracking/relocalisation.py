"""The relocaliser: finding a frame among the anchors when following has failed, or is not possible."""

from __future__ import annotations

from functools import partial
from typing import Literal

from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.mapping.anchors import Anchor, Measurement
from framedrift.estimators.matching import keypoints
from framedrift.estimators.solving import ensemble, proposals, rivals, tiling
from framedrift.estimators.solving.registration import Registrar, Registration
from framedrift.estimators.tracking.job import Job

Failure = Literal["no_match", "conflict"]
_FIRMLY_HELD = 0.8
"""Of the firm landmarks. With this many in place, the expected pose is not tried as well."""


def _ask_network(job: Job, anchor: Anchor) -> ensemble.Proposal | None:
    if job.model is None or job.network_runs or not job.settings.ensemble.enabled or not job.buckets.take("network"):
        return None
    job.network_runs += 1
    if ensemble.hopeless(job.model, anchor.view, job.view):
        return None
    job.features.shed()  # a batch needs more memory than anything else
    return ensemble.propose(job.model, anchor.view, job.view, job.settings.ensemble)


def _anywhere(job: Job, anchor: Anchor, registrar: Registrar, guess: RayWarp) -> Registration | None:
    def matcher() -> keypoints.Matches:
        return keypoints.match(registrar.anchor.keypoints, job.frame.keypoints, job.settings.features)

    return proposals.search(registrar, guess.at_rest(), matcher, partial(_ask_network, job, anchor))


def _polished(registrar: Registrar, coarse: Registration, guess: RayWarp) -> Registration:
    """Tiles are wide enough to lean with a crop, so the landmarks also start from where the camera was expected."""
    found = coarse if coarse.landmarks else registrar.polished(coarse)
    if found.landmarks and found.landmarks.firm_ratio > _FIRMLY_HELD:
        return found
    stayed = registrar.by_landmarks(guess)
    if stayed is None or coarse.tiles is None:
        return found
    apart = stayed.pose.warp.distance(found.pose.warp, coarse.tiles.tiles.points)
    if not found.landmarks and apart < 2 * found.pose.error(registrar.anchor.view.size):
        return registrar.polished(coarse, stayed)
    winner = rivals.better(registrar, found, stayed) or found
    return winner if winner.tiles else winner._replace(method=found.method)


def _wants_wider_search(registrar: Registrar, found: Registration) -> bool:
    """If few tiles hold; or only the outlines do, some way off, as a horizon does when it slides along itself."""
    support = found.tiles
    return bool(support and (support.weak or not (support.expected or support.tiles is registrar.anchor.tiles)))


def relocalise(job: Job, near: list[Anchor], far: list[Anchor], expected: RayWarp) -> Measurement | Failure:
    """Try the `near` anchors where the camera is `expected` in the reference, then the `far` ones at any pose."""
    failure: Failure = "no_match"
    for index, anchor in enumerate(near + far):
        registrar, guess = job.searcher(anchor), job.guess(anchor, expected)
        found = (
            tiling.where_expected(registrar, guess) if index < len(near) else _anywhere(job, anchor, registrar, guess)
        )
        if found is None:
            continue
        if index < len(near) and _wants_wider_search(registrar, found):
            found = rivals.better(registrar, found, _anywhere(job, anchor, registrar, guess))
        if found := found and rivals.unrivalled(registrar, found):
            return job.measurement(anchor, _polished(registrar, found, guess))
        failure = "conflict"
    return failure


def challenged(job: Job, held: Measurement, dissent: RayWarp | None) -> Measurement:
    """Test an unbroken track against other crop rows and the keypoints' `dissent`.

    It stands, even on rows that repeat exactly, unless a rival is plainly better.
    """
    registrar, link = job.searcher(held.anchor), held.registration
    if dissent is None and (
        rivals.phase_agrees(registrar, link.pose.warp) or next(rivals.guesses(registrar, link), None) is None
    ):
        return held
    if (tiled := tiling.where_expected(registrar, link.pose.warp)) is None:
        return held
    best = (dissent and rivals.better(registrar, tiled, tiling.verified(registrar, dissent, "features"))) or tiled
    best = rivals.unrivalled(registrar, best) or best
    if best.tiles is tiled.tiles:
        return held
    return job.measurement(held.anchor, _polished(registrar, best, link.pose.warp))


def meet(job: Job, known: Measurement, anchor: Anchor) -> Measurement | None:
    """Measure a frame whose pose is known against another anchor, by its landmarks."""
    found = job.registrar(anchor).by_landmarks(job.guess(anchor, known.pose.warp)) if anchor.tied else None
    clear = found and found.landmarks and found.landmarks.firm_ratio > rivals.CLEAR_INLIER_RATIO
    return job.measurement(anchor, found) if found and clear else None


def meet_in_any_light(job: Job, known: Measurement, anchor: Anchor) -> Measurement | None:
    """The same by its tiles, which is slower."""
    registrar, guess = job.searcher(anchor), job.guess(anchor, known.pose.warp)
    found = tiling.where_expected(registrar, guess)
    if found is None or not (anchor.tied or next(rivals.guesses(registrar, found), None) is None):
        return None
    return job.measurement(anchor, _polished(registrar, found, guess))
