"""Supervised regression with a weight penalty."""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from dawnsi.hardware import mixed_precision
from dawnsi.linalg import item_mean
from dawnsi.methods.base import Learned
from dawnsi.methods.dawn import encoder_for
from dawnsi.methods.guess import VECTOR, Guess, GuessSettings
from dawnsi.nets import UNetShape
from dawnsi.noise import Observation
from dawnsi.operators import Operator
from dawnsi.training import Batch, Budget, Schedule, Simulator


@dataclass(frozen=True, kw_only=True)
class RegressionSettings(GuessSettings):
    network: UNetShape
    penalty: NonNegativeFloat = 1e-6
    """On the sum of the squared weights, beside the mean squared error."""


class Regression(Learned):
    """Empirical risk minimisation: one answer, from a network that is fitted to examples."""

    name = "regression"
    Settings = RegressionSettings
    uncertain = False
    blind = nonlinear = True

    def __init__(self, operator: Operator, settings: RegressionSettings) -> None:
        super().__init__(operator, settings)
        self.guess = Guess(settings)
        self.any_size = not settings.dense
        self.network = self.guess.network(
            self.guess.channels, settings.channels, 1, settings.network
        )

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> RegressionSettings:
        network = VECTOR if training.is_vector else encoder_for(budget, training.device)
        return RegressionSettings(
            **Guess.settings_for(training), network=network, schedule=Schedule(augment=False)
        )

    @torch.no_grad()
    def prepare(self, training: Simulator) -> None:
        self.guess.fit(training)

    def inner_weights(self) -> list[list[nn.Parameter]]:
        return [self.network.inner_weights()]

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        error = item_mean(
            ((self.estimate(batch.seen)[0] - batch.signal) / self.guess.unit).square()
        )
        return error.mean() + self.settings.penalty * sum(
            x.square().sum() for x in self.parameters()
        )

    def estimate(self, seen: Observation) -> tuple[Tensor, Tensor]:
        guess, inputs, listed = self.guess(seen)
        with mixed_precision(guess.device):
            correction, _ = self.network(
                inputs, torch.cat([listed.new_ones(len(seen), 1), listed], 1)
            )
        return guess + self.guess.unit * correction, torch.full_like(guess, torch.nan)
