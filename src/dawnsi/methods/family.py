"""The default model for a family of operators: networks in turn with steps back to the data."""

import itertools
import math
from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from dawnsi import fourier, grids
from dawnsi.hardware import mixed_precision
from dawnsi.linalg import item_mean, per_item
from dawnsi.methods.consistency import Consistency, Filtered, Iterated, posterior_spectrum
from dawnsi.methods.encoding import Encoding
from dawnsi.methods.residual_flow import KNOTS, FlowSettings, ResidualFlow, narrowed
from dawnsi.nets import UNet, UNetShape
from dawnsi.noise import Noise, Observation
from dawnsi.operators import Operator
from dawnsi.training import Budget, Schedule, Simulator

_BANDS = (0.04, 0.1, 0.2, 0.35)  # cycles a pixel, around which the networks are told what passes
_SCALARS = 5 + len(_BANDS)
_COLOUR_FLOOR = 0.03
_TV_STEPS = 40
_WIDEST_GATE = 6  # unbounded, each stage would square a bright point, until it overflows


@dataclass(frozen=True, kw_only=True)
class FamilySettings(FlowSettings):
    stage: UNetShape = UNetShape((32, 64), down=(1, 1), up=(1,))  # noqa: RUF009
    stages: NonNegativeInt = 2
    """The smaller networks that come before the encoder."""


class DawnFamily(ResidualFlow):
    name = "dawn-family"
    Settings = FamilySettings
    settings: FamilySettings
    uneven = True
    inpaints = False
    flow_every = 2
    flow_share = 0.5
    std_weight = 0.1
    worst_ratio = 1.5
    reach = 40

    def __init__(self, operator: Operator, settings: FamilySettings) -> None:
        super().__init__(operator, settings)
        channels = settings.channels
        ndim = len(settings.patch)
        shapes = [settings.stage] * settings.stages + [settings.encoder]
        outputs = [channels + 2] * settings.stages + [2 * channels + 2]
        *stages, self.encoder = networks = [
            UNet(ndim, 4 * channels + 1, number, _SCALARS, shape)
            for number, shape in zip(outputs, shapes, strict=True)
        ]
        self.stages = nn.ModuleList(stages)
        self.links = nn.ModuleList(b.projections(a.widths) for a, b in itertools.pairwise(networks))
        self.trust = nn.Parameter(torch.zeros(len(networks), 2))
        self.velocity = UNet(ndim, 2 * channels, channels, _SCALARS + 3, settings.velocity)
        self.context = self.velocity.projections(settings.encoder.widths)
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
        return []  # the rim follows each batch's operator

    def encode(self, seen: Observation, altered: Tensor) -> Encoding:
        prior = self.prior.of_channels(seen.values.shape[1])
        local = seen.operator.local
        steps = round(_TV_STEPS * min(max(max(seen.shape) / 96, 1), 4))  # a larger slice takes more
        problem: Consistency = Filtered(seen, prior) if local else Iterated(seen, steps)
        x = problem.start
        variance = posterior_spectrum(problem)
        unit = per_item(item_mean(variance).sqrt(), x)
        log_sigma = seen.sigma.log()
        grey = torch.full_like(altered, x.shape[1] == 1)
        facts = [*self.noise_scalars(log_sigma), altered, grey, unit.flatten().log() + 1.5]
        scalars = torch.cat([torch.stack(facts, dim=1), _passed(problem)], dim=1)
        features: list[Tensor] = []

        networks = (*self.stages, self.encoder)
        links = (nn.ModuleList(), *self.links)
        for network, link, trust in zip(networks, links, (2 * self.trust).exp(), strict=True):
            white = trust[0] * (unit / per_item(seen.sigma, x)).square()
            sharp, smooth = problem.steps(x, white, 0.5 * trust[1])
            detail = (x - grids.smooth(x)) / unit
            inputs = self.joined([x - prior.mean, detail, sharp / unit, smooth / unit])
            with mixed_precision(x.device):
                context = [
                    project(level)
                    for project, level in zip(link.children(), features, strict=False)
                ]
                output, features = network(
                    torch.cat([inputs, problem.confidence], 1), scalars, context
                )
            gates = _WIDEST_GATE * (output[:, :2] / _WIDEST_GATE).tanh()
            change, *spread = output[:, 2:].split(self.settings.channels, 1)
            x = (
                x
                + (0.5 + gates[:, :1]) * sharp
                + gates[:, 1:] * smooth
                + unit * narrowed(change, x)
            )

        colour = variance / unit.square() + _COLOUR_FLOOR
        colour = fourier.resample_spectrum(colour, problem.system.grid, problem.system.shape)
        x, std = (fourier.trim(y, problem.rim) for y in (x, narrowed(spread[0], x)))
        features = [
            fourier.trim(y, [n >> level for n in problem.rim])
            for level, y in enumerate(features, 1)
        ]
        return Encoding.of(x, std, unit, scalars, log_sigma, features, colour)

    def estimate(self, seen: Observation) -> tuple[Tensor, Tensor]:
        mean, std = super().estimate(seen)
        return seen.boxed(mean), seen.boxed(std)

    def deviations(self, seen: Observation, mean: Tensor, white: Tensor) -> Tensor:
        """The steps back to the data need all of a tile, and the noise covers only its view."""
        if seen.box is None:
            return super().deviations(seen, mean, white)
        whole = white.new_zeros(*white.shape[:3], *seen.shape)
        seen.boxed(whole).copy_(white)
        return seen.boxed(super().deviations(seen, mean, whole))

    @torch.no_grad()
    def prepare(self, training: Simulator) -> None:
        self.set_knots(training)
        samples = [training.draw(16, Noise.parse(0)).signal for _ in range(32)]
        signals = torch.cat([x for x in samples if x.shape[1] == self.settings.channels])
        self.prior.fit(signals, self.operator.periodic)


def _passed(problem: Consistency) -> Tensor:
    """Around each of a few scales, how much of the signal the measurement shows: (N, bands)."""
    strength = problem.signal_to_noise[:, 0] * problem.system.gram
    frequency = fourier.radial_frequency(problem.system.grid, strength.device).flatten()
    bands = (1 - (2 * (frequency[:, None] / frequency.new_tensor(_BANDS) - 1)).abs()).relu() + 1e-9
    return 3 * (strength / (strength + 1)).flatten(1) @ (bands / bands.sum(0)) - 1.5
