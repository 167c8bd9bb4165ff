"""Finding firm ground: the company of landmarks that keep to each other within their noise, look after look.

A landmark that is weighed by its residual confirms whatever the fit first chose. So companies are proposed from single
landmarks and refitted on their own. Soil, posts and roofs agree almost exactly, with a gap between them and the rest.
Plants, however alike they move, agree only roughly: for each one that is exact, many others nearly are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import motion_of
from framedrift.estimators.matching.landmarks import MAX_VARIANCE, Landmarks
from framedrift.estimators.solving.prior import departures
from framedrift.estimators.solving.registration import LandmarkSupport, Registrar, Registration

_LOOKS = 8
_SEEDS, _FINALISTS = 16, 5
_NOISE_PX2 = 0.04**2, 0.1**2
"""The limits of a landmark's noise, in judging companies. Firm ground in H.264 at CRF 23 shows 0.03 to 0.1 px."""
_EXACT, _WITHIN_NOISE = 1.5, 4
"""Times its noise: the squared residual at which a landmark counts a quarter, and up to which it counts as rigid."""
_NEAR_PX2 = 0.4**2
"""A landmark this near to a company, and not in it, suggests that the company is only the calm end of a crop."""
_PLAINLY_RIGID, _OF_INLIERS = 0.5, 0.8
"""Shares of the landmarks in view, and of the inliers. A company this large and exact is no crest of a wave."""
_FREE_FIT_SHARE, _FAR_FROM_A_TURN_PX2 = 0.4, 1.5**2
"""Eight parameters gather a larger company than a turn's three. That counts in full only for what no turn explains."""
_STANDING_BONUS = 10
"""Most cameras stand still, so a company that does is favoured by up to this, as far as the rest is restless."""
_RESTLESS = 0.4, 1.0
"""Times their noise: changes of the residuals that are none, and that are plainly the wind's."""
_CLEARLY_BETTER, _CLOSE_SECOND = 1.1, (0.5, 0.9)
"""Ratios of scores: to take over, and the range over which a second company comes to widen the bound."""
_DOUBT_PER_PX = 1.3
_SAME_PX = 0.12
_SORTED_SHARE = 0.35
"""When the firmness lies on fewer of the landmarks than this, ground has been told from crop."""
_UNMATCHED_VARIANCE = 0.25 * MAX_VARIANCE
_FORGIVENESS = 0.3
"""Trust returns this much more slowly than it goes, so that it outlasts the lull between gusts."""


class Look(NamedTuple):
    """What the landmarks showed in one frame."""

    residuals_px: Array
    """(2, 2, N): under the fitted pose, and under the pure turn that is nearest to it."""
    noise_px2: Array
    matched: Array
    turn_px: Array
    """That turn: x, y and roll."""


class Looks(NamedTuple):
    landmarks: Landmarks | None = None
    looks: tuple[Look, ...] = ()

    def including(self, support: LandmarkSupport) -> Looks:
        earlier = self.looks[1 - _LOOKS :] if support.landmarks is self.landmarks else ()
        fit, marks = support.fit, support.landmarks.patches
        turned = fit.residuals_px + fit.jacobian_px[:, :8].dot(_off_turn(support)).reshape(2, -1)
        turn_px = motion_of(fit.pose.warp.matrix)[:3] * marks.px_per_unit
        look = Look(np.array([fit.residuals_px, turned], np.float32), support.noise_px2, support.matched, turn_px)
        return Looks(support.landmarks, (*earlier, look))

    def steady_residuals_px(self) -> Array:
        """Each landmark's residual if it holds steady, as that of parallax does and that of wind does not; else 0."""
        residuals, noise = np.array([look.residuals_px[0] for look in self.looks]), self.looks[-1].noise_px2
        steady = np.square(residuals.mean(0)).sum(0) - 9 * residuals.var(0).sum(0) - 16 * noise
        return np.asarray(np.sqrt(np.maximum(steady, 0)) * np.all([look.matched for look in self.looks], 0))


class Ground(NamedTuple):
    registration: Registration
    variances: Array
    history: Looks
    settled: bool = True


def _off_turn(support: LandmarkSupport) -> Array:
    """The motions that the fitted pose has beyond a pure turn."""
    return np.concatenate([np.zeros(3), departures(support.fit.pose.warp)[0][:5]])


def _exactness(variances: Array, noise_px2: Array) -> Array:
    return np.asarray(1 / (1 + variances / (_EXACT * noise_px2)) ** 2)


def _scores(variances: Array, noise_px2: Array, presence: Array, support: LandmarkSupport) -> Array:
    """For each row of `variances`, how well its company stands for the ground: large, spread out and set apart."""
    exact, points = _exactness(variances, noise_px2) * presence, support.landmarks.patches.points
    near = np.maximum(exact, presence / (1 + (variances / _NEAR_PX2) ** 2))
    count = exact.sum(1) + 1e-6
    spread = exact.dot(np.square(points).sum(1)) / count - np.square(exact.dot(points) / count[:, None]).sum(1)
    worth = exact.dot((1 + support.firmness / support.firmness.max()) * np.log(MAX_VARIANCE / noise_px2))
    return np.asarray(worth * (count / (near.sum(1) + 1e-6)) * np.sqrt(np.abs(spread)))


