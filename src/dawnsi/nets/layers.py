"""Parts that the networks share, for 1 to 4 spatial axes."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad


class Conv3d(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        # On CPUs, torch 2.13 gives wrong bfloat16 gradients for a padded kernel over two planes.
        if x.shape[2] == 2 and self.padding[0]:
            return super().forward(pad(x, [0, 0, 0, 0, 0, 1]))[:, :, :2]
        return super().forward(x)


class Conv4d(Conv3d):
    """A 3D convolution of each volume, with its neighbours in time stacked as channels."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        super().__init__(size * inputs, outputs, size, stride, padding, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        edge = self.padding[0]
        x = pad(x.movedim(1, -1), [0] * 8 + [edge, edge])  # type: ignore[list-item]
        volumes = x.unfold(1, self.kernel_size[0], self.stride[0]).transpose(-1, -2).flatten(-2)
        result = super().forward(volumes.flatten(0, 1).movedim(-1, 1))
        return result.unflatten(0, volumes.shape[:2]).transpose(1, 2)


CONVOLUTIONS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d, 3: Conv3d, 4: Conv4d}


def channels_last(network: nn.Module, ndim: int) -> None:
    """Lay the kernels out as CPUs and tensor cores multiply them fastest."""
    if ndim > 1:
        layout = torch.channels_last if ndim == 2 else torch.channels_last_3d
        network.to(memory_format=layout)  # type: ignore[call-overload]


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Repeat the last pixel of each spatial axis, until its length is a multiple."""
    for axis, n in enumerate(x.shape[2:], start=2):
        extra = -n % multiple
        if extra:
            x = x.index_select(axis, torch.arange(n + extra, device=x.device).clamp(max=n - 1))
    return x


def spread(values: Tensor, like: Tensor) -> Tensor:
    """(N, C) in a shape that broadcasts over the pixels of `like`."""
    return values.reshape(*values.shape, *[1] * (like.ndim - 2))


def fold(x: Tensor) -> Tensor:
    """Move each 2×2 cell into channels. The result lies in memory with channels last."""
    halves = [n // 2 for n in x.shape[2:]]
    cells = x.reshape(*x.shape[:2], *itertools.chain.from_iterable((n, 2) for n in halves))
    cells = cells.permute(0, *range(2, cells.ndim, 2), *range(3, cells.ndim, 2), 1)
    return cells.reshape(len(x), *halves, -1).movedim(-1, 1)


def unfold(x: Tensor) -> Tensor:
    """The inverse of `fold`."""
    halves = x.shape[2:]
    ndim = x.ndim - 2
    cells = x.movedim(1, -1).reshape(len(x), *halves, *[2] * ndim, -1)
    order = itertools.chain.from_iterable((axis, axis + ndim) for axis in range(1, ndim + 1))
    return cells.permute(0, *order, -1).reshape(len(x), *(2 * n for n in halves), -1).movedim(-1, 1)
