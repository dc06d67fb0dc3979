"""Ways to get from a measurement to a posterior. All give the same kind of result."""

import inspect
from typing import Any

from dawnsi.errors import InputError
from dawnsi.methods.base import Learned, Method, Settings
from dawnsi.methods.classical import Cgls, Fbp, RichardsonLucy, TotalVariation, Wiener
from dawnsi.methods.dawn.direct import DawnDirect
from dawnsi.methods.dawn.family import DawnFamily
from dawnsi.methods.dawn.single import Dawn
from dawnsi.methods.paper.diffusion import Diffusion
from dawnsi.methods.paper.flows import Daw, PaperDawn, Unconditional
from dawnsi.methods.paper.unrolled import Unrolled
from dawnsi.methods.result import Result
from dawnsi.methods.supervised.regression import Regression
from dawnsi.methods.supervised.unfolding import Unfolding
from dawnsi.methods.variational.learned_priors import Autoregressive, FlowPrior, Vae
from dawnsi.methods.variational.norms import Langevin, Likelihood, Map, Tikhonov
from dawnsi.methods.variational.pca import Pca
from dawnsi.problem import Problem
from dawnsi.registry import METHODS

_BUILT_IN: tuple[type[Method], ...] = (
    *(Dawn, DawnFamily, DawnDirect, Regression, Unfolding),
    *(Pca, FlowPrior, Autoregressive, Vae),
    *(PaperDawn, Daw, Unconditional, Diffusion, Unrolled),
    *(Fbp, Wiener, Cgls, RichardsonLucy, TotalVariation),
    *(Likelihood, Tikhonov, Map, Langevin),
)
METHODS.add_built_in({kind.name: kind for kind in _BUILT_IN})

MethodLike = str | Method | type[Method]


def method_class(method: Any) -> type[Method]:
    """From a name, a subclass of `Method`, or an instance of one."""
    kind = METHODS.require(method) if isinstance(method, str) else method
    if not inspect.isclass(kind):
        kind = type(kind)
    if not issubclass(kind, Method):
        raise InputError(f"A method is a name or a subclass of Method, not {kind.__name__}.")
    missing = sorted(kind.__abstractmethods__)
    if not hasattr(kind, "name"):
        missing.append("name")
    if missing:
        raise InputError(f"The method {kind.__name__} lacks: {', '.join(missing)}.")
    return kind


def learned_class(method: Any, recipe: str = "default") -> type[Learned]:
    """As `method_class`, for training. In the paper's recipe, `dawn` is the paper's own network."""
    kind = method_class(method)
    if not issubclass(kind, Learned):
        raise InputError(f"The method {kind.name} needs no training. Use it with solve.")
    if recipe not in ("default", "paper"):
        raise InputError(f"There is no recipe '{recipe}'. Choose default or paper.")
    if kind is Dawn and recipe == "paper":
        return PaperDawn
    return kind


__all__ = [
    "METHODS",
    "Dawn",
    "DawnDirect",
    "DawnFamily",
    "Learned",
    "Method",
    "MethodLike",
    "Problem",
    "Result",
    "Settings",
    "learned_class",
    "method_class",
]
