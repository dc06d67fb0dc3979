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
    """Three colours are fitted as brightness and two hues.

    Args:
        weight: Multiplies the prior's penalty.
        steps: Of conjugate gradients, where the estimate is not a filter.
    """

    def __init__(self, problem: Problem, weight: float = 1, steps: int = 8) -> None:
        self.problem = problem
        self.system = problem.system()
        self.hyperparameters = dict(problem.hyperparameters)
        """Those of the problem, and those that have been estimated here."""
        self._steps = steps
        self._plane, residual = best_plane(problem, self.system)
        self._mixed = residual.shape[1] == 3 and problem.operator.channelwise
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
        found = None
        if direct := problem.operator.local and problem.operator.filtering:
            data = problem.operator.normal_equations(self._residual, lambda grid: ratio).data
            found = fourier.irfft(data * (ratio / (ratio * self.system.gram + 1)), self.system.grid)
        if not direct or problem.weights is not None:
            found = gaussian_step(
                self.system,
                problem.with_shared_weights(),
                self._residual,
                ratio,
                self._steps,
                found,
            )
        assert found is not None
        return self._plane + self._rotated(found, back=True)

    @functools.cached_property
    def slope(self) -> Tensor:
        """The mean of |∇x| in that estimate, less its plane, (N,)."""
        if "slope" not in self.hyperparameters:
            gradient = grids.differences(self.system.crop(self.scene - self._plane))
            magnitude = gradient.square().sum((1, 2)).sqrt()
            least = 1e-3 * self.problem.sigma / self.system.gram.max().sqrt()
            self.hyperparameters["slope"] = item_mean(magnitude).maximum(least)
        return self.hyperparameters["slope"]

    @property
    def effective_parameters(self) -> Tensor:
        """γ: the unknowns of a pixel that the measurement determines, and not the prior."""
        strength = self.signal_to_noise * self.system.gram
        weights = self.problem.weights
        known = 1 if weights is None else item_mean((weights > 0).float())
        most = self.problem.measurement[0].numel() / math.prod(self.system.shape)
        return (item_mean(strength / (strength + 1)) * strength.shape[1]).clamp(max=most) * known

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
        if not self._mixed:
            return x
        basis = (_OPPONENTS / _OPPONENTS.norm(dim=1, keepdim=True)).to(x)
        return ((basis.T if back else basis) @ x.flatten(2)).reshape(x.shape)
