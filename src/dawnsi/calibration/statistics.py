"""The numbers that the checks compare with their thresholds."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dawnsi.noise import Bands
from dawnsi.problem import Problem

FINEST_MISMATCH = 0.01  # of the measurement's range: a smaller residual is never gross
_CHANCE = 3.5  # standard scores of a band's power that are put down to chance
_SMALL_SHARE = 0.05  # of the measurement's power in a band: a smaller residual is never gross


@dataclass(frozen=True)
class Statistics:
    """Of N measurements, in the user's units. Each is an array, (N,), or one number for all.

    The defaults are those of a measurement that passes every check.
    """

    low: Any
    high: Any
    sigma: Any
    """The noise, as stated or estimated."""
    noise_was_stated: Any = False
    noise_runs_high: Any = False
    """Whether gaps or aliasing pass for noise in the estimate."""
    noise_was_rescaled: Any = False
    """Whether the method met it in units that bring any level into its trained range."""
    noise_ceiling: Any = math.inf
    """The RMS of the weakest frequencies, which white noise cannot exceed."""
    predicted_range: Any = 0
    """max − min of A x̂."""
    has_structure: Any = False
    """Whether anything stands out from the noise."""
    noise_inflation: Any = 1
    """The factor on σ that covers the residual."""
    gross_residual: Any = 0
    """The gross residual power, over the most that valid data leaves."""
    ringing: Any = 0
    """The share of x̂ that lies well outside the range of the training signals."""
    peak_noise: Any = 1
    """The largest local noise over its RMS, if the method takes the noise for homogeneous."""
    point_sources: Any = False
    """Whether a general model meets blurred points on a dark background."""
    upside_down: Any = False
    """Whether the PSF gives cleaner edges after a half turn."""
    chain_drift: Any = 1
    """The factor by which a sampler's variance was still growing."""
    missing: Any = 0
    """The share of values that the method takes for measured, and that are not."""
    wide_gaps: Any = False
    """Whether any gap is too wide for the method to bridge."""


def residual_excess(
    bands: Bands, measurement: Tensor, predicted: Tensor, sigma: Tensor, span: Tensor
) -> tuple[Tensor, Tensor]:
    """The power of b − A x̂ over the noise's: in each band, and its gross part in the worst one.

    Each band is first let off what chance can explain, by the Wilson-Hilferty quantile of χ², so
    these test size and whiteness at once. Gross is power that the measurement itself has in that
    band, and that is a sizeable share of it and of the measurement's `span`.
    """
    spread = 2 / (9 * bands.sizes * measurement.shape[1])
    power = bands.power(measurement - predicted) / (1 - spread + _CHANCE * spread.sqrt()) ** 3
    gross = torch.zeros_like(sigma)
    floor = sigma.clamp(min=FINEST_MISMATCH * span).square()
    suspect = ~(power.amax(1) < floor)  # a gross part under 1 counts for nothing
    if suspect.any():
        values = measurement[suspect]
        measured = bands.power(values - values.mean(tuple(range(2, values.ndim)), keepdim=True))
        gross[suspect] = (power[suspect].minimum(measured) - _SMALL_SHARE * measured).amax(1)
    return (power / sigma[:, None].square()).nan_to_num(1e30), (gross / floor).nan_to_num(1e30)


def predicted_measurement(problem: Problem, mean: Tensor) -> Tensor:
    """A x̂, but the measurement itself where that is missing, so that it leaves no residual."""
    predicted = problem.operator(mean)
    if problem.weights is None:
        return predicted
    return predicted.where(problem.weights > 0, problem.measurement)
