"""Forward models, b = h(x), as `torch.nn.Module`s on (N, C, *spatial)."""

from typing import Any

from dawnsi.operators.base import NormalEquations, Operator, dot_test
from dawnsi.operators.blur import Blur
from dawnsi.operators.composition import Composition
from dawnsi.operators.downsample import Downsample
from dawnsi.operators.families import BlurFamily, Family, RadonFamily
from dawnsi.operators.fan_beam import FanBeam
from dawnsi.operators.function import Function
from dawnsi.operators.identity import Identity
from dawnsi.operators.mask import Mask
from dawnsi.operators.matrix import LinearOperator, Matrix
from dawnsi.operators.parametric import Parametric
from dawnsi.operators.radon import Radon
from dawnsi.operators.stand_ins import Absent
from dawnsi.operators.system import System

OPERATORS: dict[str, type[Operator]] = {
    operator.name: operator
    for operator in (Blur, Radon, FanBeam, Identity, Mask, Downsample, Matrix)
}
"""The operators that a spec can name."""

FAMILIES: dict[str, type[Family]] = {Blur.name: BlurFamily, Radon.name: RadonFamily}


def rebuilt(name: str, settings: dict[str, Any]) -> Operator:
    """The operator that a model file describes."""
    kinds: list[Any] = [*OPERATORS.values(), *FAMILIES.values(), Composition, Absent]
    return {kind.name: kind for kind in kinds}[name](**settings)


__all__ = [
    "FAMILIES",
    "OPERATORS",
    "Absent",
    "Blur",
    "BlurFamily",
    "Composition",
    "Downsample",
    "Family",
    "FanBeam",
    "Function",
    "Identity",
    "LinearOperator",
    "Mask",
    "Matrix",
    "NormalEquations",
    "Operator",
    "Parametric",
    "Radon",
    "RadonFamily",
    "System",
    "dot_test",
    "rebuilt",
]
