"""Step 2: from measured values to a `Problem`, with its units, its mask and its noise."""

import itertools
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
from dawnsi.inference.repair import Flagged, repaired
from dawnsi.noise import Defects, NoiseEstimate, NoiseEstimator, mask_hot_pixels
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
    defects: list[Defects]
    """Of each measurement, or none if they are not modelled."""
    floor: np.ndarray
    """The least that each signal can be in the user's units: 0 for counts, and otherwise −∞."""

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
    defects: list[Defects]
    floor: np.ndarray

    def select(self, items: slice) -> "Fitted":
        return Fitted(
            self.normalisation,
            self.noise.select(items),
            self.widening.select(items),
            {name: x[items] for name, x in self.hyperparameters.items()},
            self.defects[items],
            self.floor[items],
        )


def prepare(plan: Plan, measurements: np.ndarray, items: slice) -> Prepared:
    """For these `items` of `measurements`, (N, C, *spatial) in the user's units."""
    raw = measurements[items]
    extremes = _extremes(raw)
    defects = _defects(plan, raw, extremes)
    normalisation = _normalisation(plan, raw, defects)
    operator = plan.solver.operator
    shape = plan.signal.shape
    parts = [tiling.Tile.whole(plan.measured.shape)]
    if plan.tiling.uses_windows:
        parts = tiling.window_tiles(shape)
        operator = plan.tiling.open_operator
        shape = tuple(map(len, parts[0].read))
    operator = _normalised(plan, operator, normalisation)
    estimator = NoiseEstimator(operator, shape, plan.solver.device, plan.models_camera)
    flagged = _flagged(plan, estimator, normalisation, raw, parts, defects)
    noise, band_power = _noise(plan, estimator, normalisation, flagged.unclipped(), items)
    floor = _floor(plan, raw, extremes[0], noise)
    problem = _problem(plan, estimator, normalisation, flagged, noise, floor)
    return Prepared(problem, noise, extremes, estimator, band_power, defects, floor)


