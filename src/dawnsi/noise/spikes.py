"""Hot and dead pixels: single values that no scene could give through the blur."""

import itertools

import torch
from torch import Tensor
from torch.nn.functional import pad

from dawnsi import grids
from dawnsi.operators import Blur, Operator

_SHARPER = 3  # times as sharp as the PSF's own peak
_ABOVE_NOISE, _OF_RANGE = 10, 0.1
_MOST = 0.002  # of the pixels. More than that are single photons, or other noise


def without_spikes(operator: Operator, values: Tensor) -> Tensor:
    """Pictures, (N, C, rows, columns), with NaN in place of their spikes."""
    if not isinstance(operator, Blur) or values.ndim != 4:
        return values
    least = _ABOVE_NOISE * grids.roughness(values)
    if not ((values - grids.smooth(values)).abs() > 0.4 * least).any():
        return values
    kernel = pad(values.new_tensor(operator.kernel(2)), [2] * 4)[None, None]
    jump, spread = _jumps(kernel)
    own = (jump / spread)[jump > 0.01 * kernel.max()]
    sharpest = float(own.max().clamp(min=1)) if len(own) else 1

    jump, spread = _jumps(values)
    spikes = (jump > _SHARPER * sharpest * spread) & (jump > least)
    rest = values[~spikes & values.isfinite()]
    spikes &= jump > _OF_RANGE * (rest.max() - rest.min())
    few = spikes.sum() <= max(_MOST * values.numel(), 3)
    return values.masked_fill(spikes & few, torch.nan)


def _jumps(x: Tensor) -> tuple[Tensor, Tensor]:
    """How far each value lies beyond all eight neighbours, and how far those lie apart."""
    wide, (rows, columns) = pad(x, [1] * 4, value=torch.nan), x.shape[2:]
    low = high = torch.full_like(x, torch.nan)
    for down, across in itertools.product(range(3), repeat=2):
        if (down, across) != (1, 1):
            beside = wide[..., down : down + rows, across : across + columns]
            low, high = low.fmin(beside), high.fmax(beside)
    return (x - high).maximum(low - x), high - low
