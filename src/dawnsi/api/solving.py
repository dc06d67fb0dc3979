"""`dawnsi.load` and `dawnsi.solve`."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import torch

from dawnsi.boundary import public
from dawnsi.calibration import Calibration
from dawnsi.errors import InputError
from dawnsi.hardware import pick_device
from dawnsi.inference.in_memory import solve_array
from dawnsi.inference.plan import Options
from dawnsi.inference.solver import Solver
from dawnsi.methods import Dawn, Learned, Method, MethodLike, method_class
from dawnsi.model import Model
from dawnsi.operators import Operator
from dawnsi.posterior import Posterior
from dawnsi.progress import Progress, no_progress
from dawnsi.specs import as_operator

ModelLike = Model | str | os.PathLike[str]
Device = str | torch.device | None


@public
def load(path: str | os.PathLike[str], device: Device = None) -> Model:
    """Read a model file. Nothing in it is unpickled, and it names no module to import.

    Args:
        path: The file, or the name of a general model: "general-blur" or "general-ct".
        device: "cpu", "cuda" or "mps". The default is CUDA if there is one, and else the CPU.

    Returns:
        The model.

    Examples:
        >>> import dawnsi
        >>> dawnsi.load("general-ct").info()["error bars"]
        'calibrated'
    """
    return Model.load(path, device)


@public
def solve(
    measurement: Any,
    operator: Any = None,
    *,
    model: ModelLike | None = None,
    method: MethodLike | None = None,
    settings: Mapping[str, Any] | None = None,
    noise: Any = "auto",
    axes: str | None = None,
    force: bool = False,
    tile: int | None = None,
    device: Device = None,
    progress: Progress = no_progress,
) -> Posterior:
    """The posterior for one measurement, or for many along a leading axis.

    With neither a model nor a method, a general model serves a blur, denoising or CT.

    Args:
        measurement: An array or a tensor. NaN marks a missing value.
        operator: The instrument: an `Operator`, a spec such as "blur:sigma=2", a matrix or a
            function. A model that was trained for one built-in operator brings its own.
        model: A trained model, or its file.
        method: One that needs no training, such as "tv", or your own `Method`. With a learned
            prior for a model, it is "map" or "langevin".
        settings: Changes to the method's settings, such as {"weight": 2}.
        noise: "auto" estimates it from each measurement. Or state it, as "5%", 0.02 or "poisson".
        axes: The meaning of the array's axes, such as "SYX", where its shape leaves it open.
        force: Give results even where the model does not apply. They cannot be trusted.
        tile: The side of the tiles for a large picture. The default suits the memory at hand.
        device: As for `load`. A `Model` stays on the device that it is on.
        progress: Is told the current stage, and the share of it that is done.

    Returns:
        The posterior, with the layout and the units of the signals.

    Raises:
        NotApplicableError: The model does not apply to the measurement, or to most of many.

    Examples:
        >>> import dawnsi, skimage.data
        >>> blurred = dawnsi.simulate(skimage.data.coins()[:96, :128], "blur:sigma=2", "2%")
        >>> posterior = dawnsi.solve(blurred, "blur:sigma=2")
        >>> lower, upper = posterior.interval(0.9)
        >>> posterior.mean.shape, bool((lower < upper).all())
        ((96, 128), True)
    """
    options = Options.parse(noise, force, tile)
    solver = solver_for(model, operator, method, settings, device)
    return solve_array(solver, measurement, options, axes, progress)


def solver_for(
    model: ModelLike | None,
    operator: Any = None,
    method: MethodLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = None,
) -> Solver:
    """What to solve with, checked against all that was asked for."""
    if isinstance(operator, Model):
        raise InputError("The second argument is the operator. Pass the model as model=.")
    changes = dict(settings or {})
    kind = None if method is None else method_class(method)
    if model is None:
        if operator is None:
            raise InputError(
                "Name the instrument with --operator, as in blur:sigma=3, or give --model."
            )
        operator = as_operator(operator)
        if kind and not issubclass(kind, Learned):
            target = pick_device(device)
            instance = method if isinstance(method, Method) else kind()
            tables = Calibration(1).to(target)
            return Solver(instance.to(target).adjusted(changes), operator, tables)
        if kind and kind is not Dawn:
            raise InputError(
                f"The method {kind.name} must be trained first. Make a model with dawnsi.train, or "
                "with dawnsi train DATA --operator SPEC --method NAME, and give that as the model."
            )
        model = _general(general_for(operator), device)
    if not isinstance(model, Model):
        model = load(model, device)
    name = model.method.name
    if kind and kind.name in ("map", "langevin") and "solver" in model.method.adjustable:
        changes["solver"] = kind.name
    elif kind and kind.name not in (name, name.partition("-")[0]):
        raise InputError(f"The model's method is {name}, not {kind.name}. Leave out one of them.")
    return model.adjusted(**{str(name): value for name, value in changes.items()}).using(operator)


def general_for(operator: Operator) -> str:
    """The name of the general model that serves this operator."""
    name = operator.general_model()
    if name is None:
        raise InputError(
            "The general models serve 2D blurs, denoising and CT, with the method dawn. Else give "
            "--method tv, which needs no model, or train one on example signals: "
            "dawnsi train DATA --operator SPEC -o model.safetensors"
        )
    return name


_general = functools.lru_cache(maxsize=2)(load)