def score(support: LandmarkSupport) -> float:
    """That of the fitted pose, by this frame alone."""
    noise = np.clip(support.noise_px2, *_NOISE_PX2)
    return float(_scores(support.fit.squared_px[None], noise, support.matched, support)[0])


def is_rigid(support: LandmarkSupport) -> bool:
    """Whether so much of the picture fits within its noise that nothing else can be the ground."""
    exact = support.matched & (support.fit.squared_px < _WITHIN_NOISE * np.maximum(support.noise_px2, _NOISE_PX2[0]))
    least = max(_PLAINLY_RIGID * np.count_nonzero(support.visible), _OF_INLIERS * np.count_nonzero(support.inliers))
    return bool(np.count_nonzero(exact) > least)


def learnt(variances: Array, support: LandmarkSupport, rate: float, frames: int) -> Array:
    """Move each cell's variance towards what this frame showed. The frame stands for this many `frames`."""
    cells, updated = support.landmarks.cells, variances.copy()
    seen = np.where(support.matched, np.minimum(support.fit.squared_px, MAX_VARIANCE), _UNMATCHED_VARIANCE)
    change = seen - variances[cells]
    updated[cells] += rate * support.visible * np.maximum(change, min(1.0, _FORGIVENESS * frames) * change)
    return updated


class _Companies(NamedTuple):
    """The first is the fitted pose's own."""

    scores: Array
    steps: Array
    """(companies, 8): from the fitted pose to each one's, in the last look."""
    variances: Array
    residuals_px: Array
    """(companies, looks, 2, N)."""
    turns_px: Array
    """(companies, looks, 3)."""


class _Window:
    """The looks of a history as arrays, and the turns that may explain them."""

    def __init__(self, history: Looks, support: LandmarkSupport) -> None:
        looks, lens, self._support = history.looks, support.fit.pose.warp.lens, support
        self.fitted, self.turned = np.array([look.residuals_px for look in looks]).transpose(1, 0, 2, 3)
        self.turns_px = np.array([look.turn_px for look in looks])
        self._matched = np.array([look.matched for look in looks], np.float32)
        self._seen = self._matched.sum(0) + 1e-6
        self._own_noise = (self._matched * [look.noise_px2 for look in looks]).sum(0) / self._seen
        self._noise, self._presence = np.clip(self._own_noise, *_NOISE_PX2), self._seen / len(looks) * looks[-1].matched
        self.to_motions = np.eye(8, 3) / support.landmarks.patches.px_per_unit
        self.to_motions[6:, :2] = -lens.focal_term * np.diag([1, lens.squeeze]) * self.to_motions[0, 0]
        self._jacobian = support.fit.jacobian_px[:, :8].dot(self.to_motions).astype(np.float32)
        by_axis = self._jacobian.reshape(2, -1, 3)
        self._normals = (
            by_axis[0, :, :, None] * by_axis[0, :, None] + by_axis[1, :, :, None] * by_axis[1, :, None]
        ).reshape(-1, 9)

    def variances(self, residuals_px: Array) -> Array:
        squared = np.minimum(residuals_px[..., 0, :] ** 2 + residuals_px[..., 1, :] ** 2, 4)
        return np.asarray((squared * self._matched).sum(-2) / self._seen)

    def scores(self, variances: Array) -> Array:
        return _scores(variances, self._noise, self._presence, self._support)

    def shifts_px(self, turns_px: Array) -> Array:
        return np.asarray(turns_px.astype(np.float32).dot(self._jacobian.T).reshape(*turns_px.shape[:-1], 2, -1))

    def seeded(self) -> Array:
        """The variances under the best few companies, each of which moves as one precise landmark does."""
        whitening = self._support.landmarks.patches.whitening.astype(np.float32)
        breadth = np.abs(whitening[:, 0, 0] * whitening[:, 1, 1] - whitening[:, 0, 1] * whitening[:, 1, 0])
        precise = np.argsort(-self._presence * breadth / np.sqrt(self._noise))[
            : np.count_nonzero(self._presence) * 2 // 3
        ]
        seeds = precise[np.argsort(-self._support.firmness[precise])][
            np.linspace(0, len(precise) - 1, _SEEDS).astype(int)
        ]
        shifts = (np.linalg.inv(whitening[seeds]) @ self.turned[:, :, seeds].T).transpose(0, 2, 1)
        variances = self.variances(
            self.turned - shifts.dot(whitening.T.reshape(2, -1)).reshape(_SEEDS, *self.turned.shape)
        )
        return np.asarray(variances[np.argsort(-self.scores(variances))[:_FINALISTS]])

    def refitted(self, residuals_px: Array, variances: Array, summed: Callable[[Array], Array]) -> Array:
        """(companies, looks, 3): the turns that fit each company best. `summed` may tie the looks together."""
        for _ in range(2):
            weights = (_exactness(variances, self._noise) / self._noise).astype(np.float32)[:, None] * self._matched
            normals = summed(weights.dot(self._normals)).reshape(len(weights), -1, 3, 3) + np.eye(3)
            pulls = summed((residuals_px * weights[:, :, None]).reshape(*weights.shape[:2], -1).dot(self._jacobian))
            steps = np.linalg.solve(normals, pulls[..., None])[..., 0]
            variances = self.variances(residuals_px - self.shifts_px(steps))
        return np.asarray(steps)

    def standing_still(self) -> Array:
        """(looks, 3): the steps to the one pose that fits those landmarks which have not moved during the looks."""
        held = self.turns_px[-1] - self.turns_px
        residuals = self.turned - self.shifts_px(held)
        mean = (residuals * self._matched[:, None]).sum(0) / self._seen
        moves = self.variances(residuals - mean)[None]
        return np.asarray(held + self.refitted(residuals[None], moves, lambda each: each.sum(1, keepdims=True))[0])

    def restlessness(self) -> float:
        """From 0 to 1: how far the landmarks' residuals change from look to look, beyond their noise."""
        changes = self.variances(self.fitted - self.fitted.mean(0)) / np.maximum(self._own_noise, _NOISE_PX2[0])
        return float(np.interp(np.median(changes[self._presence > 0]), _RESTLESS, (0, 1)))


