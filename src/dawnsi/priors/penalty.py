"""A prior that the user states as a function."""

from collections.abc import Callable

from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.normalisation import Normalisation
from dawnsi.operators.bridge import Bridge
from dawnsi.priors.base import Prior


class Penalty(Prior):
    """−log p(x) = weight · R(x), where R takes signals in the user's units and gives (N,)."""

    def __init__(
        self,
        shape: Shape,
        function: Callable[[Tensor], Tensor],
        weight: float,
        normalisation: Normalisation,
    ) -> None:
        super().__init__(shape)
        self._function = Bridge.of(function, "The prior")
        self._weight = weight
        self._normalisation = normalisation

    def forward(self, u: Tensor) -> tuple[Tensor, Tensor]:
        x = u.reshape(-1, *self.shape)
        energy = self._function(self._normalisation.low + self._normalisation.std * x)
        if energy.numel() != len(x) or (x.requires_grad and not energy.requires_grad):
            raise InputError("A prior must give one number for each signal, written in PyTorch.")
        return x, self._weight * energy.flatten()

    def gaussian_energy(self, u: Tensor) -> Tensor:
        return self(u)[1]
