"""Train the network: `python -m framedrift.models.training.train CHECKPOINT FOLDER...`. Run it again to resume."""

from __future__ import annotations

from pathlib import Path

import click
import cv2
import numpy as np
import torch
from torch import Tensor

from framedrift.estimators.image.cells import CELL_PX, CENTRES, SIDE_PX
from framedrift.models.training.architecture import Matcher
from framedrift.models.training.pairs import collage, load_photographs, make_batch

BATCH = 16
PEAK_RATE = 3e-3


def matching_loss(network: Matcher, moving: Tensor, fixed: Tensor, truth_px: Tensor) -> tuple[Tensor, Tensor]:
    """Cross-entropy against the true cell plus a Laplace likelihood of the displacement; and the median error."""
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        raw, agreed, output = network.match(moving, fixed)
    landing = truth_px + torch.from_numpy(CENTRES).to(truth_px)
    visible = ((landing > 0) & (landing < SIDE_PX - 1)).all(2).float()
    across, down = (
        (1 - (truth_px[..., axis, None] / CELL_PX - network.steps[:, axis]).abs()).relu() for axis in (0, 1)
    )
    entropy = -(across * down * (raw.log_softmax(2) + agreed.log_softmax(2))).sum(2)
    error_px, spread_px = (output[..., :2] - truth_px).abs().mean(2), output[..., 2]
    likelihood = error_px / spread_px + spread_px.log()
    return (visible * entropy + (0.2 + 0.8 * visible) * likelihood).mean(), error_px.detach().median()


@click.command(help=__doc__)
@click.argument("checkpoint", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--steps", default=50000, show_default=True)
@click.option("--threads", default=1, show_default=True)
def main(checkpoint: Path, folders: tuple[Path, ...], steps: int, threads: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    photographs, rng = load_photographs(folders), np.random.default_rng(0)
    pictures = photographs + [collage(rng, photographs) for _ in range(len(photographs) // 3)]
    network = Matcher().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.03, fused=True)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["step"]
    recent = []
    for step in range(done + 1, steps + 1):
        optimiser.param_groups[0]["lr"] = PEAK_RATE * min(step / 200, 1, (steps + 1 - step) / (0.4 * steps))
        batch = make_batch(np.random.default_rng(step), pictures, BATCH)
        moving, fixed, truth_px = (torch.from_numpy(part).to(device) for part in batch)
        loss, error_px = matching_loss(network, moving.permute(0, 3, 1, 2), fixed.permute(0, 3, 1, 2), truth_px)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        recent.append((loss.item(), error_px.item()))
        if step % 200 == 0 or step == steps:
            click.echo("step {}: loss {:.3f}, median error {:.2f} px".format(step, *np.mean(recent, axis=0)))
            recent.clear()
            partial = checkpoint.with_suffix(".partial")
            torch.save({"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, partial)
            partial.replace(checkpoint)


if __name__ == "__main__":
    main()
