"""How a network learns of an operator that changes: from a first estimate, and from linear steps
that bring any estimate back to the data."""

from typing import Protocol

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.fourier import Shape
from dawnsi.linalg import item_mean, per_item
from dawnsi.operators import System
from dawnsi.optim import WienerFit, gaussian_step, total_variation
from dawnsi.priors import StationaryGaussian
from dawnsi.problem import Problem

_MAX_PADDING = 12
_PADDING_STEP = 4  # so that the padding is whole pixels at each level of a network


class Consistency(Protocol):
    system: System
    sigma: Tensor
    signal_to_noise: Tensor
    """The prior's spectrum over σ², on the system's grid."""
    padding: Shape
    """How far, on each side, estimates go on beyond the frame."""
    start: Tensor
    confidence: Tensor
    hyperparameters: dict[str, Tensor]

    def steps(self, x: Tensor, white: Tensor, natural: Tensor) -> tuple[Tensor, Tensor]:
        """Two steps towards the data, as if the error of x were white, or like a signal.

        `white` is that error's variance over σ², and `natural` its share of the prior's.
        """


def posterior_spectrum(consistency: Consistency) -> Tensor:
    ratio = consistency.signal_to_noise
    return (
        ratio / (ratio * consistency.system.gram + 1) * per_item(consistency.sigma.square(), ratio)
    )


class Filtered:
    """For a blur, where each step is a filter.

    The networks also estimate a margin of the scene beyond the frame: an edge out there that is
    left soft rings far into the picture.
    """

    def __init__(self, problem: Problem, prior: StationaryGaussian) -> None:
        self.system = problem.system()
        self.sigma = problem.sigma
        self.hyperparameters: dict[str, Tensor] = {}
        self._prior = prior
        self._margin = problem.operator.scene_margin(len(problem.shape))
        self.padding = tuple(
            min(m // _PADDING_STEP * _PADDING_STEP, _MAX_PADDING) for m in self._margin
        )
        self._axes = tuple(range(-len(self.padding), 0))
        self._view = tuple(
            n + 2 * padding for n, padding in zip(problem.shape, self.padding, strict=True)
        )
        self.confidence = problem.confidence(self.system, self._viewed)
        spectrum = fourier.resample_spectrum(prior.spectrum, prior.shape, self.system.grid)
        ratio = self.signal_to_noise = spectrum / per_item(
            problem.sigma.square(), problem.measurement
        )
        centred = prior.decorrelate(problem.measurement - prior.mean)
        data = problem.operator.normal_equations(centred, lambda grid: ratio).data
        self._left = data / (ratio * self.system.gram + 1)
        self.start = prior.mean + self._signal(self._left * ratio)

    def steps(self, x: Tensor, white: Tensor, natural: Tensor) -> tuple[Tensor, Tensor]:
        left = self._left
        gram = self.system.gram
        if x is not self.start:
            left = left - self._shown(self._prior.decorrelate(x - self.start))
        ratios = (white, natural * self.signal_to_noise)
        first, second = (self._signal(left * (ratio / (ratio * gram + 1))) for ratio in ratios)
        return first, second

    def _shown(self, moved: Tensor) -> Tensor:
        """The spectrum of AᵀA `moved`."""
        system = self.system
        if not any(self._margin):
            return system.gram * fourier.rfft(moved, system.grid)
        scene = moved.new_zeros(*moved.shape[:2], *system.grid)
        fourier.crop(scene, self._view).copy_(moved)
        scene = scene.roll([-padding for padding in self.padding], self._axes)
        return fourier.rfft(system.adjoint(system.forward(scene)))

    def _signal(self, spectrum: Tensor) -> Tensor:
        return self._prior.recolour(self._viewed(fourier.irfft(spectrum, self.system.grid)))

    def _viewed(self, scene: Tensor) -> Tensor:
        return fourier.crop(
            scene.roll(self.padding, self._axes) if any(self.padding) else scene, self._view
        )


class Iterated:
    """For CT. Streaks reach across the whole image, further than a network sees, so the first
    estimate is the one by total variation, which has few."""

    def __init__(self, problem: Problem, steps: int) -> None:
        self._problem = problem
        self.sigma = problem.sigma
        with torch.no_grad():
            fit = WienerFit(problem)
            self.system = fit.system
            self.signal_to_noise = fit.signal_to_noise
            self.start = total_variation(fit, steps=steps, floor=problem.lower_bound())
        self.hyperparameters = fit.hyperparameters
        self.padding: Shape = (0,) * len(problem.shape)
        self.confidence = problem.confidence(self.system)

    def steps(self, x: Tensor, white: Tensor, natural: Tensor) -> tuple[Tensor, Tensor]:
        residual = self._problem.measurement - self.system.forward(x)
        smooth = natural * self.signal_to_noise
        level = per_item(item_mean(white), x).expand(-1, 1, *smooth.shape[2:])
        return (
            gaussian_step(self.system, self._problem, residual, level, 4),
            gaussian_step(self.system, self._problem, residual, smooth, 1),
        )
