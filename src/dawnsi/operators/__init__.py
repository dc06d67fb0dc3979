"""Forward models, b = h(x), as `torch.nn.Module`s on (N, C, *spatial)."""

from dawnsi.operators.base import Operator
from dawnsi.operators.blur import psfs
from dawnsi.operators.blur.convolution import Blur
from dawnsi.operators.blur.family import BlurFamily
from dawnsi.operators.composition import Composition
from dawnsi.operators.ct.family import RadonFamily
from dawnsi.operators.ct.fan_beam import FanBeam
from dawnsi.operators.ct.radon import Radon
from dawnsi.operators.downsample import Downsample
from dawnsi.operators.family import Family
from dawnsi.operators.function import Function
from dawnsi.operators.identity import Identity
from dawnsi.operators.mask import Mask
from dawnsi.operators.matrix import LinearOperator, Matrix
from dawnsi.operators.parametric import Parametric
from dawnsi.operators.space import Space
from dawnsi.operators.system import NormalEquations, System
from dawnsi.operators.testing import dot_test
from dawnsi.operators.wrappers import Normalised, Placeholder
from dawnsi.registry import DERIVED_OPERATORS, OPERATORS

OPERATORS.add_built_in(
    {kind.name: kind for kind in (Blur, Radon, FanBeam, Identity, Mask, Downsample, Matrix)}
)
DERIVED_OPERATORS.update({kind.name: kind for kind in (Composition, BlurFamily, RadonFamily)})

__all__ = [
    "OPERATORS",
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
    "Normalised",
    "Operator",
    "Parametric",
    "Placeholder",
    "Radon",
    "RadonFamily",
    "Space",
    "System",
    "dot_test",
    "psfs",
]
