"""The methods that need no training. Each sets its own weight or stopping point from the noise."""

from dataclasses import dataclass, replace

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from dawnsi.errors import InputError
from dawnsi.linalg import per_item
from dawnsi.methods.base import RECEPTIVE_FIELD, Method
from dawnsi.methods.result import Result
from dawnsi.operators import Operator
from dawnsi.optim import WienerFit, early_stopping, total_variation
from dawnsi.problem import Problem

_TEMPERING = 1 / 3


def _tempered(problem: Problem) -> Problem:
    """With a camera's weights raised to a power under 1.

    Bright parts have steeper slopes as well as more noise, so a stationary prior should be weaker
    there too. The Anscombe transform amounts to the power ½. A little less does better, since the
    weights are noisy themselves.
    """
    if problem.noise is None or problem.weights is None:
        return problem
    return replace(problem, weights=problem.weights**_TEMPERING)


@dataclass(frozen=True)
class Weighted:
    weight: PositiveFloat = 1
    """A factor on the weight that the method picks. More gives a smoother result."""


@dataclass(frozen=True)
class TvSettings(Weighted):
    steps: PositiveInt = 400
    """The most to take."""
    air: bool = True
    """In CT, allow nothing less dense than the air that the sinogram shows."""


@dataclass(frozen=True)
class Stopped:
    steps: NonNegativeInt = 0
    """With 0, the method picks the number."""


class Classical(Method):
    heteroscedastic = True
    receptive_field = RECEPTIVE_FIELD


class Fbp(Classical):
    """Filtered back-projection, with a ramp that rolls off where the views sink into the noise."""

    name = "fbp"
    Settings = Weighted

    def objection(self, operator: Operator) -> str:
        if operator.has_approximate_inverse:
            return ""
        return "The method fbp is for CT. Try wiener or tv."

    def infer(self, problem: Problem) -> Result:
        inverse = problem.operator.approximate_inverse
        mean = inverse(problem.measurement, problem.sigma, self.settings.weight)
        return Result(problem.in_view(mean))


class Wiener(Classical):
    name = "wiener"
    Settings = Weighted

    def infer(self, problem: Problem) -> Result:
        fit = WienerFit(_tempered(problem), self.settings.weight, steps=40)
        mean = fit.system.crop(fit.scene)
        return Result(problem.in_view(mean), hyperparameters=fit.hyperparameters)


class TotalVariation(Classical):
    name = "tv"
    Settings = TvSettings

    def infer(self, problem: Problem) -> Result:
        problem = _tempered(problem)
        fit = WienerFit(problem)
        floor = problem.lower_bound() if self.settings.air else None
        weight = self.settings.weight * fit.tv_weight()
        mean = total_variation(fit, self.settings.steps, weight, floor)
        return Result(problem.in_view(mean), hyperparameters=fit.hyperparameters)


class Cgls(Classical):
    name = "cgls"
    Settings = Stopped
    iterates = staticmethod(early_stopping.cgls)

    def infer(self, problem: Problem) -> Result:
        problem = _tempered(problem)
        fixed = problem.hyperparameters.get("steps")
        if self.settings.steps:
            fixed = torch.full_like(problem.sigma, self.settings.steps)
        mean, steps = early_stopping.stopped(self.iterates(problem), problem, fixed, max_steps=300)
        found = {"steps": steps}
        return Result(problem.in_view(mean), hyperparameters=found, details=found)


class RichardsonLucy(Cgls):
    name = "richardson-lucy"
    iterates = staticmethod(early_stopping.richardson_lucy)
    keeps_zero = True

    def infer(self, problem: Problem) -> Result:
        negative = problem.measurement < -5 * per_item(problem.sigma, problem.measurement)
        if negative.float().mean() > 0.01:
            raise InputError(
                "Richardson-Lucy is for signals that are never negative, and this measurement is. "
                "Add its offset back, or use tv."
            )
        return super().infer(problem)
