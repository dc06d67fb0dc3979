"""Fill the calibration tables from examples that training never saw."""

import math

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.fourier import spatial_shape
from dawnsi.hardware import chunks
from dawnsi.linalg import interpolate, item_mean, per_item
from dawnsi.methods import Method
from dawnsi.noise import Noise, Reader, observed
from dawnsi.operators import Family
from dawnsi.training import Batch, Flawed, Progress, Simulator
from dawnsi.uncertainty.applicability import explained, residual_excess
from dawnsi.uncertainty.calibration import (
    FREQUENCIES,
    GROUPS,
    PLACES,
    SCORES,
    Calibration,
    scale_weights,
)

_FRACTIONS = (0.01, 0.05, 0.2, 0.5, 1.0)  # of the noise range, at which tables are made
_PIXELS = 2**20  # a noise level, at full effort
_SAMPLED_SHARE = 0.35
_MOST_ITEMS = 2**13
_ALLOWED = 0.995  # of valid measurements, the share whose residual in a band counts as usual
_ALLOWED_OF_FLAWED = 0.95  # the rest, such as bright stars, leave as much as a wrong PSF
_WORST_ITEM = 2.5  # RMS error over std: one star under the noise must not set the gain for all
_FULL_EFFORT_STEPS = 3000
_STEPS_AT_FULL_EFFORT = 110


def _effort(steps: int) -> float:
    """Short runs get a short calibration."""
    return min(max(steps / _FULL_EFFORT_STEPS, 0.02), 1)


def calibration_steps(steps: int) -> float:
    """About how many training steps take as long as the calibration of a run of `steps`."""
    return _STEPS_AT_FULL_EFFORT * _effort(steps)


@torch.no_grad()
def calibrate(method: Method, held_out: Simulator, steps: int, progress: Progress) -> Calibration:
    """The method's tables. For one that is not calibrated, they change nothing."""
    tables = _measure_errors(method, held_out, steps, progress) if method.calibrated else None
    tables = tables or Calibration(1).to(held_out.device)
    batch = held_out.draw(
        16 if isinstance(held_out.operator, Family) else 128, held_out.noise.at(0)
    )
    flat = batch.operator.flat_response(held_out.patch, held_out.device)
    measured = held_out.scaling.outward(batch.seen.values, float, flat)
    tables.typical_range.copy_(batch.clean_range.median())
    tables.typical_peak.copy_(torch.from_numpy(abs(measured)).flatten(1).amax(1).median())
    return tables


