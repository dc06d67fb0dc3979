"""Fill the calibration tables, by solving examples that training never saw as a user would."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dawnsi.calibration import Calibration
from dawnsi.calibration.conformal import conformal_quantiles, scale_gains
from dawnsi.calibration.tables import PLACES
from dawnsi.hardware import CPU, chunks
from dawnsi.inference import pipeline
from dawnsi.inference.limits import shows_noise
from dawnsi.inference.plan import Options
from dawnsi.inference.solver import Solver
from dawnsi.linalg import interpolate, item_mean, per_item
from dawnsi.noise import Noise
from dawnsi.operators import Space
from dawnsi.progress import Progress
from dawnsi.training import Batch, Flawed, Simulator

_FRACTIONS = (0.01, 0.05, 0.2, 0.5, 1.0)  # of the noise range, at which tables are made
_PIXELS = 2**20  # for each noise level, at full effort
_SAMPLED_SHARE = 0.35
_MOST_ITEMS = 2**13
_ALLOWED = 0.995  # of valid measurements, the share whose residual in a band counts as usual
_ALLOWED_OF_FLAWED = 0.95  # the rest, such as bright stars, leave as much as a wrong PSF
_WORST_ITEM = 2.5  # RMS error over std: one star under the noise must not set the gain for all
_FULL_EFFORT_STEPS = 3000
_STEPS_AT_FULL_EFFORT = 110


class _Trial(NamedTuple):
    """The first four have each channel of each item on their first axis."""

    error: Tensor
    std: Tensor
    deviation: Tensor
    """Of one sample from the mean, for some of the items."""
    sampled_std: Tensor
    """The std of those items."""
    sigma: Tensor
    log_band_ratios: Tensor
    gross: Tensor


def calibration_steps(steps: int) -> float:
    """About how many training steps take as long as the calibration of a run of `steps`."""
    return _STEPS_AT_FULL_EFFORT * _effort(steps)


def fit_calibration(
    solver: Solver, held_out: Simulator, steps: int, progress: Progress
) -> Calibration:
    """The tables for a solver that has none yet. If its method is not calibrated, they change
    nothing."""
    if solver.method.calibrated:
        tables = _fit_tables(solver, held_out, steps, progress)
    else:
        tables = Calibration(1).to(held_out.device)
    batch = held_out.draw(16 if held_out.operator.is_family else 128, held_out.noise.at(0))
    measured = _in_user_units(held_out, batch, batch.problem.measurement)
    tables.typical_range.copy_(batch.clean_range.median())
    tables.typical_peak.fill_(float(torch.from_numpy(abs(measured)).flatten(1).amax(1).median()))
    return tables


def _effort(steps: int) -> float:
    """Short runs get a short calibration."""
    return min(max(steps / _FULL_EFFORT_STEPS, 0.02), 1)


def _fit_tables(solver: Solver, held_out: Simulator, steps: int, progress: Progress) -> Calibration:
    pixels = math.prod(held_out.patch)
    levels: list[Noise | None] = list(dict.fromkeys(map(held_out.noise.at, _FRACTIONS)))
    if solver.method.likelihood_free:  # the last row is for a level that is not known
        levels = [*levels, None] if levels[1:] else [None]
    items = min(max(int(_PIXELS * _effort(steps)) // pixels, 16), _MOST_ITEMS)
    if held_out.operator.is_family:  # each draw has one operator, so draws are small
        parts = chunks(items, max(pixels, 2**16), CPU)
    else:
        parts = chunks(items, pixels, held_out.device)
    tables = Calibration(len(levels)).to(held_out.device)
    for row, level in enumerate(levels):
        trials: list[_Trial] = []
        for part in parts:
            trials += _trials(solver, held_out, held_out.draw(part.stop - part.start, level), level)
            progress("Calibrating", (row + part.stop / items) / len(levels))
        _fill_row(tables, row, _Trial(*map(torch.cat, zip(*trials, strict=True))), held_out)
    tables.log_sigma.copy_(tables.log_sigma.cpu().cummax(0).values)
    return tables


def _trials(
    solver: Solver, held_out: Simulator, batch: Batch, level: Noise | None
) -> Iterator[_Trial]:
    if held_out.operator.is_family:
        solver = solver.using(batch.operator)
    measurements = _in_user_units(held_out, batch, batch.measurement)
    truths = held_out.normalisation.denormalise(batch.signal, float)
    options = Options(_stated_noise(solver, held_out, batch, level), force=True)
    run = pipeline.solve(solver, measurements, options, Space.of(truths))
    for solved in run.batches(measurements):
        problem = solved.prepared.problem
        result = solved.calibrated.result
        assert result.std is not None and result.sampler is not None
        truth = problem.normalisation.normalise(truths[solved.items], held_out.device)
        some = slice(math.ceil(len(truth) * _SAMPLED_SHARE))
        shape = truth[some, None].shape
        white = torch.randn(shape, device=held_out.device, generator=held_out.generator)
        fields = (
            truth - result.mean,
            result.std,
            result.sampler(some, white)[:, 0],
            result.std[some],
        )
        error, std, deviation, sampled_std = (x.flatten(0, 1)[:, None] for x in fields)
        log_ratios = truth.new_zeros(1, len(PLACES))
        gross = truth.new_zeros(1)
        if residual := solved.report.residual:
            by_band = residual.band_ratios.T.clamp(min=1e-9).log()
            log_ratios = interpolate(PLACES.to(truth.device), residual.band_places, by_band).T
            gross = residual.gross
        yield _Trial(error, std, deviation, sampled_std, problem.sigma, log_ratios, gross)


def _stated_noise(
    solver: Solver, held_out: Simulator, batch: Batch, level: Noise | None
) -> Noise | np.ndarray | None:
    """What a user of this model would state. Wherever it can be, the noise is estimated."""
    can_estimate = shows_noise(solver.operator, held_out.patch, held_out.device)
    if solver.method.likelihood_free or not can_estimate:
        if level is None:
            return None
        return batch.sigma.cpu().double().numpy() * held_out.normalisation.std
    return Noise.parse("poisson") if held_out.noise.gain else None


def _in_user_units(held_out: Simulator, batch: Batch, measurement: Tensor) -> np.ndarray:
    flat = batch.operator.flat_response(held_out.patch, held_out.device)
    return held_out.normalisation.denormalise(measurement, float, flat)


def _fill_row(tables: Calibration, row: int, trial: _Trial, held_out: Simulator) -> None:
    error, std, deviation, sampled_std = trial[:4]
    # Some members of a family err a hundred times as much as others, and must not drown them.
    if held_out.operator.is_family:
        error = error / _rms(std).maximum(_rms(error) / _WORST_ITEM)
        std = std / _rms(std)
        deviation = deviation / _rms(sampled_std)
        sampled_std = sampled_std / _rms(sampled_std)
    gain = (error.norm() / std.norm()).clamp(min=1e-3)
    centres, quantiles = conformal_quantiles(trial.error, trial.std * gain)
    allowed = _ALLOWED_OF_FLAWED if isinstance(held_out, Flawed) else _ALLOWED
    tables.log_sigma[row] = trial.sigma.log().mean()
    tables.std_gain[row] = gain
    tables.group_centres[row] = centres
    tables.quantiles[row] = quantiles
    # Each spectrum is taken relative to its own items' std, so that fewer need be sampled.
    tables.scale_gain[row] = scale_gains(error / std.norm(), deviation / sampled_std.norm())
    tables.band_allowance[row] = trial.log_band_ratios.quantile(allowed, dim=0).clamp(min=0)
    tables.gross_allowance[row] = trial.gross.max().clamp(min=1)


def _rms(x: Tensor) -> Tensor:
    return per_item(item_mean(x.square()).sqrt(), x)
