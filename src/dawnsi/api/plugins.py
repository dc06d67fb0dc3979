"""`dawnsi.register`."""

import inspect
from typing import Any

from dawnsi.boundary import checked
from dawnsi.errors import InputError
from dawnsi.methods import method_class
from dawnsi.operators import Operator
from dawnsi.registry import REGISTRIES


@checked
def register(kind: str, name: str, plugin: Any) -> None:
    """Make your own code known by name, to specs, settings, file readers and model files.

    A package does the same with an entry point in the group `dawnsi.<kind>s`.

    Args:
        kind: "operator", "method", "prior", "network" or "format".
        name: The name to use it by. For a method that is its `name`, and for a format the suffix
            of its files.
        plugin: A subclass of `Operator` or `Method`, a prior's function R(x), a network's class,
            or a format's module or object.

    Examples:
        >>> import dawnsi, numpy as np
        >>> dawnsi.register("prior", "ridge", lambda x: x.square().flatten(1).sum(1) / 2)
        >>> options = {"method": "map", "settings": {"prior": "ridge"}, "noise": 1}
        >>> dawnsi.solve(np.array([2.0, 4.0]), "identity", **options).mean.round(3)
        array([1., 2.])
    """
    if kind not in REGISTRIES:
        raise InputError(f"Cannot register a '{kind}'. Choose from: {', '.join(REGISTRIES)}.")
    if kind == "format":
        if not hasattr(plugin, "read"):
            raise InputError("A format needs a function read(path, key, split).")
    elif kind == "method":
        plugin = method_class(plugin)
        if plugin.name != name:
            raise InputError(f"The method's name is '{plugin.name}', not '{name}'.")
    elif kind == "operator" and not (inspect.isclass(plugin) and issubclass(plugin, Operator)):
        raise InputError("An operator is registered as a subclass of Operator.")
    elif not callable(plugin):
        raise InputError(f"A {kind} must be a function or a class, not {type(plugin).__name__}.")
    if kind in ("format", "operator"):  # neither suffixes nor specs heed case
        name = name.lower().lstrip(".")
    REGISTRIES[kind].add(name, plugin)
