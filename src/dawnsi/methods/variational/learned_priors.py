"""Priors that are learned from signals alone, and then serve any operator."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from dawnsi.errors import InputError, format_shape
from dawnsi.methods.base import Learned, Settings
from dawnsi.methods.variational.base import Variational
from dawnsi.methods.variational.energy import Energy
from dawnsi.operators import Operator
from dawnsi.priors import Autoencoder, Dictionary, Flow, LatentFlow, Prior
from dawnsi.problem import Problem
from dawnsi.training import Batch, Budget, Schedule, Simulator

_MAX_VALUES = 2**14
GROSS_ENERGY = 20  # twice the energy, for each measured value, that no likely signal reaches
_FIT_VALUES = 2**25
_MAX_BASIS_ENTRIES = 2**22
_FLOOR = 0.1  # of the signals' std: the noise that gives images with flat parts a density at all
SCHEDULE = Schedule(batch=128, augment=False, muon_rate=0.005, checked=16)


@dataclass(frozen=True, kw_only=True)
class PriorSettings(Settings):
    components: PositiveInt
    solver: Literal["map", "langevin"] = "map"
    weight: PositiveFloat = 1
    """A factor on the prior's energy."""
    steps: NonNegativeInt = 0


@dataclass(frozen=True, kw_only=True)
class FlowPriorSettings(PriorSettings):
    leading: PositiveInt
    layers: PositiveInt = 6
    width: PositiveInt = 128
    floor: PositiveFloat = _FLOOR
    space: Literal["signal", "latent"] = "latent"
    joint: bool = False
    """Fit the flow's weights to each measurement too, near their trained values."""


def whole_signals(training: Simulator, max_components: int) -> dict[str, Any]:
    """The settings that follow from the examples, with as many components as they determine."""
    values = training.examples.channels * math.prod(training.patch)
    if values > _MAX_VALUES:
        raise InputError(
            f"This method learns whole signals of up to {_MAX_VALUES:,} values, not "
            f"{format_shape(training.patch)}. The method dawn learns larger ones."
        )
    rank = min(len(training.examples), _FIT_VALUES // values) * 9 // 10 - 1
    components = max(min(max_components, values, rank, _MAX_BASIS_ENTRIES // values), 1)
    return {
        "channels": training.examples.channels,
        "patch": training.patch,
        "components": components,
    }


def all_signals(training: Simulator) -> Tensor:
    """The examples in normalised units, or as many as fit in `_FIT_VALUES`."""
    number = min(len(training.examples), _FIT_VALUES // training.examples.signals[0].size)
    return training.scenes(list(range(number)), [False] * number, (0,) * len(training.patch))


def wide_matrices(network: nn.Module) -> list[nn.Parameter]:
    """The weights of a dense network that are worth orthogonalising."""
    return [x for x in network.parameters() if x.ndim == 2 and min(x.shape) >= 64]


class LearnedPrior(Variational, Learned):
    """A variational method whose prior is trained on whole signals, with no operator."""

    needs_operator = False
    any_size = False
    whole_signals = True
    adjustable: ClassVar[tuple[str, ...]] = ("solver", "weight", "steps")
    prior: Prior

    @abstractmethod
    def negative_log_density(self, signals: Tensor, generator: torch.Generator) -> Tensor:
        """−log p(x) of each signal, or an upper bound on it: (N,)."""

    def energy(self, problem: Problem) -> Energy:
        return Energy(problem, self.prior, self.settings.weight)

    def gross_misfit(self, energy: Energy, point: Tensor) -> Tensor:
        """Here a signal far from all that the prior knows counts too."""
        size = energy.problem.measurement[0].numel()
        if self.has_std:  # each unknown of a sample adds about ½ to its energy
            size += self.prior.unknowns
        return (2 * energy(point) / (GROSS_ENERGY * size)).nan_to_num(9)

    def inner_weights(self) -> list[list[nn.Parameter]]:
        return [wide_matrices(self)]

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        return self.negative_log_density(batch.signal, generator).mean()

    def validation_loss(self, batch: Batch) -> Tensor:
        return self.loss(batch, 0, torch.Generator(batch.sigma.device).manual_seed(0))


class FlowPrior(LearnedPrior):
    """A normalising flow on the signal's principal components."""

    name = "flow"
    Settings = FlowPriorSettings
    adjustable = (*LearnedPrior.adjustable, "space", "joint")
    prior: Flow

    def __init__(self, operator: Operator, settings: FlowPriorSettings) -> None:
        super().__init__(operator, settings)
        dictionary = Dictionary((settings.channels, *settings.patch), settings.components)
        leading = min(settings.leading, settings.components)
        autoregressive = self.name != FlowPrior.name
        self.prior = Flow(dictionary, leading, settings.layers, settings.width, autoregressive)

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> FlowPriorSettings:
        floor = 1e-3 if training.is_vector else _FLOOR
        return FlowPriorSettings(
            **whole_signals(training, 256), leading=48, floor=floor, schedule=SCHEDULE
        )

    def initialise(self, training: Simulator) -> None:
        self.prior.dictionary.fit(all_signals(training), self.settings.floor)

    def negative_log_density(self, signals: Tensor, generator: torch.Generator) -> Tensor:
        white = torch.randn(signals.shape, device=signals.device, generator=generator)
        return -self.prior.log_density(signals + self.settings.floor * white)

    def energy(self, problem: Problem) -> Energy:
        if self.settings.joint and self.has_std:
            raise InputError("The setting joint is for map, not langevin.")
        prior = LatentFlow(self.prior) if self.settings.space == "latent" else self.prior
        return Energy(problem, prior, self.settings.weight, self.settings.joint)


class Autoregressive(FlowPrior):
    """Each principal component given the stronger ones, by a masked network (MADE)."""

    name = "autoregressive"
    adjustable = LearnedPrior.adjustable

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> FlowPriorSettings:
        return replace(super().defaults(training, budget, published), space="signal", width=256)


class Vae(LearnedPrior):
    """A variational autoencoder, whose code is the unknown."""

    name = "vae"
    Settings = PriorSettings
    prior: Autoencoder

    def __init__(self, operator: Operator, settings: PriorSettings) -> None:
        super().__init__(operator, settings)
        self.prior = Autoencoder((settings.channels, *settings.patch), settings.components, 384)

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> PriorSettings:
        return PriorSettings(**whole_signals(training, 32), schedule=SCHEDULE)

    def initialise(self, training: Simulator) -> None:
        self.prior.mean.copy_(all_signals(training).flatten(1).mean(0))

    def negative_log_density(self, signals: Tensor, generator: torch.Generator) -> Tensor:
        return self.prior.negative_bound(signals, generator)
