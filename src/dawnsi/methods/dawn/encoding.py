"""What an encoder makes of a measurement, and hands to the velocity network."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import elu

_STD_FLOOR = 0.02  # as a share of the regularised inverse's error


class Encoding(NamedTuple):
    mean: Tensor
    std: Tensor
    relative_std: Tensor
    scalars: Tensor
    log_sigma: Tensor
    features: list[Tensor]
    colour: Tensor | None = None
    """A factor on the source's spectrum that the operator brings."""
    hyperparameters: dict[str, Tensor] | None = None

    @classmethod
    def of(cls, mean: Tensor, spread: Tensor, unit: Tensor, *rest: Any) -> "Encoding":
        relative_std = _STD_FLOOR + 1 + elu(spread)  # exp below 1, linear above
        return cls(mean, unit * relative_std, relative_std, *rest)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Encoding":
        mean, std, relative_std, scalars, log_sigma = map(change, self[:5])
        features = list(map(change, self.features))
        colour = None if self.colour is None else change(self.colour)
        return Encoding(
            mean, std, relative_std, scalars, log_sigma, features, colour, self.hyperparameters
        )

    def repeated(self, times: int) -> "Encoding":
        """Each item so many `times`, with channels still last in memory."""

        def repeat(x: Tensor) -> Tensor:
            axis = min(x.ndim - 1, 1)
            return x.movedim(axis, -1).repeat_interleave(times, dim=0).movedim(-1, axis)

        return self.map(repeat)
