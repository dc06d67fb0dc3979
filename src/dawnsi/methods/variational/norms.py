"""Maximum likelihood, MAP and Hamiltonian Monte Carlo, with a stated prior and so no training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.linalg import item_mean
from dawnsi.methods.variational.base import Variational
from dawnsi.methods.variational.energy import Energy
from dawnsi.optim import WienerFit
from dawnsi.priors import Norm, Penalty, Prior
from dawnsi.priors.norms import Kind
from dawnsi.problem import Problem
from dawnsi.registry import PRIORS


@dataclass(frozen=True)
class NormSettings:
    solver: Literal["map", "langevin"] = "map"
    prior: str | Callable[..., Any] = "tv"
    """The name of a norm or of a registered prior, or the user's function R(x) itself."""
    weight: NonNegativeFloat | None = None
    """On R(x), in the signal's units. For a norm, the default is estimated from the measurement."""
    steps: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if isinstance(self.prior, str):
            PRIORS.require(self.prior)


class Map(Variational):
    """argmin ‖h(x) − b‖² / 2σ² + weight · R(x), by L-BFGS."""

    name = "map"
    Settings = NormSettings
    adjustable: ClassVar[tuple[str, ...]] = ("prior", "weight", "steps")
    preset: ClassVar[Any] = {}
    precise = True
    keeps_zero = True

    def __init__(self) -> None:
        super().__init__(NormSettings(**self.preset))

    @property
    def default_steps(self) -> int:  # type: ignore[override]
        return 500 if self.settings.prior in ("tv", "l1") else 3000

    @property
    def signal_size(self) -> float:  # type: ignore[override]
        kind = self.settings.prior
        weight = self.settings.weight
        if not weight or kind not in get_args(Kind):
            return 1
        return min(weight ** (-1 / Norm.degree(kind)), 1e3)

    def energy(self, problem: Problem) -> Energy:
        return Energy(problem, self._prior(problem))

    def gross_misfit(self, energy: Energy, point: Tensor) -> Tensor:
        """Under a linear operator the minimum is always found, and is what was asked for."""
        if energy.problem.operator.linear:
            return point.new_zeros(len(point))
        return super().gross_misfit(energy, point)

    def _prior(self, problem: Problem) -> Prior:
        shape = (problem.channels, *problem.shape)
        kind = self.settings.prior
        weight = self.settings.weight
        if kind == "none":
            return Prior(shape)
        if kind not in get_args(Kind):
            function = kind if callable(kind) else PRIORS.require(kind)
            return Penalty(shape, function, 1 if weight is None else weight, problem.normalisation)
        if weight is None:
            return Norm(shape, kind, _weight(problem.at(problem.sigma.clamp(min=4e-4)), kind))
        normalised = weight * problem.normalisation.std ** Norm.degree(kind)
        return Norm(shape, kind, torch.full_like(problem.sigma, normalised))


def _weight(problem: Problem, kind: Kind) -> Tensor:
    """The weight under which the prior expects a signal as large as the measurement shows."""
    if not problem.operator.linear:
        raise InputError(
            "With a nonlinear operator, state the prior's weight, as in --set prior=tikhonov --set "
            "weight=1. For tikhonov it is one over the signal's variance."
        )
    fit = WienerFit(problem)
    if kind == "tv":
        return fit.tv_weight() / problem.sigma.square()
    if kind == "gradient":
        return fit.effective_parameters / (2 * fit.slope.square())
    if problem.operator.gridded:
        variance = item_mean(fit.scene.square())
    else:
        gain = fit.system.gram.mean() * math.prod(problem.shape) / problem.measurement[0, 0].numel()
        noise_variance = problem.sigma.square()
        power = item_mean(problem.measurement.square()) - noise_variance
        variance = power.maximum(0.01 * noise_variance) / gain
    return (2 / variance).sqrt() if kind == "l1" else 1 / variance


class Tikhonov(Map):
    """MAP with R(x) = ½‖x‖²."""

    name = "tikhonov"
    preset: ClassVar[Any] = {"prior": "tikhonov"}


class Likelihood(Map):
    """Maximum likelihood: least squares, with no prior."""

    name = "mle"
    preset: ClassVar[Any] = {"prior": "none"}
    adjustable = ("steps",)


class Langevin(Map):
    """Hamiltonian Monte Carlo, of which Langevin dynamics is the case of one leapfrog step."""

    name = "langevin"
    preset: ClassVar[Any] = {"solver": "langevin", "prior": "gradient"}
