"""In CT nothing is less dense than air, which tells much where views are few."""

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.linalg import item_mean, item_range, per_item

_LONG = 0.15  # of the longest ray: shorter ones say too little of the level
_OUTER = 3  # rays at each end of a view


def air_level(sinograms: Tensor, sigma: Tensor, flat: Tensor) -> Tensor:
    """The signal's value in air, (N, 1, 1, 1), or −∞ where the sinogram shows none.

    Air is a level that most of the outermost rays agree on, and that no ray falls below. `flat`
    holds the length of each ray within the image.
    """
    long = flat[0, 0] > _LONG * flat.max()
    outer = long & ((long.cumsum(1) <= _OUTER) | (long.flip(1).cumsum(1).flip(1) <= _OUTER))
    lengths = flat[0, 0][outer]
    rays = sinograms[:, :, outer]
    level = (rays / lengths).flatten(1).median(1).values
    above = sinograms - per_item(level, flat) * flat
    slack = 0.01 * item_range(grids.smooth(above))
    agree = item_mean((above[:, :, outer].abs() < per_item(2 * sigma + slack, rays)).float())
    lowest = grids.smooth(above, 2).flatten(1).amin(1)
    found = (agree > 0.6) & (lowest > -1.5 * sigma - 4 * slack)
    return per_item(torch.where(found, level, -torch.inf), flat)
