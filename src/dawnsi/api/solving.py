"""`dawnsi.load` and `dawnsi.solve`."""

import json
import os
from typing import Any

from dawnsi.api.inputs import as_operator
from dawnsi.errors import InputError
from dawnsi.methods import method_named
from dawnsi.model import Model
from dawnsi.noise import NoiseLike
from dawnsi.operators import Operator
from dawnsi.posterior import Posterior
from dawnsi.training import Progress, no_progress

ModelLike = Model | str | os.PathLike[str]


def load(path: str | os.PathLike[str], device: str | None = None) -> Model:
    """Read a model file. Nothing in it is unpickled or imported."""
    return Model.load(path, device)


def solve(
    measurement: Any,
    operator: Operator | str | None = None,
    *,
    model: ModelLike | None = None,
    method: str | None = None,
    noise: NoiseLike = "auto",
    axes: str | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> Posterior:
    """The posterior for a measurement; see `Model.solve`.

    An `operator` or a `method` given beside the model must be the model's own.
    """
    if isinstance(operator, Model):
        raise InputError("The second argument is the operator. Pass the model as model=.")
    solver = model_for(model, operator, method)
    return solver.solve(measurement, noise, axes=axes, force=force, progress=progress)


def model_for(
    model: ModelLike | None,
    operator: Operator | str | None = None,
    method: str | None = None,
    device: str | None = None,
) -> Model:
    """The model to solve with, checked against what else was asked for."""
    if method is not None:
        method_named(method)
    if model is None:
        raise InputError(
            "Solving takes a model (--model). Train one on example signals: "
            "dawnsi train DATA --operator SPEC -o model.safetensors"
        )
    model = model if isinstance(model, Model) else load(model, device)
    if method not in (None, model.method.name, model.method.name.removesuffix("-paper")):
        raise InputError(f"The model's method is {model.method.name}, not {method}.")
    if operator is not None:
        given = as_operator(operator).sized(model.card.patch)
        if json.dumps(given.settings()) != json.dumps(model.operator.settings()):
            raise InputError(
                f"The model was trained for {model.operator.spec()}, and this {given.spec()} "
                "differs. Leave out the operator, or train a model for it."
            )
    return model
