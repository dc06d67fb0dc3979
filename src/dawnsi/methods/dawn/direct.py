"""The default model where the operator is nonlinear, a matrix, a simulator or unknown."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dawnsi.hardware import mixed_precision
from dawnsi.methods.dawn.encoding import Encoding
from dawnsi.methods.dawn.residual_flow import VELOCITY, FlowSettings, ResidualFlow
from dawnsi.methods.dawn.single import encoder_for
from dawnsi.methods.ridge import VECTOR, RidgeEstimator, RidgeSettings
from dawnsi.operators import Operator
from dawnsi.problem import Problem
from dawnsi.training import Batch, Budget, Simulator

_UNKNOWN = 1e3  # times the loudest σ, which stands for one that is not known


@dataclass(frozen=True, kw_only=True)
class DirectSettings(FlowSettings, RidgeSettings):
    told: bool
    """Whether the networks learn to use a noise level, when it is stated."""


class DawnDirect(ResidualFlow):
    name = "dawn-direct"
    Settings = DirectSettings
    settings: DirectSettings
    likelihood_free = nonlinear = True
    flow_every = 1
    flow_share = 0.7

    def __init__(self, operator: Operator, settings: DirectSettings) -> None:
        super().__init__(operator, settings)
        self.ridge = RidgeEstimator(settings)
        self.any_size = not settings.dense
        self.heteroscedastic = operator.has_missing
        channels = settings.channels
        self.inpaints = operator.has_missing
        self.encoder = self.ridge.network(
            self.ridge.channels, 2 * channels, 4, settings.encoder, settings.architecture
        )
        self.velocity = self.ridge.network(2 * channels, channels, 7, settings.velocity)
        self.context = self.velocity.projections(self.encoder.widths)

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> DirectSettings:
        steps = 32 if training.is_vector else 12  # a posterior with several modes needs many
        return DirectSettings(
            **RidgeEstimator.settings_for(training),
            encoder=VECTOR if training.is_vector else encoder_for(budget, training.device),
            velocity=VECTOR if training.is_vector else VELOCITY,
            times=tuple(1 - (1 - step / steps) ** 1.5 for step in range(steps + 1)),
            told=training.noise.low < training.noise.high,
        )

    @torch.no_grad()
    def initialise(self, training: Simulator) -> None:
        self.set_knots(training)
        self.ridge.fit(training)
        batch = training.draw(64)
        self.source_spectrum.copy_(
            self.spectra((batch.signal - self.ridge(batch.problem)[0]) / self.ridge.unit).mean(0)
        )

    def clamp_sigma(self, sigma: Tensor) -> Tensor:
        stated = sigma.isfinite() & self.settings.told
        return super().clamp_sigma(sigma).where(stated, _UNKNOWN * self.knots[-1].exp())

    def training_problem(self, batch: Batch) -> Problem:
        """Half the items come without their noise level, by a digit of it that tells nothing."""
        hidden = batch.sigma.view(torch.int32) // 64 % 2 == 0
        return batch.problem.at(batch.sigma.masked_fill(hidden, torch.nan))

    def encode(self, problem: Problem, augmented: Tensor) -> Encoding:
        (guess, inputs, listed) = self.ridge(problem)
        log_sigma = problem.sigma.log()
        stated = (log_sigma < self.knots[-1] + math.log(_UNKNOWN) / 2).float()
        facts = [stated * x for x in self.noise_scalars(log_sigma)] + [stated, augmented]
        scalars = torch.cat([torch.stack(facts, dim=1), listed], dim=1)
        with mixed_precision(guess.device):
            output, features = self.encoder(inputs, scalars)
        (correction, spread) = output.chunk(2, dim=1)
        unit = self.ridge.unit
        log_sigma = log_sigma.where(stated > 0, self.knots[-3])
        return Encoding.of(guess + unit * correction, spread, unit, scalars, log_sigma, features)
