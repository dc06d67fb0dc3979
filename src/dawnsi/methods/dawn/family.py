"""The default model for a family of operators: networks alternate with data-consistency steps."""

import itertools
import math
from dataclasses import dataclass, replace

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from dawnsi import fourier, grids
from dawnsi.hardware import mixed_precision
from dawnsi.linalg import item_mean, per_item
from dawnsi.methods.dawn.consistency import Consistency, Filtered, Iterated, posterior_spectrum
from dawnsi.methods.dawn.encoding import Encoding
from dawnsi.methods.dawn.residual_flow import KNOTS, FlowSettings, ResidualFlow, match_channels
from dawnsi.methods.result import Result
from dawnsi.nets import UNet, UNetShape, build_network
from dawnsi.noise import Noise
from dawnsi.operators import Operator
from dawnsi.priors import StationaryGaussian
from dawnsi.problem import Problem
from dawnsi.training import Budget, Schedule, Simulator

_BANDS = (0.04, 0.1, 0.2, 0.35)  # cycles a pixel, at which the networks get the Wiener gain
_SCALARS = 5 + len(_BANDS)
_SPECTRUM_FLOOR = 0.03
_TV_STEPS = 40
_MAX_GATE = 6  # unbounded, each stage would square a bright point, until it overflows


@dataclass(frozen=True, kw_only=True)
class FamilySettings(FlowSettings):
    stage: UNetShape = UNetShape((32, 64), down=(1, 1), up=(1,))  # noqa: RUF009
    stages: NonNegativeInt = 2
    """The smaller networks that come before the encoder."""


