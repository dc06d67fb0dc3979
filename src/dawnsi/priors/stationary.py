"""A stationary Gaussian prior: a mean, and a power spectrum in decorrelated colours."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dawnsi import fourier
from dawnsi.fourier import Shape
from dawnsi.linalg import by_channel, per_item
from dawnsi.optim import gaussian_step
from dawnsi.problem import Problem

_STEPS = 8  # of conjugate gradients, for an operator that is not a filter
_STEPS_OFF_GRID = 32  # where the measurement is no picture, and AᵀA is far from any filter


class StationaryGaussian(nn.Module):
    """Fitted on patches of `shape`, and usable at any size."""

    mean: Tensor
    background: Tensor
    """The mean along the border. Taking it off first spares CT the step at the image's edge."""
    colours: Tensor
    spectrum: Tensor

    def __init__(self, channels: int, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("mean", torch.zeros(channels, *[1] * len(shape)))
        self.register_buffer("background", torch.zeros_like(self.mean))
        self.register_buffer("colours", torch.eye(channels))
        self.register_buffer("spectrum", torch.ones(channels, *shape[:-1], shape[-1] // 2 + 1))

    def fit(self, signals: Tensor, periodic: bool, decorrelate: bool = True) -> None:
        """Estimate the mean, the colours' principal axes and the spectrum.

        Args:
            signals: The examples, (N, C, *shape).
            periodic: If not, a taper hides the jump at their borders.
            decorrelate: Whether channels may be mixed, as when all are measured alike.
        """
        values = by_channel(signals)
        self.mean.copy_(values.mean(1).reshape_as(self.mean))
        border = by_channel(signals[..., [0, -1]])
        self.background.copy_(border.mean(1).reshape_as(self.mean))
        covariance = torch.atleast_2d(values.cov()).cpu()
        if decorrelate:
            self.colours.copy_(torch.linalg.eigh(covariance).eigenvectors)
        centred = self.decorrelate(signals - self.mean)
        if not periodic:
            lines = [torch.hann_window(n + 2, periodic=False)[1:-1].sqrt() for n in self.shape]
            taper = functools.reduce(lambda a, b: a[..., None] * b, lines).to(signals.device)
            centred = centred * (taper / taper.square().mean().sqrt())
        spectrum = fourier.power(fourier.rfft(centred)).mean(0)
        self.spectrum.copy_(spectrum + 1e-6 * spectrum.mean() + 1e-12)

    def of_channels(self, channels: int) -> "StationaryGaussian":
        """Itself, or for one channel the prior of its brightness."""
        if channels == len(self.colours):
            return self
        grey = StationaryGaussian(1, self.shape).to(self.mean.device)
        grey.mean = self.mean.mean(0, keepdim=True)
        grey.spectrum = self.spectrum[-1:] / len(self.mean)
        return grey

    def decorrelate(self, x: Tensor) -> Tensor:
        """From the signal's channels to their principal axes."""
        return _mix(self.colours.T, x)

    def recolour(self, x: Tensor) -> Tensor:
        """The inverse of `decorrelate`."""
        return _mix(self.colours, x)

    def posterior_means(self, problem: Problem, weights: Sequence[float]) -> list[Tensor]:
        """argmin ‖Ax − b‖² / σ² + w ‖x − μ‖²_C, for each weight w on the prior.

        w = 1 gives the posterior mean, and less trusts the data more.
        """
        operator = problem.operator
        measurement = problem.measurement
        sigma = problem.sigma

        @functools.cache
        def signal_to_noise(grid: Shape) -> Tensor:
            spectrum = fourier.resample_spectrum(self.spectrum, self.shape, grid)
            return spectrum / per_item(sigma.square(), spectrum[None])

        flat = operator.flat_response(problem.shape, sigma.device)
        if not (operator.filtering and operator.channelwise):
            system = problem.system()
            if operator.channelwise:
                centred = self.decorrelate(measurement - self.mean * flat)
            else:
                centred = measurement - operator(self.mean.expand(1, -1, *problem.shape))
            steps = _STEPS if operator.gridded else _STEPS_OFF_GRID
            shared = problem.with_shared_weights()
            ratios = (signal_to_noise(system.grid) / weight for weight in weights)
            scenes = (gaussian_step(system, shared, centred, ratio, steps) for ratio in ratios)
            return [self.mean + self.recolour(system.crop(scene)) for scene in scenes]

        above = self.decorrelate(measurement - self.background * flat)
        normal = operator.normal_equations(above, signal_to_noise)
        ratio = signal_to_noise(normal.grid)
        mean = self.decorrelate((self.mean - self.background)[None])
        origin = (1,) * len(normal.grid)
        results = []
        for weight in weights:
            gain = ratio / (ratio * normal.gram + weight)
            from_data = fourier.crop(fourier.irfft(normal.data * gain, normal.grid), normal.shape)
            # At frequency 0, the prior's mean makes up what the filter does not pass.
            prior_share = 1 - fourier.crop(gain, origin) * fourier.crop(normal.gram, origin)
            results.append(self.recolour(from_data + mean * prior_share) + self.background)
        return results


def _mix(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply the channels of each pixel by `matrix`."""
    return x if x.shape[1] == 1 else (matrix @ x.flatten(2)).reshape(x.shape)
