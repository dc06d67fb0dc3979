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

_UNKNOWN_SIGMA = 1e3  # a σ that is not known is passed on as this multiple of the largest trained


@dataclass(frozen=True, kw_only=True)
class DirectSettings(FlowSettings, RidgeSettings):
    told: bool
    """Whether the networks learn to use a noise level, when it is stated."""


class DawnDirect(ResidualFlow):
    """The residual flow with a ridge regression for f, so that it never calls the operator."""

    name = "dawn-direct"
    Settings = DirectSettings
    settings: DirectSettings
    likelihood_free = True
    nonlinear = True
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
        estimate, _, _ = self.ridge(batch.problem)
        residual = (batch.signal - estimate) / self.ridge.unit
        self.source_spectrum.copy_(self.spectra(residual).mean(0))

    def clamp_sigma(self, sigma: Tensor) -> Tensor:
        stated = sigma.isfinite() & self.settings.told
        return super().clamp_sigma(sigma).where(stated, _UNKNOWN_SIGMA * self.knots[-1].exp())

    def training_problem(self, batch: Batch) -> Problem:
        """Hide the noise level of half the items, so that the networks learn to do without it.

        A low bit of σ's mantissa picks the items, which is random and draws on no generator.
        """
        hidden = batch.sigma.view(torch.int32) // 64 % 2 == 0
        return batch.problem.at(batch.sigma.masked_fill(hidden, torch.nan))

    def encode(self, problem: Problem, augmented: Tensor) -> Encoding:
        estimate, inputs, measured_scalars = self.ridge(problem)
        log_sigma = problem.sigma.log()
        stated = (log_sigma < self.knots[-1] + math.log(_UNKNOWN_SIGMA) / 2).float()
        conditions = [stated * x for x in self.noise_scalars(log_sigma)] + [stated, augmented]
        scalars = torch.cat([torch.stack(conditions, dim=1), measured_scalars], dim=1)
        with mixed_precision(estimate.device):
            output, features = self.encoder(inputs, scalars)
        correction, raw_std = output.chunk(2, dim=1)
        unit = self.ridge.unit
        log_sigma = log_sigma.where(stated > 0, self.knots[-3])
        mean = estimate + unit * correction
        return Encoding.of(mean, raw_std, unit, scalars, log_sigma, features)
