"""The matching network: two colour pictures in, a displacement and its spread for each 8 px cell out."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from framedrift.estimators.image.cells import CELL_PX, CELLS, SIDE_PX

REACH_CELLS = 5
SPAN = 2 * REACH_CELLS + 1
CHOICES = SPAN * SPAN


class Layer(nn.Module):
    """A convolution, with a batch normalisation that `fold` merges into it."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> None:
        super().__init__()
        stride = 2 if kernel == 4 else 1  # an even kernel halves the size and keeps cell centres in place
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2 * dilation, dilation)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))  # type: ignore[no-any-return]

    def fold(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class LocalContrast(nn.Module):
    """Takes out brightness and contrast region by region, so that shadow and fog change little."""

    gather: Tensor
    scatter: Tensor

    def __init__(self) -> None:
        super().__init__()
        closeness = -0.5 * ((torch.arange(SIDE_PX)[:, None] - torch.linspace(0, SIDE_PX - 1, 20)) / 5) ** 2
        self.register_buffer("gather", closeness.softmax(0), persistent=False)
        self.register_buffer("scatter", closeness.softmax(1), persistent=False)

    def blur(self, x: Tensor) -> Tensor:
        return (self.scatter @ (self.gather.T @ (x @ self.gather))) @ self.scatter.T

    def forward(self, pictures: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            pictures = pictures.contiguous()
            detail = pictures - self.blur(pictures)
            scaled = detail / (self.blur(detail.abs().mean(1, keepdim=True)) + 0.01)
        return scaled.contiguous(memory_format=torch.channels_last) if self.training else scaled


class Encoder(nn.Module):
    """Unit-length descriptors at strides of 4 and 8 px."""

    def __init__(self) -> None:
        super().__init__()
        self.contrast, self.edges = LocalContrast(), Layer(3, 16, 4)
        self.to_fine, self.fine = Layer(16, 32, 4), Layer(32, 32)
        self.to_coarse = Layer(32, 64, 4)
        self.coarse = nn.ModuleList(Layer(64, 64) for _ in range(2))
        self.fine_head, self.coarse_head = Layer(32, 16, 1), Layer(64, 64, 1)

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        # The magnitude of an edge survives the contrast reversals of infrared and snow.
        x = self.edges(self.contrast(pictures)).abs()
        x = self.to_fine(x).relu()
        fine = x + self.fine(x).relu()
        x = self.to_coarse(fine).relu()
        for layer in self.coarse:
            x = x + layer(x).relu()
        return _unit(self.fine_head(fine)), _unit(self.coarse_head(x))


class Matcher(nn.Module):
    """Correlates the cells of two pictures, then lets neighbouring cells agree."""

    window: Tensor
    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.read_coarse, self.read_fine = Layer(CHOICES, 64, 1), Layer(9, 64, 4)
        self.context = nn.ModuleList(Layer(64, 64, dilation=dilation) for dilation in (1, 2, 4))
        self.head = nn.Conv2d(64, CHOICES + 3, 1)
        nn.init.zeros_(self.head.weight)
        reach = torch.arange(-REACH_CELLS, REACH_CELLS + 1)
        steps = torch.cartesian_prod(reach, reach).flip(1)
        targets = torch.cartesian_prod(torch.arange(CELLS), torch.arange(CELLS)).flip(1)[:, None] + steps
        inside = ((targets >= 0) & (targets < CELLS)).all(2)
        target = torch.where(inside, targets[..., 1] * CELLS + targets[..., 0], CELLS**2)
        row = torch.arange(CELLS**2)[:, None] * (CELLS**2 + 1)
        self.register_buffer("window", (row + target).flatten(), persistent=False)
        self.register_buffer("steps", steps.float(), persistent=False)

    def match(self, moving: Tensor, fixed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Raw and agreed scores of each displacement, then `forward`'s output."""
        fine, coarse = self.encoder(torch.cat([moving, fixed]))
        (fine_moving, fine_fixed), (coarse_moving, coarse_fixed) = fine.chunk(2), coarse.chunk(2)
        all_pairs = coarse_moving.flatten(2).transpose(1, 2) @ coarse_fixed.flatten(2)
        nearby = functional.pad(all_pairs, (0, 1)).flatten(1).index_select(1, self.window)
        cost = nearby.reshape(-1, CELLS, CELLS, CHOICES).permute(0, 3, 1, 2)
        padded, side = functional.pad(fine_fixed, (1, 1, 1, 1)), 2 * CELLS
        fine_cost = [
            (fine_moving * padded[:, :, y : y + side, x : x + side]).sum(1) for y in range(3) for x in range(3)
        ]
        x = self.read_coarse(cost).relu() + self.read_fine(torch.stack(fine_cost, 3).permute(0, 3, 1, 2)).relu()
        for layer in self.context:
            x = x + layer(x).relu()
        out = self.head(x).permute(0, 2, 3, 1).reshape(-1, CELLS**2, CHOICES + 3).float()
        raw = 12 * nearby.reshape(-1, CELLS**2, CHOICES).float()
        agreed = 0.5 * raw + 2 * out[..., :CHOICES]
        with torch.autocast("cpu", enabled=False):
            far = ((self.steps[:, None] - self.steps).abs().amax(2) > 1).float()
            around_best = (agreed - 1e4 * far[agreed.argmax(2)]).softmax(2)
            displacement_px = CELL_PX * (around_best @ self.steps) + out[..., CHOICES : CHOICES + 2]
        spread_px = 0.05 + (out[..., -1:] + 1).clamp(-6, 5).exp()
        return raw, agreed, torch.cat([displacement_px, spread_px], 2)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        """(N, 3, 128, 128) pictures in 0-1 to (N, 256, 3): where each moving cell lies in `fixed`, less its centre."""
        return self.match(moving, fixed)[2]

    def folded(self) -> Matcher:
        """This network for inference, its normalisations merged into its weights."""
        for module in list(self.eval().modules()):
            if isinstance(module, Layer):
                module.fold()
        return self


def _unit(descriptors: Tensor) -> Tensor:
    return descriptors * torch.rsqrt((descriptors * descriptors).sum(1, keepdim=True) + 1e-4)
