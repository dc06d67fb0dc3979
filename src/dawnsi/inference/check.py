"""Step 4: measure how well the result explains the measurement, and run the checks on that."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.calibration import Limits, Statistics
from dawnsi.calibration.blurriness import with_excess_blur
from dawnsi.calibration.checks import Findings, run_checks
from dawnsi.calibration.orientation import upside_down
from dawnsi.calibration.statistics import predicted_measurement, residual_excess
from dawnsi.inference.gaussianise import applies, whitened_residual
from dawnsi.inference.limits import range_of_measurements
from dawnsi.inference.plan import Plan
from dawnsi.inference.prepare import Prepared, sigma_cap
from dawnsi.linalg import item_mean, item_range
from dawnsi.methods import Result

_INFLATION_POWER = 0.7  # above ½, since the allowance hides part of a mismatch
_STRUCTURE = 10  # power of the strongest band over the noise's
_FEW_BRIGHT = 0.05  # the share of bright pixels, under which a picture is of point sources
_WELL_OUTSIDE = 0.1  # of the range of the training signals
_BRIDGED_DEPTH = 0.8  # of a smoothed gap, which a few missing pixels do not reach


class Residual(NamedTuple):
    """b − A x̂ over the noise, as `residual_excess` gives it."""

    band_places: Tensor
    band_ratios: Tensor
    gross: Tensor
    predicted_range: Tensor


class Report(NamedTuple):
    findings: Findings
    noise_inflation: Tensor
    """The factor on σ that covers the residual, (N,)."""
    residual: Residual | None


def check(plan: Plan, prepared: Prepared, result: Result) -> Report:
    method = plan.solver.method
    problem = prepared.problem
    sigma = problem.sigma[: len(prepared)]
    if method.likelihood_free:
        sigma = prepared.noise.sigma.nan_to_num()
    columns = {"sigma": sigma * problem.normalisation.std, **result.statistics}
    columns |= _weight_statistics(plan, prepared)
    is_gaussianised = plan.solver.scale_invariant and applies(problem)
    residual = None
    if method.calibrated and not method.likelihood_free:
        residual = _residual(prepared, result.mean, is_gaussianised)
        columns |= _residual_statistics(plan, prepared, residual)
        columns |= _scene_statistics(plan, prepared, result.mean)
    columns["noise_was_stated"] = torch.tensor(not plan.options.estimates_noise)
    columns["noise_runs_high"] = torch.tensor(sigma_cap(plan) is not None)
    columns["noise_was_rescaled"] = torch.tensor(is_gaussianised)
    arrays = {name: _on_host(column) for name, column in columns.items()}
    findings = run_checks(Statistics(*prepared.extremes, **arrays), _limits(plan, prepared))
    if plan.solver.scale_invariant:
        findings = with_excess_blur(findings, problem)
    return Report(findings, columns.get("noise_inflation", torch.ones_like(sigma)), residual)


def _on_host(column: Tensor) -> np.ndarray:
    array = column.cpu().numpy()
    return array if array.dtype == bool else array.astype(float)


def _limits(plan: Plan, prepared: Prepared) -> Limits:
    training = plan.solver.training
    tables = plan.solver.calibration
    operator = prepared.problem.operator
    units = prepared.problem.normalisation
    noise = training.noise if training else None
    measured_range = training.measured_range if training else None
    if plan.solver.scale_invariant and noise:
        noise = noise.in_units_of(1 / (units.high - units.low))
    elif training and not measured_range and operator.linear and operator.gridded:
        measured_range = range_of_measurements(prepared.problem, prepared.estimator.flat)
    return Limits(
        noise,
        units,
        measured_range,
        typical_range=float(tables.typical_range) * units.std,
        typical_peak=float(tables.typical_peak),
        size=prepared.problem.measurement.numel() // len(prepared),
    )


def _weight_statistics(plan: Plan, prepared: Prepared) -> dict[str, Tensor]:
    """On gaps and heteroscedastic noise, as far as the method is not ready for them."""
    method = plan.solver.method
    problem = prepared.problem
    ready = method.heteroscedastic and method.inpaints
    if problem.weights is None or not method.has_std or ready:
        return {}
    weights = prepared.pooled(problem.weights)
    is_missing = weights == 0
    if problem.repairs is not None:
        is_missing = is_missing & ~prepared.pooled(problem.repairs.removed)
    missing = is_missing.to(weights.dtype)
    columns = {"missing": item_mean(missing)}
    if method.likelihood_free:
        columns["wide_gaps"] = columns["missing"] > 0
    elif problem.operator.local:  # a blurred picture can be read across a gap of a few pixels
        depth = grids.smooth(missing, 2).flatten(1).amax(1)
        columns["wide_gaps"] = depth > (0 if problem.operator.pointwise else _BRIDGED_DEPTH)
    if not method.heteroscedastic:
        columns["peak_noise"] = weights.where(weights > 0, 1).flatten(1).amin(1).rsqrt()
    return columns


def _residual(prepared: Prepared, mean: Tensor, is_gaussianised: bool) -> Residual:
    problem = prepared.problem
    bands = prepared.estimator.inner_bands
    predicted = predicted_measurement(problem, mean)
    span = problem.normalisation.measured_range(prepared.pooled(predicted), prepared.estimator.flat)
    if is_gaussianised:
        predicted = problem.measurement - whitened_residual(problem, predicted)
    predicted = prepared.pooled(predicted)
    measurement = prepared.pooled(problem.measurement)
    sigma = problem.sigma[: len(prepared)]
    return Residual(
        bands.places, *residual_excess(bands, measurement, predicted, sigma, span), span
    )


def _residual_statistics(plan: Plan, prepared: Prepared, residual: Residual) -> dict[str, Tensor]:
    """The residual, against what held-out examples left."""
    tables = plan.solver.calibration
    sigma = prepared.problem.sigma[: len(prepared)]
    excess = (residual.band_ratios / tables.allowance(residual.band_places, sigma)).amax(1)
    return {
        "predicted_range": residual.predicted_range * prepared.problem.normalisation.std,
        "noise_inflation": excess.clamp(min=1) ** _INFLATION_POWER,
        "gross_residual": residual.gross / tables.at(sigma, tables.gross_allowance),
    }


def _scene_statistics(plan: Plan, prepared: Prepared, mean: Tensor) -> dict[str, Tensor]:
    """What the measurement and its reconstruction look like."""
    problem = prepared.problem
    units = problem.normalisation
    bands = prepared.estimator.bands
    values = prepared.pooled(problem.measurement)
    power = bands.power(values) if prepared.band_power is None else prepared.band_power
    above_noise = power[:, 0] > _STRUCTURE * prepared.noise.sigma.square()
    half_range = (units.high - units.low) / units.std / 2
    outside = (prepared.pooled(mean) - half_range).abs() > half_range * (1 + 2 * _WELL_OUTSIDE)
    columns = {
        "has_structure": above_noise & (item_range(values) > 0),
        "ringing": item_mean(outside.float()),
    }
    if plan.solver.scale_invariant and any(problem.operator.scene_margin(values.ndim - 2)):
        bright = item_mean((grids.smooth(values) > 0.6 * half_range).float())
        columns["point_sources"] = (bright < _FEW_BRIGHT) & columns["has_structure"]
    turned = upside_down(problem, len(prepared))
    if turned is not None:
        columns["upside_down"] = turned
    has_stand_ins = problem.operator.has_missing or any(x.present for x in prepared.defects)
    if not has_stand_ins and not any(prepared.noise.correlations):
        ceiling = plan.solver.method.clamp_sigma(bands.weakest(power).sqrt())
        columns["noise_ceiling"] = ceiling * units.std
    return columns