class DawnFamily(ResidualFlow):
    """The residual flow with an unrolled encoder, which serves every member of a family.

    Each stage is shown the estimate x and two data-consistency steps from it. It updates x by a
    gated sum of the two steps, plus a correction of its own. The last stage also gives the std.
    """

    name = "dawn-family"
    Settings = FamilySettings
    settings: FamilySettings
    heteroscedastic = True
    inpaints = False
    flow_every = 2
    flow_share = 0.5
    std_weight = 0.1
    max_error_ratio = 1.5
    receptive_field = 40

    def __init__(self, operator: Operator, settings: FamilySettings) -> None:
        super().__init__(operator, settings)
        channels = settings.channels
        ndim = len(settings.patch)
        inputs = 4 * channels + 1
        stages = [
            UNet(ndim, inputs, channels + 2, _SCALARS, settings.stage)
            for _ in range(settings.stages)
        ]
        self.encoder = build_network(
            settings.architecture, ndim, inputs, 2 * channels + 2, _SCALARS, settings.encoder
        )
        networks = [*stages, self.encoder]
        self.stages = nn.ModuleList(stages)
        self.links = nn.ModuleList(b.projections(a.widths) for a, b in itertools.pairwise(networks))
        self.trust = nn.Parameter(torch.zeros(len(networks), 2))
        self.velocity = UNet(ndim, 2 * channels, channels, _SCALARS + 3, settings.velocity)
        self.context = self.velocity.projections(self.encoder.widths)
        self.source_spectrum = torch.ones(KNOTS, 1, *self.prior.spectrum.shape[1:])

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> FamilySettings:
        return FamilySettings(
            channels=training.examples.channels,
            patch=training.patch,
            encoder=UNetShape((48, 96), down=(1, 1), up=(1,)),
            schedule=Schedule(batch=max(4, 2**14 // math.prod(training.patch)), checked=24),
        )

    def inner_weights(self) -> list[list[nn.Parameter]]:
        networks = (*self.stages, self.encoder)
        return [[x for net in networks for x in net.inner_weights()], self.velocity.inner_weights()]

    def steady_networks(self) -> list[nn.Module]:
        return []  # the padding follows each batch's operator

    def encode(self, problem: Problem, augmented: Tensor) -> Encoding:
        prior = self.prior.of_channels(problem.measurement.shape[1])
        consistency = _consistency(problem, prior)
        x = consistency.start
        variance = posterior_spectrum(consistency)
        unit = per_item(item_mean(variance).sqrt(), x)
        log_sigma = problem.sigma.log()
        grey = torch.full_like(augmented, x.shape[1] == 1)
        conditions = [*self.noise_scalars(log_sigma), augmented, grey, unit.flatten().log() + 1.5]
        scalars = torch.cat([torch.stack(conditions, dim=1), _band_gains(consistency)], dim=1)
        features: list[Tensor] = []

        networks = (*self.stages, self.encoder)
        links = (nn.ModuleList(), *self.links)
        for network, link, trust in zip(networks, links, (2 * self.trust).exp(), strict=True):
            white = trust[0] * (unit / per_item(problem.sigma, x)).square()
            sharp, smooth = consistency.steps(x, white, 0.5 * trust[1])
            detail = (x - grids.smooth(x)) / unit
            inputs = self.stack_channels([x - prior.mean, detail, sharp / unit, smooth / unit])
            with mixed_precision(x.device):
                context = [
                    project(level)
                    for project, level in zip(link.children(), features, strict=False)
                ]
                output, features = network(
                    torch.cat([inputs, consistency.confidence], 1), scalars, context
                )
            gates = _MAX_GATE * (output[:, :2] / _MAX_GATE).tanh()
            change, *raw_std = output[:, 2:].split(self.settings.channels, 1)
            x = (
                x
                + (0.5 + gates[:, :1]) * sharp
                + gates[:, 1:] * smooth
                + unit * match_channels(change, x)
            )

        factor = variance / unit.square() + _SPECTRUM_FLOOR
        factor = fourier.resample_spectrum(
            factor, consistency.system.grid, consistency.system.shape
        )
        std = fourier.trim(match_channels(raw_std[0], x), consistency.padding)
        x = fourier.trim(x, consistency.padding)
        features = [
            fourier.trim(y, [n >> level for n in consistency.padding])
            for level, y in enumerate(features, 1)
        ]
        return Encoding.of(
            x, std, unit, scalars, log_sigma, features, factor, consistency.hyperparameters
        )

    def infer(self, problem: Problem) -> Result:
        """Data consistency needs all of a tile, while the result covers only its view."""
        result = super().infer(problem)
        if problem.view is None:
            return result
        whole_sampler = result.sampler
        assert whole_sampler is not None and result.std is not None

        def sampler(items: slice, white: Tensor) -> Tensor:
            padded = white.new_zeros(*white.shape[:3], *problem.shape)
            problem.in_view(padded).copy_(white)
            return problem.in_view(whole_sampler(items, padded))

        mean = problem.in_view(result.mean)
        return replace(result, mean=mean, std=problem.in_view(result.std), sampler=sampler)

    @torch.no_grad()
    def initialise(self, training: Simulator) -> None:
        self.set_knots(training)
        samples = [training.draw(16, Noise.parse(0)).signal for _ in range(32)]
        signals = torch.cat([x for x in samples if x.shape[1] == self.settings.channels])
        self.prior.fit(signals, self.operator.periodic)


def _consistency(problem: Problem, prior: StationaryGaussian) -> Consistency:
    if problem.operator.local:
        return Filtered(problem, prior)
    size_factor = min(max(max(problem.shape) / 96, 1), 4)  # a larger slice takes more steps
    return Iterated(problem, round(_TV_STEPS * size_factor))


def _band_gains(consistency: Consistency) -> Tensor:
    """The mean Wiener gain in a triangular band about each of `_BANDS`, in ±1.5: (N, bands)."""
    snr = consistency.signal_to_noise[:, 0] * consistency.system.gram
    gain = snr / (snr + 1)
    frequency = fourier.radial_frequency(consistency.system.grid, snr.device).flatten()
    relative_offset = frequency[:, None] / frequency.new_tensor(_BANDS) - 1
    bands = (1 - (2 * relative_offset).abs()).relu() + 1e-9
    return 3 * gain.flatten(1) @ (bands / bands.sum(0)) - 1.5
