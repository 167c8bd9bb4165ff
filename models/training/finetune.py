"""Fine-tuning without labels, by Nguyen and others' photometric loss on what light leaves alone.

Two frames of one camera are cut with a random warp between them. The network's homography should lay one on the
other. They are compared by edge orientation, at three scales, in place of brightness.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import translation
from framedrift.estimators.image import cells
from framedrift.models.training.architecture import Matcher
from framedrift.models.training.pairs import cut, random_move
from framedrift.models.training.weather import expose

FRAME_PX = 176
"""Frames are squeezed to this square, so that a patch holds most of one, as it does when tracking."""
_BATCH = 16
_RATE = 6e-5
_HELD_BATCHES = 12
_HALF = cells.SIDE_PX / 2
_CENTRES = torch.from_numpy((cells.CENTRES + 0.5) / _HALF - 1).float()


@dataclass(frozen=True)
class Outcome:
    """Measured on frames held aside. The known-warp error guards against a gain that is only photometric."""

    loss: tuple[float, float]
    known_warp_px: tuple[float, float]
    better: bool

    def __str__(self) -> str:
        return "On frames held aside: photometric loss {:.4f} before, {:.4f} after; ".format(
            *self.loss
        ) + "error under a known warp {:.2f} px before, {:.2f} px after.".format(*self.known_warp_px)


def _batch(rng: Generator, pictures: Sequence[Array], same_frame: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Moving and fixed patches, and the warp that was added between them."""
    rows = []
    for first, second in rng.integers(len(pictures), size=(_BATCH, 2)).tolist():
        place, move = translation(*rng.uniform(12, FRAME_PX - cells.SIDE_PX - 12, 2)), random_move(rng)
        patches = cut(pictures[first if same_frame else second], place @ move), cut(pictures[first], place)
        rows.append((*(expose(rng, patch).transpose(2, 0, 1) for patch in patches), move.astype(np.float32)))
    moving, fixed, moves = (torch.from_numpy(np.stack(part)) for part in zip(*rows, strict=True))
    return moving, fixed, moves


def _homographies(output: Tensor) -> Tensor:
    """Moving to fixed, in coordinates from -1 to 1, by least squares that trusts the confident cells."""
    flow, trust = output[..., :2] / _HALF, output[..., 2].detach() ** -3
    plain = functional.pad(_CENTRES, (0, 1), value=1).expand(len(output), -1, -1)
    landing, zeros = (_CENTRES + flow).detach(), torch.zeros_like(plain)
    rows = torch.cat(
        [
            torch.cat([plain, zeros, -landing[..., :1] * _CENTRES], 2),
            torch.cat([zeros, plain, -landing[..., 1:] * _CENTRES], 2),
        ],
        1,
    )
    weighted = (rows * (trust / trust.sum(1, keepdim=True)).repeat(1, 2)[..., None]).transpose(1, 2)
    motion = torch.linalg.solve(
        weighted @ rows + 1e-4 * torch.eye(8), weighted @ flow.transpose(1, 2).reshape(len(output), -1, 1)
    )
    return torch.eye(3) + functional.pad(motion[..., 0], (0, 1)).reshape(-1, 3, 3)


def _applied(homographies: Tensor, points: Tensor) -> Tensor:
    moved = functional.pad(points, (0, 1), value=1) @ homographies.transpose(1, 2)
    return moved[..., :2] / moved[..., 2:].clamp(min=0.2)


def _orientations(grey: Tensor) -> Tensor:
    y, x = torch.gradient(grey, dim=(2, 3))
    energy = x * x + y * y
    level = energy + functional.avg_pool2d(energy, 7, 1, 3) + 1e-5
    field = functional.avg_pool2d(torch.cat([x * x - y * y, 2 * x * y], 1) / level, 3, 1, 1)
    return field - field.mean((2, 3), keepdim=True)


def photometric_loss(network: Matcher, moving: Tensor, fixed: Tensor) -> Tensor:
    """For each pair, one less the correlation of the two orientation fields under the network's homography."""
    side = cells.SIDE_PX
    pixels = functional.affine_grid(torch.eye(2, 3)[None], [1, 1, side, side], align_corners=False).reshape(-1, 2)
    places = _applied(_homographies(network(moving, fixed)), pixels).reshape(-1, side, side, 2)
    laid = functional.grid_sample(fixed.mean(1, keepdim=True), places, padding_mode="border", align_corners=False)
    seen = (places.abs().amax(3) < 1).float()[:, None]
    correlations = []
    for shrink in (1, 2, 4):
        one, other = (
            _orientations(functional.avg_pool2d(grey, shrink)) * functional.avg_pool2d(seen, shrink)
            for grey in (laid, moving.mean(1, keepdim=True))
        )
        correlations.append(functional.cosine_similarity(one.flatten(1), other.flatten(1)))
    return 1 - torch.stack(correlations).mean(0)


@torch.no_grad()
def _examine(network: Matcher, pictures: Sequence[Array]) -> tuple[Tensor, float]:
    """Each pair's loss, and the mean error of the cells under a known warp. The pairs are the same at every call."""
    rng, losses, errors_px = np.random.default_rng(1), [], []
    for _ in range(_HELD_BATCHES):
        losses.append(photometric_loss(network, *_batch(rng, pictures)[:2]))
        moving, fixed, moves = _batch(rng, pictures, same_frame=True)
        found_px = (_applied(_homographies(network(moving, fixed)), _CENTRES) + 1) * _HALF - 0.5
        errors_px.append((found_px - _applied(moves, torch.from_numpy(cells.CENTRES).float())).norm(dim=2).mean())
    return torch.cat(losses), float(torch.stack(errors_px).mean())


def adapt(network: Matcher, pictures: Sequence[Array], steps: Iterable[int]) -> Outcome:
    """Train in place. A quarter of the frames is held aside, in runs, since neighbours are near copies."""
    run = max(1, len(pictures) // 16)
    held = [picture for index, picture in enumerate(pictures) if index // run % 4 == 3]
    training = [picture for index, picture in enumerate(pictures) if index // run % 4 != 3]
    losses_before, error_before_px = _examine(network, held)
    optimiser, rng = torch.optim.Adam(network.parameters(), _RATE), np.random.default_rng(0)
    for _ in steps:
        optimiser.zero_grad()
        photometric_loss(network, *_batch(rng, training)[:2]).mean().backward()  # type: ignore[no-untyped-call]
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            optimiser.step()
    losses_after, error_after_px = _examine(network, held)
    gains = losses_before - losses_after
    better = bool(gains.mean() > 2 * gains.std() / len(gains) ** 0.5) and error_after_px < 1.1 * error_before_px
    return Outcome((float(losses_before.mean()), float(losses_after.mean())), (error_before_px, error_after_px), better)
