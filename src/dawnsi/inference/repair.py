"""Stand in for the values of a picture that are no plain data, and account for that in the result.

Padding is missing, a clipped value is a bound, and a hot pixel is an outlier. Each gets the value
that its surroundings predict, so that every method can solve the picture as it is.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.inference.tiling import Box
from dawnsi.linalg import normal_cdf, per_item
from dawnsi.methods import Result
from dawnsi.noise import NoiseEstimate, anscombe
from dawnsi.noise.hot_pixels import isolated_height
from dawnsi.optim import WienerFit
from dawnsi.problem import Problem, Repairs

COUNTS = ("padded", "clipped", "hot_pixels")
_OUTLIER = 5.3  # in stds of the noise
_IMPUTATIONS = 6
_FILL_STEPS = 24
_MAX_DEPTH = 16  # pixels, up to which a saturated region grows less certain


class Flagged(NamedTuple):
    """Measured values in normalised units, (N, C, *spatial), with NaN for all that is missing."""

    values: Tensor
    hot: Tensor
    padded: Tensor | None = None
    removed: Tensor | None = None
    """The padding, and the pixels that it was mixed into."""
    padding: Tensor | None = None
    """Its value, (N,)."""
    clipped: Tensor | None = None
    """1 or −1 where the true value lies above or below the measured one."""

    def unclipped(self) -> Tensor:
        if self.clipped is None:
            return self.values
        return self.values.masked_fill(self.clipped != 0, math.nan)


def repaired(problem: Problem, flagged: Flagged, find_outliers: bool) -> Problem:
    """`problem` is that of the flagged values, with its noise."""
    noise = problem.noise
    assert noise is not None
    hot = flagged.hot
    if find_outliers and problem.operator.pointwise and hot.ndim == 4:
        hot = hot | _outliers(problem.measurement, noise)
    if flagged.padded is None and not hot.any():
        return problem

    padded = torch.zeros_like(hot) if flagged.padded is None else flagged.padded
    removed = padded if flagged.removed is None else flagged.removed
    side = torch.zeros_like(problem.measurement) if flagged.clipped is None else flagged.clipped
    side = side.where((side > 0) | (per_item(noise.slope, side) == 0), 0)  # no photon is data
    side = side.masked_fill(hot, 0)
    unknown = hot | flagged.values.isnan()
    values = grids.fill(problem.measurement, ~unknown)
    if not problem.operator.pointwise and (padded.any() or (side > 0).any()):
        values = _through_the_blur(replace(problem, measurement=values), unknown, side > 0)
    if side.any():
        values = _imputed(values, problem.measurement, side, noise)
    weights = problem.weights
    if weights is not None and problem.operator.pointwise:
        weights = weights.masked_fill(hot, 1)
    repairs = Repairs(padded, removed, flagged.padding, side, hot)
    return replace(problem, measurement=values, weights=weights, repairs=repairs)


def accounted(problem: Problem, result: Result, keep: Box) -> Result:
    """The padding gets its value back. It, and saturated regions, get the std of an unknown.

    The result's details become the `COUNTS` of repaired values, in the part that is kept.
    """
    repairs = problem.repairs
    if repairs is None:
        return replace(result, details={})
    masks = (repairs.padded, repairs.clipped != 0, repairs.hot)
    counts = (problem.in_view(x)[(..., *keep)].flatten(1).sum(1) for x in masks)
    result = replace(result, details=dict(zip(COUNTS, counts, strict=True)))
    if repairs.padding is None:
        return result
    padded = problem.in_view(repairs.padded)
    mean = result.mean.where(~padded, per_item(repairs.padding.nan_to_num(), padded))
    if result.std is None:
        return replace(result, mean=mean)

    units = problem.normalisation
    span = (units.high - units.low) / units.std
    anywhere_in_range = (mean - span / 2).square() + span**2 / 12
    variance = padded * anywhere_in_range
    if (repairs.clipped > 0).any():
        variance = variance + problem.in_view(_saturation_variance(problem, repairs.clipped > 0))
    return result.widened(variance, mean)


def _outliers(values: Tensor, noise: NoiseEstimate) -> Tensor:
    scores = values / per_item(noise.sigma, values)
    if noise.slope.any():
        stabilised = anscombe.stabilised(anscombe.counts(values, noise))
        scores = stabilised.where(per_item(noise.slope, values) > 0, scores)
    return torch.cat([isolated_height(item, _OUTLIER) > 0 for item in scores.split(1)])


def _through_the_blur(problem: Problem, unknown: Tensor, saturated: Tensor) -> Tensor:
    """The measurement, continued into its gaps as the blur of a smooth scene would be."""
    weights = (~unknown & ~saturated).to(problem.measurement.dtype)
    fit = WienerFit(replace(problem, weights=weights), steps=_FILL_STEPS)
    predicted = fit.system.forward(fit.scene)
    values = predicted.where(unknown, problem.measurement)
    return values.maximum(predicted).where(saturated, values)


def _imputed(values: Tensor, bounds: Tensor, side: Tensor, noise: NoiseEstimate) -> Tensor:
    """With each clipped value at its expectation beyond its bound, by expectation maximisation."""
    start = values
    for _ in range(_IMPUTATIONS):
        level = grids.smooth(values)
        std = noise.std(level).clamp(min=1e-12)
        score = (side * (level - bounds) / std).clamp(-4, 1e3)
        density = (-score.square() / 2).exp() / math.sqrt(2 * math.pi)
        excess = std * (score + density / normal_cdf(score))
        values = (bounds + side * excess.maximum(side * (start - bounds))).where(side != 0, values)
    return values


def _saturation_variance(problem: Problem, saturated: Tensor) -> Tensor:
    """That of a random walk, which sets out from the region's edge with the slope found there."""
    gradient = grids.differences(grids.smooth(problem.measurement)).square().sum(1)
    inside = _eroded(saturated)
    edge = ~saturated & ~_eroded(_eroded(~inside))
    depth = torch.zeros_like(gradient)
    for _ in range(_MAX_DEPTH):
        if not inside.any():
            break
        depth += inside
        inside = _eroded(inside)
    return depth * grids.fill(gradient.clamp(min=1e-12).log(), edge).exp() * 2


def _eroded(mask: Tensor) -> Tensor:
    return grids.smooth(mask.float()) > 0.99
