"""The Wiener estimate, under a natural spectrum whose strength is fitted to the measurement."""

import functools
import math

import torch
from torch import Tensor

from dawnsi import fourier, grids
from dawnsi.linalg import item_mean
from dawnsi.noise import Bands
from dawnsi.optim.linear import best_plane, gaussian_step
from dawnsi.problem import Problem

_TV_FACTOR = 1.75
_OPPONENTS = torch.tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1]], dtype=torch.float32)


class WienerFit:
    """The Gaussian prior that fits a problem, and the estimate and the weights that follow from it.

    Three colours are fitted in an opponent basis: brightness and two colour differences.

    Args:
        problem: The measurements, with their linear operator and noise.
        weight: Multiplies the prior's penalty.
        steps: The iterations of conjugate gradients, where the estimate is not a filter.
    """

    def __init__(self, problem: Problem, weight: float = 1, steps: int = 8) -> None:
        self.problem = problem
        self.system = problem.system()
        self.hyperparameters = dict(problem.hyperparameters)
        """Those of the problem, and those that have been estimated here."""
        self._steps = steps
        self._plane, residual = best_plane(problem, self.system)
        self._is_colour = residual.shape[1] == 3 and problem.operator.channelwise
        self._residual = self._rotated(residual)
        if "signal power" not in self.hyperparameters:
            self.hyperparameters["signal power"] = self._signal_power()
        strength = self.hyperparameters["signal power"] / (weight * problem.sigma[:, None].square())
        natural = fourier.natural_spectrum(self.system.grid, residual.device)
        self.signal_to_noise = strength.reshape(*strength.shape, *[1] * natural.ndim) * natural

    @functools.cached_property
    def scene(self) -> Tensor:
        """The posterior mean, on the system's grid."""
        problem = self.problem
        ratio = self.signal_to_noise
        is_filter = problem.operator.local and problem.operator.filtering
        estimate = None
        if is_filter:
            data = problem.operator.normal_equations(self._residual, lambda grid: ratio).data
            gain = ratio / (ratio * self.system.gram + 1)
            estimate = fourier.irfft(data * gain, self.system.grid)
        if estimate is None or problem.weights is not None:
            shared = problem.with_shared_weights()
            estimate = gaussian_step(
                self.system, shared, self._residual, ratio, self._steps, start=estimate
            )
        return self._plane + self._rotated(estimate, back=True)

    @functools.cached_property
    def slope(self) -> Tensor:
        """The mean of |∇x| in that estimate, less its plane, (N,)."""
        if "slope" not in self.hyperparameters:
            gradient = grids.differences(self.system.crop(self.scene - self._plane))
            magnitude = gradient.square().sum((1, 2)).sqrt()
            floor = 1e-3 * self.problem.sigma / self.system.gram.max().sqrt()
            self.hyperparameters["slope"] = item_mean(magnitude).maximum(floor)
        return self.hyperparameters["slope"]

    @property
    def effective_parameters(self) -> Tensor:
        """γ: the unknowns of a pixel that the measurement determines, and not the prior."""
        snr = self.signal_to_noise * self.system.gram
        weights = self.problem.weights
        known = 1 if weights is None else item_mean((weights > 0).float())
        values_per_pixel = self.problem.measurement[0].numel() / math.prod(self.system.shape)
        determined = item_mean(snr / (snr + 1)) * snr.shape[1]
        return determined.clamp(max=values_per_pixel) * known

    def tv_weight(self) -> Tensor:
        """μ = c σ² γ / mean |∇x|.

        That is the evidence rule for a Laplace prior (MacKay, 1992). The constant c was fitted to
        the best weights on training pictures and phantoms.
        """
        return _TV_FACTOR * self.problem.sigma.square() * self.effective_parameters / self.slope

    def _signal_power(self) -> Tensor:
        """The likeliest factor on the natural spectrum, for each channel of the signal: (N, C)."""
        problem = self.problem
        residual = self._residual
        bands = Bands.of(problem.operator, problem.shape, residual.device, interior=True)
        if not problem.operator.channelwise:
            shared = bands.amplitude(bands.power(residual), problem.sigma)
            return shared[:, None].expand(-1, problem.channels)
        power = bands.power(residual.flatten(0, 1)[:, None])
        each = bands.amplitude(power, problem.sigma.repeat_interleave(problem.channels))
        return each.reshape(len(problem), problem.channels)

    def _rotated(self, x: Tensor, back: bool = False) -> Tensor:
        """Three colours in the opponent basis, or `back` from it."""
        if not self._is_colour:
            return x
        basis = (_OPPONENTS / _OPPONENTS.norm(dim=1, keepdim=True)).to(x)
        return ((basis.T if back else basis) @ x.flatten(2)).reshape(x.shape)
