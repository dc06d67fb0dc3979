"""Fill the calibration tables from examples that training never saw."""

import math

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.fourier import spatial_shape
from dawnsi.hardware import chunks
from dawnsi.methods import Method
from dawnsi.noise import Bands
from dawnsi.training import Progress, Simulator
from dawnsi.uncertainty.applicability import residual_excess
from dawnsi.uncertainty.calibration import (
    FREQUENCIES,
    GROUPS,
    SCORES,
    Calibration,
    scale_weights,
)

_FRACTIONS = (0.01, 0.05, 0.2, 0.5, 1.0)  # of the noise range, at which tables are made
_PIXELS = 2**20  # a noise level, at full effort
_SAMPLED_SHARE = 0.1
_FULL_EFFORT_STEPS = 4000
_STEPS_AT_FULL_EFFORT = 170


def _effort(steps: int) -> float:
    """Short runs get a short calibration."""
    return min(max(steps / _FULL_EFFORT_STEPS, 0.02), 1)


def calibration_steps(steps: int) -> float:
    """About how many training steps take as long as the calibration of a run of `steps`."""
    return _STEPS_AT_FULL_EFFORT * _effort(steps)


@torch.no_grad()
def calibrate(method: Method, held_out: Simulator, steps: int, progress: Progress) -> Calibration:
    """Solve held-out measurements as `solve` does, with the noise estimated, and note the errors."""
    noise, device = held_out.noise, held_out.device
    levels = list(dict.fromkeys(noise.at(fraction) for fraction in _FRACTIONS))
    items = max(int(_PIXELS * _effort(steps)) // math.prod(held_out.patch), 16)
    parts = chunks(items, math.prod(held_out.patch), device)
    bands = Bands(held_out.operator, held_out.patch, device)
    inner_bands = Bands(held_out.operator, held_out.patch, device, interior=True)
    tables = Calibration(len(levels)).to(device)

    for row, level in enumerate(levels):
        columns = []
        for part in parts:
            batch = held_out.draw(part.stop - part.start, level)
            sigma = method.usable_sigma(bands.noise_level(batch.measurement))
            mean, std = method.estimate(batch.measurement, sigma)
            residual = batch.measurement - held_out.operator(mean)
            some = slice(math.ceil(len(mean) * _SAMPLED_SHARE))
            pairs = (some.stop, 2, *mean.shape[1:])
            white = torch.randn(pairs, device=device, generator=held_out.generator)
            pair = method.deviations(batch.measurement[some], sigma[some], white)
            deviation = (pair[:, 0] - pair[:, 1]) / math.sqrt(2)
            excess = residual_excess(inner_bands, residual, sigma)
            columns.append((batch.signal - mean, std, sigma, excess, deviation, std[some]))
            progress("Calibrating", (row + part.stop / items) / len(levels))
        error, std, sigma, excess, deviation, sampled_std = map(
            torch.cat, zip(*columns, strict=True)
        )

        tables.log_sigma[row] = sigma.log().mean()
        tables.std_gain[row] = gain = (error.norm() / std.norm()).clamp(min=1e-3)
        tables.group_centres[row], tables.quantiles[row] = conformal_quantiles(error, std * gain)
        # Each spectrum is taken relative to its own items' std, so that fewer need be sampled.
        wanted, found = _by_scale(error / std.norm()), _by_scale(deviation / sampled_std.norm())
        steady = 1e-5 * wanted.sum() + 1e-30
        tables.scale_gain[row] = ((wanted + steady) / (found + steady)).sqrt().clamp(0.1, 4)
        tables.residual_allowance[row] = excess.quantile(0.98).clamp(min=1)

    tables.log_sigma.copy_(tables.log_sigma.cpu().cummax(0).values)
    batch = held_out.draw(min(items, 128), noise.at(0))
    measured = held_out.scaling.outward(batch.measurement, float, held_out.flat)
    tables.typical_range.copy_(batch.clean_range.median())
    tables.typical_peak.copy_(torch.from_numpy(abs(measured)).flatten(1).amax(1).median())
    return tables


def conformal_quantiles(error: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Split-conformal quantiles of |error| / std, in groups of pixels with a similar std.

    Returns each group's median log std, and the table (scores, groups). The entry for level p is the
    ⌈(n + 1) p⌉-th smallest of a group's n ratios.
    """
    stride = 1 + error.numel() // 2**20 * 6  # a prime or odd step, so that it walks across columns
    error, std = error.flatten()[::stride], std.flatten()[::stride]
    size = max(len(std) // GROUPS, 1)
    order = std.argsort()[-size * GROUPS :].reshape(GROUPS, size)
    ratios = (error.abs() / std)[order].sort(dim=1).values
    ranks = (torch.erf(SCORES / math.sqrt(2)) * (size + 1)).ceil().long().clamp(1, size) - 1
    return std[order[:, size // 2]].log(), ratios[:, ranks.to(std.device)].T


def _by_scale(x: Tensor) -> Tensor:
    """The total energy near each of the calibrated frequencies."""
    shape = spatial_shape(x)
    energy = fourier.power(fourier.rfft(x)).sum((0, 1))
    energy[..., 1 : (shape[-1] + 1) // 2] *= 2  # the half spectrum holds these once
    weights = scale_weights(shape, torch.eye(len(FREQUENCIES), device=x.device))
    return energy.flatten() @ weights.flatten(0, -2)