def _measure_errors(
    method: Method, held_out: Simulator, steps: int, progress: Progress
) -> Calibration:
    """Solve held-out measurements with the noise estimated, as users do, and note the errors."""
    noise = held_out.noise
    device = held_out.device
    pixels = math.prod(held_out.patch)
    levels: list[Noise | None] = list(dict.fromkeys(noise.at(share) for share in _FRACTIONS))
    if method.blind:  # the last row is for a level that is not known
        levels = [*levels, None] if levels[1:] else [None]
    items = min(max(int(_PIXELS * _effort(steps)) // pixels, 16), _MOST_ITEMS)
    family = isinstance(held_out.operator, Family)
    parts = chunks(items, max(pixels, 2**16 * family), torch.device("cpu") if family else device)
    tables = Calibration(len(levels)).to(device)

    for row, level in enumerate(levels):
        columns = []
        for part in parts:
            batch = held_out.draw(part.stop - part.start, level)
            columns.append(_trial(method, held_out, batch, level))
            progress("Calibrating", (row + part.stop / items) / len(levels))
        error, std, deviation, sampled_std, sigma, ratios, gross = map(
            torch.cat, zip(*columns, strict=True)
        )

        tables.log_sigma[row] = sigma.log().mean()
        scaled = error
        scaled_std = std
        if family:  # some members err a hundred times as much as others, and must not drown them
            scaled = error / _size(std).maximum(_size(error) / _WORST_ITEM)
            scaled_std = std / _size(std)
            deviation, sampled_std = (x / _size(sampled_std) for x in (deviation, sampled_std))
        tables.std_gain[row] = gain = (scaled.norm() / scaled_std.norm()).clamp(min=1e-3)
        tables.group_centres[row], tables.quantiles[row] = conformal_quantiles(error, std * gain)
        # Each spectrum is taken relative to its own items' std, so that fewer need be sampled.
        tables.scale_gain[row] = scale_gains(
            scaled / scaled_std.norm(), deviation / sampled_std.norm()
        )
        allowed = _ALLOWED_OF_FLAWED if isinstance(held_out, Flawed) else _ALLOWED
        tables.band_allowance[row] = ratios.quantile(allowed, dim=0).clamp(min=0)
        tables.gross_allowance[row] = gross.max().clamp(min=1)

    tables.log_sigma.copy_(tables.log_sigma.cpu().cummax(0).values)
    return tables


def _size(x: Tensor) -> Tensor:
    return per_item(item_mean(x.square()).sqrt(), x)


def _trial(method: Method, held_out: Simulator, batch: Batch, level: Noise | None) -> list[Tensor]:
    """The error, the std, a sample's deviation and its std, by channel; then σ and the residual."""
    reader = Reader(batch.operator, held_out.patch, held_out.device)
    if method.blind:
        seen = batch.seen.at(batch.sigma if level else batch.sigma * torch.nan)
    else:
        zero = held_out.scaling.zero(reader.flat)
        photons = Noise(0, 0, False, gain=(0, 0)) if held_out.noise.gain else None
        reading, _ = reader.read(batch.measurement, zero, photons)
        reading = reading._replace(sigma=method.believed(reading.sigma))
        seen = observed(batch.operator, batch.measurement, zero, reading)
    seen = seen.at(method.usable_sigma(seen.sigma))
    mean, std = method.estimate(seen)
    some = slice(math.ceil(len(mean) * _SAMPLED_SHARE))
    white = torch.randn(mean[some, None].shape, device=mean.device, generator=held_out.generator)
    deviation = method.deviations(seen[some], mean[some], white)[:, 0]
    fields = [x.flatten(0, 1)[:, None] for x in (batch.signal - mean, std, deviation, std[some])]
    ratios = mean.new_zeros(1, len(PLACES))
    gross = mean.new_zeros(1)
    if not method.blind:
        predicted = explained(seen, mean)
        bands = reader.inner_bands
        span = held_out.scaling.measured_range(predicted, reader.flat)
        ratios, gross = residual_excess(bands, seen.values, predicted, seen.sigma, span)
        ratios = interpolate(PLACES.to(mean.device), bands.places, ratios.T.clamp(min=1e-9).log()).T
    return [*fields, seen.sigma, ratios, gross]


def conformal_quantiles(error: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Split-conformal quantiles of |error| / std, in groups of pixels with a similar std.

    Returns each group's median log std, and the table (scores, groups). The entry for level p is
    the ⌈(n + 1) p⌉-th smallest of a group's n ratios.
    """
    error = error.flatten()
    std = std.flatten()
    if len(std) < GROUPS:
        error = error.repeat(GROUPS)
        std = std.repeat(GROUPS)
    size = len(std) // GROUPS
    order = std.argsort()[-size * GROUPS :].reshape(GROUPS, size)
    ratios = (error.abs() / std)[order].sort(dim=1).values
    ranks = (torch.erf(SCORES / math.sqrt(2)) * (size + 1)).ceil().long().clamp(1, size) - 1
    return std[order[:, size // 2]].log(), ratios[:, ranks.to(std.device)].T


def scale_gains(error: Tensor, deviation: Tensor) -> Tensor:
    """The gains that give `deviation` the total energy of `error` at each calibrated scale."""
    weights = scale_weights(
        spatial_shape(error), torch.eye(len(FREQUENCIES), device=error.device)
    ).flatten(0, -2)
    wanted, found = (fourier.dct(x).square().sum((0, 1)).flatten() for x in (error, deviation))
    wanted = wanted @ weights
    gains = torch.ones_like(wanted)
    steady = 1e-6 * wanted.sum() + 1e-30
    for _ in range(4):  # neighbouring scales overlap, so one ratio is not enough
        reached = (found * (weights @ gains).square()) @ weights
        gains = (gains * ((wanted + steady) / (reached + steady)).sqrt()).clamp(0.1, 4)
    return gains
