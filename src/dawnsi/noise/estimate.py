"""Estimate the noise from a measurement: its level, its growth with brightness, its correlation."""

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
from dawnsi.noise.correlation import Correlation, estimate_correlation
from dawnsi.noise.model import Noise
from dawnsi.operators import Operator

_PURE_NOISE = 0.9  # σ over the weakest bands' RMS, from which those bands hold little but noise
_MIN_DIFFERENCES = 24
_FEW_MISSING = 0.02
_MIN_VARIANCE = 0.04  # of the mean, which keeps the darkest values from ruling a fit
_MAX_CORRELATION = 0.65  # beyond it, the high frequencies hold too little noise to show a gain
_MIN_VALUES = 2**12  # under which photon noise is looked for only on request


class NoiseEstimate(NamedTuple):
    """For each measurement, (N,): variance = σ² + slope · (level − centre)."""

    sigma: Tensor
    slope: Tensor
    centre: Tensor
    correlations: tuple[Correlation | None, ...] = ()
    """For each measurement, if it was looked for. None stands for white noise."""

    @classmethod
    def homogeneous(cls, sigma: Tensor) -> "NoiseEstimate":
        return cls(sigma, torch.zeros_like(sigma), torch.zeros_like(sigma))

    def relative_variance(self, level: Tensor) -> Tensor:
        """The variance of values with this brightness, (N, C, *spatial), over σ²."""
        sigma, slope, centre = (per_item(x, level) for x in self[:3])
        share = 1 + slope * (level - centre) / sigma.square().clamp(min=1e-30)
        return share.clamp(min=_MIN_VARIANCE)

    def std(self, level: Tensor) -> Tensor:
        return per_item(self.sigma, level) * self.relative_variance(level).sqrt()

    def select(self, items: slice) -> "NoiseEstimate":
        return NoiseEstimate(
            self.sigma[items], self.slope[items], self.centre[items], self.correlations[items]
        )

    def repeated(self, number: int) -> "NoiseEstimate":
        """That of one measurement, for each of its windows. That of `number` stays as it is."""
        sigma, slope, centre = (x.expand(number) for x in self[:3])
        return NoiseEstimate(sigma, slope, centre, self.correlations * (number // len(self.sigma)))


class _Item(NamedTuple):
    sigma: float
    slope: float = 0
    correlation: Correlation | None = None


class NoiseEstimator:
    """For signals of `shape`. A value's `level` is the value plus `zero`, in normalised units.

    Args:
        camera: Whether the measurements are pictures whose clipped values have been masked. Their
            noise may then be correlated.
    """

    def __init__(
        self, operator: Operator, shape: Shape, device: torch.device, camera: bool = False
    ) -> None:
        self.operator = operator
        self.shape = shape
        self.device = device
        self.camera = camera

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
        """Estimate what `noise` leaves open. It also gives the band power, if it took that."""
        known = values.isfinite()
        levels = values + zero
        centre = levels.flatten(1).nanmean(1)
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
        has_gaps = item_mean(known.float()) < 1 - _FEW_MISSING
        if noise is None and values[0].numel() < _MIN_VALUES and not has_gaps.any():
            return NoiseEstimate(sigma, torch.zeros_like(sigma), centre), power
        ceiling = self.bands.weakest(power).sqrt().where(~has_gaps, math.inf)
        items = [
            self._refined(*arguments, photons=noise is not None)
            for arguments in zip(levels, filled, sigma.tolist(), ceiling.tolist(), strict=True)
        ]
        sigmas, slopes, correlations = zip(*items, strict=True)
        found = NoiseEstimate(sigma.new_tensor(sigmas), sigma.new_tensor(slopes), centre)
        return found._replace(correlations=correlations), power

    def _refined(
        self, levels: Tensor, filled: Tensor, sigma: float, ceiling: float, photons: bool
    ) -> _Item:
        """One measurement's noise, from its blocks and from the `sigma` of its spectrum.

        Args:
            levels: Its brightness, (C, *spatial), and NaN where that is missing.
            filled: Its values, with those gaps filled in.
            ceiling: The RMS of its weakest bands, or ∞ if gaps have spoilt them.
            photons: Whether the noise is stated to be photon noise.
        """
        operator = self.operator
        is_picture = (
            operator.local or operator.has_missing or operator.sampling_stride(len(self.shape))
        )
        ndim = levels.ndim - 1 if is_picture else 1
        blocks = Blocks.of(levels, ndim, skip_extremes=not self.camera)
        if not blocks.enough:
            return _Item(sigma if ceiling < math.inf else _between_gaps(levels, sigma))

        holds_signal = sigma < _PURE_NOISE * ceiling
        correlation = None
        if self.camera and (found := estimate_correlation(blocks)):
            correlation, sigma = found
            if max(correlation.neighbours()) > _MAX_CORRELATION:
                return _Item(sigma, 0, correlation)
            blocks = blocks.whitened(correlation.block_power())
        elif holds_signal:
            sigma = min(blocks.sigma(), ceiling)
        elif not is_picture or operator.pointwise or _has_outlier(filled[None], sigma):
            # In a sinogram of few views, aliasing passes for noise, but the air around shows it.
            # So do hot pixels and unblurred stars, whose spectrum is white.
            in_blocks = blocks.sigma()
            if in_blocks < 0.6 * sigma:
                sigma = min(in_blocks, ceiling)

        line = blocks.line(strict=not photons, sharp=holds_signal)
        if not line.significant and not (photons and line.slope > 0):
            return _Item(sigma, 0, correlation)
        on_line = math.sqrt(max(line.slope * float(levels.nanmean()) + line.intercept, 0))
        if self.camera and operator.pointwise and on_line:
            sigma = on_line
        elif holds_signal:
            sigma = max(on_line, sigma)
        return _Item(sigma, line.slope, correlation)


def _between_gaps(values: Tensor, sigma: float) -> float:
    """For one measurement, (C, *spatial), whose spectrum gave `sigma` with its gaps filled in.

    The filled values have no noise, so that is scaled up. The second differences that span no gap
    give another estimate, whose median ignores the few that cross an edge. The lower one counts.
    """
    scaled = sigma / max(float(values.isfinite().float().mean()), 0.05)
    second = torch.cat([values.diff(2, axis).flatten() for axis in range(1, values.ndim)]).abs()
    if second.isfinite().sum() < _MIN_DIFFERENCES:
        return scaled
    return min(scaled, float(second.nanmedian()) / grids.MEDIAN_SECOND_DIFFERENCE)


def _has_outlier(values: Tensor, sigma: float) -> bool:
    """Whether one value holds a good part of the power that was taken for noise."""
    peak = (values - grids.smooth(values)).abs().max()
    return bool(peak > 0.2 * math.sqrt(values.numel()) * sigma)
