"""Estimate the noise from a measurement: its level, and how it grows with brightness."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.linalg import item_mean, item_range, per_item
from dawnsi.noise.bands import Bands
from dawnsi.noise.blocks import Blocks
from dawnsi.noise.model import Noise
from dawnsi.operators import Operator

_SURE = 0.9  # σ over the quietest bands' RMS, from which those bands hold little but noise
_FEWEST_DIFFERENCES = 24
_FEW_MISSING = 0.02
_LEAST_VARIANCE = 0.04  # of the mean, which keeps the darkest values from ruling a fit
_EVEN_BELOW = 2**12  # values, under which photon noise is looked for only on request


class NoiseEstimate(NamedTuple):
    """For each measurement, (N,): variance = σ² + slope · (level − centre)."""

    sigma: Tensor
    slope: Tensor
    centre: Tensor

    @classmethod
    def homogeneous(cls, sigma: Tensor) -> "NoiseEstimate":
        return cls(sigma, torch.zeros_like(sigma), torch.zeros_like(sigma))

    def relative_variance(self, level: Tensor) -> Tensor:
        """The variance of values with this brightness, (N, C, *spatial), over σ²."""
        sigma, slope, centre = (per_item(x, level) for x in self)
        share = 1 + slope * (level - centre) / sigma.square().clamp(min=1e-30)
        return share.clamp(min=_LEAST_VARIANCE)

    def select(self, items: slice) -> "NoiseEstimate":
        return NoiseEstimate(*(x[items] for x in self))


class NoiseEstimator:
    """For signals of `shape`. A value's `level` is the value plus `zero`, in inner units."""

    def __init__(self, operator: Operator, shape: Shape, device: torch.device) -> None:
        self.operator = operator
        self.shape = shape
        self.device = device

    @functools.cached_property
    def flat(self) -> Tensor:
        return self.operator.flat_response(self.shape, self.device)

    @property
    def bands(self) -> Bands:
        return Bands.of(self.operator, self.shape, self.device)

    @property
    def inner_bands(self) -> Bands:
        return Bands.of(self.operator, self.shape, self.device, interior=True)

    def stated(
        self, values: Tensor, zero: Tensor | float, noise: Noise, span: Tensor
    ) -> NoiseEstimate:
        """For noise that is stated in full. `span` is the clean measurement's range."""
        centre = (values + zero).flatten(1).nanmean(1)
        slope = torch.full_like(centre, noise.slope(0))
        if noise.gain and (centre < noise.offset - 3 * noise.sigma(span) - slope).any():
            raise InputError("The measurement lies below the noise's offset. Check its units.")
        variance = noise.sigma(span).square() + slope * (centre - noise.offset).clamp(min=0)
        return NoiseEstimate(variance.sqrt(), slope, centre)

    def estimate(
        self, values: Tensor, zero: Tensor | float, noise: Noise | None
    ) -> tuple[NoiseEstimate, Tensor | None]:
        """Estimate what `noise` leaves open. Also returns the power in the bands, if it was
        taken."""
        known = values.isfinite()
        levels = values + zero
        centre = levels.flatten(1).nanmean(1)
        slope = torch.zeros_like(centre)
        if noise is not None and noise.is_complete:
            span = item_range(levels.where(known, per_item(centre, levels)))
            return self.stated(values, zero, noise, span), None
        if not self.operator.gridded or values[0].numel() < 16:
            raise InputError(
                "The noise cannot be read from this kind of measurement. State it: --noise."
            )

        filled = grids.fill(values, known)
        power = self.bands.power(filled)
        sigma = self.bands.noise_level(power)
        most = self.bands.quietest(power).sqrt()
        holed = item_mean(known.float()) < 1 - _FEW_MISSING
        unsure = ((sigma < _SURE * most) | holed).tolist()
        fieldlike = (
            self.operator.local
            or self.operator.has_missing
            or self.operator.sampling_stride(len(self.shape))
        )
        ndim = values.ndim - 2 if fieldlike else 1
        if noise is None and values[0].numel() < _EVEN_BELOW and not holed.any():
            return NoiseEstimate(sigma, slope, centre), power
        for item, level in enumerate(levels):
            if not (blocks := Blocks(level, ndim)).enough:
                if holed[item]:  # the filled values have no noise
                    scaled = sigma[item] / known[item].float().mean().clamp(min=0.05)
                    sigma[item] = scaled.fmin(_median_sigma(level))
                continue
            # In a sinogram of few views, aliasing passes for noise, but the air around shows it.
            # So does a hot pixel, whose spectrum is white.
            if unsure[item] or (
                (not fieldlike or _spiked(filled[item, None], sigma[item]))
                and blocks.sigma() < 0.6 * sigma[item]
            ):
                sigma[item] = min(blocks.sigma(), math.inf if holed[item] else float(most[item]))
            line = blocks.line(strict=noise is None)
            if line.evident or (noise is not None and line.slope > 0):
                slope[item] = line.slope
                if unsure[item]:
                    variance = (line.slope * centre[item] + line.intercept).clamp(min=0)
                    sigma[item] = variance.sqrt().maximum(sigma[item])
        return NoiseEstimate(sigma, slope, centre), power


def _median_sigma(values: Tensor) -> Tensor:
    """From the second differences of one measurement, (C, *spatial), that span no missing value.

    Their median ignores the few that cross an edge. It is NaN if there are too few to tell.
    """
    second = torch.cat([values.diff(2, axis).flatten() for axis in range(1, values.ndim)]).abs()
    sigma = second.nanmedian() / (0.6745 * 6**0.5)
    return sigma.where(second.isfinite().sum() >= _FEWEST_DIFFERENCES, math.nan)


def _spiked(values: Tensor, sigma: Tensor) -> bool:
    """Whether one value holds a good part of the power that was taken for noise."""
    peak = (values - grids.smooth(values)).abs().max()
    return bool(peak > 0.2 * math.sqrt(values.numel()) * sigma)
