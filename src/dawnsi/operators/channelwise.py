"""The base of the built-in operators."""

import functools
from typing import Self

from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator, Sample
from dawnsi.operators.space import Space
from dawnsi.operators.system import System, impulse_gram


class Channelwise(Operator):
    """Acts on each channel alike, on any device, and knows its own sizes without being probed."""

    channelwise = True

    @property
    def fixed_size(self) -> bool:
        return False

    def with_domain(self, shape: Shape, channels: int = 1) -> Self:
        return self

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> Operator:
        if domain is None or self.local:
            return self
        return self.with_domain(domain.shape, domain.channels)

    def can_give(self, measured: Space) -> bool:
        return True

    def measured_ndim(self, ndim: int | None) -> int | None:
        return ndim

    def system(self, shape: Shape, like: Tensor) -> System:
        spectrum = functools.partial(impulse_gram, self, self.adjoint, shape, like)
        return System(self, self.adjoint, shape, shape, spectrum)
