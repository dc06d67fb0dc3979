"""What every public call does first: check its arguments, and set aside the caller's modes."""

import contextlib
import functools
import inspect
import numbers
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from dawnsi.errors import InputError

_Parameters = ParamSpec("_Parameters")
_Value = TypeVar("_Value")
_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    type(None): "None",
}


@contextlib.contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def standard_torch() -> Iterator[None]:
    """Torch as dawnsi's code expects it: float32 on the CPU, with no autocast and no gradients."""
    with contextlib.ExitStack() as modes:
        modes.enter_context(default_dtype(torch.float32))
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.no_grad())
        modes.enter_context(_without_autocast())
        if torch.get_default_device().type != "cpu":
            modes.enter_context(torch.device("cpu"))
        yield


@contextlib.contextmanager
def _without_autocast() -> Iterator[None]:
    """Autocast keeps its copies of the weights until its outermost context ends.

    So the caller's contexts must not count, or training would go on with the weights it began with.
    """
    depth = torch.autocast_increment_nesting() - 1
    with contextlib.ExitStack() as restore:
        for _ in range(depth + 1):
            torch.autocast_decrement_nesting()
        for _ in range(depth):
            restore.callback(torch.autocast_increment_nesting)
        for device in ("cpu", "cuda", "mps"):
            restore.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            torch.set_autocast_enabled(device, False)
        yield


def cacheable(function: Callable[_Parameters, _Value]) -> Callable[_Parameters, _Value]:
    """For what makes tensors that outlive the call. Those of inference mode cannot be used in
    autograd later."""
    return torch.inference_mode(False)(function)


def checked(function: Callable[_Parameters, _Value]) -> Callable[_Parameters, _Value]:
    """Raise `InputError` for an argument that does not have its annotated type."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Value:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _as_annotated(value, signature.parameters[name])
        return function(*bound.args, **bound.kwargs)

    return call


def public(function: Callable[_Parameters, _Value]) -> Callable[_Parameters, _Value]:
    """`checked`, and run under `standard_torch`."""
    return checked(standard_torch()(function))


def _as_annotated(value: Any, parameter: inspect.Parameter) -> Any:
    """Numbers of other types are converted where nothing is lost, as from 1e3 to 1000."""
    options = _options(parameter.annotation)
    if Any in options:
        return value
    if isinstance(value, np.ndarray | np.generic | torch.Tensor) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real):
        if bool in options and value in (0, 1):
            return bool(value)
        if not isinstance(value, bool):
            if int in options and (isinstance(value, int) or float(value).is_integer()):
                return int(typing.cast(float, value))
            if float in options:
                return value
    elif isinstance(value, tuple(options)):
        return value
    wanted = " or ".join(_WORDS.get(option, f"a {option.__name__}") for option in options)
    found = repr(value) if isinstance(value, numbers.Real | str | None) else type(value).__name__
    raise InputError(f"The argument {parameter.name} must be {wanted}, not {found}.")


def _options(annotation: Any) -> list[Any]:
    """The classes that an annotation allows. One that names no class allows `Any`."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return [option for part in typing.get_args(annotation) for option in _options(part)]
    kind = origin or annotation
    if kind is inspect.Parameter.empty or not isinstance(kind, type):
        return [Any]
    return [kind]
