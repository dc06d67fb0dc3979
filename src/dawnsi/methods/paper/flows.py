"""DAWN-SI as published, and the two methods that leave out a part of it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.flow import antithetic, endpoint, runge_kutta, stochastic_heun, straight
from dawnsi.hardware import mixed_precision
from dawnsi.io import read_model
from dawnsi.linalg import conjugate_gradient
from dawnsi.methods.paper.base import (
    PUBLISHED_SCHEDULE,
    SHORT_SCHEDULE,
    SamplerSettings,
    SamplingMethod,
    is_small,
)
from dawnsi.methods.rng import noise_stream
from dawnsi.nets import DenseNet, PaperUNet
from dawnsi.operators import Operator
from dawnsi.training import Batch, Budget, Simulator

_ENCODER = "method.network.data_encoder."


@dataclass(frozen=True, kw_only=True)
class PaperSettings(SamplerSettings):
    network: Literal["unet", "dense"] = "unet"
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (16, 32)
    blocks: PositiveInt = 6
    noise_embedding: bool = True
    data_embedding: Literal["adjoint", "cgls", "none"] = "adjoint"
    cgls_steps: PositiveInt = 5
    encoder_from: str = ""
    """A model file whose data encoder to start from."""
    freeze_encoder: bool = False
    alpha: NonNegativeFloat = 1
    misfit_target: Literal["noisy", "clean"] = "noisy"
    antithetic: bool = True
    sampler: Literal["ode", "sde"] = "ode"
    steps: PositiveInt = 100


class PaperDawn(SamplingMethod):
    """A flow from white noise to the posterior, whose velocity sees the data and σ (Eq. 16)."""

    name = "dawn-paper"
    Settings = PaperSettings
    adjustable: ClassVar[tuple[str, ...]] = ("samples", "sampler", "steps")
    left_out: ClassVar[dict[str, Any]] = {}
    """The settings by which a subclass leaves out a part of the method."""
    settings: PaperSettings

    def __init__(self, operator: Operator, settings: PaperSettings) -> None:
        super().__init__(operator, settings)
        channels = settings.channels
        patch = settings.patch
        widths = settings.widths
        scalars = 2 if settings.noise_embedding else 1
        sees_data = settings.data_embedding != "none"
        self.network: PaperUNet | DenseNet
        if settings.network == "unet":
            self.network = PaperUNet(channels, patch, widths, settings.blocks, scalars, sees_data)
        else:
            self.network = DenseNet(channels * math.prod(patch), widths, scalars, sees_data)
        self.network.data_encoder.requires_grad_(not settings.freeze_encoder)

    @property
    def conditional(self) -> bool:
        return self.settings.data_embedding != "none"

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> PaperSettings:
        cosine = dataclasses.replace(PUBLISHED_SCHEDULE, decay="cosine")
        short = dataclasses.replace(SHORT_SCHEDULE, batch=4)  # which the antithetic pairs double
        return PaperSettings(
            channels=training.examples.channels,
            patch=training.patch,
            schedule=cosine if published else short,
            widths=(16, 32) if is_small(training.patch) else (16, 32, 64, 128),
            **cls.left_out,
        )

    def initialise(self, training: Simulator) -> None:
        super().initialise(training)
        if path := self.settings.encoder_from:
            tensors = read_model(path)[0].items()
            state = {k.removeprefix(_ENCODER): v for k, v in tensors if k.startswith(_ENCODER)}
            try:
                self.network.data_encoder.load_state_dict(state)
            except RuntimeError:
                raise InputError(
                    f"{path} has no data encoder of this size. Name a dawn-paper or daw model "
                    "with the same channels and widths."
                ) from None

    def inner_weights(self) -> list[list[torch.nn.Parameter]]:
        return [self.network.inner_weights()]

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        """Eq. 14, with each term divided by the mean square of its target."""
        signal = batch.signal - self.centre
        data = self.data(batch.measurement)
        sigma = batch.sigma
        source = torch.randn(signal.shape, device=sigma.device, generator=generator)
        time = torch.rand(sigma.shape, device=sigma.device, generator=generator)
        if self.settings.antithetic:
            source, signal, data, sigma, time = antithetic(source, signal, data, sigma, time)
        point, target = straight(source, signal, time)
        predicted = self.velocity(point, time, sigma, self.encode(data))
        loss = _relative_error(predicted, target)  # Eq. 9
        if self.settings.alpha:
            fitted = self.project(endpoint(point, predicted, time))  # Eq. 12
            wanted = data if self.settings.misfit_target == "noisy" else self.project(signal)
            loss = loss + self.settings.alpha * _relative_error(fitted, wanted)  # Eq. 13
        return loss

    def embed(self, data: Tensor) -> Tensor:
        """f(b): the adjoint of Eq. 11, or a few steps of CGLS."""
        adjoint = self.back_project(data)
        if self.settings.data_embedding != "cgls":
            return adjoint
        steps = self.settings.cgls_steps
        return conjugate_gradient(lambda x: self.back_project(self.project(x)), adjoint, steps)

    def encode(self, data: Tensor) -> list[Tensor]:
        """E(f(b)), for each level of the network."""
        embedded = self.embed(data)
        with mixed_precision(data.device):
            return self.network.encode(embedded)

    def velocity(self, x: Tensor, time: Tensor, sigma: Tensor, encoded: list[Tensor]) -> Tensor:
        """Eq. 16."""
        scalars = [time]
        if self.settings.noise_embedding:
            scalars.append(sigma / self.max_sigma)
        with mixed_precision(x.device):
            return self.network(x, 4 * torch.stack(scalars, dim=1) - 2, encoded)

    def draw(self, measurement: Tensor, sigma: Tensor, white: Tensor) -> Tensor:
        """Eq. 10, or its stochastic twin."""
        encoded = self.encode(self.data(measurement))

        def velocity(x: Tensor, time: float) -> Tensor:
            return self.velocity(x, torch.full_like(sigma, time), sigma, encoded)

        if self.settings.sampler == "sde":
            return stochastic_heun(velocity, white, self.settings.steps, noise_stream(white))
        return runge_kutta(velocity, white, self.settings.steps)


class Daw(PaperDawn):
    """DAW-SI: the network is not given the noise level."""

    name = "daw"
    left_out: ClassVar[dict[str, Any]] = {"noise_embedding": False}


class Unconditional(PaperDawn):
    """Stochastic interpolation with no data (Eqs. 3 and 4): a generator of signals."""

    name = "si"
    needs_operator = False
    adjustable = ("sampler", "steps")
    left_out: ClassVar[dict[str, Any]] = Daw.left_out | {"data_embedding": "none", "alpha": 0}


def _relative_error(found: Tensor, wanted: Tensor) -> Tensor:
    return (found - wanted).square().mean() / wanted.square().mean().clamp(min=1e-12)
