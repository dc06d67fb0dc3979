"""The paper's velocity network (Section 2.5 and Table 3), and its dense twin for vectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm, silu

from dawnsi.fourier import Shape, spatial_shape
from dawnsi.nets.layers import CONVOLUTIONS, channels_last, spread

_EMBEDDING = 256


class _Norm(nn.Module):
    """Layer norm with a weight for each pixel, which keeps channels last in memory."""

    def __init__(self, width: int, shape: Shape) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width * math.prod(shape)))
        self.bias = nn.Parameter(torch.zeros_like(self.weight))

    def forward(self, h: Tensor) -> Tensor:
        last = h.movedim(1, -1)
        normed = layer_norm(last.flatten(1), self.weight.shape, self.weight, self.bias)
        return normed.reshape(last.shape).movedim(-1, 1)


def _block(inputs: int, width: int, shape: Shape) -> nn.Sequential:
    first, second, third = (
        CONVOLUTIONS[len(shape)](n, width, 3, padding=1) for n in (inputs, width, width)
    )
    return nn.Sequential(
        first, _Norm(width, shape), nn.SiLU(), second, _Norm(width, shape), nn.SiLU(), third
    )


class _Stack(nn.Module):
    """One level: add each scalar's embedding, change the width, and run residual blocks."""

    def __init__(self, inputs: int, width: int, shape: Shape, scalars: int, blocks: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.shape = shape
        self.embed = nn.ModuleList(
            nn.Sequential(nn.Linear(_EMBEDDING, 32), nn.SiLU(), nn.Linear(32, inputs))
            for _ in range(scalars)
        )
        self.first = _block(inputs, width, shape)
        self.rest = nn.ModuleList(_block(width, width, shape) for _ in range(blocks - 1))

    def forward(self, h: Tensor, embeddings: Sequence[Tensor]) -> Tensor:
        for embed, embedding in zip(self.embed, embeddings, strict=True):
            h = h + spread(embed(embedding), h)
        h = self.first(h)
        for block in self.rest:
            h = h + block(h)
        return h


class PaperUNet(nn.Module):
    """s(x_t, E(f(b)), t, σ) of Eq. 16, for signals of one `shape` only. Skips are added."""

    def __init__(
        self,
        channels: int,
        shape: Shape,
        widths: Sequence[int],
        blocks: int,
        scalars: int,
        sees_data: bool,
    ) -> None:
        super().__init__()
        convolution = CONVOLUTIONS[len(shape)]
        self.levels = [*range(len(widths)), *reversed(range(len(widths) - 1))]
        inputs = [channels, *(widths[level] for level in self.levels)]
        self.lift = nn.ModuleList(nn.Linear(1, _EMBEDDING) for _ in range(scalars))
        self.stacks = nn.ModuleList(
            _Stack(
                n,
                widths[level],
                tuple(math.ceil(side / 2**level) for side in shape),
                scalars,
                blocks,
            )
            for n, level in zip(inputs, self.levels, strict=False)
        )
        self.data_encoder = nn.ModuleList(
            convolution(channels, n, 3, padding=1) for n in inputs[:-1] if sees_data
        )
        self.head = convolution(widths[0], channels, 3, padding=1)
        channels_last(self, len(shape))

    def inner_weights(self) -> list[nn.Parameter]:
        return [w for w in self.stacks.parameters() if w.ndim > 2 and w.shape[1] > 4]

    def encode(self, data: Tensor) -> list[Tensor]:
        """E of Eq. 15: one convolution a level, of the resized data."""
        pairs = zip(self.data_encoder, self.stacks, strict=False)
        return [encode(_resized(data, stack.shape)) for encode, stack in pairs]  # type: ignore[arg-type]

    def forward(self, x: Tensor, scalars: Tensor, encoded: Sequence[Tensor] = ()) -> Tensor:
        embeddings = [silu(lift(scalars[:, i, None])) for i, lift in enumerate(self.lift)]
        h = x
        skips = dict[int, Tensor]()
        for index, (level, stack) in enumerate(zip(self.levels, self.stacks, strict=True)):
            h = _resized(h, stack.shape)  # type: ignore[arg-type]
            if encoded:
                h = h + encoded[index]
            h = stack(h, embeddings) + skips.get(level, 0)
            skips[level] = h
        return self.head(h).to(x.dtype, memory_format=torch.contiguous_format)


class DenseNet(nn.Module):
    """The same interface as `PaperUNet`, for signals of a few numbers."""

    def __init__(self, size: int, widths: Sequence[int], scalars: int, sees_data: bool) -> None:
        super().__init__()
        self.stem = nn.Linear(size + scalars, widths[0])
        self.data_encoder = nn.ModuleList([nn.Linear(size, widths[0])] if sees_data else [])
        self.layers = nn.ModuleList(map(nn.Linear, widths, [*widths[1:], size]))

    def inner_weights(self) -> list[nn.Parameter]:
        return [weight for weight in self.layers[:-1].parameters() if weight.ndim == 2]

    def encode(self, data: Tensor) -> list[Tensor]:
        return [encode(data.flatten(1)) for encode in self.data_encoder]

    def forward(self, x: Tensor, scalars: Tensor, encoded: Sequence[Tensor] = ()) -> Tensor:
        h = sum(encoded, start=self.stem(torch.cat([x.flatten(1), scalars], dim=1)))
        for layer in self.layers:
            h = layer(silu(h))
        return h.reshape(x.shape).to(x.dtype)


def _resized(x: Tensor, shape: Shape) -> Tensor:
    if spatial_shape(x) == shape:
        return x
    return interpolate(x, shape, mode=("linear", "bilinear", "trilinear")[len(shape) - 1])
