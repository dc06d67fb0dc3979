"""Forward models, b = A x, as `torch.nn.Module`s on (N, C, *spatial)."""

from dawnsi.operators.base import NormalEquations, Operator, dot_test
from dawnsi.operators.blur import Blur
from dawnsi.operators.identity import Identity
from dawnsi.operators.radon import Radon

OPERATORS: dict[str, type[Operator]] = {
    operator.name: operator for operator in (Blur, Radon, Identity)
}

__all__ = ["OPERATORS", "Blur", "Identity", "NormalEquations", "Operator", "Radon", "dot_test"]
