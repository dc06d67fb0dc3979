"""Parts that the networks share, for 1 to 3 spatial axes."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


def channels_last(network: nn.Module, ndim: int) -> None:
    """Lay the kernels out as CPUs and tensor cores multiply them fastest."""
    if ndim > 1:
        layout = torch.channels_last if ndim == 2 else torch.channels_last_3d
        network.to(memory_format=layout)  # type: ignore[call-overload]


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    if any(extra := [-n % multiple for n in x.shape[2:]]):
        return pad(x, [side for n in reversed(extra) for side in (0, n)], mode="replicate")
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
    halves, ndim = x.shape[2:], x.ndim - 2
    cells = x.movedim(1, -1).reshape(len(x), *halves, *[2] * ndim, -1)
    order = itertools.chain.from_iterable((axis, axis + ndim) for axis in range(1, ndim + 1))
    return cells.permute(0, *order, -1).reshape(len(x), *(2 * n for n in halves), -1).movedim(-1, 1)
