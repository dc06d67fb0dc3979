"""A small conditional U-Net with no normalisation layers, so that it works at any size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from dawnsi.fourier import crop, spatial_shape

_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
_EMBEDDING = 64


@dataclass(frozen=True)
class UNetShape:
    """Per level, from half resolution down: the channels, and the blocks going down and up."""

    widths: tuple[int, ...]
    down: tuple[int, ...]
    up: tuple[int, ...]


class _Block(nn.Module):
    def __init__(self, ndim: int, width: int) -> None:
        super().__init__()
        self.first = _CONVOLUTIONS[ndim](width, width, 3, padding=1, bias=False)
        self.second = _CONVOLUTIONS[ndim](width, width, 3, padding=1, bias=False)
        self.modulation = nn.Linear(_EMBEDDING, 2 * width)
        with torch.no_grad():
            self.second.weight.mul_(0.3)
            self.modulation.weight.zero_()
            self.modulation.bias.copy_(torch.arange(2 * width) < width)

    def forward(self, h: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = _spread(self.modulation(embedding), h).chunk(2, dim=1)
        return self.second(silu(torch.addcmul(shift, self.first(silu(h)), scale))).add_(h)


class UNet(nn.Module):
    """Maps (N, inputs, *spatial) and `scalars` numbers an item to (N, outputs, *spatial).

    Pixels are folded into channels first, so all work is at half resolution or less. The output
    starts at zero.
    """

    def __init__(
        self, ndim: int, inputs: int, outputs: int, scalars: int, shape: UNetShape
    ) -> None:
        super().__init__()
        convolution, fold, widths = _CONVOLUTIONS[ndim], 2**ndim, shape.widths
        steps = list(itertools.pairwise(widths))

        def stages(blocks: Sequence[int]) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(_Block(ndim, width) for _ in range(number))
                for width, number in zip(widths, blocks, strict=False)
            )

        self.ndim, self.widths = ndim, widths
        self.embed = nn.Sequential(
            nn.Linear(scalars, _EMBEDDING), nn.SiLU(), nn.Linear(_EMBEDDING, _EMBEDDING), nn.SiLU()
        )
        self.stem = convolution(inputs * fold, widths[0], 3, padding=1, bias=False)
        self.stem_shift = nn.Linear(_EMBEDDING, widths[0])
        self.down, self.up = stages(shape.down), stages(shape.up)
        self.shrink = nn.ModuleList(convolution(a, b, 2, stride=2) for a, b in steps)
        self.grow = nn.ModuleList(convolution(b, a * fold, 1) for a, b in steps)
        self.head = convolution(widths[0], outputs * fold, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        if ndim > 1:
            layout = torch.channels_last if ndim == 2 else torch.channels_last_3d
            self.to(memory_format=layout)  # type: ignore[call-overload]

    def inner_weights(self) -> list[nn.Parameter]:
        """The convolutions between the stem and the head."""
        parts = (self.down, self.up, self.shrink, self.grow)
        return [weight for part in parts for weight in part.parameters() if weight.ndim > 2]

    def forward(
        self, x: Tensor, scalars: Tensor, context: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        """The output, and the last features of each level. `context` is added at each level."""
        shape = spatial_shape(x)
        if any(extra := [-n % 2 ** len(self.widths) for n in shape]):
            x = pad(x, [side for n in reversed(extra) for side in (0, n)], mode="replicate")
        embedding = self.embed(scalars)
        h = self.stem(_fold(x)).add_(_spread(self.stem_shift(embedding), x))
        features = []
        for level, blocks in enumerate(self.down):
            h = self.shrink[level - 1](h) if level else h
            h = h + context[level] if context else h
            for block in blocks.children():
                h = block(h, embedding)
            features.append(h)
        for level in reversed(range(len(self.up))):
            h = _unfold(self.grow[level](h)) + features[level]
            for block in self.up[level].children():
                h = block(h, embedding)
            features[level] = h
        output = crop(_unfold(self.head(silu(h))), shape)
        return output.to(x.dtype, memory_format=torch.contiguous_format), features

    def projections(self, widths: Sequence[int]) -> nn.ModuleList:
        """Pointwise maps that turn another network's features, of `widths`, into `context`."""
        pairs = zip(widths, self.widths, strict=False)
        return nn.ModuleList(_CONVOLUTIONS[self.ndim](a, b, 1) for a, b in pairs)


def _spread(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (like.ndim - 2))


def _fold(x: Tensor) -> Tensor:
    """Move each 2×2 cell into channels. The result lies in memory with channels last."""
    halves = [n // 2 for n in x.shape[2:]]
    cells = x.reshape(*x.shape[:2], *itertools.chain.from_iterable((n, 2) for n in halves))
    cells = cells.permute(0, *range(2, cells.ndim, 2), *range(3, cells.ndim, 2), 1)
    return cells.reshape(len(x), *halves, -1).movedim(-1, 1)


def _unfold(x: Tensor) -> Tensor:
    """The inverse of `_fold`."""
    halves, ndim = x.shape[2:], x.ndim - 2
    cells = x.movedim(1, -1).reshape(len(x), *halves, *[2] * ndim, -1)
    order = itertools.chain.from_iterable((axis, axis + ndim) for axis in range(1, ndim + 1))
    return cells.permute(0, *order, -1).reshape(len(x), *(2 * n for n in halves), -1).movedim(-1, 1)
