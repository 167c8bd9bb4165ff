"""Companies: landmarks that keep to each other within their noise, look after look.

A landmark that is weighed by its residual confirms whatever the fit first chose. So companies are proposed from single
landmarks and refitted on their own. Soil, posts and roofs agree almost exactly, with a gap between them and the rest.
Plants, however alike they move, agree only roughly: for each one that is exact, many others nearly are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array, quantile
from framedrift.estimators.geometry.ray_warp import LENS, PARAMETERS
from framedrift.estimators.matching.landmarks import MAX_VARIANCE
from framedrift.estimators.solving.looks import NOISE_PX2, WITHIN_NOISE, Looks, off_turn
from framedrift.estimators.solving.prior import Prior, departures
from framedrift.estimators.solving.registration import LandmarkSupport

_SEEDS, _FINALISTS, _FAR_SHARE, _PRECISE_SHARE = 16, 5, 0.25, 2 / 3
_EXACT = 1.5
"""Times its noise: the squared residual at which a landmark counts a quarter."""
_LASTING_PX2, _MOST_PX2 = 0.1, 2**2
"""The most that is forgiven for never changing; and the most that a patch can measure."""
_NEAR_PX2 = 0.4**2
"""A landmark this near to a company, and not in it, suggests that the company is only the calm end of a crop."""
_FREE_FIT_SHARE, _FAR_FROM_A_TURN_PX2 = 0.4, 1.5**2
"""Eight parameters gather a larger company than a turn's three. That counts in full only for what no turn explains."""
_RESTLESS = 0.4, 1.0
"""Times their noise: changes of the residuals that are none, and that are plainly the wind's."""
_LENS_FREEDOM = 0.5
"""In deviations: how far a company may have another lens than the fit, which may have bent it to suit a crop."""
_HEIGHT = 0.6
"""What is higher in the picture is further away, where a crop moves by fewer pixels. The top counts twice the foot."""


class _Pace(NamedTuple):
    """What differs between looks that span seconds and looks that span days."""

    rounds: int
    forgiven: float
    """The share of a small residual that is forgiven if it never changes. A codec leaves those, but so does growth."""
    standing_bonus: float
    """Most cameras stand still, so a company that does is favoured by up to this, as far as the rest is restless."""


_VIDEO, _PICTURES = _Pace(2, 0.8, 30), _Pace(3, 0, 10)


def _turns(support: LandmarkSupport, prior: Prior) -> Array:
    """(PARAMETERS, 5): steps that keep a turn a turn. They are x, y and roll by a pixel, and two terms of the lens."""
    free = np.zeros((PARAMETERS, 5))
    free[:3, :3] = np.eye(3) / support.landmarks.patches.px_per_unit
    free[[LENS.start, LENS.stop - 1], [3, 4]] = _LENS_FREEDOM * np.sqrt(prior.lens_covariance.diagonal()[[0, -1]])
    rows = departures(support.fit.pose.warp)[1][:5]
    free[3:8] = -np.linalg.solve(rows[:, 3:8], rows @ free)
    return free


def _exactness(variances: Array, noise_px2: Array) -> Array:
    return np.asarray(np.square(_EXACT * noise_px2 / (_EXACT * noise_px2 + variances)))


class _Scorer:
    """How well a company stands for the ground: by being large, spread out and set apart."""

    def __init__(self, support: LandmarkSupport, noise_px2: Array) -> None:
        self._noise, (x, y) = noise_px2, support.landmarks.patches.points.T
        trust = (1 + support.firmness / support.firmness.max()) * np.exp(-_HEIGHT * y)
        self._moments = np.array([np.ones_like(x), x, y, x * x + y * y, trust * np.log(MAX_VARIANCE / noise_px2)]).T

    def __call__(self, variances: Array, presence: Array) -> Array:
        """A score for each row of `variances`."""
        exact = _exactness(variances, self._noise) * presence
        near = np.maximum(exact, presence / (1 + np.square(variances / _NEAR_PX2)))
        count, x, y, squares, worth = exact.dot(self._moments).T
        return np.asarray(worth * np.sqrt(np.abs(count * squares - x * x - y * y)) / (near.sum(1) + 1e-6))


def score(support: LandmarkSupport) -> float:
    """That of the fitted pose, by this frame alone."""
    return float(_Scorer(support, support.noise_px2.clip(*NOISE_PX2))(support.fit.squared_px[None], support.matched)[0])


class Companies(NamedTuple):
    """The first is the fitted pose's own."""

    scores: Array
    steps: Array
    """(companies, PARAMETERS): from the fitted pose to each one's, in the last look."""
    variances: Array
    residuals_px: Array
    """(companies, looks, 2, N)."""


