"""DAWN-SI, v = s(x_t, E(f(b)), t, σ), arranged so that little work is repeated.

f is a regularised inverse. The encoder E runs once a measurement, and predicts the posterior's mean
m and standard deviation s. A small velocity network then transports only the residual
z = (x − m) / s, from a Gaussian source that already has the residual's spectrum.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from dawnsi import fourier
from dawnsi.flow import adams, interpolant
from dawnsi.fourier import spatial_shape
from dawnsi.hardware import mixed_precision
from dawnsi.linalg import by_channel, interpolate, item_mean, per_item
from dawnsi.methods.base import Method, Settings
from dawnsi.nets import UNet, UNetShape
from dawnsi.noise import Noise
from dawnsi.operators import Operator
from dawnsi.priors import StationaryGaussian
from dawnsi.training import Batch, Budget, Simulator

_KNOTS = 8  # noise levels at which the tables below are kept
_PRIOR_WEIGHTS = (1.0, 0.1)  # of the two regularised inverses
_STD_FLOOR = 0.02  # as a share of the regularised inverse's error
_SOURCE_FLOOR = 0.01
_LARGEST_RESIDUAL = 10.0
_STD_LOSS_WEIGHT = 0.2
_SCALE_LOSS_WEIGHT, _SCALE_LOSS_FLOOR = 2.0, 0.05
_COARSE = 0.15  # cycles a pixel
_FLOW_EVERY, _FLOW_SHARE = 2, 0.7  # the steps, and the part of their batch, that train the velocity
_SPECTRUM_MEMORY = 0.01  # weight of one item in the running spectrum
_FIT_PIXELS = 2**20


@dataclass(frozen=True, kw_only=True)
class DawnSettings(Settings):
    encoder: UNetShape
    velocity: UNetShape
    times: tuple[float, ...] = (0, 0.24, 0.46, 0.67, 0.86, 1)
    """The sampler's grid. Each inner point costs one velocity call."""

    def __post_init__(self) -> None:
        if list(self.times) != sorted({0, 1, *(time for time in self.times if 0 < time < 1)}):
            raise ValueError("times must rise from 0 to 1")
        if len(self.velocity.widths) > len(self.encoder.widths):
            raise ValueError("the velocity network cannot have more levels than the encoder")


class _Encoding(NamedTuple):
    mean: Tensor
    std: Tensor
    relative_std: Tensor
    scalars: Tensor
    log_sigma: Tensor
    features: list[Tensor]

    def map(self, change: Callable[[Tensor], Tensor]) -> "_Encoding":
        mean, std, relative_std, scalars, log_sigma = map(change, self[:5])
        features = list(map(change, self.features))
        return _Encoding(mean, std, relative_std, scalars, log_sigma, features)


