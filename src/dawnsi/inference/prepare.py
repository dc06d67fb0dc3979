"""Step 2: from measured values to a `Problem`, with its units, its mask and its noise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dawnsi import memory
from dawnsi.calibration import Widening
from dawnsi.errors import InputError
from dawnsi.hardware import upload
from dawnsi.inference import scale, tiling
from dawnsi.inference.limits import shows_noise
from dawnsi.inference.plan import Plan
from dawnsi.noise import NoiseEstimate, NoiseEstimator, mask_hot_pixels
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Normalised, Operator
from dawnsi.optim import WienerFit
from dawnsi.problem import Problem


@dataclass(frozen=True)
class Prepared:
    """A batch of N measurements, ready for the method, with what the checks need of them.

    The problem of one large picture holds a few windows of it, in the place of items.
    """

    problem: Problem
    noise: NoiseEstimate
    """For each of the N measurements, before the method raises it to the least that it knows."""
    extremes: tuple[np.ndarray, np.ndarray]
    """The least and the greatest value of each, in the user's units."""
    estimator: NoiseEstimator
    band_power: Tensor | None
    """Their power in the estimator's bands, if the noise estimate took it."""

    def __len__(self) -> int:
        return len(self.noise.sigma)

    def pooled(self, x: Tensor) -> Tensor:
        """With the windows of one measurement as its channels."""
        return x.reshape(len(self), -1, *x.shape[2:])


class Fitted(NamedTuple):
    """What a batch's first inference found, which its tiles and its samples then share."""

    normalisation: Normalisation
    noise: NoiseEstimate
    widening: Widening
    hyperparameters: Mapping[str, Tensor]

    def select(self, items: slice) -> "Fitted":
        return Fitted(
            self.normalisation,
            self.noise.select(items),
            self.widening.select(items),
            {name: x[items] for name, x in self.hyperparameters.items()},
        )


def prepare(plan: Plan, measurements: np.ndarray, items: slice) -> Prepared:
    """For these `items` of `measurements`, (N, C, *spatial) in the user's units."""
    raw = measurements[items]
    extremes = _extremes(raw)
    normalisation = _normalisation(plan, raw)
    operator = plan.solver.operator
    shape = plan.signal.shape
    if plan.tiling.uses_windows:
        raw = tiling.windows(raw[0])
        operator = plan.tiling.open_operator
        shape = raw.shape[2:]
    operator = _normalised(plan, operator, normalisation)
    estimator = NoiseEstimator(operator, shape, plan.solver.device)
    values = _masked_values(plan, operator, normalisation, raw, estimator.flat)
    noise, band_power = _noise(plan, estimator, normalisation, values, items)
    problem = _problem(plan, estimator, normalisation, values, noise)
    return Prepared(problem, noise, extremes, estimator, band_power)


def prepare_tile(plan: Plan, raw: np.ndarray, fitted: Fitted, tile: tiling.Tile) -> Problem:
    """The problem for one tile of the measurements `raw`, as their first inference fitted it."""
    normalisation = fitted.normalisation
    is_cut = plan.tiling.is_cut
    operator = plan.tiling.operator_for(tile) if is_cut else plan.solver.operator
    operator = _normalised(plan, operator, normalisation)
    part = tile.cut(raw)
    shape = part.shape[2:] if is_cut else plan.signal.shape
    flat = operator.flat_response(shape, plan.solver.device)
    values = _masked_values(plan, operator, normalisation, part, flat)
    return replace(
        Problem.of(operator, values, normalisation.zero(flat), fitted.noise),
        sigma=fitted.widening.sigma,
        normalisation=normalisation,
        hyperparameters=fitted.hyperparameters,
        view=tile.view if is_cut else None,
    )


def sigma_cap(plan: Plan) -> Tensor | None:
    """The cap on the noise, if it is estimated and the estimate is known to run high."""
    if not plan.options.estimates_noise:
        return None
    return plan.solver.method.max_estimated_sigma(plan.solver.operator)


