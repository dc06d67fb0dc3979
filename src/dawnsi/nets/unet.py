"""A small conditional U-Net with no normalisation layers, so that it works at any size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import silu

from dawnsi.fourier import crop, spatial_shape
from dawnsi.nets.layers import CONVOLUTIONS, channels_last, fold, pad_to_multiple, spread, unfold

_EMBEDDING = 64


@dataclass(frozen=True)
class UNetShape:
    """Per level, from half resolution down: the channels, and the blocks going down and up."""

    widths: tuple[PositiveInt, ...]
    down: tuple[NonNegativeInt, ...]
    up: tuple[NonNegativeInt, ...]

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.down) == len(self.up) + 1:
            raise ValueError("widths and down take one number a level, and up one fewer")


class _Block(nn.Module):
    """A residual block of two convolutions, with a scale and a shift from the scalars (FiLM)."""

    def __init__(self, ndim: int, width: int) -> None:
        super().__init__()
        self.first = CONVOLUTIONS[ndim](width, width, 3, padding=1, bias=False)
        self.second = CONVOLUTIONS[ndim](width, width, 3, padding=1, bias=False)
        self.modulation = nn.Linear(_EMBEDDING, 2 * width)
        with torch.no_grad():
            self.second.weight.mul_(0.3)
            self.modulation.weight.zero_()
            self.modulation.bias[:width] = 1  # the scale
            self.modulation.bias[width:] = 0  # the shift

    def forward(self, h: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = spread(self.modulation(embedding), h).chunk(2, dim=1)
        inner = self.first(silu(h))
        if torch.is_grad_enabled():
            return self.second(silu(torch.addcmul(shift, inner, scale))).add_(h)
        torch.addcmul(shift, inner, scale, out=inner)
        return self.second(silu(inner, inplace=True)).add_(h)


class UNet(nn.Module):
    """Maps (N, inputs, *spatial) and `scalars` numbers an item to (N, outputs, *spatial).

    Pixels are folded into channels first, so all work is at half resolution or less. The output
    starts at zero.
    """

    def __init__(
        self, ndim: int, inputs: int, outputs: int, scalars: int, shape: UNetShape
    ) -> None:
        super().__init__()
        convolution = CONVOLUTIONS[ndim]
        cell = 2**ndim
        widths = shape.widths
        steps = list(itertools.pairwise(widths))

        def stages(blocks: Sequence[int]) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(_Block(ndim, width) for _ in range(number))
                for width, number in zip(widths, blocks, strict=False)
            )

        self.ndim = ndim
        self.widths = widths
        self.embed = nn.Sequential(
            nn.Linear(scalars, _EMBEDDING), nn.SiLU(), nn.Linear(_EMBEDDING, _EMBEDDING), nn.SiLU()
        )
        self.stem = convolution(inputs * cell, widths[0], 3, padding=1, bias=False)
        self.stem_shift = nn.Linear(_EMBEDDING, widths[0])
        self.down = stages(shape.down)
        self.up = stages(shape.up)
        self.shrink = nn.ModuleList(convolution(a, b, 2, stride=2) for a, b in steps)
        self.grow = nn.ModuleList(convolution(b, a * cell, 1) for a, b in steps)
        self.head = convolution(widths[0], outputs * cell, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        channels_last(self, ndim)

    def inner_weights(self) -> list[nn.Parameter]:
        """The convolutions between the stem and the head."""
        parts = (self.down, self.up, self.shrink, self.grow)
        return [weight for part in parts for weight in part.parameters() if weight.ndim > 2]

    def forward(
        self, x: Tensor, scalars: Tensor, context: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        """The output, and the last features of each level. `context` is added at each level."""
        shape = spatial_shape(x)
        x = pad_to_multiple(x, 2 ** len(self.widths))
        embedding = self.embed(scalars)
        h = self.stem(fold(x)).add_(spread(self.stem_shift(embedding), x))
        features = []
        for level, blocks in enumerate(self.down):
            if level > 0:
                h = self.shrink[level - 1](h)
            if context:
                h = h + crop(context[level], spatial_shape(h))
            for block in blocks.children():
                h = block(h, embedding)
            features.append(h)
        for level in reversed(range(len(self.up))):
            h = unfold(self.grow[level](h)) + features[level]
            for block in self.up[level].children():
                h = block(h, embedding)
            features[level] = h
        output = crop(unfold(self.head(silu(h))), shape)
        return output.to(x.dtype, memory_format=torch.contiguous_format), features

    def projections(self, widths: Sequence[int]) -> nn.ModuleList:
        """Pointwise maps that turn another network's features, of `widths`, into `context`."""
        pairs = zip(widths, self.widths, strict=False)
        return nn.ModuleList(CONVOLUTIONS[self.ndim](a, b, 1) for a, b in pairs)
