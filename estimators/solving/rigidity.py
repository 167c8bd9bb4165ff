"""Finding firm ground: which company of landmarks to follow, and how far each one is trusted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, quantile
from framedrift.estimators.matching.landmarks import MAX_VARIANCE
from framedrift.estimators.solving.companies import Companies, companies_of
from framedrift.estimators.solving.looks import Looks
from framedrift.estimators.solving.registration import LandmarkSupport, Registrar, Registration

_CLEARLY_BETTER, _CLOSE_SECOND = 1.1, (0.5, 0.9)
"""Ratios of scores: to take over, and the range over which a second company comes to widen the bound."""
_MOST_LEAD = 3
"""On video, a company that has long won outlasts a look or two that a keyframe's noise has spoilt."""
_DOUBT_PER_PX = 1.3
_SAME_PX = 0.12
_SORTED_SHARE = 0.35
"""When the firmness lies on fewer of the landmarks than this, ground has been told from crop."""
_UNMATCHED_VARIANCE = 0.25 * MAX_VARIANCE
_FORGIVENESS = 0.3
"""Trust returns this much more slowly than it goes, so that it outlasts the lull between gusts."""
_MOST_FRAMES = 3
"""However many fast updates a frame stands for, it has seen the landmarks only once."""


class Ground(NamedTuple):
    registration: Registration
    variances: Array
    history: Looks
    settled: bool = True


def learnt(variances: Array, support: LandmarkSupport, rate: float, frames: int) -> Array:
    """Move each cell's variance towards what this frame showed. The frame stands for this many `frames`."""
    cells, updated = support.landmarks.cells, variances.copy()
    seen = np.where(support.matched, np.minimum(support.fit.squared_px, MAX_VARIANCE), _UNMATCHED_VARIANCE)
    change = seen - variances[cells]
    falling, rising = (1 - (1 - rate) ** min(each * frames, _MOST_FRAMES) for each in (_FORGIVENESS, 1))
    updated[cells] += support.visible * np.maximum(rising * change, falling * change)
    return updated


def _switched(registrar: Registrar, ground: Ground, companies: Companies, best: int) -> Ground:
    """To the `best` company, if its landmarks hold."""
    support, variances, history = ground.registration.landmarks, ground.variances.copy(), ground.history
    assert support
    variances[support.landmarks.cells] = np.where(support.matched, companies.variances[best].clip(max=1), 1)
    guess = support.fit.pose.warp.stepped(companies.steps[best])
    if (moved := registrar._replace(variances=variances).by_landmarks(guess)) is None:
        return ground
    pairs = zip(history.looks, companies.residuals_px[best], strict=True)
    looks = tuple(look._replace(residuals_px=np.array([left] * 2)) for look, left in pairs)
    held = ground.registration._replace(pose=moved.pose, landmarks=moved.landmarks)
    return Ground(held, variances, history._replace(looks=looks))


def on_firm_ground(registrar: Registrar, held: Registration, history: Looks, clock_s: float) -> Ground:
    """`held`, unless another company is clearly firmer. A close second widens the bound to reach it."""
    if (support := held.landmarks) is None:
        return Ground(held, registrar.variances, history)
    if (history := history.including(support, clock_s)).looks[-1].rigid:
        return Ground(held, registrar.variances, history)
    companies = companies_of(history, support, registrar.prior)
    scores, best = companies.scores, int(companies.scores.argmax())
    moves_px = companies.steps.dot(support.fit.jacobian_px.T)
    from_held_px, from_best_px = (
        np.sqrt(2 * np.square(each).mean(1)) for each in (moves_px, moves_px - moves_px[best])
    )
    others = from_held_px >= _SAME_PX
    ours = max(scores[~others].max(initial=1e-9), scores[0] * (from_best_px[0] > _SAME_PX))
    lead = history.lead + math.log(ours / scores[others].max(initial=1e-9)) * others.any()
    most_lead = _MOST_LEAD * (history.brief and best > 0)  # a fit that no turn confirms earns none
    ground = Ground(held, registrar.variances, history._replace(lead=min(max(lead, 0), most_lead)))
    if lead < -math.log(_CLEARLY_BETTER):
        ground = _switched(registrar, ground, companies, best)
    apart_px = from_held_px if ground.registration is held else from_best_px
    doubt_px = _DOUBT_PER_PX * float((np.interp(scores / scores[best], _CLOSE_SECOND, (0, 1)) * apart_px).max())
    firm = support.firmness.dot(support.inliers) / support.firmness.max() / support.visible.sum()
    sorted_out = firm < _SORTED_SHARE or quantile(support.fit.squared_px[support.matched], 0.5) < _SAME_PX**2
    return ground._replace(
        registration=ground.registration.doubted(doubt_px / support.landmarks.patches.px_per_unit),
        settled=bool(doubt_px < _SAME_PX and len(history.looks) > 2 and sorted_out),
    )
