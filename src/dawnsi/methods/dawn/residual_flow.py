"""DAWN-SI, v = s(x_t, E(f(b)), t, σ), arranged so that little work is repeated.

The encoder E runs once a measurement, and predicts the posterior's mean m and standard deviation s.
A small velocity network then transports only the residual z = (x − m) / s, from a Gaussian source
that already has the residual's spectrum. What f and E are depends on the operator: see the
subclasses.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dawnsi import distributed, fourier
from dawnsi.errors import InputError
from dawnsi.flow import adams, interpolant, two_calls
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.hardware import chunks, mixed_precision
from dawnsi.linalg import interpolate, item_mean, per_item
from dawnsi.methods.base import RECEPTIVE_FIELD, Learned, Settings
from dawnsi.methods.dawn.encoding import Encoding
from dawnsi.methods.result import Result
from dawnsi.nets import BUILT_IN, UNetShape
from dawnsi.operators import Operator
from dawnsi.priors import StationaryGaussian
from dawnsi.problem import Problem
from dawnsi.training import Batch, Simulator

KNOTS = 8  # noise levels at which tables are kept
VELOCITY = UNetShape((32, 64), down=(1, 1), up=(1,))
_SOURCE_FLOOR = 0.01
_MAX_RESIDUAL = 10.0
_SCALE_LOSS_WEIGHT = 2.0
_SCALE_LOSS_FLOOR = 0.05
_COARSE_FREQUENCY = 0.15  # cycles a pixel
_SPECTRUM_MEMORY = 0.01  # weight of one item in the running spectrum
_FIT_PIXELS = 2**20


@dataclass(frozen=True, kw_only=True)
class FlowSettings(Settings):
    encoder: UNetShape
    velocity: UNetShape = VELOCITY
    architecture: str = BUILT_IN
    """The name of the encoder's network."""
    times: tuple[float, ...] = ()
    """The sampler's time grid, whose inner points cost one network call each.

    If it is empty, the sampler takes two calls.
    """

    def __post_init__(self) -> None:
        inner = (time for time in self.times if 0 < time < 1)
        if self.times and list(self.times) != sorted({0, 1, *inner}):
            raise ValueError("times must rise from 0 to 1")
        if len(self.velocity.widths) > len(self.encoder.widths):
            raise ValueError("the velocity network cannot have more levels than the encoder")


