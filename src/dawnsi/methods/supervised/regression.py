"""Supervised regression with a weight penalty."""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from dawnsi.hardware import mixed_precision
from dawnsi.linalg import item_mean
from dawnsi.methods.base import Learned
from dawnsi.methods.dawn.single import encoder_for
from dawnsi.methods.result import Result
from dawnsi.methods.ridge import VECTOR, RidgeEstimator, RidgeSettings
from dawnsi.nets import BUILT_IN, UNetShape
from dawnsi.operators import Operator
from dawnsi.problem import Problem
from dawnsi.training import Batch, Budget, Schedule, Simulator


@dataclass(frozen=True, kw_only=True)
class RegressionSettings(RidgeSettings):
    network: UNetShape
    architecture: str = BUILT_IN
    """The name of the network."""
    penalty: NonNegativeFloat = 1e-6
    """On the sum of the squared weights, beside the mean squared error."""


class Regression(Learned):
    """Empirical risk minimisation: one answer, from a network that is fitted to examples."""

    name = "regression"
    Settings = RegressionSettings
    likelihood_free = True
    nonlinear = True

    def __init__(self, operator: Operator, settings: RegressionSettings) -> None:
        super().__init__(operator, settings)
        self.ridge = RidgeEstimator(settings)
        self.any_size = not settings.dense
        self.network = self.ridge.network(
            self.ridge.channels, settings.channels, 1, settings.network, settings.architecture
        )

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> RegressionSettings:
        network = VECTOR if training.is_vector else encoder_for(budget, training.device)
        return RegressionSettings(
            **RidgeEstimator.settings_for(training),
            network=network,
            schedule=Schedule(augment=False),
        )

    @torch.no_grad()
    def initialise(self, training: Simulator) -> None:
        self.ridge.fit(training)

    def inner_weights(self) -> list[list[nn.Parameter]]:
        return [self.network.inner_weights()]

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        error = (self.infer(batch.problem).mean - batch.signal) / self.ridge.unit
        squared_weights = sum(x.square().sum() for x in self.parameters())
        return item_mean(error.square()).mean() + self.settings.penalty * squared_weights

    def infer(self, problem: Problem) -> Result:
        estimate, inputs, measured_scalars = self.ridge(problem)
        scalars = torch.cat([measured_scalars.new_ones(len(problem), 1), measured_scalars], 1)
        with mixed_precision(estimate.device):
            correction, _ = self.network(inputs, scalars)
        return Result(estimate + self.ridge.unit * correction)
