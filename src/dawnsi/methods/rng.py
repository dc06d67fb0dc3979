"""Random draws that do not depend on the batch that an item is in."""

from collections.abc import Callable

import torch
from torch import Tensor

from dawnsi.fourier import Shape


def noise_stream(
    items: Tensor, shape: Shape | None = None, dtype: torch.dtype | None = None
) -> Callable[[], Tensor]:
    """A function that draws white noise, (N, *shape), seeded by each item's first value.

    `shape` and `dtype` default to those of the items.
    """
    seeds = items.flatten(1)[:, 0].float().cpu().view(torch.int32).tolist()
    streams = [torch.Generator().manual_seed(seed % 2**32) for seed in seeds]
    shape = shape or items.shape[1:]

    def draw() -> Tensor:
        white = torch.stack([torch.randn(shape, generator=stream) for stream in streams])
        return white.to(items.device, dtype or items.dtype)

    return draw
