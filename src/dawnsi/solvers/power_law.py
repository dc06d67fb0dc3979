"""The Wiener estimate, under a natural spectrum whose strength is fitted to the measurement."""

import functools
import math

import torch
from torch import Tensor

from dawnsi import fourier, grids
from dawnsi.linalg import item_mean
from dawnsi.noise import Bands, Observation
from dawnsi.operators import Function
from dawnsi.solvers.linear import best_plane, gaussian_step

_TV_FACTOR = 1.75
_OPPONENTS = torch.tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1.0]])


class PowerLaw:
    """`weight` multiplies the prior's penalty. Three colours are fitted as brightness and two
    hues."""

    def __init__(self, seen: Observation, weight: float = 1, steps: int = 8) -> None:
        self.seen = seen
        self.system = seen.system()
        self._steps = steps
        self._plane, residual = best_plane(seen, self.system)
        self._mixed = residual.shape[1] == 3 and not isinstance(seen.operator, Function)
        self._residual = self._rotated(residual)
        if "signal power" not in seen.choices:
            bands = Bands.of(seen.operator, seen.shape, residual.device, interior=True)
            power = bands.power(self._residual.flatten(0, 1)[:, None])
            found = bands.amplitude(power, seen.sigma.repeat_interleave(residual.shape[1]))
            seen.choices["signal power"] = found.reshape(residual.shape[:2])
        strength = seen.choices["signal power"] / (weight * seen.sigma[:, None].square())
        natural = fourier.natural_spectrum(self.system.grid, residual.device)
        self.signal_to_noise = strength.reshape(*strength.shape, *[1] * natural.ndim) * natural

    @functools.cached_property
    def scene(self) -> Tensor:
        """The posterior mean, on the system's grid."""
        seen = self.seen
        ratio = self.signal_to_noise
        found = None
        if direct := seen.operator.local and seen.operator.filtering:
            data = seen.operator.normal_equations(self._residual, lambda grid: ratio).data
            found = fourier.irfft(data * (ratio / (ratio * self.system.gram + 1)), self.system.grid)
        if not direct or seen.weights is not None:
            found = gaussian_step(
                self.system, seen.evenly(), self._residual, ratio, self._steps, found
            )
        assert found is not None
        return self._plane + self._rotated(found, back=True)

    @functools.cached_property
    def slope(self) -> Tensor:
        """The mean of |∇x| in that estimate, less its plane, (N,)."""
        if "slope" not in self.seen.choices:
            edges = (
                grids.differences(self.system.crop(self.scene - self._plane))
                .square()
                .sum((1, 2))
                .sqrt()
            )
            least = 1e-3 * self.seen.sigma / self.system.gram.max().sqrt()
            self.seen.choices["slope"] = item_mean(edges).maximum(least)
        return self.seen.choices["slope"]

    @property
    def settled(self) -> Tensor:
        """γ: the unknowns of a pixel that the measurement settles, and not the prior."""
        strength = self.signal_to_noise * self.system.gram
        weights = self.seen.weights
        known = 1 if weights is None else item_mean((weights > 0).float())
        most = self.seen.values[0].numel() / math.prod(self.system.shape)
        return (item_mean(strength / (strength + 1)) * strength.shape[1]).clamp(max=most) * known

    def tv_weight(self) -> Tensor:
        """μ = c σ² γ / mean |∇x|.

        That is the evidence rule for a Laplace prior (MacKay, 1992). The constant c was fitted to
        the best weights on training pictures and phantoms.
        """
        return _TV_FACTOR * self.seen.sigma.square() * self.settled / self.slope

    def _rotated(self, x: Tensor, back: bool = False) -> Tensor:
        if not self._mixed:
            return x
        basis = (_OPPONENTS / _OPPONENTS.norm(dim=1, keepdim=True)).to(x)
        return ((basis.T if back else basis) @ x.flatten(2)).reshape(x.shape)
