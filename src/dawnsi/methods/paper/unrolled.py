"""InverseUNetODE, the paper's Table 5: an unrolled network that gives one answer."""

from dataclasses import dataclass, replace

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from dawnsi.hardware import mixed_precision
from dawnsi.methods.base import Settings
from dawnsi.methods.paper.base import PUBLISHED_SCHEDULE, SHORT_SCHEDULE, Published
from dawnsi.methods.result import Result
from dawnsi.nets import HyperUNet
from dawnsi.operators import Operator
from dawnsi.problem import Problem
from dawnsi.training import Batch, Budget, Simulator

_SHORT_SCHEDULE = replace(SHORT_SCHEDULE, adam_rate=0.02, muon_rate=0.04)


@dataclass(frozen=True, kw_only=True)
class UnrolledSettings(Settings):
    layers: PositiveInt = 3
    hidden: PositiveInt = 3
    """The channels of the embedding z."""
    scales: PositiveInt = 3
    widest: PositiveInt = 192


class Unrolled(Published):
    """The signal is x = E z. Each layer regularises z, and adds EᵀAᵀ of the data's residual."""

    name = "unrolled"
    Settings = UnrolledSettings
    settings: UnrolledSettings

    def __init__(self, operator: Operator, settings: UnrolledSettings) -> None:
        super().__init__(operator, settings)
        sizes = (len(settings.patch), settings.hidden, settings.scales, settings.widest)
        self.regularisers = nn.ModuleList(HyperUNet(*sizes) for _ in range(settings.layers))
        self.embedding = nn.Parameter(torch.empty(settings.channels, settings.hidden))
        nn.init.orthogonal_(self.embedding)
        self.step_sizes = nn.Parameter(torch.ones(settings.layers))

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> UnrolledSettings:
        channels = training.examples.channels
        settings = UnrolledSettings(
            channels=channels,
            patch=training.patch,
            schedule=PUBLISHED_SCHEDULE if published else _SHORT_SCHEDULE,
        )
        if channels == 1:
            return settings
        return replace(settings, layers=5, hidden=8, widest=112)

    def reconstruct(self, measurement: Tensor) -> Tensor:
        def mix(matrix: Tensor, x: Tensor) -> Tensor:
            return torch.einsum("oi,ni...->no...", matrix, x)

        data = self.data(measurement)
        embedding = self.embedding
        z = mix(embedding.T, self.back_project(data))
        for regularise, size in zip(self.regularisers, self.step_sizes, strict=True):
            with mixed_precision(z.device):
                z = regularise(z)
            residual = data - self.project(mix(embedding, z))
            z = z + size * mix(embedding.T, self.back_project(residual))
        return mix(embedding, z) + self.centre

    def inner_weights(self) -> list[list[nn.Parameter]]:
        return [[weight for weight in self.regularisers.parameters() if weight.ndim > 2]]

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        return (self.reconstruct(batch.measurement) - batch.signal).square().mean()

    def infer(self, problem: Problem) -> Result:
        return Result(problem.in_view(self.reconstruct(problem.measurement)))