class ResidualFlow(Learned):
    """Training and sampling for the default models. A subclass builds the networks and encodes."""

    calibrated = True
    has_std = True
    receptive_field = RECEPTIVE_FIELD
    flow_every = 2
    """The velocity is trained on one step in so many."""
    flow_share = 0.7
    """The fraction of such a step's batch that trains it."""
    std_weight = 0.2
    """The weight of the std's negative log-likelihood in the loss."""
    max_error_ratio = math.inf
    """Items whose normalised squared error is above this are weighted down to it, as outliers."""

    settings: FlowSettings
    encoder: Any
    velocity: Any
    context: nn.ModuleList
    knots: Tensor
    """log σ, evenly over the trained range."""
    source_spectrum: Tensor
    """At each knot, the running power spectrum of the residual z, in decorrelated colours."""

    def __init__(self, operator: Operator, settings: FlowSettings) -> None:
        super().__init__(operator, settings)
        self.prior = StationaryGaussian(settings.channels, settings.patch)
        self.register_buffer("knots", torch.zeros(KNOTS))
        self.register_buffer("source_spectrum", torch.ones(KNOTS, *self.prior.spectrum.shape))

    @abstractmethod
    def encode(self, problem: Problem, augmented: Tensor) -> Encoding:
        """E(f(b)). `augmented`, (N,), is 1 for training items that were flipped or rotated."""

    def inner_weights(self) -> list[list[nn.Parameter]]:
        return [self.encoder.inner_weights(), self.velocity.inner_weights()]

    def steady_networks(self) -> list[nn.Module]:
        return [self.encoder, self.velocity]

    def clamp_sigma(self, sigma: Tensor) -> Tensor:
        return sigma.clamp(min=self.knots[0].exp())

    def infer(self, problem: Problem) -> Result:
        encoding = self._encoded(problem)
        sampler = functools.partial(self._deviations, encoding)
        return Result(encoding.mean, encoding.std, sampler, encoding.hyperparameters or {})

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        """The mean's squared error, the std's Gaussian likelihood, and flow matching."""
        encoding = self._encoded(self.training_problem(batch), batch.augmented)
        error = batch.signal - encoding.mean
        std = encoding.std
        mean_loss = _mean_loss(error, std.detach())
        residual = error.detach() / std
        squares = item_mean(residual.square())
        std_loss = (squares / 2 + item_mean(std.log())) * self._item_weight(squares / 2)
        loss = (mean_loss * self._item_weight(mean_loss) + self.std_weight * std_loss).mean()
        if step % self.flow_every != 0:
            return loss
        residual = residual.detach().clamp(-_MAX_RESIDUAL, _MAX_RESIDUAL)
        self._track_spectrum(residual, encoding)
        return loss + self._flow_loss(residual, encoding, batch.share, generator)

    def adopt(self, other: "ResidualFlow") -> None:
        """Take over another model's weights and tables, which may be for another patch."""
        state = other.state_dict()
        for name in ("prior.spectrum", "source_spectrum"):
            state[name] = fourier.resample_spectrum(
                state[name], other.settings.patch, self.settings.patch
            )
        try:
            self.load_state_dict(state)
        except RuntimeError:
            raise InputError("The networks' sizes cannot change in fine-tuning.") from None

    def training_problem(self, batch: Batch) -> Problem:
        """What the encoder is shown of a training batch."""
        return batch.problem

    def set_knots(self, training: Simulator) -> Batch:
        """Spread the knots over the noise that training will see. Returns a sample of its data."""
        size = min(max(_FIT_PIXELS // math.prod(training.patch), 16), 2048)
        batch = training.draw(size, training.noise.at(0))
        typical = batch.clean_range.mean()
        low = batch.sigma.min()
        noise = training.noise.in_units_of(training.normalisation.std)
        high = noise.sigma(batch.clean_range, 1).max()
        if noise.gain:
            high = training.draw(size // 4, training.noise.at(1)).sigma.max()
        # A trained range may start at 0, which has no logarithm.
        low = low.clamp(min=torch.minimum(typical / 500, high / 8))
        low = low.clamp(min=typical * 1e-4).clamp(min=1e-6)
        high = high.clamp(min=1.5 * low)
        self.knots.copy_(torch.linspace(low.log(), high.log(), KNOTS))
        return batch

    def noise_scalars(self, log_sigma: Tensor) -> list[Tensor]:
        """σ on a log and a linear scale, each spread over about −2 to 2."""
        level = (log_sigma - self.knots[-1]).clamp(max=0.5)
        return [level / 1.5 + 1.3, 4 * level.exp() - 1]

    def stack_channels(self, parts: Sequence[Tensor]) -> Tensor:
        """Signals as a network's channels. To a colour network, grey is three equal colours."""
        return torch.cat([x.expand(-1, self.settings.channels, *x.shape[2:]) for x in parts], 1)

    def _item_weight(self, ratio: Tensor) -> Tensor:
        return (ratio.detach() / self.max_error_ratio).clamp(min=1).reciprocal()

    def _encoded(self, problem: Problem, augmented: Tensor | None = None) -> Encoding:
        if augmented is None:
            augmented = torch.zeros_like(problem.sigma)
        return self.encode(problem.at(self.clamp_sigma(problem.sigma)), augmented)

    def _deviations(self, encoding: Encoding, items: slice, white: Tensor) -> Tensor:
        """The `Sampler` of a result: samples of x − m for some items, from white noise."""
        with mixed_precision(white.device):
            encoding = self._project(encoding.map(lambda x: x[items]))
        draws = chunks(white.shape[1], white[:, 0, 0].numel(), white.device)
        return torch.cat([self._transport(white[:, some], encoding) for some in draws], 1)

    def _transport(self, white: Tensor, encoding: Encoding) -> Tensor:
        """Integrate the flow from the source, and scale by s. `white` is (N, R, C, *spatial)."""
        if len(white) > 1:  # one item broadcasts over its samples as it is
            encoding = encoding.repeated(white.shape[1])
        source = self._source(white.flatten(0, 1), encoding)

        def velocity(z: Tensor, time: float) -> Tensor:
            now = torch.full_like(encoding.log_sigma, time)
            return self._velocity(z, now, encoding) * (math.pi / 2)

        with mixed_precision(white.device):
            if times := self.settings.times:
                # At the start the velocity is E[z | b], which is zero since m is the mean.
                residual = adams(velocity, source, times, first=torch.zeros_like(source))
            else:
                residual = two_calls(velocity, source)
        return (residual * encoding.std).reshape(white.shape)

    def _flow_loss(
        self, residual: Tensor, encoding: Encoding, share: tuple[int, int], rng: torch.Generator
    ) -> Tensor:
        """Eq. 9 on the residual. The encoder is not trained by it.

        The draws are made for the whole batch, so that they do not depend on how it is shared out.
        """
        rank, processes = share
        device = residual.device
        size = math.ceil(len(residual) * processes * self.flow_share)
        white = torch.randn(size, *residual.shape[1:], device=device, generator=rng)
        white = white[rank::processes]
        jitter = torch.rand(size, device=device, generator=rng)
        time = ((torch.arange(size, device=device) + jitter) / size)[rank::processes]
        idle = len(time) == 0
        if idle:  # every process must have a gradient to send
            white = torch.zeros_like(residual[:1])
            time = jitter[:1]
        residual = residual[: len(time)]
        encoding = encoding.map(lambda x: x[: len(time)].detach())
        point, target = interpolant(self._source(white, encoding), residual, time)
        with mixed_precision(device):
            predicted = self._velocity(point, time, self._project(encoding))
        # Pixels count by their std, as what the flow gets wrong is multiplied by it.
        error = predicted - target
        pixelwise = item_mean(encoding.std * error.square()) / item_mean(encoding.std)
        # The same error, weighted towards the scales that the measurement pins down. It plays the
        # part of the misfit term (Eq. 13), and leaves the minimiser as it is.
        weight = (self._spectrum(encoding, self.settings.patch) + _SCALE_LOSS_FLOOR).reciprocal()
        weight = weight * (
            fourier.radial_frequency(self.settings.patch, device) < _COARSE_FREQUENCY
        )
        coarse = item_mean(weight * self.spectra(encoding.std * error))
        losses = pixelwise + _SCALE_LOSS_WEIGHT * coarse / item_mean(encoding.std.square())
        return losses.sum() * (0 if idle else processes / size)

    def _project(self, encoding: Encoding) -> Encoding:
        """Bring the encoder's features to the velocity network's widths."""
        levels = zip(self.context, encoding.features, strict=False)
        return encoding._replace(features=[project(level) for project, level in levels])

    def _velocity(self, z: Tensor, time: Tensor, encoding: Encoding) -> Tensor:
        """The network sees z, and s · z: the deviation that the measurement constrains."""
        # The last of the time's three features resolves the end of the path, where details settle.
        time_features = torch.stack([4 * time - 2, (6 * time).cos(), 3 * time**6], dim=1)
        inputs = self.stack_channels([z, z * encoding.relative_std])
        scalars = torch.cat([encoding.scalars, time_features], dim=1)
        return match_channels(self.velocity(inputs, scalars, encoding.features)[0], z)

    def _spectrum(self, encoding: Encoding, shape: Shape, floor: float = 0) -> Tensor:
        """The residual's expected power spectrum on a grid of `shape`, plus `floor`."""
        spectrum = interpolate(encoding.log_sigma, self.knots, self.source_spectrum)
        if encoding.spectrum_factor is None:
            return fourier.resample_spectrum(spectrum + floor, self.settings.patch, shape)
        spectrum = fourier.resample_spectrum(spectrum, self.settings.patch, shape)
        return spectrum * encoding.spectrum_factor + floor

    def _source(self, white: Tensor, encoding: Encoding) -> Tensor:
        """x₀: white noise, filtered to have the residual's spectrum and colour covariance."""
        spectrum = self._spectrum(encoding, spatial_shape(white), _SOURCE_FLOOR)
        return self.prior.recolour(fourier.apply_filter(white, spectrum.sqrt()))

    def spectra(self, residual: Tensor) -> Tensor:
        """The periodogram of each item, in decorrelated colours."""
        return fourier.power(fourier.rfft(self.prior.decorrelate(residual)))

    def _track_spectrum(self, residual: Tensor, encoding: Encoding) -> None:
        """Update the running `source_spectrum` at the knots on either side of each item's σ."""
        identity = torch.eye(KNOTS, device=residual.device)
        spectra = self.spectra(residual)
        if encoding.spectrum_factor is not None:
            spectra = (spectra / encoding.spectrum_factor).mean(1)
        weights = _SPECTRUM_MEMORY * interpolate(encoding.log_sigma, self.knots, identity).T
        weighted_sum = weights @ spectra.flatten(1)
        total_weight = weights.sum(1, keepdim=True)
        distributed.add_up([weighted_sum, total_weight])
        self.source_spectrum.view(KNOTS, -1).add_(weighted_sum).div_(1 + total_weight)


def match_channels(output: Tensor, signal: Tensor) -> Tensor:
    """A network's output with the channels of `signal`: for a grey one, the colours' mean."""
    return output if output.shape[1] == signal.shape[1] else output.mean(1, keepdim=True)


def _mean_loss(error: Tensor, std: Tensor) -> Tensor:
    """Squared error, with weights that depend on the measurement alone and so keep the mean.

    Dividing by the predicted variance makes each item count by its error in decibels. Within an
    item, pixels of low variance count a little more, which helps SSIM and costs no PSNR.
    """
    weight = (std + 0.1 * per_item(item_mean(std), std)).rsqrt()
    return item_mean(weight * error.square()) / item_mean(weight * std.square())
