"""Diffusion posterior sampling (Chung et al., arXiv 2209.14687), the paper's Table 4."""

import itertools
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from dawnsi.hardware import mixed_precision
from dawnsi.linalg import per_item
from dawnsi.methods.paper.base import (
    PUBLISHED_SCHEDULE,
    SHORT_SCHEDULE,
    SamplerSettings,
    SamplingMethod,
    is_small,
)
from dawnsi.methods.rng import noise_stream
from dawnsi.nets import PaperUNet
from dawnsi.operators import Operator
from dawnsi.training import Batch, Budget, Simulator

_TIMES = 1000
_BETAS = torch.linspace(1e-4, 0.02, _TIMES, dtype=torch.float32)
_ALPHA_BAR = torch.cat([torch.ones(1), 1 - _BETAS]).float().cumprod(0)
"""ᾱ: the fraction of the signal's variance that is left at each time."""
_TIME_FREQUENCIES = (1.0, 5.0)  # of the sinusoids that embed the time


@dataclass(frozen=True, kw_only=True)
class DiffusionSettings(SamplerSettings):
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (16, 32, 64)
    blocks: PositiveInt = 4
    steps: Annotated[int, Field(ge=1, le=_TIMES)] = _TIMES
    guidance: NonNegativeFloat = 1
    """ζ′, the step along the gradient of ‖b − A x̂‖."""


class Diffusion(SamplingMethod):
    """Trains a denoiser that never sees the operator, and steers it by the data when sampling."""

    name = "diffusion"
    Settings = DiffusionSettings
    adjustable = ("samples", "steps", "guidance")
    settings: DiffusionSettings

    limits: Tensor
    """The smallest and the largest centred value, to which x̂ is clipped."""

    def __init__(self, operator: Operator, settings: DiffusionSettings) -> None:
        super().__init__(operator, settings)
        self.network = PaperUNet(
            settings.channels,
            settings.patch,
            settings.widths,
            settings.blocks,
            scalars=len(_TIME_FREQUENCIES),
            sees_data=False,
        )
        self.register_buffer("limits", torch.zeros(2, *self.centre.shape))

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> DiffusionSettings:
        return DiffusionSettings(
            channels=training.examples.channels,
            patch=training.patch,
            schedule=PUBLISHED_SCHEDULE if published else SHORT_SCHEDULE,
            widths=(16, 32, 64) if is_small(training.patch) else (16, 32, 64, 128, 128),
        )

    def initialise(self, training: Simulator) -> None:
        super().initialise(training)
        normalisation = training.normalisation
        top = (normalisation.high - normalisation.low) / normalisation.std
        self.limits.copy_(torch.stack([-self.centre, top - self.centre]))

    def inner_weights(self) -> list[list[torch.nn.Parameter]]:
        return [self.network.inner_weights()]

    def denoise(self, x: Tensor, time: Tensor) -> Tensor:
        """x̂, the expected signal. The network adds to what is right for a white Gaussian."""
        alpha_bar = per_item(_ALPHA_BAR.to(x.device)[time], x)
        angles = time[:, None] * x.new_tensor(_TIME_FREQUENCIES) * (torch.pi / _TIMES)
        with mixed_precision(x.device):
            output = self.network(x, 2 * angles.cos())
        return alpha_bar.sqrt() * x + (1 - alpha_bar).sqrt() * output

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        """The squared error of x̂, weighted by the signal-to-noise ratio."""
        signal = batch.signal - self.centre
        device = batch.signal.device
        time = torch.randint(1, _TIMES + 1, batch.sigma.shape, device=device, generator=generator)
        white = torch.randn(signal.shape, device=device, generator=generator)
        alpha_bar = per_item(_ALPHA_BAR.to(device)[time], signal)
        noisy = alpha_bar.sqrt() * signal + (1 - alpha_bar).sqrt() * white
        error = self.denoise(noisy, time) - signal
        return (alpha_bar / (1 - alpha_bar) * error.square()).mean()

    def draw(self, measurement: Tensor, sigma: Tensor, white: Tensor) -> Tensor:
        """Ancestral sampling, with a step down the gradient of the misfit after each move."""
        x = white
        data = self.data(measurement)
        noise = noise_stream(white)
        times = torch.linspace(_TIMES, 0, self.settings.steps + 1).round().long().tolist()
        for time, earlier in itertools.pairwise(times):
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                clean = self.denoise(x, torch.full_like(sigma, time).long()).clamp(*self.limits)
                misfit = (data - self.project(clean)).flatten(1).norm(dim=1).sum()
                (gradient,) = torch.autograd.grad(misfit, x)
            # A draw from q(x_earlier | x, x̂), where ᾱ is `now` and `then` at the two times.
            now = float(_ALPHA_BAR[time])
            then = float(_ALPHA_BAR[earlier])
            beta = 1 - now / then
            x = (then**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - then) * x) / (1 - now)
            x = x + (beta * (1 - then) / (1 - now)) ** 0.5 * noise()
            x = x - self.settings.guidance * gradient
        return x
