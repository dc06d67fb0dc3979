"""What the paper's methods share: its units, its sizes, and results that are not calibrated."""

import copy
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.hardware import chunks
from dawnsi.linalg import by_channel
from dawnsi.methods.base import RECEPTIVE_FIELD, Learned, Settings
from dawnsi.methods.result import Result
from dawnsi.methods.rng import noise_stream
from dawnsi.operators import Operator
from dawnsi.problem import Problem
from dawnsi.training import Batch, Schedule, Simulator

PUBLISHED_SCHEDULE = Schedule(
    adam_rate=1e-4,
    muon_rate=0,
    decay="none",
    warm_up=0,
    batch=64,
    average=False,
    augment=False,
    noise_power=1,
)
SHORT_SCHEDULE = Schedule(batch=8, augment=False, noise_power=1)


def is_small(patch: Shape) -> bool:
    """The paper has one set of networks for 28² and 32², and another for 64²."""
    return min(patch) < 64


class Published(Learned):
    """Works on centred signals, and with A scaled to a norm of 1."""

    receptive_field = RECEPTIVE_FIELD

    centre: Tensor
    norm: Tensor
    """‖A‖."""
    max_sigma: Tensor
    """The largest σ in training."""

    def __init__(self, operator: Operator, settings: Any) -> None:
        super().__init__(operator, settings)
        self.register_buffer("centre", torch.zeros(settings.channels, *[1] * len(settings.patch)))
        self.register_buffer("norm", torch.ones(()))
        self.register_buffer("max_sigma", torch.ones(()))

    @torch.no_grad()
    def initialise(self, training: Simulator) -> None:
        operator = self.operator
        if not operator.linear or operator.has_missing or operator.is_family:
            raise InputError(f"The method {self.name} takes one linear operator, with no mask.")
        batch = training.draw(256, training.noise.at(1))
        self.centre.copy_(by_channel(batch.signal).mean(1).reshape_as(self.centre))
        self.max_sigma.copy_(batch.sigma.max().clamp(min=1e-3))
        x = batch.signal[:1] + 1
        for _ in range(10):  # the power method
            x = self.operator.adjoint(self.operator(x / x.norm()))
        self.norm.copy_(x.norm().sqrt())

    def objection(self, operator: Operator) -> str:
        if not self.conditional:
            return "This model never reads a measurement. Use it with generate."
        return super().objection(operator)

    def bound_to(self, operator: Operator) -> Self:
        twin = copy.copy(self)
        twin.set_operator(operator)
        return twin

    def clamp_sigma(self, sigma: Tensor) -> Tensor:
        return sigma.clamp(min=1e-4 * self.max_sigma)

    def project(self, x: Tensor) -> Tensor:
        """A x / ‖A‖."""
        return self.operator(x) / self.norm

    def back_project(self, data: Tensor) -> Tensor:
        """Aᵀ b / ‖A‖."""
        return self.operator.adjoint(data) / self.norm

    def data(self, measurement: Tensor) -> Tensor:
        """b = (measurement − A centre) / ‖A‖, which goes with `project` and a centred x."""
        shape = self.operator.signal_shape(spatial_shape(measurement))
        if not self.operator.channelwise:
            return (measurement - self.operator(self.centre.expand(1, -1, *shape))) / self.norm
        flat = self.operator.flat_response(shape, measurement.device)
        return (measurement - self.centre * flat) / self.norm


@dataclass(frozen=True, kw_only=True)
class SamplerSettings(Settings):
    samples: Annotated[int, Field(ge=2)] = 32
    """M of Eq. 17."""


class SamplingMethod(Published):
    """A method that knows its posterior only by samples."""

    has_std = True
    any_size = False
    quick = False
    settings: SamplerSettings

    @abstractmethod
    def draw(self, measurement: Tensor, sigma: Tensor, white: Tensor) -> Tensor:
        """One centred sample for each item, starting from its `white`."""

    def infer(self, problem: Problem) -> Result:
        """Eqs. 17 and 18. The starting points are seeded by the measurement."""
        shape = (self.settings.samples, self.settings.channels, *self.settings.patch)
        starts = noise_stream(problem.measurement, shape)()
        samples = self.samples(problem.measurement, problem.sigma, starts)
        mean = samples.mean(1)

        def sampler(items: slice, white: Tensor) -> Tensor:
            drawn = self.samples(problem.measurement[items], problem.sigma[items], white)
            return drawn - mean[items, None]

        return Result(mean, samples.std(1).clamp(min=1e-6), sampler)

    def samples(self, measurement: Tensor, sigma: Tensor, white: Tensor) -> Tensor:
        """One sample from each starting point in `white`. Both are (N, R, C, *spatial)."""
        starts = white.flatten(0, 1)
        items = torch.arange(len(starts), device=white.device) // white.shape[1]
        drawn = [
            self.draw(measurement[items[part]], sigma[items[part]], starts[part])
            for part in chunks(len(starts), 2 * math.prod(self.settings.patch), white.device)
        ]
        return torch.cat(drawn).reshape(white.shape) + self.centre

    def validation_loss(self, batch: Batch) -> Tensor:
        return 10 * self.loss(batch, 0, torch.Generator(batch.sigma.device).manual_seed(0)).log10()
