"""The default model where the operator is nonlinear, a matrix, a simulator or unknown."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dawnsi.hardware import mixed_precision
from dawnsi.methods.dawn import encoder_for
from dawnsi.methods.encoding import Encoding
from dawnsi.methods.guess import VECTOR, Guess, GuessSettings
from dawnsi.methods.residual_flow import VELOCITY, FlowSettings, ResidualFlow
from dawnsi.noise import Observation
from dawnsi.operators import Operator
from dawnsi.training import Batch, Budget, Simulator

_UNKNOWN = 1e3  # times the loudest σ, which stands for one that is not known


@dataclass(frozen=True, kw_only=True)
class DirectSettings(FlowSettings, GuessSettings):
    told: bool
    """Whether the networks learn to use a noise level, when it is stated."""


class DawnDirect(ResidualFlow):
    name = "dawn-direct"
    Settings = DirectSettings
    settings: DirectSettings
    blind = nonlinear = True
    flow_every = 1
    flow_share = 0.7

    def __init__(self, operator: Operator, settings: DirectSettings) -> None:
        super().__init__(operator, settings)
        self.guess = guess = Guess(settings)
        self.any_size = not settings.dense
        self.uneven = operator.has_holes
        channels = settings.channels
        self.inpaints = operator.has_holes
        self.encoder = guess.network(guess.channels, 2 * channels, 4, settings.encoder)
        self.velocity = guess.network(2 * channels, channels, 7, settings.velocity)
        self.context = self.velocity.projections(settings.encoder.widths)

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> DirectSettings:
        steps = 32 if training.is_vector else 12  # a posterior with several modes needs many
        return DirectSettings(
            **Guess.settings_for(training),
            encoder=VECTOR if training.is_vector else encoder_for(budget, training.device),
            velocity=VECTOR if training.is_vector else VELOCITY,
            times=tuple(1 - (1 - step / steps) ** 1.5 for step in range(steps + 1)),
            told=training.noise.low < training.noise.high,
        )

    @torch.no_grad()
    def prepare(self, training: Simulator) -> None:
        self.set_knots(training)
        self.guess.fit(training)
        batch = training.draw(64)
        self.source_spectrum.copy_(
            self.spectra((batch.signal - self.guess(batch.seen)[0]) / self.guess.unit).mean(0)
        )

    def usable_sigma(self, sigma: Tensor) -> Tensor:
        stated = sigma.isfinite() & self.settings.told
        return super().usable_sigma(sigma).where(stated, _UNKNOWN * self.knots[-1].exp())

    def taught(self, batch: Batch) -> Observation:
        """Half the items come without their noise level, by a digit of it that tells nothing."""
        hidden = batch.sigma.view(torch.int32) // 64 % 2 == 0
        return batch.seen.at(batch.sigma.masked_fill(hidden, torch.nan))

    def encode(self, seen: Observation, altered: Tensor) -> Encoding:
        (guess, inputs, listed) = self.guess(seen)
        log_sigma = seen.sigma.log()
        stated = (log_sigma < self.knots[-1] + math.log(_UNKNOWN) / 2).float()
        facts = [stated * x for x in self.noise_scalars(log_sigma)] + [stated, altered]
        scalars = torch.cat([torch.stack(facts, dim=1), listed], dim=1)
        with mixed_precision(guess.device):
            output, features = self.encoder(inputs, scalars)
        (correction, spread) = output.chunk(2, dim=1)
        unit = self.guess.unit
        log_sigma = log_sigma.where(stated > 0, self.knots[-3])
        return Encoding.of(guess + unit * correction, spread, unit, scalars, log_sigma, features)
