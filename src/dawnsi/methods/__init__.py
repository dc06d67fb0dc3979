"""Ways to get from a measurement to a posterior. All give the same kind of result."""

from collections.abc import Callable

from dawnsi.errors import InputError
from dawnsi.methods.base import Learned, Method
from dawnsi.methods.classical import Cgls, Fbp, RichardsonLucy, TotalVariation, Wiener
from dawnsi.methods.dawn import Dawn
from dawnsi.methods.diffusion import Diffusion
from dawnsi.methods.direct import DawnDirect
from dawnsi.methods.family import DawnFamily
from dawnsi.methods.learned_priors import Autoregressive, FlowPrior, Vae
from dawnsi.methods.norms import Langevin, Likelihood, Map, Tikhonov
from dawnsi.methods.paper import Daw, PaperDawn, Unconditional
from dawnsi.methods.pca import Pca
from dawnsi.methods.regression import Regression
from dawnsi.methods.unfolding import Unfolding
from dawnsi.methods.unrolled import Unrolled

LEARNED: dict[str, type[Learned]] = {
    method.name: method
    for group in (
        (Dawn, DawnFamily, DawnDirect, Regression, Unfolding),
        (Pca, FlowPrior, Autoregressive, Vae),
        (PaperDawn, Daw, Unconditional, Diffusion, Unrolled),
    )
    for method in group
}
UNTRAINED: dict[str, Callable[[], Method]] = {
    method.name: method
    for group in (
        (Fbp, Wiener, Cgls, RichardsonLucy, TotalVariation),
        (Likelihood, Tikhonov, Map, Langevin),
    )
    for method in group
}


def method_named(name: str, recipe: str = "default") -> type[Learned]:
    """In the paper's recipe, `dawn` stands for the paper's own network."""
    if name in UNTRAINED:
        raise InputError(f"The method {name} needs no training. Use it with solve.")
    if name not in LEARNED:
        raise InputError(
            f"There is no method '{name}'. Choose from: {', '.join(LEARNED)}; or, with no "
            f"training, {', '.join(UNTRAINED)}."
        )
    if recipe not in ("default", "paper"):
        raise InputError(f"There is no recipe '{recipe}'. Choose default or paper.")
    return PaperDawn if (name, recipe) == (Dawn.name, "paper") else LEARNED[name]


__all__ = [
    "LEARNED",
    "UNTRAINED",
    "Dawn",
    "DawnDirect",
    "DawnFamily",
    "Learned",
    "Method",
    "method_named",
]