def _extremes(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    axes = tuple(range(1, raw.ndim))
    low = np.fmin.reduce(raw, axes).astype(float)
    high = np.fmax.reduce(raw, axes).astype(float)
    memory.release(raw)
    if np.isnan(high).any():
        raise InputError("A measurement is missing altogether: all its values are NaN.")
    return low, high


def _normalisation(plan: Plan, raw: np.ndarray) -> Normalisation:
    """That of the training signals, or else one that follows from the measurements."""
    solver = plan.solver
    training = solver.training
    if training and training.scale_invariant and training.noise:
        return scale.unit_range(raw, solver.operator, plan.signal.shape, training.noise.high)
    if training:
        return training.normalisation
    if not solver.operator.linear:  # the measurement's size says nothing of the signal's
        return Normalisation(0, 4 * solver.method.signal_size, solver.method.signal_size)
    if solver.method.keeps_zero:
        return scale.rough_normalisation(raw)
    flat = solver.operator.flat_response(plan.signal.shape, solver.device)
    return scale.rough_normalisation(raw, flat)


def _normalised(plan: Plan, operator: Operator, normalisation: Normalisation) -> Operator:
    """A linear operator is the same in any units."""
    if operator.linear and not plan.solver.method.likelihood_free:
        return operator
    return Normalised(operator, normalisation.low, normalisation.std)


def _masked_values(
    plan: Plan, operator: Operator, normalisation: Normalisation, raw: np.ndarray, flat: Tensor
) -> Tensor:
    """In normalised units, with NaN for all that is not to be taken as data."""
    values = operator.mask_unmeasured(normalisation.normalise(raw, plan.solver.device, flat))
    if plan.solver.scale_invariant:  # one hot pixel would set the range and the noise
        return mask_hot_pixels(operator, values)
    return values


def _noise(
    plan: Plan, estimator: NoiseEstimator, units: Normalisation, values: Tensor, items: slice
) -> tuple[NoiseEstimate, Tensor | None]:
    """As stated, with what is not stated estimated. Also gives the band power, if it was taken."""
    method = plan.solver.method
    stated = plan.options.noise
    pooled = values.reshape(items.stop - items.start, -1, *values.shape[2:])
    if isinstance(stated, np.ndarray):
        sigma = upload(stated[items] / units.std, values.device, values.dtype)
        return NoiseEstimate.homogeneous(sigma), None
    if method.likelihood_free and (stated is None or stated.relative or stated.gain):
        return NoiseEstimate.homogeneous(values.new_full((len(pooled),), math.nan)), None

    zero = units.zero(estimator.flat)
    stated = stated and stated.in_units_of(units.std)
    readable = shows_noise(estimator.operator, estimator.shape, estimator.device)
    if stated and stated.relative and stated.is_complete and readable:
        # A share refers to the clean measurement's range, which a first estimate stands in for.
        first, _ = estimator.estimate(pooled, zero, None)
        clean = _denoised(plan, _problem(plan, estimator, units, values, first))
        span = units.measured_range(clean.reshape(pooled.shape), estimator.flat)
        return estimator.stated(pooled, zero, stated, span), None
    noise, band_power = estimator.estimate(pooled, zero, stated)
    cap = sigma_cap(plan)
    if cap is not None:
        noise = noise._replace(sigma=noise.sigma.minimum(cap))
    return noise, band_power


def _problem(
    plan: Plan,
    estimator: NoiseEstimator,
    normalisation: Normalisation,
    values: Tensor,
    noise: NoiseEstimate,
) -> Problem:
    each = NoiseEstimate(*(x.expand(len(values)) for x in noise))
    problem = Problem.of(estimator.operator, values, normalisation.zero(estimator.flat), each)
    sigma = plan.solver.method.clamp_sigma(problem.sigma)
    return replace(problem, sigma=sigma, normalisation=normalisation)


def _denoised(plan: Plan, problem: Problem) -> torch.Tensor:
    """An estimate of the clean measurement."""
    method = plan.solver.method
    if method.calibrated:
        return problem.operator(method.infer(problem).mean)
    fit = WienerFit(problem)
    return fit.system.forward(fit.scene)
