"""What an encoder makes of a measurement, and hands to the velocity network."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import elu

_STD_FLOOR = 0.02  # as a share of the regularised inverse's error


class Encoding(NamedTuple):
    """The encoder's output for a batch.

    Attributes:
        mean: The posterior mean m, (N, C, *spatial).
        std: The posterior standard deviation s, of the same shape.
        relative_std: s over the RMS error of the first estimate.
        scalars: The numbers on which the networks are conditioned, (N, scalars).
        log_sigma: log σ, (N,).
        features: The encoder's last features at each level.
        spectrum_factor: A factor on the source's spectrum, where that depends on the operator.
        hyperparameters: What the first estimate fitted to the measurement.
    """

    mean: Tensor
    std: Tensor
    relative_std: Tensor
    scalars: Tensor
    log_sigma: Tensor
    features: list[Tensor]
    spectrum_factor: Tensor | None = None
    hyperparameters: dict[str, Tensor] | None = None

    @classmethod
    def of(cls, mean: Tensor, raw_std: Tensor, unit: Tensor, *rest: Any) -> "Encoding":
        """With s = unit · (floor + 1 + elu(raw_std)). `rest` are the fields from `scalars` on."""
        relative_std = _STD_FLOOR + 1 + elu(raw_std)  # exp below 1, linear above
        return cls(mean, unit * relative_std, relative_std, *rest)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Encoding":
        """Apply `change` to every tensor that the velocity network needs."""
        mean, std, relative_std, scalars, log_sigma = map(change, self[:5])
        features = list(map(change, self.features))
        factor = None if self.spectrum_factor is None else change(self.spectrum_factor)
        return Encoding(
            mean, std, relative_std, scalars, log_sigma, features, factor, self.hyperparameters
        )

    def repeated(self, times: int) -> "Encoding":
        """Each item so many `times`, with channels still last in memory."""

        def repeat(x: Tensor) -> Tensor:
            axis = min(x.ndim - 1, 1)
            return x.movedim(axis, -1).repeat_interleave(times, dim=0).movedim(-1, axis)

        return self.map(repeat)