def _companies(history: Looks, support: LandmarkSupport) -> _Companies:
    window = _Window(history, support)
    start = np.array([window.fitted, *[window.turned] * (_FINALISTS + 2)])
    variances = np.concatenate([window.variances(start[:2]), window.seeded()])
    steps = np.concatenate([window.refitted(start[:-1], variances, np.asarray), window.standing_still()[None]])
    left = start - window.shifts_px(steps)
    scores = window.scores(variances := window.variances(left))
    if np.square(window.turned[-1] - window.fitted[-1]).sum(0).mean() < _FAR_FROM_A_TURN_PX2:
        scores[0] *= _FREE_FIT_SHARE
    scores[-1] *= 1 + _STANDING_BONUS * window.restlessness()
    motions = steps[:, -1].dot(window.to_motions.T)
    motions[1:] -= _off_turn(support)
    return _Companies(scores, motions, variances, left, window.turns_px + steps)


def on_firm_ground(registrar: Registrar, held: Registration, history: Looks) -> Ground:
    """`held`, unless another company is clearly firmer. A close second widens the bound to reach it."""
    support, variances = held.landmarks, registrar.variances
    if support is None:
        return Ground(held, variances, history)
    history = history.including(support)
    if is_rigid(support):
        return Ground(held, variances, history)
    companies, scale_px = _companies(history, support), support.landmarks.patches.px_per_unit
    moves_px = companies.steps.dot(support.fit.jacobian_px[:, :8].T)
    best = int(companies.scores.argmax())
    apart_px = np.sqrt(2 * np.square(moves_px - moves_px[best]).mean(1))
    ours = companies.scores[np.sqrt(2 * np.square(moves_px).mean(1)) < _SAME_PX].max(initial=0)
    if companies.scores[best] > _CLEARLY_BETTER * max(ours, companies.scores[0] * (apart_px[0] > _SAME_PX)):
        relearnt = variances.copy()
        relearnt[support.landmarks.cells] = np.where(support.matched, np.minimum(companies.variances[best], 1), 1)
        moved = registrar._replace(variances=relearnt).by_landmarks(
            support.fit.pose.warp.stepped(companies.steps[best])
        )
        if moved:
            looks = zip(history.looks, companies.residuals_px[best], companies.turns_px[best], strict=True)
            history = history._replace(
                looks=tuple(look._replace(residuals_px=np.array([left] * 2), turn_px=aim) for look, left, aim in looks)
            )
            held, variances = held._replace(pose=moved.pose, landmarks=moved.landmarks), relearnt
    else:
        apart_px = np.sqrt(2 * np.square(moves_px).mean(1))
    closeness = np.interp(companies.scores / companies.scores[best], _CLOSE_SECOND, (0, 1))
    doubt_px = _DOUBT_PER_PX * float((closeness * apart_px).max())
    firm = support.firmness.dot(support.inliers) / support.firmness.max() / support.visible.sum()
    sorted_out = firm < _SORTED_SHARE or np.median(support.fit.squared_px[support.matched]) < _SAME_PX**2
    settled = doubt_px < _SAME_PX and len(history.looks) > 2 and sorted_out
    return Ground(held.doubted(doubt_px / scale_px), variances, history, bool(settled))