class Dawn(Method):
    name = "dawn"
    Settings = DawnSettings
    settings: DawnSettings

    knots: Tensor
    """log σ, evenly over the trained range."""
    log_error: Tensor
    """At each knot, the log RMS error of the regularised inverse: the unit of the outputs."""
    source_spectrum: Tensor
    """At each knot, the running power spectrum of the residual z, in decorrelated colours."""

    def __init__(self, operator: Operator, settings: DawnSettings) -> None:
        super().__init__(operator, settings)
        channels, ndim = settings.channels, len(settings.patch)
        self.prior = StationaryGaussian(channels, settings.patch)
        self.encoder = UNet(ndim, 2 * channels, 2 * channels, 3, settings.encoder)
        self.velocity = UNet(ndim, 2 * channels, channels, 6, settings.velocity)
        self.context = self.velocity.projections(settings.encoder.widths)
        self.register_buffer("knots", torch.zeros(_KNOTS))
        self.register_buffer("log_error", torch.zeros(_KNOTS, *self.prior.mean.shape))
        self.register_buffer("source_spectrum", torch.ones(_KNOTS, *self.prior.spectrum.shape))

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> DawnSettings:
        long_run = (budget.minutes or 0) >= 10 or (budget.steps or 0) >= 15_000
        width = 64 if long_run else 48
        return DawnSettings(
            channels=training.examples.channels,
            patch=training.patch,
            encoder=UNetShape((width, 2 * width), down=(1, 2), up=(1,)),
            velocity=UNetShape((32, 64), down=(1, 1), up=(1,)),
        )

    def inner_weights(self) -> list[list[nn.Parameter]]:
        return [self.encoder.inner_weights(), self.velocity.inner_weights()]

    def usable_sigma(self, sigma: Tensor) -> Tensor:
        return sigma.clamp(min=self.knots[0].exp())

    def estimate(self, measurement: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        encoding = self._encode(measurement, sigma)
        return encoding.mean, encoding.std

    def deviations(self, measurement: Tensor, sigma: Tensor, mean: Tensor, white: Tensor) -> Tensor:
        encoding = self._encode(measurement, sigma)
        with mixed_precision(white.device):
            encoding = self._project(encoding)
        if len(white) > 1:  # one item broadcasts over its samples as it is
            encoding = encoding.map(lambda x: _repeat(x, white.shape[1]))
        source = self._source(white.flatten(0, 1), encoding.log_sigma)

        def velocity(z: Tensor, time: float) -> Tensor:
            times = torch.full_like(encoding.log_sigma, time)
            return self._velocity(z, times, encoding) * (math.pi / 2)

        with mixed_precision(white.device):
            # At the start the velocity is E[z | b], which is zero since m is the mean.
            residual = adams(velocity, source, self.settings.times, first=torch.zeros_like(source))
        return (residual * encoding.std).reshape(white.shape)

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        encoding = self._encode(batch.measurement, batch.sigma, batch.altered)
        error, std = batch.signal - encoding.mean, encoding.std
        mean_loss = _mean_loss(error, std.detach())
        residual = error.detach() / std
        std_loss = (residual.square() / 2 + std.log()).mean()
        loss = mean_loss + _STD_LOSS_WEIGHT * std_loss
        if step % _FLOW_EVERY:
            return loss
        residual = residual.detach().clamp(-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
        self._track_spectrum(residual, encoding.log_sigma)
        return loss + self._flow_loss(residual, encoding, generator)

    def _flow_loss(
        self, residual: Tensor, encoding: _Encoding, generator: torch.Generator
    ) -> Tensor:
        """Eq. 9 on the residual. The encoder is not trained by it."""
        size = math.ceil(len(residual) * _FLOW_SHARE)
        residual, encoding = residual[:size], encoding.map(lambda x: x[:size].detach())
        white = torch.randn(residual.shape, device=residual.device, generator=generator)
        jitter = torch.rand(size, device=residual.device, generator=generator)
        time = (torch.arange(size, device=residual.device) + jitter) / size
        point, target = interpolant(self._source(white, encoding.log_sigma), residual, time)
        with mixed_precision(point.device):
            predicted = self._velocity(point, time, self._project(encoding))
        # Pixels count by their std, as what the flow gets wrong is multiplied by it.
        miss = predicted - target
        pixelwise = item_mean(encoding.std * miss.square()) / item_mean(encoding.std)
        # The same miss, weighted towards the scales that the measurement pins down. It plays the
        # part of the misfit term (Eq. 13), and leaves the minimiser as it is.
        spectrum = interpolate(encoding.log_sigma, self.knots, self.source_spectrum)
        weight = (spectrum + _SCALE_LOSS_FLOOR).reciprocal() * (
            fourier.radial_frequency(self.settings.patch, miss.device) < _COARSE
        )
        coarse = item_mean(weight * self._spectra(encoding.std * miss))
        return (pixelwise + _SCALE_LOSS_WEIGHT * coarse / item_mean(encoding.std.square())).mean()

    def _encode(
        self, measurement: Tensor, sigma: Tensor, altered: Tensor | None = None
    ) -> _Encoding:
        sigma = self.usable_sigma(sigma)
        log_sigma = sigma.log()
        inverse, sharper = self.prior.posterior_means(
            self.operator, measurement, sigma, _PRIOR_WEIGHTS
        )
        unit = interpolate(log_sigma, self.knots, self.log_error).exp()
        # σ reaches the network on a log and a linear scale, each spread over about −2 to 2.
        level = (log_sigma - self.knots[-1]).clamp(max=0.5)
        altered = torch.zeros_like(sigma) if altered is None else altered
        scalars = torch.stack([level / 1.5 + 1.3, 4 * level.exp() - 1, altered], dim=1)
        inputs = torch.cat([inverse - self.prior.mean, (sharper - inverse) / unit], dim=1)
        with mixed_precision(inputs.device):
            output, features = self.encoder(inputs, scalars)
        correction, spread = output.chunk(2, dim=1)
        relative_std = _STD_FLOOR + 1 + elu(spread)  # exp below 1, linear above
        mean, std = inverse + unit * correction, unit * relative_std
        return _Encoding(mean, std, relative_std, scalars, log_sigma, features)

    def _project(self, encoding: _Encoding) -> _Encoding:
        """Bring the encoder's features to the velocity network's widths."""
        levels = zip(self.context, encoding.features, strict=False)
        return encoding._replace(features=[project(level) for project, level in levels])

    def _velocity(self, z: Tensor, time: Tensor, encoding: _Encoding) -> Tensor:
        """The network sees z, and s · z: the deviation that the measurement constrains."""
        # The last of the three clocks resolves the end of the path, where details settle.
        clock = torch.stack([4 * time - 2, (6 * time).cos(), 3 * time**6], dim=1)
        inputs = torch.cat([z, z * encoding.relative_std], dim=1)
        scalars = torch.cat([encoding.scalars, clock], dim=1)
        return self.velocity(inputs, scalars, encoding.features)[0]

    def _source(self, white: Tensor, log_sigma: Tensor) -> Tensor:
        spectrum = interpolate(log_sigma, self.knots, self.source_spectrum) + _SOURCE_FLOOR
        spectrum = fourier.resample_spectrum(spectrum, self.settings.patch, spatial_shape(white))
        return self.prior.recolour(fourier.apply_filter(white, spectrum.sqrt()))

    def _spectra(self, residual: Tensor) -> Tensor:
        return fourier.power(fourier.rfft(self.prior.decorrelate(residual)))

    def _track_spectrum(self, residual: Tensor, log_sigma: Tensor) -> None:
        identity = torch.eye(_KNOTS, device=residual.device)
        weights = _SPECTRUM_MEMORY * interpolate(log_sigma, self.knots, identity).T
        running = self.source_spectrum.view(_KNOTS, -1)
        running.addmm_(weights, self._spectra(residual).flatten(1))
        running.div_(1 + weights.sum(1, keepdim=True))

    @torch.no_grad()
    def prepare(self, training: Simulator) -> None:
        """Fit the prior, and tabulate how its posterior mean errs at each noise level."""
        size = min(max(_FIT_PIXELS // math.prod(training.patch), 16), 2048)
        batch = training.draw(size, training.noise.at(0))
        self.prior.fit(batch.signal, self.operator.periodic)

        noise, typical = training.noise.in_units_of(training.scaling.std), batch.clean_range.mean()
        least, most = noise.sigma(batch.clean_range).min(), noise.sigma(batch.clean_range, 1).max()
        least = least.clamp(min=torch.minimum(typical / 500, most / 8)).clamp(min=typical * 1e-4)
        least = least.clamp(min=1e-6)
        self.knots.copy_(torch.linspace(least.log(), most.clamp(min=1.5 * least).log(), _KNOTS))

        clean = training.draw(max(size // 8, 8), Noise.parse(0))
        white = torch.randn(clean.measurement.shape).to(training.device)
        for knot, sigma in enumerate(self.knots.exp()):
            noisy = clean.measurement + sigma * white
            (inverse,) = self.prior.posterior_means(self.operator, noisy, sigma[None], [1.0])
            error = clean.signal - inverse
            unit = by_channel(error).square().mean(1).sqrt().clamp(min=1e-5)
            self.log_error[knot] = unit.log().reshape_as(self.prior.mean)
            self.source_spectrum[knot] = self._spectra(error / self.log_error[knot].exp()).mean(0)


def _mean_loss(error: Tensor, std: Tensor) -> Tensor:
    """Squared error, with weights that depend on the measurement alone and so keep the mean.

    Dividing by the predicted variance makes each item count by its error in decibels. Within an
    item, calm pixels count a little more, which helps SSIM and costs no PSNR.
    """
    weight = (std + 0.1 * per_item(item_mean(std), std)).rsqrt()
    return (item_mean(weight * error.square()) / item_mean(weight * std.square())).mean()


def _repeat(x: Tensor, repeats: int) -> Tensor:
    """Each item `repeats` times, with channels still last in memory."""
    if x.ndim == 1:
        return x.repeat_interleave(repeats)
    return x.movedim(1, -1).repeat_interleave(repeats, dim=0).movedim(-1, 1)
