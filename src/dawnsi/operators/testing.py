"""The test that an adjoint is exact."""

from typing import Any

import torch

from dawnsi.boundary import public
from dawnsi.errors import InputError
from dawnsi.operators.bridge import Bridge
from dawnsi.operators.channelwise import Channelwise
from dawnsi.operators.composition import Composition
from dawnsi.operators.function import Function
from dawnsi.operators.space import Space
from dawnsi.operators.validation import count, counts


@public
def dot_test(operator: Any, shape: Any, seed: int = 0, channels: int | None = None) -> float:
    """The relative gap between ⟨Ax, y⟩ and ⟨x, Aᵀy⟩, for random x and y in float64.

    Args:
        operator: An `Operator`.
        shape: The signal's spatial shape.
        seed: Seeds x and y.
        channels: The signal's channels. By default two are tried, and then one and three.
        channels: The signal's channels. By default 2 is tried, and then 1 and 3.
    Returns:
        Under 1e-12 for an exact adjoint, or about 1e-7 if the operator works in float32.

    Examples:
        >>> from dawnsi.operators import Radon, dot_test
        >>> dot_test(Radon(60), shape=(24, 40)) < 1e-12
        True
    """
    if not (callable(operator) and hasattr(operator, "adjoint")):
        raise InputError(f"The dot test takes an operator, not {type(operator).__name__}.")
    shape = counts(shape, "shape", 2**28)
    candidates = [2, 1, 3] if channels is None else [count(channels, "channels", 2**16)]
    errors = []
    for number in candidates:
        try:
            return _gap(operator, (2, number, *shape), seed)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _gap(operator: Any, size: tuple[int, ...], seed: int) -> float:
    if isinstance(operator, Channelwise | Function | Composition):
        operator = operator.with_domain(size[2:], size[1])
    forward = Bridge(operator, "forward")
    adjoint = Bridge(operator.adjoint, "adjoint")
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(size, dtype=torch.float64, generator=generator)
    measured = forward(x)
    y = torch.randn(measured.shape, dtype=torch.float64, generator=generator)
    returned = adjoint(y)
    if returned.shape != x.shape:
        raise InputError(f"The adjoint gives {Space.of(returned)} for signals of {Space.of(x)}.")
    gap = (measured * y).sum() - (x * returned).sum()
    return float(gap.abs() * y.numel() ** 0.5 / (measured.norm() * y.norm()))
