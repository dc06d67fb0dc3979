"""Hot and dead pixels: values, alone or in pairs, that no scene could give through the blur."""

import itertools

import torch
from torch import Tensor
from torch.nn.functional import pad

from dawnsi import grids
from dawnsi.operators import Operator

_SHARPER = 3  # times as sharp as the PSF's own peak
_ABOVE_NOISE = 10
_OF_RANGE = 0.1
_MOST = 0.002  # of the pixels. More than that are single photons, or other noise


def mask_hot_pixels(operator: Operator, values: Tensor, step: int = 1) -> Tensor:
    """Pictures, (N, C, rows, columns), with NaN for their spikes. Pixels lie `step` apart."""
    psf = operator.point_spread(2) if values.ndim == 4 else None
    if psf is None:
        return values
    least = _ABOVE_NOISE * grids.roughness(values)
    if not ((values - grids.smooth(values)).abs() > 0.4 * least).any():
        return values
    row, column = (at % step for at in divmod(int(psf.argmax()), psf.shape[1]))
    kernel = pad(values.new_tensor(psf[row::step, column::step].copy()), [2] * 4)[None, None]

    height = torch.zeros_like(values)
    for (own, own_spread), (jump, spread) in zip(_jumps(kernel), _jumps(values), strict=True):
        sharpest = (own / own_spread).where(own > 0.01 * kernel.max(), 1).max().clamp(min=1)
        height = jump.where((jump > _SHARPER * sharpest * spread) & (jump > least), height)
    rest = values[(height == 0) & values.isfinite()]
    spikes = height > _OF_RANGE * (rest.max() - rest.min())
    few = spikes.sum() <= max(_MOST * values.numel(), 3)
    return values.masked_fill(spikes & few, torch.nan)


def _jumps(x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """How far each value lies beyond its neighbours, and how far those lie apart: first for all
    eight, and then without the highest and the lowest."""
    wide = pad(x, [1] * 4, value=torch.nan)
    (rows, columns) = x.shape[2:]
    low = high = next_low = next_high = torch.full_like(x, torch.nan)
    for down, across in itertools.product(range(3), repeat=2):
        if (down, across) != (1, 1):
            beside = wide[..., down : down + rows, across : across + columns]
            next_low = next_low.fmin(low.maximum(beside))
            next_high = next_high.fmax(high.minimum(beside))
            low = low.fmin(beside)
            high = high.fmax(beside)
    return [((x - b).maximum(a - x), b - a) for a, b in ((low, high), (next_low, next_high))]