class _Window:
    """The looks of a history as arrays, and the turns that may explain them."""

    def __init__(self, history: Looks, support: LandmarkSupport, prior: Prior) -> None:
        looks, self._support = history.looks, support
        self.fitted, self.turned = np.array([look.residuals_px for look in looks]).transpose(1, 0, 2, 3)
        self._moves_px = np.array([look.moves_px for look in looks], np.float32)
        self._matched = np.array([look.matched for look in looks], np.float32)
        self._seen = self._matched.sum(0) + 1e-6
        self._own_noise = (self._matched * np.array([look.noise_px2 for look in looks], np.float32)).sum(0) / self._seen
        self._noise, self._presence = np.clip(self._own_noise, *NOISE_PX2), self._seen / len(looks) * looks[-1].matched
        self._scorer, self._shares = _Scorer(support, self._noise), self._matched / self._seen
        self.pace = _VIDEO if history.brief else _PICTURES
        self.to_motions = _turns(support, prior)
        self._jacobian = support.fit.jacobian_px.dot(self.to_motions).astype(np.float32)
        by_axis = self._jacobian.reshape(2, -1, 5)
        self._normals = (by_axis[:, :, :, None] * by_axis[:, :, None]).sum(0).reshape(-1, 25)

    def variances(self, residuals_px: Array) -> Array:
        squares = np.square(residuals_px)
        clipped = np.minimum(squares[..., 0, :] + squares[..., 1, :], _MOST_PX2)
        squared = np.einsum("...ln,ln->...n", clipped, self._shares)
        lasting = np.square(np.einsum("...lin,ln->...in", residuals_px, self._shares)).sum(-2).clip(0, _LASTING_PX2)
        return np.asarray(np.maximum(0, squared - lasting * (self.pace.forgiven * (1 - 1 / len(self._matched)))))

    def scores(self, variances: Array) -> Array:
        return self._scorer(variances, self._presence)

    def shifts_px(self, turns_px: Array) -> Array:
        return np.asarray((turns_px.astype(np.float32) @ self._jacobian.T).reshape(*turns_px.shape[:-1], 2, -1))

    def seeded(self) -> Array:
        """The variances under the best few companies that differ, each of which moves as one precise landmark does."""
        marks = self._support.landmarks.patches
        whitening = marks.whitening.astype(np.float32)
        breadth = np.abs(whitening[:, 0, 0] * whitening[:, 1, 1] - whitening[:, 0, 1] * whitening[:, 1, 0])
        precision = self._presence * self._support.landmarks.boldness * breadth / np.sqrt(self._noise)
        precise = np.argsort(-precision)[: int(_PRECISE_SHARE * np.count_nonzero(self._presence))]
        by_firmness = precise[np.argsort(-self._support.firmness[precise])]
        seeds = by_firmness[np.linspace(0, len(precise) - 1, _SEEDS).astype(int)]
        shifts = (marks.unwhitening[seeds].astype(np.float32) @ self.turned[:, :, seeds].T).transpose(0, 2, 1)
        moved = shifts.reshape(-1, 2).dot(whitening.T.reshape(2, -1)).reshape(_SEEDS, *self.turned.shape)
        variances = self.variances(self.turned - moved)
        # The furthest ground is one too: a fit that has split the difference agrees with no landmark for far.
        heights = marks.points[:, 1]
        finalists, left = [MAX_VARIANCE * (heights > quantile(heights[precise], _FAR_SHARE))], self._presence
        for _ in range(_FINALISTS - 1):
            finalists.append(variances[self._scorer(variances, left).argmax()])
            left = left * (finalists[-1] > WITHIN_NOISE * self._noise)
        return np.array(finalists, np.float32)

    def refitted(self, residuals_px: Array, variances: Array, summed: Callable[[Array], Array]) -> Array:
        """(companies, looks, 5): the turns that fit each company best. `summed` may tie the looks together."""
        for rounds_left in reversed(range(self.pace.rounds)):
            weights = (_exactness(variances, self._noise) / self._noise).astype(np.float32)[:, None] * self._matched
            normals = summed(weights @ self._normals).reshape(len(weights), -1, 5, 5) + np.eye(5)
            pulls = summed((residuals_px * weights[:, :, None]).reshape(*weights.shape[:2], -1) @ self._jacobian)
            steps = np.linalg.solve(normals, pulls[..., None])[..., 0]
            variances = self.variances(residuals_px - self.shifts_px(steps)) if rounds_left else variances
        return np.asarray(steps)

    def unmoved(self) -> tuple[Array, Array]:
        """The residuals if the camera has stood still during the looks; and how much each landmark has moved."""
        residuals = self._moves_px - self._moves_px[-1] + self.turned[-1]
        return residuals, self.variances(residuals - (residuals * self._matched[:, None]).sum(0) / self._seen)

    def restlessness(self) -> float:
        """From 0 to 1: how far the landmarks' residuals change from look to look, beyond their noise."""
        changes = self.variances(self.fitted - self.fitted.mean(0)) / np.maximum(self._own_noise, NOISE_PX2[0])
        return float(np.interp(quantile(changes[self._presence > 0], 0.5), _RESTLESS, (0, 1)))


def companies_of(history: Looks, support: LandmarkSupport, prior: Prior) -> Companies:
    window = _Window(history, support, prior)
    unmoved, moves = window.unmoved()
    start = np.array([window.fitted, *[window.turned] * (_FINALISTS + 1), unmoved])
    variances = np.concatenate([window.variances(start[:2]), window.seeded()])
    standing = window.refitted(start[-1:], moves[None], lambda each: each.sum(1, keepdims=True))
    steps = np.concatenate([window.refitted(start[:-1], variances, np.asarray), standing.repeat(len(unmoved), 1)])
    left = start - window.shifts_px(steps)
    scores = window.scores(variances := window.variances(left))
    if np.square(window.turned[-1] - window.fitted[-1]).sum(0).mean() < _FAR_FROM_A_TURN_PX2:
        scores[0] *= _FREE_FIT_SHARE
    scores[-1] *= 1 + window.pace.standing_bonus * window.restlessness()
    motions = steps[:, -1].dot(window.to_motions.T)
    motions[1:, :8] -= off_turn(support)
    return Companies(scores, motions, variances, left)