def prepare_tile(plan: Plan, raw: np.ndarray, fitted: Fitted, tile: tiling.Tile) -> Problem:
    """The problem for one tile of the measurements `raw`, as their first inference fitted it."""
    normalisation = fitted.normalisation
    is_cut = plan.tiling.is_cut
    operator = plan.tiling.operator_for(tile) if is_cut else plan.solver.operator
    operator = _normalised(plan, operator, normalisation)
    shape = tuple(map(len, tile.read)) if is_cut else plan.signal.shape
    estimator = NoiseEstimator(operator, shape, plan.solver.device, plan.models_camera)
    flagged = _flagged(plan, estimator, normalisation, raw, [tile], fitted.defects)
    return replace(
        _problem(plan, estimator, normalisation, flagged, fitted.noise, fitted.floor),
        sigma=fitted.widening.sigma,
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


def _defects(plan: Plan, raw: np.ndarray, extremes: tuple[np.ndarray, np.ndarray]) -> list[Defects]:
    if not plan.models_camera:
        return []
    blurred = not plan.solver.operator.pointwise
    striped = plan.options.estimates_noise
    found = [
        Defects.of(x, low, high, blurred, striped)
        for x, low, high in zip(raw, *extremes, strict=True)
    ]
    memory.release(raw)
    return found


def _floor(plan: Plan, raw: np.ndarray, low: np.ndarray, noise: NoiseEstimate) -> np.ndarray:
    """Counts are whole numbers or have photon noise, and are never negative."""
    training = plan.solver.training
    can_be_negative = training is not None and training.normalisation.low < 0
    if can_be_negative or not plan.solver.operator.local or not (low >= 0).any():
        return np.full(len(raw), -math.inf)
    sample = scale.subsample(raw, 2**12).reshape(len(raw), -1)
    is_whole = ~(sample % 1 > 0).any(1)
    are_counts = (low >= 0) & (is_whole | (noise.slope > 0).cpu().numpy())
    return np.where(are_counts, 0, -math.inf)


def _normalisation(plan: Plan, raw: np.ndarray, defects: list[Defects]) -> Normalisation:
    """That of the training signals, or else one that follows from the measurements."""
    solver = plan.solver
    training = solver.training
    if training and training.scale_invariant and training.noise:
        padding = defects[0].plateaus.padding if defects else math.nan
        max_sigma = training.noise.high
        return scale.unit_range(raw, solver.operator, plan.signal.shape, max_sigma, padding)
    if training:
        return training.normalisation
    if not solver.operator.linear:  # the measurement's size says nothing of the signal's
        return Normalisation(0, 4 * solver.method.signal_size, solver.method.signal_size)
    if solver.method.keeps_zero:
        return scale.non_negative(raw, solver.operator)
    flat = solver.operator.flat_response(plan.signal.shape, solver.device)
    return scale.rough_normalisation(raw, flat)


def _normalised(plan: Plan, operator: Operator, normalisation: Normalisation) -> Operator:
    """A linear operator is the same in any units."""
    if operator.linear and not plan.solver.method.likelihood_free:
        return operator
    return Normalised(operator, normalisation.low, normalisation.std)


def _flagged(
    plan: Plan,
    estimator: NoiseEstimator,
    normalisation: Normalisation,
    raw: np.ndarray,
    parts: list[tiling.Tile],
    defects: list[Defects],
) -> Flagged:
    """One part of each measurement, or several parts of the only one, in normalised units."""
    device = plan.solver.device
    operator = estimator.operator
    measured = parts[0].cut(raw) if len(parts) == 1 else np.stack([x.cut(raw[0]) for x in parts])
    padded = removed = padding = clipped = None
    if any(x.present for x in defects):
        pairs = list(itertools.product(defects, parts))
        each = (x.corrected(cut, part.read) for (x, part), cut in zip(pairs, measured, strict=True))
        measured, *masks = map(np.stack, zip(*each, strict=True))
        padded = upload(masks[0], device)
        removed = upload(masks[1], device)
        clipped = upload(masks[2], device, torch.float32)
        padding = normalisation.normalise(np.array([x.plateaus.padding for x, _ in pairs]), device)
    values = operator.mask_unmeasured(normalisation.normalise(measured, device, estimator.flat))
    masked = values
    is_modelled = plan.solver.scale_invariant or plan.models_camera
    if is_modelled and (plan.options.estimates_noise or not operator.pointwise):
        masked = mask_hot_pixels(operator, values)
    return Flagged(masked, masked.isnan() & values.isfinite(), padded, removed, padding, clipped)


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
        clean = _denoised(plan, _plain_problem(plan, estimator, units, values, first))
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
    flagged: Flagged,
    noise: NoiseEstimate,
    floor: np.ndarray,
) -> Problem:
    values = flagged.values
    problem = _plain_problem(plan, estimator, normalisation, values, noise)
    if np.isfinite(floor).any():
        lowest = normalisation.normalise(floor, values.device)
        problem = replace(problem, floor=lowest.expand(len(values)))
    if not plan.models_camera:
        return problem
    each = noise.repeated(len(values))
    centre = each.centre - normalisation.zero(estimator.flat).mean()
    return repaired(
        replace(problem, noise=each._replace(centre=centre)), flagged, plan.options.estimates_noise
    )


def _plain_problem(
    plan: Plan,
    estimator: NoiseEstimator,
    normalisation: Normalisation,
    values: Tensor,
    noise: NoiseEstimate,
) -> Problem:
    zero = normalisation.zero(estimator.flat)
    problem = Problem.of(estimator.operator, values, zero, noise.repeated(len(values)))
    sigma = plan.solver.method.clamp_sigma(problem.sigma)
    return replace(problem, sigma=sigma, normalisation=normalisation)


def _denoised(plan: Plan, problem: Problem) -> torch.Tensor:
    """An estimate of the clean measurement."""
    method = plan.solver.method
    if method.calibrated:
        return problem.operator(method.infer(problem).mean)
    fit = WienerFit(problem)
    return fit.system.forward(fit.scene)
