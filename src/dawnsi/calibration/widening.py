"""Wider error bars, for a measurement that the method explains less well than it should."""

from typing import NamedTuple

from torch import Tensor

from dawnsi.linalg import per_item

_COMMON_RISE = 4  # how fast, with the noise inflation, the variance common to all pixels sets in


class Widening(NamedTuple):
    """For each item, (N,): the variance is factor² · std² + common, at the noise level `sigma`."""

    sigma: Tensor
    factor: Tensor
    common: Tensor

    @classmethod
    def of(
        cls, sigma: Tensor, factor: Tensor, inflation: Tensor, before: Tensor, after: Tensor
    ) -> "Widening":
        """A mismatch also errs where the method is sure, so all pixels share in the variance.

        Args:
            sigma: The noise level of the final result.
            factor: What the checks ask for on the std.
            inflation: The factor on the noise that covers the residual.
            before: The mean variance of the first result.
            after: That of the final result. Doubt must never make it the smaller one.
        """
        shortfall = (before / after).sqrt().nan_to_num(1, 1).clamp(min=1)
        common = (1 - inflation**-_COMMON_RISE) * after
        return cls(sigma, factor * shortfall.where(inflation > 1, 1), common)

    def apply(self, std: Tensor) -> Tensor:
        return (per_item(self.factor, std) * std).hypot(per_item(self.common.sqrt(), std))

    def undo(self, widened: Tensor) -> Tensor:
        variance = widened.square() - per_item(self.common, widened)
        return variance.sqrt().nan_to_num().maximum(1e-3 * widened) / per_item(self.factor, widened)

    def select(self, items: slice) -> "Widening":
        return Widening(*(x[items] for x in self))
