"""Maximum likelihood, MAP and Langevin sampling, with a norm for a prior and so no training."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.linalg import item_mean
from dawnsi.methods.energy import Energy
from dawnsi.methods.inversion import Inversion
from dawnsi.noise import Observation
from dawnsi.priors import Norm, Prior
from dawnsi.priors.norms import Kind
from dawnsi.solvers import PowerLaw


@dataclass(frozen=True)
class NormSettings:
    solver: Literal["map", "langevin"] = "map"
    prior: Kind | Literal["none"] = "tv"
    weight: NonNegativeFloat | None = None
    """On the norm, in the signal's units. By default it is estimated from the measurement."""
    steps: NonNegativeInt = 0


class Map(Inversion):
    name = "map"
    Settings = NormSettings
    adjustable: ClassVar[tuple[str, ...]] = ("prior", "weight", "steps")
    chosen: ClassVar[Any] = {}
    precise = keeps_zero = True

    def __init__(self) -> None:
        super().__init__(NormSettings(**self.chosen))

    @property
    def usual_steps(self) -> int:  # type: ignore[override]
        return 500 if self.settings.prior in ("tv", "l1") else 3000

    @property
    def signal_size(self) -> float:  # type: ignore[override]
        kind = self.settings.prior
        weight = self.settings.weight
        return min(weight ** (-1 / Norm.degree(kind)), 1e3) if weight and kind != "none" else 1

    def energy(self, seen: Observation) -> Energy:
        operator = getattr(seen.operator, "operator", seen.operator)
        kind = self.settings.prior
        shape = (getattr(operator, "channels", seen.values.shape[1]), *seen.shape)
        if kind == "none":
            return Energy(seen, Prior(shape))
        if (weight := self.settings.weight) is None:
            return Energy(
                seen, Norm(shape, kind, _weight(seen.at(seen.sigma.clamp(min=4e-4)), kind))
            )
        inner = torch.full_like(seen.sigma, weight * seen.unit ** Norm.degree(kind))
        return Energy(seen, Norm(shape, kind, inner))

    def unfit(self, energy: Energy, point: Tensor) -> Tensor:
        """Under a linear operator the least is always found, and is what was asked for."""
        return super().unfit(energy, point) * (not energy.seen.operator.linear)


def _weight(seen: Observation, kind: Kind) -> Tensor:
    """The weight under which the prior expects a signal as large as the measurement shows."""
    if not seen.operator.linear:
        raise InputError(
            "With a nonlinear operator, state the prior's weight, as in --set prior=tikhonov --set "
            "weight=1. For tikhonov it is one over the signal's variance."
        )
    fit = PowerLaw(seen)
    if kind == "tv":
        return fit.tv_weight() / seen.sigma.square()
    if kind == "gradient":
        return fit.settled / (2 * fit.slope.square())
    if seen.operator.regular:
        variance = item_mean(fit.scene.square())
    else:
        gain = fit.system.gram.mean() * math.prod(seen.shape) / seen.values[0, 0].numel()
        variance = (item_mean(seen.values.square()) - seen.sigma.square()).maximum(
            0.01 * seen.sigma.square()
        ) / gain
    return (2 / variance).sqrt() if kind == "l1" else 1 / variance


class Tikhonov(Map):
    name = "tikhonov"
    chosen: ClassVar[Any] = {"prior": "tikhonov"}


class Likelihood(Map):
    name = "mle"
    chosen: ClassVar[Any] = {"prior": "none"}
    adjustable = ("steps",)


class Langevin(Map):
    name = "langevin"
    chosen: ClassVar[Any] = {"solver": "langevin", "prior": "gradient"}
