"""Ways to get from a measurement to a posterior. All give the same kind of result."""

from dawnsi.errors import InputError
from dawnsi.methods.base import Method
from dawnsi.methods.dawn import Dawn
from dawnsi.methods.diffusion import Diffusion
from dawnsi.methods.paper import Daw, PaperDawn, Unconditional
from dawnsi.methods.unrolled import Unrolled

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Dawn, PaperDawn, Daw, Unconditional, Diffusion, Unrolled)
}


def method_named(name: str, recipe: str = "default") -> type[Method]:
    """In the paper's recipe, `dawn` stands for the paper's own network."""
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    if recipe not in ("default", "paper"):
        raise InputError(f"There is no recipe '{recipe}'. Choose default or paper.")
    return PaperDawn if (name, recipe) == (Dawn.name, "paper") else METHODS[name]


__all__ = ["METHODS", "Dawn", "Method", "method_named"]
