"""The level of air in a CT scan: a lower bound on the signal, which helps where views are few."""

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.linalg import item_mean, item_range, per_item

_MIN_RAY_LENGTH = 0.15  # of the longest ray: shorter ones say too little of the level
_OUTER_RAYS = 3  # at each end of a view


def air_level(sinograms: Tensor, sigma: Tensor, flat: Tensor) -> Tensor:
    """The signal's value in air, (N, 1, 1, 1), or −∞ where the sinogram shows none.

    Air is a level that most of the outermost rays agree on, and that no ray falls below. `flat`
    holds the length of each ray within the image.
    """
    long = flat[0, 0] > _MIN_RAY_LENGTH * flat.max()
    from_left = long.cumsum(1)
    from_right = long.flip(1).cumsum(1).flip(1)
    outer = long & ((from_left <= _OUTER_RAYS) | (from_right <= _OUTER_RAYS))
    lengths = flat[0, 0][outer]
    rays = sinograms[:, :, outer]
    level = (rays / lengths).flatten(1).median(1).values
    above = sinograms - per_item(level, flat) * flat
    tolerance = 0.01 * item_range(grids.smooth(above))
    agrees = above[:, :, outer].abs() < per_item(2 * sigma + tolerance, rays)
    lowest = grids.smooth(above, 2).flatten(1).amin(1)
    found = (item_mean(agrees.float()) > 0.6) & (lowest > -1.5 * sigma - 4 * tolerance)
    return per_item(torch.where(found, level, -torch.inf), flat)
