"""Keep the result for counts from being negative, without adding any light to it."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from dawnsi.linalg import per_item
from dawnsi.methods import Result
from dawnsi.problem import Problem

_RADII = (2, 2, 4, 4, 8, 16, 16)  # pixels
_NEGLIGIBLE = 0.01  # of the noise's std, in the mean over a pixel's surroundings


def non_negative(problem: Problem, result: Result) -> Result:
    """Each pixel that lies below the floor takes what it lacks from the light around it.

    Ringing has positive lobes to match its negative ones. To cut off only the negative ones would
    make every star brighter.
    """
    if problem.floor is None:
        return result
    has_floor = per_item(problem.floor.isfinite(), result.mean)
    if problem.repairs is not None:  # below a clipped black, the signal may truly be negative
        is_clipped = (problem.repairs.clipped < 0).flatten(1).any(1)
        has_floor = has_floor & ~per_item(is_clipped, has_floor)
    floor = per_item(problem.floor.nan_to_num(neginf=0), result.mean)
    light = (result.mean - floor).where(has_floor, 0)
    negligible = _NEGLIGIBLE * per_item(problem.sigma, light)
    for radius in _RADII:
        deficit = (-light).clamp(min=0)
        if not (deficit > negligible).any() or not (_box(deficit, radius) > negligible).any():
            break
        surplus = light.clamp(min=0)
        supply = _box(surplus, radius)
        repaid = deficit.minimum(supply * (2 * radius + 1) ** (light.ndim - 2))
        light = light + repaid - surplus * _box(repaid / supply.clamp(min=1e-20), radius)
    return replace(result, mean=torch.where(has_floor, floor + light.clamp(min=0), result.mean))


def _box(x: Tensor, radius: int) -> Tensor:
    """The mean over a box, with zeros beyond the frame. It is its own transpose."""
    for axis in range(2, x.ndim):
        lines = x.movedim(axis, -1)
        wide = pad(lines.flatten(0, -2), [radius, radius])
        x = avg_pool1d(wide, 2 * radius + 1, 1).reshape(lines.shape).movedim(-1, axis)
    return x
