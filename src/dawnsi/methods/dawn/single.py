"""The default model for one linear operator: f is a regularised inverse, and E one network."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dawnsi.hardware import mixed_precision
from dawnsi.linalg import by_channel, interpolate
from dawnsi.methods.dawn.encoding import Encoding
from dawnsi.methods.dawn.residual_flow import KNOTS, FlowSettings, ResidualFlow
from dawnsi.nets import UNet, UNetShape, build_network
from dawnsi.noise import Noise
from dawnsi.operators import Operator
from dawnsi.problem import Problem
from dawnsi.training import Budget, Schedule, Simulator, batch_size

_PRIOR_WEIGHTS = (1.0, 0.1)  # of the two regularised inverses
_SHORT_RUN = 2.5  # minutes, under which many steps of a small network beat few of a large one


@dataclass(frozen=True, kw_only=True)
class DawnSettings(FlowSettings):
    heteroscedastic: bool = False
    """Whether the encoder is shown where values are missing, and where the noise is strong."""


def encoder_for(budget: Budget, device: torch.device) -> UNetShape:
    """A wider encoder for a longer run."""
    effort = budget.effort(device)
    if effort >= 120:
        return _encoder(96)
    if effort >= 10:
        return _encoder(64)
    return _encoder(48)


def _encoder(width: int) -> UNetShape:
    return UNetShape((width, 2 * width), down=(1, 2), up=(1,))


class Dawn(ResidualFlow):
    """The residual flow for one linear operator.

    The encoder is shown two Wiener estimates under a fitted stationary Gaussian prior: the
    posterior mean, and a less regularised one. It predicts a correction to the first, and the std.
    """

    name = "dawn"
    Settings = DawnSettings
    settings: DawnSettings
    std_weight = 0.05

    log_error: Tensor
    """At each knot, the log RMS error of the regularised inverse: the unit of the outputs."""

    def __init__(self, operator: Operator, settings: DawnSettings) -> None:
        super().__init__(operator, settings)
        channels = settings.channels
        ndim = len(settings.patch)
        self.heteroscedastic = settings.heteroscedastic
        self.inpaints = operator.has_missing
        inputs = 2 * channels + int(self.heteroscedastic)
        self.encoder = build_network(
            settings.architecture, ndim, inputs, 2 * channels, 3, settings.encoder
        )
        self.velocity = UNet(ndim, 2 * channels, channels, 6, settings.velocity)
        self.context = self.velocity.projections(self.encoder.widths)
        self.register_buffer("log_error", torch.zeros(KNOTS, *self.prior.mean.shape))

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> DawnSettings:
        settings = DawnSettings(
            channels=training.examples.channels,
            patch=training.patch,
            encoder=encoder_for(budget, training.device),
            heteroscedastic=bool(training.noise.gain) or training.operator.has_missing,
        )
        if len(training.patch) != 2 or budget.effort(training.device) >= _SHORT_RUN:
            return settings
        schedule = Schedule(batch=max(round(0.68 * batch_size(training)), 2), muon_rate=0.016)
        velocity = replace(settings.velocity, down=(0, 1))
        return replace(settings, encoder=_encoder(32), velocity=velocity, schedule=schedule)

    def max_estimated_sigma(self, operator: Operator) -> Tensor | None:
        """Gaps and aliasing pass for noise, so an estimate past the trained range says little."""
        if operator.filtering and not operator.has_missing:
            return None
        return self.knots[-1].exp() / 1.3

    def encode(self, problem: Problem, augmented: Tensor) -> Encoding:
        log_sigma = problem.sigma.log()
        inverse, sharper = map(problem.in_view, self.prior.posterior_means(problem, _PRIOR_WEIGHTS))
        unit = interpolate(log_sigma, self.knots, self.log_error).exp()
        scalars = torch.stack([*self.noise_scalars(log_sigma), augmented], dim=1)
        inputs = [inverse - self.prior.mean, (sharper - inverse) / unit]
        if self.heteroscedastic:
            inputs.append(problem.in_view(problem.confidence()))
        with mixed_precision(inverse.device):
            output, features = self.encoder(torch.cat(inputs, dim=1), scalars)
        correction, raw_std = output.chunk(2, dim=1)
        return Encoding.of(inverse + unit * correction, raw_std, unit, scalars, log_sigma, features)

    @torch.no_grad()
    def initialise(self, training: Simulator) -> None:
        """Fit the prior, and tabulate how its posterior mean errs at each noise level."""
        signals = self.set_knots(training).signal
        self.prior.fit(signals, self.operator.periodic, self.operator.channelwise)
        clean = training.draw(max(len(signals) // 8, 8), Noise.parse(0))
        white = torch.randn(clean.measurement.shape).to(training.device)
        for knot, sigma in enumerate(self.knots.exp()):
            noisy = clean.problem.measurement + sigma * white
            problem = Problem(self.operator, noisy, sigma[None], clean.problem.weights)
            error = clean.signal - self.prior.posterior_means(problem, [1.0])[0]
            unit = by_channel(error).square().mean(1).sqrt().clamp(min=1e-5)
            self.log_error[knot] = unit.log().reshape_as(self.prior.mean)
            self.source_spectrum[knot] = self.spectra(error / self.log_error[knot].exp()).mean(0)
