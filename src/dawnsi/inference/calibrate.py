"""Step 5: correct the method's std by its tables, and widen it as the checks ask."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi.calibration import Verdict, Widening
from dawnsi.hardware import upload
from dawnsi.inference.check import Report
from dawnsi.inference.infer import infer
from dawnsi.inference.plan import Plan
from dawnsi.inference.prepare import Fitted, Prepared
from dawnsi.linalg import item_mean
from dawnsi.methods import Result

_TOLERATED_INFLATION = 3  # up to which a general model does best with the noise as it is


class Calibrated(NamedTuple):
    result: Result
    """At the noise level of `fitted.widening`, with the method's own std."""
    fitted: Fitted
    details: Mapping[str, Tensor]
    verdicts: list[Verdict]


def calibrate(plan: Plan, prepared: Prepared, first: Result, report: Report) -> Calibrated:
    """A residual that is somewhat too large is taken for extra noise.

    The method then runs again at a level that covers it, and its std is widened in step.
    """
    problem = prepared.problem
    tolerated = _TOLERATED_INFLATION if plan.solver.scale_invariant else 1
    sigma = problem.sigma * (report.noise_inflation / tolerated).clamp(min=1)
    result = _at_sigma(plan, prepared, first, sigma)

    before = _mean_variance(plan, prepared, first, sigma)
    after = before if result is first else _mean_variance(plan, prepared, result, sigma)
    factor = upload(report.findings.factors, sigma.device, sigma.dtype)
    widening = Widening.of(sigma[: len(prepared)], factor, report.noise_inflation, before, after)
    raised = (widening.factor.square() * after + widening.common) / before
    verdicts = report.findings.verdicts(raised.sqrt().nan_to_num(1).tolist())

    if any(unknown := [x.offset_variance for x in prepared.defects]):
        variance = upload(unknown, sigma.device, sigma.dtype) / problem.normalisation.std**2
        widening = widening._replace(common=widening.common + variance)
    hyperparameters = _per_measurement(plan, first.hyperparameters)
    fitted = Fitted(
        problem.normalisation,
        prepared.noise,
        widening,
        hyperparameters,
        prepared.defects,
        prepared.floor,
    )
    return Calibrated(result, fitted, _per_measurement(plan, first.details), verdicts)


def calibrated_std(plan: Plan, std: Tensor, widening: Widening) -> Tensor:
    """The final std, from the method's own."""
    return widening.apply(plan.solver.calibration.std(std, widening.sigma))


def _at_sigma(plan: Plan, prepared: Prepared, first: Result, sigma: Tensor) -> Result:
    """The result with those items inferred again whose noise level has risen."""
    again = sigma > prepared.problem.sigma
    if not again.any():
        return first
    problem = replace(prepared.problem, sigma=sigma, hyperparameters=first.hyperparameters)
    if again.all():
        return infer(plan, problem)
    second = infer(plan, problem[again])
    assert first.std is not None and second.std is not None
    mean = first.mean.index_put((again,), second.mean)
    return Result(mean, first.std.index_put((again,), second.std))


def _mean_variance(plan: Plan, prepared: Prepared, result: Result, sigma: Tensor) -> Tensor:
    if result.std is None:
        return torch.full_like(prepared.noise.sigma, math.nan)
    std = plan.solver.calibration.std(result.std, sigma)
    return item_mean(prepared.pooled(std).square())


def _per_measurement(plan: Plan, values: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """For a large picture, the mean over its windows."""
    if plan.tiling.uses_windows:
        return {name: x.mean(0, keepdim=True) for name, x in values.items()}
    return values
