"""Ways to get from a measurement to a posterior. All give the same kind of result."""

from dawnsi.errors import InputError
from dawnsi.methods.base import Method
from dawnsi.methods.dawn import Dawn

METHODS: dict[str, type[Method]] = {method.name: method for method in (Dawn,)}


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]


__all__ = ["METHODS", "Dawn", "Method", "method_named"]
