"""What a method gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

Sampler = Callable[[slice, Tensor], Tensor]
"""`sampler(items, white)` gives R posterior samples of each of `items`, minus the mean.

`white` is standard normal noise, (items, R, C, *spatial), and the result has that shape.
"""


@dataclass(frozen=True)
class Result:
    """A method's answer to a `Problem`, in its normalised units.

    It owns whatever sampling can reuse, such as an encoding or Markov chains, so that the method
    itself keeps nothing from one solve to the next.

    Attributes:
        mean: The posterior mean, (N, C, *spatial).
        std: Its standard deviation at each pixel, from a method with `has_std`.
        sampler: Draws deviations from the mean, if the method can.
        hyperparameters: What the method estimated and would need again for a tile, each (N, ...).
        details: What to report to the user, such as "steps", each (N, ...).
        statistics: For the checks, each (N,): "gross_residual" and "chain_drift".
    """

    mean: Tensor
    std: Tensor | None = None
    sampler: Sampler | None = None
    hyperparameters: Mapping[str, Tensor] = field(default_factory=dict)
    details: Mapping[str, Tensor] = field(default_factory=dict)
    statistics: Mapping[str, Tensor] = field(default_factory=dict)

    def scaled(self, factor: Tensor, mean: Tensor) -> "Result":
        """With another `mean`, and with its std and deviations times `factor` at each pixel."""
        sampler = self.sampler

        def scaled_sampler(items: slice, white: Tensor) -> Tensor:
            assert sampler is not None
            return sampler(items, white) * factor[items, None]

        std = None if self.std is None else self.std * factor
        return replace(self, mean=mean, std=std, sampler=sampler and scaled_sampler)

    def widened(self, variance: Tensor, mean: Tensor) -> "Result":
        """With another `mean`, and with this much more `variance` at each pixel."""
        assert self.std is not None
        return self.scaled((1 + variance / self.std.square()).sqrt(), mean)
