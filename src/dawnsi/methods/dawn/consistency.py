"""Data consistency: how the networks take account of an operator that differs between solves.

They start from a first estimate, and are given linear steps that bring any estimate closer to the
data. The networks themselves never see the operator.
"""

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
    """A first estimate of one problem's signals, and data-consistency steps from any other."""

    system: System
    sigma: Tensor
    signal_to_noise: Tensor
    """The prior's spectrum over σ², on the system's grid."""
    padding: Shape
    """How far, on each side, estimates go on beyond the frame."""
    start: Tensor
    """The first estimate, (N, C, *spatial), with the padding."""
    confidence: Tensor
    """The networks' input channel that marks missing and noisy values."""
    hyperparameters: dict[str, Tensor]

    def steps(self, x: Tensor, white: Tensor, natural: Tensor) -> tuple[Tensor, Tensor]:
        """Two Gaussian updates of x towards the data, for two models of its error.

        Args:
            x: The current estimate.
            white: The variance of its error over σ², if that error is white.
            natural: The error's power relative to the prior's, if it has the prior's spectrum.

        Returns:
            The step under each model, with the shape of x.
        """


def posterior_spectrum(consistency: Consistency) -> Tensor:
    """The variance at each frequency under the Gaussian prior S: S / (1 + S AᵀA / σ²)."""
    ratio = consistency.signal_to_noise
    noise_variance = per_item(consistency.sigma.square(), ratio)
    return ratio / (ratio * consistency.system.gram + 1) * noise_variance


class Filtered:
    """Data consistency for a blur, where each step is a filter.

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
        self._padded_shape = tuple(
            n + 2 * padding for n, padding in zip(problem.shape, self.padding, strict=True)
        )
        self.confidence = problem.confidence(self.system, self._padded_frame)
        spectrum = fourier.resample_spectrum(prior.spectrum, prior.shape, self.system.grid)
        ratio = spectrum / per_item(problem.sigma.square(), problem.measurement)
        self.signal_to_noise = ratio
        centred = prior.decorrelate(problem.measurement - prior.mean)
        data = problem.operator.normal_equations(centred, lambda grid: ratio).data
        # The spectrum of Aᵀ(b − A x), at the first estimate.
        self._residual = data / (ratio * self.system.gram + 1)
        self.start = prior.mean + self._signal(self._residual * ratio)

    def steps(self, x: Tensor, white: Tensor, natural: Tensor) -> tuple[Tensor, Tensor]:
        residual = self._residual
        gram = self.system.gram
        if x is not self.start:
            residual = residual - self._apply_gram(self._prior.decorrelate(x - self.start))
        ratios = (white, natural * self.signal_to_noise)
        first, second = (self._signal(residual * (ratio / (ratio * gram + 1))) for ratio in ratios)
        return first, second

    def _apply_gram(self, change: Tensor) -> Tensor:
        """The spectrum of AᵀA `change`."""
        system = self.system
        if not any(self._margin):
            return system.gram * fourier.rfft(change, system.grid)
        scene = change.new_zeros(*change.shape[:2], *system.grid)
        fourier.crop(scene, self._padded_shape).copy_(change)
        scene = scene.roll([-padding for padding in self.padding], self._axes)
        return fourier.rfft(system.adjoint(system.forward(scene)))

    def _signal(self, spectrum: Tensor) -> Tensor:
        return self._prior.recolour(self._padded_frame(fourier.irfft(spectrum, self.system.grid)))

    def _padded_frame(self, scene: Tensor) -> Tensor:
        """The frame and its padding, from a scene on the system's periodic grid."""
        if any(self.padding):
            scene = scene.roll(self.padding, self._axes)
        return fourier.crop(scene, self._padded_shape)


class Iterated:
    """Data consistency for CT, where each step is a few iterations of conjugate gradients.

    Streaks cross the whole image, further than a network's receptive field, so the first estimate
    is the one by total variation, which has few.
    """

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
            gaussian_step(self.system, self._problem, residual, level, steps=4),
            gaussian_step(self.system, self._problem, residual, smooth, steps=1),
        )
