"""`dawnsi.load` and `dawnsi.solve`."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from dawnsi.errors import InputError
from dawnsi.methods import UNTRAINED, method_named
from dawnsi.model import Model, Solver
from dawnsi.noise import NoiseLike
from dawnsi.operators import Blur, BlurFamily, Identity, Radon
from dawnsi.posterior import Posterior
from dawnsi.specs import OperatorLike, as_operator
from dawnsi.training import Progress, no_progress

ModelLike = Model | str | os.PathLike[str]


def load(path: str | os.PathLike[str], device: str | None = None) -> Model:
    """Read a model file, or general-blur or general-ct. Nothing in it is unpickled or imported."""
    return Model.load(path, device)


def solve(
    measurement: Any,
    operator: OperatorLike | None = None,
    *,
    model: ModelLike | None = None,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
    noise: NoiseLike = "auto",
    axes: str | None = None,
    force: bool = False,
    tile: int | None = None,
    device: str | None = None,
    progress: Progress = no_progress,
) -> Posterior:
    """The posterior for a measurement; see `Model.solve`.

    Args:
        model: With neither a model nor a method, a general model serves a blur, denoising or CT.
        method: One that needs no training, such as "tv"; or, for a prior, "map" or "langevin".
        settings: Changes to the method's settings, such as {"weight": 2}.
    """
    if isinstance(operator, Model):
        raise InputError("The second argument is the operator. Pass the model as model=.")
    solver = solver_for(model, operator, method, settings, device)
    return solver.solve(measurement, noise, axes=axes, force=force, tile=tile, progress=progress)


def solver_for(
    model: ModelLike | None,
    operator: OperatorLike | None = None,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
) -> Solver:
    """What to solve with, checked against all that was asked for."""
    changes = dict(settings or {})
    if method is not None and method not in UNTRAINED:
        method_named(method)
    if model is None:
        if operator is None:
            raise InputError(
                "Name the instrument with --operator, as in blur:sigma=3, or give --model."
            )
        operator = as_operator(operator)
        if method in UNTRAINED:
            return Solver.untrained(UNTRAINED[method](), operator, device).adjusted(**changes)
        model = _shipped(general_for(operator, method), device)
    model = model if isinstance(model, Model) else load(model, device)
    name = model.method.name
    if method in ("map", "langevin") and "solver" in model.method.adjustable:
        changes["solver"] = method
    elif method not in (None, name, name.partition("-")[0]):
        raise InputError(f"The model's method is {name}, not {method}. Leave out one of them.")
    return (model.adjusted(**changes) if changes else model).using(operator)


def general_for(operator: Any, method: str | None = None) -> str:
    if method in (None, "dawn") and isinstance(operator, Radon):
        return "general-ct"
    plain = type(operator) in (Blur, BlurFamily, Identity) and operator.ndim in (None, 2)
    if method in (None, "dawn") and plain:
        return "general-blur"
    raise InputError(
        "The general models serve 2D blurs, denoising and CT, with the method dawn. Else give "
        "--method tv, which needs no model, or train one on example signals: "
        "dawnsi train DATA --operator SPEC -o model.safetensors"
    )


_shipped = functools.lru_cache(maxsize=2)(load)
